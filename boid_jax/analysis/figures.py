"""The papers' figures, drawn from runs. A curve is a mean over seeds, with an error band."""

import collections
import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import LineStyleType

from boid_jax.analysis.runs import Run
from boid_jax.analysis.systems import System
from boid_jax.analysis.tables import one_line

COLUMN_WIDTH = 7.7 / 2.54  # inches: one column of an ACL paper
PAGE_WIDTH = 6.0  # inches: a figure in the HTML page
_PLOT_SHAPE = 0.7  # the height of the plot and its labels, as a share of the width
_MAX_PLOT_HEIGHT = 3.0  # inches
_PNG_DOTS_PER_INCH = 150
_LEGEND_CHARACTERS_PER_INCH = 13
_MAX_LEGEND_COLUMNS = 4
_MIN_PARAGRAPHS = 10  # A point that rests on fewer is noise, and is not drawn.
_STANDARD_ERRORS = 1.96  # on each side of a mean, for a 95% interval

_STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # The first looks like Times.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, which is Type 3.
    "text.parse_math": False,  # A "$" in a name is text.
    "text.usetex": False,
}
# Okabe and Ito's colours suit colour-blind readers. With five markers, 35 systems look different.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv"
_LINE_STYLES: dict[str, LineStyleType] = {"": "-", "forward": "-", "backward": "--", "hard": ":"}


class Point(NamedTuple):
    """One paragraph's value at one x. `direction` is empty where a system has only one curve."""

    direction: str
    x: int
    y: float


class Curve(NamedTuple):
    """The mean at each x, and the ends of the mean's 95% interval."""

    x: list[int]
    mean: list[float]
    low: list[float]
    high: list[float]


def _directions(run: Run) -> list[str]:
    """Name the directions in which a run decoded, in the order in which its analysis stores them.

    The search called "hard" gives a single order, so it counts as one direction of that name.
    """
    if run.config["decode.search"] == "hard":
        return ["hard"]
    if run.config["model.direction"] == "both":
        return ["forward", "backward"]
    return [run.config["model.direction"]]


def accuracy_by_position(run: Run) -> Iterator[Point]:
    """Yield whether each step of decoding was right. A backward search starts at the end."""
    if not run.analysis:
        return
    for length, orders in zip(run.analysis["lengths"], run.analysis["by_direction"], strict=True):
        for direction, order in zip(_directions(run), orders, strict=True):
            # An order lists its sentences' true positions, so the right order is 0, 1, 2...
            is_right = order[:length] == np.arange(length)
            if direction == "backward":
                is_right = is_right[::-1]
            for step, right in enumerate(is_right, 1):
                yield Point(direction, step, float(right))


def accuracy_by_length(run: Run) -> Iterator[Point]:
    """Yield each paragraph's share of sentences in their true place, at the paragraph's length."""
    for order, length in run.predictions.values():
        # An order lists its sentences' true positions, so the right order is 0, 1, 2...
        in_place = sum(position == true_position for position, true_position in enumerate(order))
        yield Point("", length, in_place / length)


def gate_by_step(run: Run) -> Iterator[Point]:
    """Yield the weight that each of BOID's decoders gave to the other's history, at each step."""
    for paragraph_gates in run.analysis.get("gates", ()):
        for direction, padded in zip(("forward", "backward"), paragraph_gates, strict=True):
            gates = padded[~np.isnan(padded)]
            for step, gate in enumerate(gates, 1):
                yield Point(direction, step, float(gate))


def oracle_by_beam(run: Run) -> Iterator[Point]:
    """Yield a point for each paragraph and beam size: 1 if the beam held the true order, or else 0.

    A run records only the share of paragraphs that score 1, so the points are rebuilt from that.
    """
    paragraph_count = len(run.predictions)
    scores_by_beam_size = run.metrics.get("oracle", {}).get("test", {})
    for beam_size, scores in scores_by_beam_size.items():
        found_count = round(scores["pmr"] * paragraph_count)  # PMR is the perfect match ratio.
        yield from [Point("", int(beam_size), 1.0)] * found_count
        yield from [Point("", int(beam_size), 0.0)] * (paragraph_count - found_count)


class Kind(NamedTuple):
    """A kind of figure: its title, the function that gives a run's points, and its axes' labels."""

    title: str
    points: Callable[[Run], Iterator[Point]]
    x_label: str
    y_label: str


KINDS = {
    "position": Kind(
        "Accuracy by position (Bai et al., Fig. 1)",
        accuracy_by_position,
        "Step of decoding",
        "Accuracy",
    ),
    "length": Kind(
        "Accuracy by length (Bai et al., Fig. 5)",
        accuracy_by_length,
        "Sentences in the paragraph",
        "Accuracy",
    ),
    "gate": Kind(
        "The gate by step (Bai et al., Fig. 6)",
        gate_by_step,
        "Step of decoding",
        "Weight of the other direction",
    ),
    "oracle": Kind(
        "The oracle by beam size (Gong et al., Fig. 3)",
        oracle_by_beam,
        "Orders kept",
        "Share of true orders found",
    ),
}
"""The kinds of figure, by the names that `--figure` takes."""


def curves(system: System, kind: Kind) -> dict[str, Curve]:
    """Return a system's curves for a figure, by direction. A system without the data has none."""
    seeds_at = collections.defaultdict(list)  # For each (direction, x), each seed's y values.
    for run in system.runs:
        values_at = collections.defaultdict(list)
        for direction, x, y in kind.points(run):
            values_at[direction, x].append(y)
        for (direction, x), values in values_at.items():
            if len(values) >= _MIN_PARAGRAPHS:
                seeds_at[direction, x].append(values)

    by_direction: dict[str, Curve] = {}
    for (direction, x), values_by_seed in sorted(seeds_at.items()):
        mean, margin = _mean_and_margin(values_by_seed)
        curve = by_direction.setdefault(direction, Curve([], [], [], []))
        curve.x.append(x)
        curve.mean.append(mean)
        curve.low.append(max(mean - margin, 0.0))  # Every y is a share, between 0 and 1.
        curve.high.append(min(mean + margin, 1.0))
    return by_direction


def _mean_and_margin(seeds: list[list[float]]) -> tuple[float, float]:
    """Return the mean over seeds and paragraphs, and half the width of that mean's 95% interval.

    `seeds` has a list for each seed, with a value for each paragraph. The interval is a normal
    approximation, which covers the choice of paragraphs and of seeds.
    """
    seed_means = [np.mean(values) for values in seeds]
    # All seeds have the same paragraphs, so more seeds do not reduce this part of the variance.
    variance = np.mean([np.var(values, ddof=1) / len(values) for values in seeds])
    if len(seeds) > 1:
        variance += np.var(seed_means, ddof=1) / len(seeds)
    return float(np.mean(seed_means)), _STANDARD_ERRORS * float(np.sqrt(variance))


@matplotlib.rc_context(_STYLE)
def draw(systems: Sequence[System], kind: Kind, width: float, title: str = "") -> Figure | None:
    """Draw a figure, or return None if no system has the data for it.

    Args:
        systems: The systems of one test set. Each has the same colour in every figure.
        kind: What to draw.
        width: In inches. The height depends on the legend, which is below the plot.
        title: Any text for above the plot.
    """
    plot_height = min(_PLOT_SHAPE * width, _MAX_PLOT_HEIGHT)
    figure = Figure((width, plot_height), layout="constrained")
    axes = figure.subplots()
    legend: list[tuple[Line2D, str]] = []
    directions: set[str] = set()
    for number, system in enumerate(systems):
        colour = _COLOURS[number % len(_COLOURS)]
        marker = _MARKERS[number % len(_MARKERS)]
        own_curves = curves(system, kind)
        for direction, curve in own_curves.items():
            style = _LINE_STYLES[direction]
            axes.plot(curve.x, curve.mean, color=colour, marker=marker, linestyle=style)
            axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
        if own_curves:
            legend.append((Line2D([], [], color=colour, marker=marker), system.name))
        directions.update(own_curves)
    if not legend:
        return None

    for direction, style in _LINE_STYLES.items():
        # The empty direction is that of a system's only curve, and needs no entry in the legend.
        if direction and direction in directions:
            legend.append((Line2D([], [], color="grey", linestyle=style), direction))
    axes.set(xlabel=kind.x_label, ylabel=kind.y_label, title=one_line(title))
    axes.grid(alpha=0.3, linewidth=0.5)
    _set_x_ticks(axes, doubling=kind.points is oracle_by_beam)
    _add_legend_below(figure, legend)
    return figure


def _set_x_ticks(axes: Axes, doubling: bool) -> None:
    """Put the ticks of the x axis at whole numbers, which are 1, 2, 4, 8... if `doubling`."""
    if doubling:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True, min_n_ticks=1))


def _add_legend_below(figure: Figure, entries: list[tuple[Line2D, str]]) -> None:
    """Add a legend, and make the figure taller by the legend's height, so the plot keeps its own.

    The legend has as many columns as fit the figure's width. A long label takes several lines.
    """
    line_length = int(_LEGEND_CHARACTERS_PER_INCH * figure.get_figwidth())
    handles = [handle for handle, _ in entries]
    labels = [textwrap.fill(one_line(label), line_length) for _, label in entries]
    for column_count in range(min(len(entries), _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(
            handles,
            labels,
            loc="outside lower center",
            ncols=column_count,
            frameon=False,
            columnspacing=1.0,
            handletextpad=0.5,
            labelspacing=0.3,
        )
        size = legend.get_window_extent()  # in pixels
        if size.width <= figure.bbox.width or column_count == 1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + size.height / figure.dpi)


@matplotlib.rc_context(_STYLE)
def as_png(figure: Figure) -> bytes:
    """Return a figure as a PNG file's content."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_PNG_DOTS_PER_INCH)
    return buffer.getvalue()


@matplotlib.rc_context(_STYLE)
def as_pdf(figures: Sequence[Figure]) -> bytes:
    """Return a PDF file's content, with a page for each figure and the fonts embedded."""
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            pages.savefig(figure)
    return buffer.getvalue()
