"""A small model on the docstrings of Python and the installed libraries. It downloads nothing."""

from ml_collections import ConfigDict

from boid_jax.config import make_config

SMALL = {
    "data.min_count": 5,
    "model.embedding_size": 64,
    "model.encoder_size": 48,
    "model.hidden_size": 96,
    "model.layers": 1,
    "model.max_tokens": 32,
    "train.epochs": 3,
    "train.learning_rate": 4e-3,
    "train.shapes": 2,
    "decode.beam_size": 4,
}


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("demo", preset, defaults=SMALL)
