"""arXiv abstracts. With no data.path, it downloads a sample of 65,500 (99 MB).

`data.size=full` adds the rest of the mirror up to 2016 to the training split (980 MB in all).
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config
from boid_jax.config.presets import Settings

FOR_ANY_PRESET: Settings = {
    "model.dropout": 0.1,
    "model.word_dropout": 0.05,
    "train.epochs": 2,
    "train.shapes": 6,
}
TUNED_PRESETS = ("attnet", "attnet_boid", "cohesion", "cohesion_boid")
RECIPE: Settings = {
    "model.embedding_size": 64,
    "model.encoder_size": 64,
    "model.hidden_size": 128,
    "model.partner": "predicted",
    "model.word_dropout": 0.1,
    "train.optimizer": "muon",
    "train.learning_rate": 0.006,
    "train.word_learning_rate": 0.03,
    "train.weight_decay": 0.05,
    "train.batch_size": 64,
    "train.epochs": 3,
    "train.shapes": 3,
}
"""What the tuned presets train with, on the sample."""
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
"""What they change in full, where no abstract is seen twice."""


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config for the sample."""
    is_tuned = (preset or "attnet_boid") in TUNED_PRESETS
    defaults = FOR_ANY_PRESET | RECIPE if is_tuned else FOR_ANY_PRESET
    return make_config("arxiv", preset, defaults=defaults)


def get_later_defaults(config: ConfigDict) -> Settings:
    """Return the defaults that depend on the flags."""
    return IN_FULL if config.data.size == "full" and config.preset in TUNED_PRESETS else {}
