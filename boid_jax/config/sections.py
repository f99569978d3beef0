"""Checks a config's values, and turns its sections into the frozen specs that the library takes."""

import dataclasses
import math

from ml_collections import ConfigDict

from boid_jax.config.keys import flatten
from boid_jax.config.spec import DecodeSpec, ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS, HEADERS
from boid_jax.text.sentences import language_code

_CHOICES: dict[str, tuple[object, ...]] = {
    "data.name": ("nips", "aan", "acl", "arxiv", "sind", "roc", "custom", "demo"),
    "data.splitter": (1, 2),
    "data.format": FORMATS,
    "data.header": HEADERS,
    "model.direction": ("forward", "backward", "both"),
    "model.partner": ("none", "gold", "predicted"),
    "model.dtype": ("float32", "bfloat16"),
    "train.optimizer": ("adamw", "adagrad", "adadelta"),
    "train.schedule": ("linear", "constant"),
    "decode.search": ("joint", "forward", "backward", "hard"),
    "decode.reduction": ("marginal", "max"),
    "decode.rerank": ("none", "rescore", "expected_tau"),
}
_AT_LEAST = {
    "data.max_sentences": 2,
    "data.vocab_size": 3,
    **dict.fromkeys(("train.batch_size", "train.epochs", "train.shapes", "decode.beam_size"), 1),
    **dict.fromkeys(("model.hidden_size", "model.embedding_size", "model.encoder_size"), 1),
    **dict.fromkeys(("model.heads", "model.max_tokens", "benchmark.repeats", "benchmark.size"), 1),
}
_BELOW_ONE = ("model.dropout", "model.word_dropout", "model.pretrained_dropout", "train.average")


def validate(config: ConfigDict) -> None:
    values = dict(flatten(config.to_dict()))
    for key, value in values.items():
        if key in _CHOICES and value not in _CHOICES[key]:
            choices = ", ".join(map(str, _CHOICES[key]))
            raise UserError(f"{key} is {value!r}, and must be one of {choices}")
        least = _AT_LEAST.get(key, 0)
        if type(value) in (int, float) and not least <= value < math.inf:
            raise UserError(f"{key} is {value}, and must be at least {least}")
        if (key in _BELOW_ONE and value >= 1) or (key == "data.noise" and value > 1):
            raise UserError(f"{key} is {value}, and must be a probability below 1")
    if language_code(config.data.language) != "en" and config.data.splitter == 1:
        raise UserError("data.splitter=1 knows only English; for data.language, set it to 2")
    model_spec(config).check()


def model_spec(config: ConfigDict) -> ModelSpec:
    """Noise implies the stop action."""
    return ModelSpec(**{**config.model, "stop": config.model.stop or config.data.noise > 0})


def decode_spec(config: ConfigDict) -> DecodeSpec:
    return DecodeSpec(**config.decode)


def train_spec(config: ConfigDict) -> TrainSpec:
    values = {**config.train, "seed": config.seed}
    return TrainSpec(**{field.name: values[field.name] for field in dataclasses.fields(TrainSpec)})
