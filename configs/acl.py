"""Abstracts from the ACL Anthology, as JSON Lines. Set data.path."""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    return make_config("acl", preset)
