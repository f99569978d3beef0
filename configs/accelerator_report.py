"""For `--mode=benchmark`: the decoders, training at the paper's sizes, and the default model."""

from ml_collections import ConfigDict

from boid_jax.config import make_config
from boid_jax.store.saved import BUNDLED


def get_config() -> ConfigDict:
    """Return a grid with only the cells that the speed-ups need."""
    settings = {
        "benchmark.sentences": "5,10,mixed",
        "benchmark.beams": "1,16,64",
        "benchmark.repeats": 3,
        "benchmark.training": "attnet_boid+paper,berson_boid+paper,attnet+paper",
        "benchmark.model": str(BUNDLED),
    }
    return make_config("nips", overrides=settings)
