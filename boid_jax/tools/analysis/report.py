"""`boid report`: scores, paired tests and the papers' figures for a set of runs."""

import base64
import itertools
from collections.abc import Iterator

import numpy as np

from boid_jax.scoring import metrics
from boid_jax.tools.analysis import figures, paper, tables
from boid_jax.tools.analysis.pages import render
from boid_jax.tools.analysis.runs import System, gain, outcomes

_HEADER = [
    *("Data", "System", "Seeds", "tau", "SD of tau", "PMR"),
    *(metrics.LABELS["acc"], metrics.LABELS["acc_macro"], "Head", "Tail"),
]
_TESTED = ("tau", "pmr", "acc")
_FIGURES = (
    (
        "Accuracy by position (Bai et al., Fig. 1)",
        figures.accuracy_by_position,
        "step of decoding",
        "accuracy",
    ),
    (
        "Accuracy by paragraph length (Bai et al., Fig. 5)",
        figures.accuracy_by_length,
        "sentences",
        "accuracy",
    ),
    (
        "The gate by step (Bai et al., Fig. 6)",
        figures.gate_by_step,
        "step of decoding",
        "weight of the other direction",
    ),
    (
        "The oracle by beam size (Gong et al., Fig. 3)",
        figures.oracle_by_beam,
        "orders kept",
        "PMR of the best",
    ),
)


def _row(system: System) -> list[str]:
    runs = outcomes(system.runs)
    scores, taus = metrics.score(*runs), [run.metrics["test"]["tau"] for run in system.runs]
    tau, *rest = (
        metrics.show(name, scores[name], scores["intervals"][name]) for name in metrics.LABELS
    )
    spread = f"{np.std(taus, ddof=1):.3f}" if len(runs) > 1 else "-"
    return [system.data, system.name, str(len(runs)), tau, spread, *rest]


def _tests(systems: list[System]) -> Iterator[list[str]]:
    for first, second in itertools.combinations(systems, 2):
        gaps = gain(first.runs, second.runs)
        shown = (
            f"{metrics.show(n, gaps[n]['difference'], gaps[n]['interval'], '+')}, p = "
            f"{gaps[n]['p']:.3f}"
            for n in _TESTED
        )
        yield [first.name, second.name, *shown]


def markdown_table(systems: list[System]) -> str:
    return tables.as_markdown([_HEADER, *map(_row, systems)])


def _section(data: str, systems: list[System]) -> dict[str, object]:
    images = {title: figures.draw(systems, points, x, y) for title, points, x, y in _FIGURES}
    return {
        "data": data,
        "paragraphs": systems[0].runs[0].metrics["test"]["paragraphs"],
        "scores": [_row(system)[1:] for system in systems],
        "tests": list(_tests(systems)),
        "images": {title: base64.b64encode(png).decode() for title, png in images.items() if png},
    }


def report_page(systems: list[System]) -> str:
    by_data = itertools.groupby(systems, lambda system: system.data)
    return render(
        "report.html",
        sections=[_section(data, list(group)) for data, group in by_data],
        header=_HEADER[1:],
        paper=paper.table_2(systems),
        tested=[metrics.LABELS[name] for name in _TESTED],
    )
