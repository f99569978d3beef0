"""Your own paragraphs, in their true order: set data.path to a file or a folder."""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("custom", preset)
