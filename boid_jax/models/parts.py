"""The encoders and decoders by name, and whether the parts that a spec names go together.

To add a part, put it in one of the three tables and name it in a config. Each part declares what
it `gives` and what it `needs`, and `check` compares those before anything is built.
"""

from collections.abc import Collection

import flax.linen as nn

from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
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
from boid_jax.models.records import Encoded

SENTENCE_ENCODERS: dict[str, type[nn.Module]] = {
    "cbow": words.CbowEncoder,
    "cnn": words.CnnEncoder,
    "lstm": words.LstmEncoder,
    "bilstm": words.BiLstmEncoder,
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
    "lstm": context.SequenceContext,
    "set": context.SetSummaryContext,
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


def build(spec: ModelSpec, role: str) -> nn.Module:
    """Return an instance of the part that a spec names for a role, with the part's own settings."""
    return chosen(spec, role)(spec, **spec.settings(role))  # type: ignore[arg-type]


def uses_pair_features(spec: ModelSpec) -> bool:
    """Whether the sentence encoder takes a cross-encoder's precomputed features."""
    return issubclass(chosen(spec, "sentence_encoder"), FrozenPairEncoder | PairClassifier)


def trains_on_pairs(spec: ModelSpec) -> bool:
    """Whether the model's training examples are pairs of sentences, and not paragraphs."""
    return issubclass(chosen(spec, "sentence_encoder"), PairClassifier)


def packs_sentences(spec: ModelSpec) -> bool:
    """Whether training may pack the sentences of different paragraphs into the same rows."""
    reads_sentences_alone = getattr(chosen(spec, "sentence_encoder"), "pools_apart", False)
    return reads_sentences_alone and not spec.relatedness and not has_own_loss(spec)


def has_own_loss(spec: ModelSpec) -> bool:
    """Whether the sentence encoder trains by a loss of its own, and not by the decoder's."""
    return hasattr(chosen(spec, "sentence_encoder"), "own_loss")


def finds_intruders(spec: ModelSpec) -> bool:
    """Whether the model learns to find an intruder: a sentence that does not belong.

    `boid check` needs such a model.
    """
    return _declares(chosen(spec, "sentence_encoder"), "intruders") and spec.intruder_loss > 0


def check(spec: ModelSpec) -> None:
    """Raise a UserError if the spec's parts do not go together. No part is built.

    The parts are taken in the order in which they run. Each part's `needs` must be met by the spec,
    or by the `gives` of an earlier part.
    """
    spec.check()
    given = {"sentences", "keys", "mask"}
    for role in TABLES:
        require(spec, role, given)
        gives = getattr(chosen(spec, role), "gives", None)
        if gives is None:  # The part may give anything. It is checked again when it runs.
            gives = (*Encoded._fields, "pointer")
        given.update(gives)
    require_pointer(spec, "pointer" in given)
    if spec.relatedness and not issubclass(chosen(spec, "sentence_encoder"), words.WordEncoder):
        raise UserError("model.relatedness needs an encoder over word vectors, such as lstm")
    if spec.topics and spec.sentence_encoder == "vectors":
        raise UserError("model.topics needs words, and the vectors encoder has none")
    if spec.dtype == "int8" and not uses_pair_features(spec):
        raise UserError(
            "model.dtype=int8 cannot train a backbone: it needs the frozen_pairs encoder"
        )


def require(spec: ModelSpec, role: str, given: Collection[str]) -> None:
    """Raise a UserError unless all the `needs` of the part in a role are met.

    A need is either a field of `Encoded`, which must be among those `given` by the parts before,
    or a condition on the spec.
    """
    # Whether each condition holds, and how a message asks for it.
    conditions = {
        "pretrained": (bool(spec.pretrained), "model.pretrained"),
        "topics": (bool(spec.topics), "model.topics above 0"),
        "heads": (
            spec.hidden_size % spec.heads == 0,
            f"model.heads ({spec.heads}) to divide model.hidden_size ({spec.hidden_size})",
        ),
        "no_stop": (not spec.stop, "a model with no stop action, so it cannot train with noise"),
    }
    part = f"the {getattr(spec, role)} {role.replace('_', ' ')}"  # such as "the lstm decoder"
    for need in getattr(chosen(spec, role), "needs", ()):
        if need in conditions:
            is_met, description = conditions[need]
        elif need in Encoded._fields:
            is_met = need in given
            description = _encoder_that_gives(need)
        else:
            known = ", ".join(sorted({*conditions, *Encoded._fields}))
            raise UserError(f"{part} needs {need!r}, which is none of {known}")
        if not is_met:
            raise UserError(f"{part} needs {description}")


def require_pointer(spec: ModelSpec, has_pointer: bool) -> None:
    """Raise a UserError if the spec couples two directions (BOID) but has no pointer for it."""
    if spec.decoders_interact and not has_pointer:
        raise UserError(f"BOID needs a pointer, and the {spec.decoder} decoder has none")


def _encoder_that_gives(field: str) -> str:
    """Return a phrase for an error: "an encoder that gives start, such as none or lstm"."""
    phrase = f"an encoder that gives {field}"
    examples = []
    for table in TABLES.values():
        examples += [name for name, part in table.items() if _declares(part, field)]
    if not examples:
        return phrase
    return f"{phrase}, such as {' or '.join(examples[:2])}"


def _declares(part: type[nn.Module], field: str) -> bool:
    """Whether a part lists a field of `Encoded` in its `gives`. A plain Flax module lists none."""
    gives = getattr(part, "gives", None)
    return gives is not None and field in gives
