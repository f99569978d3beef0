"""Table 2 of Bai et al., with our runs beside the published figures."""

import csv
import functools
import importlib.resources
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from boid_jax.config import make_config
from boid_jax.config.keys import flatten
from boid_jax.scoring import metrics
from boid_jax.tools.analysis.runs import System
from boid_jax.tools.analysis.tables import Rows

_OURS, _THEIRS = ("tau", "pmr", "acc_macro"), ("tau", "pmr", "acc")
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
    if row is None or "trained_on" in config:
        return None
    defaults = dict(flatten(make_config("custom", preset).to_dict()))
    return row if all(config[key] == defaults[key] for key in _DEFINING) else None


def _ours(system: System) -> list[str]:
    means = {name: np.mean([run.metrics["test"][name] for run in system.runs]) for name in _OURS}
    return [system.name, str(len(system.runs)), *map(metrics.show, means, means.values())]


def _section(systems: list[System]) -> Iterator[list[str]]:
    rest = list(systems)
    for row in published(systems[0].runs[0].config["data.name"]).values():
        own = [system for system in rest if row_of(system.runs[0].config) is row]
        rest = [system for system in rest if row_of(system.runs[0].config) is not row]
        for cells in list(map(_ours, own)) or [[""] * (2 + len(_OURS))]:
            yield [row["model"], *cells, *(row[name] for name in _THEIRS)]
    yield from (["", *_ours(system), *[""] * len(_THEIRS)] for system in rest)


def table_2(systems: list[System]) -> Rows:
    """For each test set, every row of the paper's, and then our systems that it lacks."""
    header = ["Data", "Model", "Our system", "Seeds", *(metrics.LABELS[name] for name in _OURS)]
    rows = [[*header, "Paper's tau", "Paper's PMR", "Paper's Acc (average not stated)"]]
    for data, group in itertools.groupby(systems, lambda system: system.data):
        rows += [[data, *row] for row in _section(list(group))]
    return rows
