"""Table 2 of Bai et al., with our runs beside the published figures."""

import csv
import functools
import importlib.resources
import itertools
from collections.abc import Iterator

import numpy as np

from boid_jax.analysis.runs import System
from boid_jax.analysis.tables import Rows
from boid_jax.config import make_config
from boid_jax.config.keys import flatten
from boid_jax.scoring import metrics

_OURS, _THEIRS = ("tau", "pmr", "acc_macro"), ("tau", "pmr", "acc")
_DEFINING = (
    *("model.sentence_encoder", "model.paragraph_encoder", "model.decoder", "model.direction"),
    *("model.partner", "model.stop", "data.noise", "decode.search"),
)


@functools.cache
def published(data: str) -> dict[str, dict[str, str]]:
    """A data set's rows, by the preset that stands for each model."""
    text = (importlib.resources.files(__package__) / "table_2.csv").read_text()
    return {row["preset"]: row for row in csv.DictReader(text.splitlines()) if row["data"] == data}


def _stands_for(system: System, preset: str) -> bool:
    """Sizes may differ from the preset's, but not what the model is, nor its corpus."""
    config = system.runs[0].config
    if config["preset"].removesuffix("_paper") != preset or "trained_on" in config:
        return False
    defaults = dict(flatten(make_config("custom", preset).to_dict()))
    return all(config[key] == defaults[key] for key in _DEFINING)


def _ours(system: System) -> list[str]:
    means = {name: np.mean([run.metrics["test"][name] for run in system.runs]) for name in _OURS}
    return [system.name, str(len(system.runs)), *map(metrics.show, means, means.values())]


def _section(systems: list[System]) -> Iterator[list[str]]:
    rest = list(systems)
    for preset, row in published(systems[0].runs[0].config["data.name"]).items():
        own = [system for system in rest if _stands_for(system, preset)]
        rest = [system for system in rest if not _stands_for(system, preset)]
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
