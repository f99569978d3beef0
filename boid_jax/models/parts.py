"""The encoders and decoders by name. Add your own to a table, and name it in a config."""

import flax.linen as nn

from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.models.decoders.adjacent import AdjacentDecoder
from boid_jax.models.decoders.lstm import LstmDecoder, PairedDecoder, RelationalDecoder
from boid_jax.models.decoders.stateless import JudgedDecoder, PairwiseDecoder, RankingDecoder
from boid_jax.models.decoders.summed import SummedDecoder
from boid_jax.models.decoders.topic import TopicDecoder
from boid_jax.models.encoders import bert, cohesion, words
from boid_jax.models.encoders import paragraph as context
from boid_jax.models.encoders.frozen import FrozenPairEncoder
from boid_jax.models.encoders.pair_classifier import PairClassifier
from boid_jax.models.encoders.seq2seq import Seq2SeqEncoder
from boid_jax.models.encoders.slm import SlmEncoder
from boid_jax.models.encoders.topic import TopicContext
from boid_jax.models.encoders.vectors import VectorEncoder

SENTENCE_ENCODERS: dict[str, type[nn.Module]] = {
    "cbow": words.Cbow,
    "cnn": words.Cnn,
    "lstm": words.Lstm,
    "bilstm": words.BiLstm,
    "bert_pairs": bert.PairEncoder,
    "bert_sequence": bert.SequenceEncoder,
    "bert_one_pass": bert.OnePassEncoder,
    "frozen_pairs": FrozenPairEncoder,
    "pair_classifier": PairClassifier,
    "cohesion": cohesion.CohesionEncoder,
    "seq2seq": Seq2SeqEncoder,
    "slm": SlmEncoder,
    "vectors": VectorEncoder,
}
"""Sentence encoders by name, for `model.sentence_encoder`.

Each is called as `(tokens: Tokens, perturbation) -> Encoded`. It must add the perturbation to its
word vectors, so that saliency can differentiate by them.
"""
PARAGRAPH_ENCODERS: dict[str, type[nn.Module]] = {
    "none": context.NoContext,
    "lstm": context.LstmContext,
    "set": context.SetContext,
    "attention": context.AttentionContext,
    "keyed_attention": context.KeyedAttentionContext,
    "topic": TopicContext,
    "cohesion": cohesion.CohesionContext,
}
"""Paragraph encoders by name, for `model.paragraph_encoder`.

Each is called as `(paragraph: Encoded) -> Encoded`, and fills in `start`.
"""
DECODERS: dict[str, type[nn.Module]] = {
    "lstm": LstmDecoder,
    "relational": RelationalDecoder,
    "paired": PairedDecoder,
    "topic": TopicDecoder,
    "pairwise": PairwiseDecoder,
    "ranking": RankingDecoder,
    "summed": SummedDecoder,
    "judged": JudgedDecoder,
    "adjacent": AdjacentDecoder,
}
"""Decoders by name, for `model.decoder`.

Each is called as `(paragraph: Encoded, direction: str) -> Decoder`, once for each direction.
"""
TABLES = {
    "sentence_encoder": SENTENCE_ENCODERS,
    "paragraph_encoder": PARAGRAPH_ENCODERS,
    "decoder": DECODERS,
}


def chosen(spec: ModelSpec, role: str) -> type[nn.Module]:
    """Return the part that a spec names for a role, which is a key of `TABLES`."""
    name, table = getattr(spec, role), TABLES[role]
    if name not in table:
        raise UserError(
            f"unknown model.{role} {name!r}; choose from {', '.join(table)}, or first import "
            "the file that adds it (`boid` takes --import FILE)"
        )
    return table[name]


def uses_pair_features(spec: ModelSpec) -> bool:
    """Whether the sentence encoder takes a cross-encoder's precomputed features."""
    return issubclass(chosen(spec, "sentence_encoder"), FrozenPairEncoder | PairClassifier)


def trains_on_pairs(spec: ModelSpec) -> bool:
    """Whether the model's training examples are pairs of sentences, and not paragraphs."""
    return issubclass(chosen(spec, "sentence_encoder"), PairClassifier)


def packs_sentences(spec: ModelSpec) -> bool:
    """Whether training may pack the sentences of different paragraphs into the same rows."""
    pools_apart = getattr(chosen(spec, "sentence_encoder"), "pools_apart", False)
    return pools_apart and not spec.relatedness and not has_own_loss(spec)


def has_own_loss(spec: ModelSpec) -> bool:
    """Whether the sentence encoder trains by a loss of its own, and not by the decoder's."""
    return hasattr(chosen(spec, "sentence_encoder"), "own_loss")


def finds_intruders(spec: ModelSpec) -> bool:
    """Whether the model learns to find a sentence that does not belong, which `check` needs."""
    gives = getattr(chosen(spec, "sentence_encoder"), "gives", None) or ()
    return "intruders" in gives and spec.intruder_loss > 0
