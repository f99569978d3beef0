"""Settings: the frozen specs that the library takes, and the config that they are made from."""

from typing import TYPE_CHECKING, Any

from boid_jax.config.importing import import_config

if TYPE_CHECKING:
    from boid_jax.config.defaults import make_config

__all__ = ["import_config", "make_config"]


def __getattr__(name: str) -> Any:
    """Import ml_collections only for a config, since the specs need none."""
    if name != "make_config":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from boid_jax.config.defaults import make_config

    return make_config
