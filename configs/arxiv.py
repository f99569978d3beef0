"""arXiv abstracts. With no data.path, it downloads a sample of 65,500 (99 MB).

`data.size=full` adds the rest of the mirror up to 2016 to the training split (980 MB in all).
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config


def get_config(preset: str = "") -> ConfigDict:
    settings = {
        "model.dropout": 0.1,
        "model.word_dropout": 0.05,
        "train.epochs": 2,
        "train.shapes": 6,
    }
    return make_config("arxiv", preset, defaults=settings)
