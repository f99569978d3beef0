"""A general model in which ALBERT is first tuned on pairs of sentences.

Set data.path to the folder that holds the corpora.
"""

from ml_collections import ConfigDict

from boid_jax.config import make_config

MIXTURE = {
    "prose/wiki": 1200,
    "prose/stories": 2000,
    "prose/news": 700,
    "prose/howto": 1000,
    "prose/science": 1300,
    "arxiv": 1300,
    "acl": 300,
    "more/wiki": 1000,
    "more/stories": 2000,
    "more/news": 1700,
    "more/howto": 1300,
    "more/essays": 1800,
}
"""How many paragraphs of each corpus the last stage trains on. Tuning draws in this proportion."""


def get_config(preset: str = "") -> ConfigDict:
    """Return the recipe, at a size that suits two CPU cores."""
    settings = {
        "data.mixture": ",".join(f"{name}:{count}" for name, count in MIXTURE.items()),
        "data.splitter": 1,
        "data.max_held_out": 400,
        "data.reserve_documents": True,
        "data.held_out_sources": "survival_army_manual,fiction_scp_tales",
        "tune.steps": 3600,
        "tune.eval_every": 600,
        "train.pretrain_epochs": 1,
        "train.shapes": 3,
        "train.epochs": 3,
        "train.checkpoint_every": 2000,
    }
    return make_config("custom", preset or "general", defaults=settings)
