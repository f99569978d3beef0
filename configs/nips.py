"""NIPS abstracts (Logeswaran et al.). With no data.path, it downloads 3 MB."""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("nips", preset, defaults={"train.batch_size": 16, "model.dropout": 0.3})
