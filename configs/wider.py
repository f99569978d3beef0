"""The default model's second run, on eleven corpora. Set data.path to the folder that holds them.

Set train.init_from to the result of general.py.
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config

MIXTURE = {
    "prose/wiki": 1440,
    "prose/stories": 1980,
    "prose/news": 1260,
    "prose/howto": 1800,
    "prose/science": 1800,
    "arxiv": 1620,
    "more/wiki": 1440,
    "more/stories": 3060,
    "more/news": 2520,
    "more/howto": 3960,
    "more/essays": 2700,
}
"""How many paragraphs of each the last stage trains on. The first stage learns from the rest."""


def get_config(preset: str = "") -> ConfigDict:
    """Return the recipe. Its paragraphs are other ones than general.py draws."""
    settings = {
        "data.mixture": ",".join(f"{name}:{count}" for name, count in MIXTURE.items()),
        "data.mixture_seed": 1,
        "data.splitter": 1,
        "data.max_held_out": 400,
        "data.held_out_sources": "survival_army_manual,fiction_scp_tales",
        "train.pretrain_epochs": 1,
        "train.shapes": 3,
        "train.epochs": 3,
        "train.checkpoint_every": 2000,
    }
    return make_config("custom", preset or "general", defaults=settings)
