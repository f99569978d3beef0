"""Abstracts from the ACL Anthology, as JSON Lines. Set data.path."""

from ml_collections import ConfigDict

from boid_jax.config import make_config
from boid_jax.config.presets import MUON, gains_from_muon


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    return make_config("acl", preset, defaults=MUON if gains_from_muon(preset) else {})
