"""Checks a config's values, and turns its sections into the frozen specs that the library takes."""

import dataclasses

from ml_collections import ConfigDict

from boid_jax.config import values
from boid_jax.config.keys import flatten
from boid_jax.config.spec import DecodeSpec, ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.text.sentences import language_code


def validate(config: ConfigDict) -> None:
    """Raise a UserError if a value is out of range, or if the data's settings conflict."""
    for key, value in flatten(config.to_dict()):
        # A key such as model.decoder_settings.width is checked later, once the decoder is known.
        if "_settings." not in key:
            values.check(key, value)
    if language_code(config.data.language) != "en" and config.data.splitter == 1:
        raise UserError("data.splitter=1 knows only English; for data.language, set it to 2")
    if config.data.size == "full" and config.data.name != "arxiv":
        raise UserError("data.size=full is for configs/arxiv.py; other corpora have one size")


def model_spec(config: ConfigDict) -> ModelSpec:
    """Return a config's `model` section as a spec.

    `data.noise` adds foreign sentences to paragraphs. It turns `stop` on, so that the decoder can
    end an order without them.
    """
    stop = config.model.stop or config.data.noise > 0
    fields = config.model.to_dict() | {"stop": stop}
    return ModelSpec(**fields)


def decode_spec(config: ConfigDict) -> DecodeSpec:
    """Return a config's `decode` section as a spec."""
    return DecodeSpec(**config.decode)


def train_spec(config: ConfigDict) -> TrainSpec:
    """Return a config's `train` section and seed as a spec, less the keys that a spec lacks."""
    given = {**config.train, "seed": config.seed}
    return TrainSpec(**{field.name: given[field.name] for field in dataclasses.fields(TrainSpec)})
