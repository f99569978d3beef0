"""The default model: six kinds of English prose. Set data.path to the folder that holds them."""

from ml_collections import ConfigDict

from boid_jax.config import make_config

MIXTURE = {
    "prose/wiki": 1600,
    "prose/stories": 2000,
    "prose/news": 800,
    "prose/howto": 2400,
    "prose/science": 1200,
    "arxiv": 1600,
    "acl": 0,
}
"""How many paragraphs of each the last stage trains on. The first stage learns from the rest."""


def get_config(preset: str = "") -> ConfigDict:
    """Return a preset's config."""
    settings = {
        "data.mixture": ",".join(f"{name}:{count}" for name, count in MIXTURE.items()),
        "data.splitter": 1,
        "data.max_held_out": 400,
        "train.pretrain_epochs": 1,
        "train.shapes": 3,
        "train.epochs": 3,
        "train.checkpoint_every": 2000,
    }
    return make_config("custom", preset or "general", defaults=settings)
