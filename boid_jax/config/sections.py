"""Checks a config's values, and turns its sections into the frozen specs that the library takes."""

import dataclasses

from ml_collections import ConfigDict

from boid_jax.config import values
from boid_jax.config.keys import flatten
from boid_jax.config.spec import DecodeSpec, ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.text.sentences import language_code


def validate(config: ConfigDict) -> None:
    for key, value in flatten(config.to_dict()):
        if "_settings." not in key:
            values.check(key, value)
    if language_code(config.data.language) != "en" and config.data.splitter == 1:
        raise UserError("data.splitter=1 knows only English; for data.language, set it to 2")
    if config.data.size == "full" and config.data.name != "arxiv":
        raise UserError("data.size=full is for configs/arxiv.py; other corpora have one size")


def model_spec(config: ConfigDict) -> ModelSpec:
    """Noise implies the stop action."""
    stop = config.model.stop or config.data.noise > 0
    return ModelSpec(**config.model.to_dict() | {"stop": stop})


def decode_spec(config: ConfigDict) -> DecodeSpec:
    return DecodeSpec(**config.decode)


def train_spec(config: ConfigDict) -> TrainSpec:
    given = {**config.train, "seed": config.seed}
    return TrainSpec(**{field.name: given[field.name] for field in dataclasses.fields(TrainSpec)})
