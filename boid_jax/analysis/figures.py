"""The papers' figures, drawn from runs. A curve is the mean over a system's seeds."""

import collections
import io
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from matplotlib.figure import Figure

from boid_jax.analysis.runs import Run, System

Points = Iterator[tuple[str, int, float]]
"""(curve, x, y). The y values of one curve at one x are averaged."""
_FEW = 10  # A point that rests on fewer paragraphs is noise, and is not drawn.


def _ways(run: Run) -> list[str]:
    if run.config["decode.search"] == "hard":
        return ["hard"]
    direction = run.config["model.direction"]
    return ["forward", "backward"] if direction == "both" else [direction]


def accuracy_by_position(run: Run) -> Points:
    """Each direction counts positions from the end at which it starts."""
    for row, orders in enumerate(run.analysis.get("by_direction", ())):
        length = run.analysis["lengths"][row]
        for way, order in zip(_ways(run), orders, strict=True):
            right = order[:length] == np.arange(length)
            steps = right[::-1] if way == "backward" else right
            yield from ((way, step, hit) for step, hit in enumerate(steps, 1))


def accuracy_by_length(run: Run) -> Points:
    for order, length in run.predictions.values():
        yield "", length, sum(place == position for place, position in enumerate(order)) / length


def gate_by_step(run: Run) -> Points:
    for gates in run.analysis.get("gates", ()):
        for way, row in zip(("forward", "backward"), gates, strict=True):
            yield from ((way, step, gate) for step, gate in enumerate(row[~np.isnan(row)], 1))


def oracle_by_beam(run: Run) -> Points:
    for size, scores in run.metrics.get("oracle", {}).get("test", {}).items():
        yield from [("", int(size), scores["pmr"])] * len(run.predictions)


_STEP = "step of decoding"
FIGURES = {
    "Accuracy by position (Bai et al., Fig. 1)": (accuracy_by_position, _STEP, "accuracy"),
    "Accuracy by length (Bai et al., Fig. 5)": (accuracy_by_length, "sentences", "accuracy"),
    "The gate by step (Bai et al., Fig. 6)": (gate_by_step, _STEP, "weight of the other direction"),
    "The oracle by beam size (Gong et al., Fig. 3)": (oracle_by_beam, "orders kept", "best PMR"),
}
"""By title: the points, and the labels of the x and y axes."""


def curves(system: System, points: Callable[[Run], Points]) -> dict[str, dict[int, float]]:
    values: dict[str, dict[int, list[float]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for run in system.runs:
        for curve, x, y in points(run):
            values[curve][int(x)].append(y)
    least = _FEW * len(system.runs)
    return {
        curve: {x: float(np.mean(ys)) for x, ys in sorted(at.items()) if len(ys) >= least}
        for curve, at in values.items()
    }


def draw(systems: Iterable[System], title: str) -> bytes | None:
    """One of `FIGURES` as a PNG, or None if no run has the data for it."""
    points, x_label, y_label = FIGURES[title]
    figure = Figure((9, 3.6), layout="constrained")
    axes, ticks = figure.subplots(), set()
    for number, system in enumerate(systems):
        for curve, line in curves(system, points).items():
            label = ", ".join(filter(None, [system.name, curve])).replace("$", r"\$")
            style = ".--" if curve == "backward" else ".-"
            axes.plot(list(line), list(line.values()), style, color=f"C{number}", label=label)
            ticks |= set(line)
    if not ticks:
        return None
    if points is oracle_by_beam:
        axes.set_xscale("log", base=2)
    axes.set_xticks(sorted(ticks), list(map(str, sorted(ticks))))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
