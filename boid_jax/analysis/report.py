"""`boid report`: scores, paired tests and the papers' figures for a set of runs."""

import base64
import itertools
from collections.abc import Iterator

import numpy as np

from boid_jax.analysis import figures, paper, tables
from boid_jax.analysis.pages import render
from boid_jax.analysis.runs import System, gain, outcomes
from boid_jax.scoring import metrics

_TESTED = ("tau", "pmr", "acc")


def _spread(system: System) -> str:
    taus = [metrics.summarise(metrics.table(run).mean(0))["tau"] for run in outcomes(system.runs)]
    return f"{np.std(taus, ddof=1):.3f}" if len(taus) > 1 else "-"


def score_table(systems: list[System]) -> tables.Rows:
    names = list(metrics.LABELS)
    return tables.from_records(
        [
            {"Data": each.data, **tables.score_cells(each, names), "SD of tau": _spread(each)}
            for each in systems
        ],
        last=["SD of tau"],
    )


def _tests(systems: list[System]) -> Iterator[list[str]]:
    yield ["A", "B", *(metrics.LABELS[name] for name in _TESTED)]
    for first, second in itertools.combinations(systems, 2):
        gaps = gain(first.runs, second.runs)
        shown = (f"{metrics.show_gain(name, gaps)}, p = {gaps[name]['p']:.3f}" for name in _TESTED)
        yield [first.name, second.name, *shown]


def _section(data: str, systems: list[System]) -> dict[str, object]:
    images = {title: figures.draw(systems, title) for title in figures.FIGURES}
    return {
        "data": data,
        "paragraphs": systems[0].scores["paragraphs"],
        "scores": [row[1:] for row in score_table(systems)],
        "tests": list(_tests(systems)),
        "images": {title: base64.b64encode(png).decode() for title, png in images.items() if png},
    }


def report_page(systems: list[System]) -> str:
    by_data = itertools.groupby(systems, lambda system: system.data)
    sections = [_section(data, list(group)) for data, group in by_data]
    return render("report.html", sections=sections, paper=paper.table_2(systems))
