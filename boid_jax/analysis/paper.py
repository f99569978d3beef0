"""The published figures of Table 2 in Bai et al., and which of its rows a run stands for."""

import csv
import functools
import importlib.resources
from typing import Any

from boid_jax.config import make_config
from boid_jax.config.keys import flatten

DEFINING_KEYS = (
    "model.sentence_encoder",
    "model.paragraph_encoder",
    "model.decoder",
    "model.direction",
    "model.partner",
    "model.stop",
    "data.noise",
    "decode.search",
)
"""A run that changes any of these keys is another model than its preset names."""
VARIANTS = {"berson_albert": "berson", "berson_albert_boid": "berson_boid"}
"""Presets that stand for another preset's row, with another encoder under the same decoder."""


@functools.cache
def published(data: str) -> dict[str, dict[str, str]]:
    """Return the published rows for a corpus, by the preset that stands for each row's model.

    A row has `model`, `data`, `tau`, `pmr` and `acc`, as the paper prints them.
    """
    text = (importlib.resources.files(__package__) / "table_2.csv").read_text()
    return {row["preset"]: row for row in csv.DictReader(text.splitlines()) if row["data"] == data}


def row_of(config: dict[str, Any]) -> dict[str, str] | None:
    """Return the row of the paper's table that a run reproduces, given its config by dotted key.

    The result is None if the paper has no row for the run's preset and corpus, if the run was
    trained on another corpus, or if it changed a key that defines the preset's model.
    """
    corpus = config["data.name"]
    preset = config["preset"].removesuffix("_paper")  # `x_paper` has the same row as `x`.
    preset_in_table = VARIANTS.get(preset, preset)  # A variant shares another preset's row.
    row = published(corpus).get(preset_in_table)
    training_corpus = config.get("trained_on", corpus)
    if row is None or training_corpus != corpus:
        return None
    # A decoder may train on the other direction's "predicted" history or on the "gold" one. Both
    # count as the same model.
    if config["model.partner"] == "predicted":
        config = config | {"model.partner": "gold"}
    preset_config = dict(flatten(make_config(data="custom", preset=preset).to_dict()))
    if any(config[key] != preset_config[key] for key in DEFINING_KEYS):
        return None
    return row
