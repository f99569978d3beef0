"""SIND photo captions (Huang et al. 2016). Set data.path."""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("sind", preset)
