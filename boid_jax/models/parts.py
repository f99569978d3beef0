"""The encoders and decoders by name. Add your own to a table, and name it in a config."""

from collections.abc import Collection

import flax.linen as nn

from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.models.decoders import (
    AdjacentDecoder,
    JudgedDecoder,
    LstmDecoder,
    PairedDecoder,
    PairwiseDecoder,
    RankingDecoder,
    RelationalDecoder,
    SummedDecoder,
    TopicDecoder,
)
from boid_jax.models.encoders import bert, cohesion, words
from boid_jax.models.encoders import paragraph as context
from boid_jax.models.encoders.baselines import Seq2SeqEncoder, SlmEncoder, TopicContext
from boid_jax.models.encoders.frozen import FrozenPairEncoder
from boid_jax.models.encoders.pair_classifier import PairClassifier
from boid_jax.models.encoders.vectors import VectorEncoder
from boid_jax.models.encoders.words import WordEncoder
from boid_jax.models.records import Encoded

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


def check(spec: ModelSpec) -> None:
    """Refuse a model that cannot be built, without building it."""
    spec.check()
    given = {"sentences", "keys", "mask"}
    for role in parts.TABLES:
        require(spec, role, given)
        gives = getattr(parts.chosen(spec, role), "gives", None)
        given.update((*Encoded._fields, "pointer") if gives is None else gives)
    require_pointer(spec, "pointer" in given)
    if spec.relatedness and not issubclass(parts.chosen(spec, "sentence_encoder"), WordEncoder):
        raise UserError("model.relatedness needs an encoder over word vectors, such as lstm")
    if spec.topics and spec.sentence_encoder == "vectors":
        raise UserError("model.topics needs words, and the vectors encoder has none")
    if spec.dtype == "int8" and not parts.uses_pair_features(spec):
        raise UserError(
            "model.dtype=int8 cannot train a backbone: it needs the frozen_pairs encoder"
        )


def require(spec: ModelSpec, role: str, given: Collection[str]) -> None:
    """Refuse a part that needs a field of `Encoded` which is not `given`, or another spec."""
    settings = {
        "pretrained": (spec.pretrained, "model.pretrained"),
        "topics": (spec.topics, "model.topics above 0"),
        "heads": (
            spec.hidden_size % spec.heads == 0,
            f"model.heads ({spec.heads}) to divide model.hidden_size ({spec.hidden_size})",
        ),
        "no_stop": (not spec.stop, "a model with no stop action, so it cannot train with noise"),
    }
    part = f"the {getattr(spec, role)} {role.replace('_', ' ')}"
    for need in getattr(parts.chosen(spec, role), "needs", ()):
        if need in settings:
            met, wanted = settings[need]
        elif need in Encoded._fields:
            met, wanted = need in given, f"an encoder that gives {need}{_such_as(need)}"
        else:
            known = ", ".join(sorted({*settings, *Encoded._fields}))
            raise UserError(f"{part} needs {need!r}, which is none of {known}")
        if not met:
            raise UserError(f"{part} needs {wanted}")


def require_pointer(spec: ModelSpec, has_pointer: bool) -> None:
    """Refuse BOID over a decoder that has no pointer."""
    if spec.partner != "none" and not has_pointer:
        raise UserError(f"BOID needs a pointer, and the {spec.decoder} decoder has none")


def _such_as(field: str) -> str:
    names = [
        name
        for table in parts.TABLES.values()
        for name, part in table.items()
        if field in (getattr(part, "gives", None) or ())
    ]
    return f", such as {' or '.join(names[:2])}" if names else ""
