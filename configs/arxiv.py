"""arXiv abstracts. With no data.path, it downloads a sample of 65,500 (99 MB).

`data.size=full` adds the rest of the mirror up to 2016 to the training split (980 MB in all).
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config
from boid_jax.config.presets import MUON, Settings, gains_from_muon

FOR_OTHER_PRESETS: Settings = {
    "model.dropout": 0.1,
    "model.word_dropout": 0.05,
    "train.epochs": 2,
    "train.shapes": 6,
}
IN_FULL: Settings = {
    "model.dropout": 0.0,
    "model.word_dropout": 0.0,
    "train.learning_rate": 0.004,
    "train.word_learning_rate": 0.02,
    "train.weight_decay": 0.03,
    "train.epochs": 1,
    "train.shapes": 5,
    "train.checkpoint_every": 1000,
}
"""What changes of `MUON` in full, where no abstract is seen twice."""


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config for the sample."""
    defaults = MUON if gains_from_muon(preset) else FOR_OTHER_PRESETS
    return make_config("arxiv", preset, defaults=defaults)


def get_later_defaults(config: ConfigDict) -> Settings:
    """Return the defaults that depend on the flags."""
    if config.data.size != "full" or not gains_from_muon(config.preset):
        return {}
    if config.model.partner == "gold":  # In full, gold history scored below no interaction.
        return IN_FULL | {"model.partner": "predicted"}
    return IN_FULL
