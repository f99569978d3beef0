"""What each setting may hold, in a config or in a saved model."""

import dataclasses
import math
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS, HEADERS

DTYPES = ("float32", "bfloat16", "int8")
_CHOICES: dict[str, tuple[object, ...]] = {
    "data.name": ("nips", "aan", "acl", "arxiv", "sind", "roc", "custom", "demo"),
    "data.size": ("sample", "full"),
    "data.splitter": (1, 2),
    "data.format": FORMATS,
    "data.header": HEADERS,
    "model.direction": ("forward", "backward", "both"),
    "model.partner": ("none", "gold", "masked", "predicted", "sampled"),
    # "dtype" is an argument of the predictor, and "narrowest" an entry in a saved model's file.
    **dict.fromkeys(("model.dtype", "dtype", "narrowest"), DTYPES),
    "tune.dtype": ("float32", "bfloat16"),
    "train.optimizer": ("adamw", "muon", "adagrad", "adadelta"),
    "train.schedule": ("linear", "constant"),
    "decode.search": ("joint", "forward", "backward", "hard"),
    "decode.reduction": ("marginal", "max"),
    "decode.rerank": ("none", "rescore", "rescore_guesses", "expected_tau"),
}
_AT_LEAST = {
    "data.max_sentences": 2,
    "data.vocab_size": 3,
    **dict.fromkeys(("train.batch_size", "train.epochs", "train.shapes", "decode.beam_size"), 1),
    **dict.fromkeys(("model.hidden_size", "model.embedding_size", "model.encoder_size"), 1),
    **dict.fromkeys(("model.heads", "model.max_tokens", "benchmark.repeats", "benchmark.size"), 1),
    **dict.fromkeys(("model.bert.heads", "model.bert.layers", "tune.batch_size"), 1),
}
"""The least value of some keys. For any other number it is 0."""
_BELOW_ONE = ("dropout", "train.average")
"""The endings of the keys whose values must be below 1."""


def check(key: str, value: Any) -> None:
    """Raise a UserError if a dotted key's value is out of range, or not among its choices."""
    if key in _CHOICES and value not in _CHOICES[key]:
        choices = ", ".join(map(str, _CHOICES[key]))
        raise UserError(f"{key} is {value!r}, and must be one of {choices}")
    least = _AT_LEAST.get(key, 0)
    if type(value) in (int, float) and not least <= value < math.inf:
        raise UserError(f"{key} is {value}, and must be at least {least}")
    if key.endswith(_BELOW_ONE) and value >= 1:
        raise UserError(f"{key} is {value}, and must be a probability below 1")
    if key == "data.noise" and value > 1:  # At 1, every paragraph has an intruder.
        raise UserError(f"{key} is {value}, and must be a probability of at most 1")


def check_record(section: str, record: Any) -> None:
    """Check the type and the value of each field of a dataclass that was read from JSON.

    `section`, such as "model", is the start of each field's dotted key.
    """
    for field in dataclasses.fields(record):
        key = f"{section}.{field.name}"
        value = getattr(record, field.name)
        allowed: Any = field.type
        if allowed is float:  # JSON may write 1.0 as 1.
            allowed = int | float
        if not isinstance(value, allowed):
            kind = getattr(field.type, "__name__", "record")  # A union of types has no name.
            raise UserError(f"{key} is {value!r}, and must be of type {kind}")
        check(key, value)
