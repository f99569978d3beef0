"""The benchmark's printed lines, speed-ups and plot."""

import io
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from boid_jax.benchmark.measure import Row
from boid_jax.benchmark.workload import OURS

GRID_HEADER = (
    f"{'decoder':16}{'implementation':15}{'n':>6}{'beam':>5}{'ms/paragraph':>20}{'alone, ms':>20}"
    f"{'compile, s':>11}{'peak MB':>9}{'% of matmul':>12}  device"
)


def grid_line(row: Row, matmul_gflops: float) -> str:
    """Format one of the grid's rows, to be printed under `GRID_HEADER`."""

    def with_spread(name: str) -> str:
        low, high = row[f"{name}_quartiles"]
        return f"{row[name]:.3f} ±{(high - low) / 2:.3f}"

    memory = "-" if row["peak_memory_mb"] is None else f"{row['peak_memory_mb']:.0f}"
    share = "-" if row["gflops"] is None else f"{100 * row['gflops'] / matmul_gflops:.0f}"
    return (
        f"{row['decoder']:16}{row['implementation']:15}{row['sentences']:>6}{row['beam']:>5}"
        f"{with_spread('ms_per_paragraph'):>20}{with_spread('latency_ms'):>20}"
        f"{row['compile_seconds']:>11.1f}{memory:>9}{share:>12}  {row['device']}"
    )


def core_line(row: Row) -> str:
    """Return the line to print for a timing of one job of a `PointerDecoder`, such as sampling."""
    return (
        f"{row['job']}, {row['items']} items, {row['decoder']}, {row['implementation']}: "
        f"{row['ms_per_batch']:.2f} ms a batch"
    )


def encoder_line(row: Row) -> str:
    """Describe the row of an encoder or of a language model."""
    name = f"{row['encoder']}, {row['dtype']}, {row['implementation']}"
    return f"{name}: {row['ms_per_paragraph']:.1f} ms"


def training_line(row: Row) -> str:
    """Describe a row of `training.time_preset`."""
    line = (
        f"training {row['preset']}, {row['implementation']} on {row['device']}, {row['dtype']}, "
        f"batches of {row['batch_size']}: {row['paragraphs_per_second']:.1f} paragraphs/s"
    )
    if "gflops" not in row:  # PyTorch's row
        return line
    return (
        f"{line}, {row['gflops'] / row['matmul_gflops']:.0%} of the matrix rate, "
        f"{row['host_ms']:.2f} ms a batch on the host, {row['compile_seconds']:.0f} s compiling"
    )


def speedup_line(row: Row) -> str:
    """Return the line to print for how many times as fast one decoder is as another."""
    our_device, their_device = row["devices"]
    return (
        f"{row['ours']} on {our_device} against {row['against']} on {their_device}, "
        f"beams {row['beams']}, {row['measure']}: {row['speedup']:.2f} times as fast"
    )


class _Series(NamedTuple):
    """One implementation of one decoder, over all the grid's lengths and beams."""

    decoder: str
    implementation: str = "boid_jax"


class _Comparison(NamedTuple):
    """Asks how many times as fast one series is as another, over some beams and lengths.

    The report calls the two series `name` and `rival_name`. `measure` is the key of a row's time.
    """

    name: str
    series: _Series
    rival_name: str
    rival: _Series
    beams: Sequence[int]
    sentences: Sequence[int | str] = (5, 10, "mixed")
    measure: str = "ms_per_paragraph"


_ONE_WAY = _Series("one_way")
_TORCH_BATCHED = _Series("one_way", "torch_batched")
_TORCH_LOOP = _Series("one_way", "torch_loop")
_BOID = _Series("boid")
_LITERAL = _Series("boid", "literal")
_FEWER_PARTNERS = _Series("boid", "partners")
_OUR_COMPARISONS = (
    _Comparison("one_way", _ONE_WAY, "torch_loop", _TORCH_LOOP, beams=(1, 16, 64)),
    _Comparison("one_way", _ONE_WAY, "torch_batched", _TORCH_BATCHED, beams=(1, 16, 64)),
    _Comparison("boid", _BOID, "literal", _LITERAL, beams=(16, 64)),
    _Comparison("boid", _BOID, "torch_loop", _TORCH_LOOP, beams=(16,)),
    _Comparison("partners", _FEWER_PARTNERS, "boid_jax", _BOID, beams=(64,)),
    _Comparison("one_way", _ONE_WAY, "torch_loop", _TORCH_LOOP, beams=(16,), measure="latency_ms"),
)


def _series_of(row: Row) -> _Series:
    return _Series(row["decoder"], row["implementation"])


def _distinct(rows: list[Row], key: str) -> tuple[Any, ...]:
    """Return the values that the rows have under a key, each once, in the order of first use."""
    return tuple(dict.fromkeys(row[key] for row in rows))


def _rows_by_case(rows: list[Row]) -> dict[tuple[_Series, int | str, int], Row]:
    """Return the rows, each under the key ((decoder, implementation), sentences, beam size)."""
    return {(_series_of(row), row["sentences"], row["beam"]): row for row in rows}


def _comparisons_of_other_decoders(rows: list[Row]) -> Iterator[_Comparison]:
    """Yield a comparison of each user-chosen decoder with "one_way" and with "boid".

    Each comparison covers all the beam sizes and numbers of sentences in the rows.
    """
    beams = _distinct(rows, "beam")
    sentences = _distinct(rows, "sentences")
    others = [name for name in _distinct(rows, "decoder") if name not in OURS]
    for other, ours in itertools.product(others, OURS):
        yield _Comparison(
            name=other,
            series=_Series(decoder=other),
            rival_name=ours,
            rival=_Series(decoder=ours),
            beams=beams,
            sentences=sentences,
        )


def speedups(rows: list[Row]) -> list[Row]:
    """Return how many times as fast each decoder is as its rivals, given the rows of timings.

    A speed-up is a geometric mean over some paragraph lengths and beam sizes. It is left out if
    the rows lack any of those timings.
    """
    row_at = _rows_by_case(rows)
    results = []
    for comparison in (*_OUR_COMPARISONS, *_comparisons_of_other_decoders(rows)):
        cases = list(itertools.product(comparison.sentences, comparison.beams))
        try:
            own_rows = [row_at[comparison.series, length, beam] for length, beam in cases]
            rival_rows = [row_at[comparison.rival, length, beam] for length, beam in cases]
        except KeyError:
            continue
        ratios = [
            rival[comparison.measure] / own[comparison.measure]
            for own, rival in zip(own_rows, rival_rows, strict=True)
        ]
        results.append(
            {
                "ours": comparison.name,
                "against": comparison.rival_name,
                "beams": comparison.beams,
                "measure": comparison.measure,
                "devices": [own_rows[0]["device"], rival_rows[0]["device"]],
                "speedup": statistics.geometric_mean(ratios),
            }
        )
    return results


_LABELS = {
    _ONE_WAY: "One-way pointer, boid_jax",
    _TORCH_BATCHED: "One-way pointer, PyTorch in batches",
    _TORCH_LOOP: "One-way pointer, PyTorch loop",
    _BOID: "BOID, boid_jax",
    _LITERAL: "BOID, direct JAX translation",
    _FEWER_PARTNERS: "BOID with fewer partners, boid_jax",
}
_BASELINE_STYLES = {"torch_batched": "s--", "torch_loop": "^:", "literal": "s--", "partners": "d-."}
_FIGURE_WIDTH = 8  # inches
_PANEL_HEIGHT = 2.7
_LEGEND_LINE_HEIGHT = 0.22
_PANELS_IN_A_ROW = 4
_LEGEND_COLUMNS = 2


def plot(rows: list[Row]) -> bytes:
    """Return a PNG that plots time against beam size, with a panel for each length of paragraph.

    Each decoder has a colour. Our implementation's line is solid, and a baseline's is broken.
    """
    row_at = _rows_by_case(rows)
    all_series = list(dict.fromkeys(map(_series_of, rows)))
    decoders = _distinct(rows, "decoder")
    lengths = _distinct(rows, "sentences")
    beams = sorted(_distinct(rows, "beam"))

    columns = min(len(lengths), _PANELS_IN_A_ROW)
    panel_rows = math.ceil(len(lengths) / columns)
    legend_lines = math.ceil(len(all_series) / _LEGEND_COLUMNS)
    height = panel_rows * _PANEL_HEIGHT + legend_lines * _LEGEND_LINE_HEIGHT
    figure = Figure((_FIGURE_WIDTH, height), layout="constrained")
    panels = figure.subplots(panel_rows, columns, sharey=True, squeeze=False)
    for unused in panels.flat[len(lengths) :]:
        unused.remove()

    for panel, sentences in zip(panels.flat, lengths, strict=False):
        for series in all_series:
            measured = [beam for beam in beams if (series, sentences, beam) in row_at]
            panel.loglog(
                measured,
                [row_at[series, sentences, beam]["ms_per_paragraph"] for beam in measured],
                _BASELINE_STYLES.get(series.implementation, "o-"),
                color=f"C{decoders.index(series.decoder)}",  # Matplotlib's colours C0, C1...
                markersize=4,
                label=_LABELS.get(series, series.decoder),
            )
        panel.set_title("Mixed lengths" if sentences == "mixed" else f"{sentences} sentences")
        panel.set_xlabel("Beam size")
        panel.set_xticks(beams, list(map(str, beams)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.grid(axis="y", alpha=0.3)
    for panel in panels[:, 0]:
        panel.set_ylabel("Milliseconds a paragraph")
    figure.legend(
        handles=list(panels[0, 0].lines),
        loc="outside upper center",
        ncols=_LEGEND_COLUMNS,
        frameon=False,
        handlelength=3,
    )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
