"""The default model's recipe for other languages.

Set data.path to one corpus of your own, or to a folder that holds the seven below.
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config

LANGUAGES = ("ar", "de", "es", "fr", "ja", "ru", "zh")
SHARE = 250
"""How many paragraphs of each the last stage trains on. The first stage learns from the rest."""


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    settings = {
        "data.mixture": ",".join(f"{language}:{SHARE}" for language in LANGUAGES),
        "data.max_held_out": 150,
        "train.pretrain_epochs": 1,
        "train.shapes": 1,
        "train.epochs": 2,
        "train.checkpoint_every": 0,
    }
    config = make_config("custom", preset or "general", defaults=settings)
    config.model.pretrained = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    return config
