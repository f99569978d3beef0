"""AAN abstracts (Logeswaran et al.). Its authors give it out on request; set data.path."""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("aan", preset)
