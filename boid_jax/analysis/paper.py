"""Table 2 of Bai et al., with our runs beside the published figures."""

import csv
import functools
import importlib.resources
import itertools
from collections.abc import Iterator
from typing import Any

from boid_jax.analysis.runs import System
from boid_jax.analysis.tables import Rows, from_records, score_cells
from boid_jax.config import make_config
from boid_jax.config.keys import flatten

_OURS = ("tau", "pmr", "acc_macro")
_THEIRS = {"tau": "Paper's tau", "pmr": "Paper's PMR", "acc": "Paper's Acc (average not stated)"}
_DEFINING = (
    *("model.sentence_encoder", "model.paragraph_encoder", "model.decoder", "model.direction"),
    *("model.partner", "model.stop", "data.noise", "decode.search"),
)
VARIANTS = {"berson_albert": "berson", "berson_albert_boid": "berson_boid"}
"""Presets that stand for another's row, with another encoder under the same decoder."""


@functools.cache
def published(data: str) -> dict[str, dict[str, str]]:
    """A data set's rows, by the preset that stands for each model."""
    text = (importlib.resources.files(__package__) / "table_2.csv").read_text()
    return {row["preset"]: row for row in csv.DictReader(text.splitlines()) if row["data"] == data}


def row_of(config: dict[str, Any]) -> dict[str, str] | None:
    """Return the published row that a run stands for, if any, given its config by dotted key.

    Its sizes may differ from its preset's, but not what the model is, nor its corpus.
    """
    preset = config["preset"].removesuffix("_paper")
    row = published(config["data.name"]).get(VARIANTS.get(preset, preset))
    if row is None or config.get("trained_on", row["data"]) != row["data"]:
        return None
    defaults = dict(flatten(make_config("custom", preset).to_dict()))
    if config["model.partner"] == "predicted":  # It trains otherwise, but is the same model.
        config = config | {"model.partner": "gold"}
    return row if all(config[key] == defaults[key] for key in _DEFINING) else None


def _section(data: str, systems: list[System], apart: bool) -> Iterator[dict[str, str]]:
    corpus = max(system.runs[0].config["data.name"] for system in systems)  # A file names none.
    for row in [*published(corpus).values(), None]:
        model = {"Data": data, "Model": row["model"] if row else ""}
        theirs = {label: row[name] for name, label in _THEIRS.items()} if row else {}
        own = [system for system in systems if row_of(system.runs[0].config) is row]
        for system in own:
            yield model | score_cells(system, _OURS, apart) | theirs
        if row and not own:
            yield model | theirs


def table_2(systems: list[System], apart: bool = False) -> Rows:
    """For each test set, every row of the paper's, and then the systems that it lacks."""
    by_data = itertools.groupby(systems, lambda system: system.data)
    records = [each for data, group in by_data for each in _section(data, list(group), apart)]
    return from_records(records, last=_THEIRS.values())
