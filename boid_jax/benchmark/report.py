"""The benchmark's table, speed-ups and plot."""

import io
import itertools
import math
import statistics
from typing import Any

from matplotlib.figure import Figure

from boid_jax.benchmark.workload import OURS

Row = dict[str, Any]
_SUMMARY_SETS = (5, 10, "mixed")
_COMPARISONS = (  # our decoder, the baseline's decoder, the baseline, beams, the measure
    ("one_way", "one_way", "torch_loop", (1, 16, 64), "ms_per_paragraph"),
    ("one_way", "one_way", "torch_batched", (1, 16, 64), "ms_per_paragraph"),
    ("boid", "boid", "literal", (16, 64), "ms_per_paragraph"),
    ("boid", "one_way", "torch_loop", (16,), "ms_per_paragraph"),
    ("partners", "boid", "boid_jax", (64,), "ms_per_paragraph"),
    ("one_way", "one_way", "torch_loop", (16,), "latency_ms"),
)
HEADER = (
    f"{'decoder':16}{'implementation':15}{'n':>6}{'beam':>5}{'ms/paragraph':>20}{'alone, ms':>20}"
    f"{'compile, s':>11}{'peak MB':>9}{'% of matmul':>12}  device"
)


def line(row: Row, matmul_gflops: float) -> str:
    def timed(name: str) -> str:
        low, high = row[f"{name}_quartiles"]
        return f"{row[name]:.3f} ±{(high - low) / 2:.3f}"

    memory = "-" if row["peak_memory_mb"] is None else f"{row['peak_memory_mb']:.0f}"
    share = "-" if row["gflops"] is None else f"{100 * row['gflops'] / matmul_gflops:.0f}"
    return (
        f"{row['decoder']:16}{row['implementation']:15}{row['sentences']:>6}{row['beam']:>5}"
        f"{timed('ms_per_paragraph'):>20}{timed('latency_ms'):>20}{row['compile_seconds']:>11.1f}"
        f"{memory:>9}{share:>12}  {row['device']}"
    )


def training_line(row: Row) -> str:
    """Describe a row of `training.time_preset`."""
    line = (
        f"training {row['preset']}, {row['implementation']} on {row['device']}, {row['dtype']}, "
        f"batches of {row['batch_size']}: {row['paragraphs_per_second']:.1f} paragraphs/s"
    )
    if "gflops" not in row:
        return line
    return (
        f"{line}, {row['gflops'] / row['matmul_gflops']:.0%} of the matrix rate, "
        f"{row['host_ms']:.2f} ms a batch on the host, {row['compile_seconds']:.0f} s compiling"
    )


def speedups(rows: list[Row]) -> list[Row]:
    """Geometric means: the summary ratios whose cells exist, and other decoders against ours."""
    cells = {(r["decoder"], r["implementation"], r["sentences"], r["beam"]): r for r in rows}
    wanted = []
    for ours, theirs, baseline, beams, measure in _COMPARISONS:
        own = ("boid", ours) if ours == "partners" else (ours, "boid_jax")
        wanted.append((ours, own, baseline, (theirs, baseline), _SUMMARY_SETS, beams, measure))
    decoders, _, lengths, sizes = (tuple(dict.fromkeys(k[i] for k in cells)) for i in range(4))
    for theirs, ours in itertools.product(decoders, OURS):
        if theirs not in OURS:
            sides = theirs, (theirs, "boid_jax"), ours, (ours, "boid_jax")
            wanted.append((*sides, lengths, sizes, "ms_per_paragraph"))

    found = []
    for name, own, against, other, sets, beams, measure in wanted:
        keys = [((*own, n, k), (*other, n, k)) for n in sets for k in beams]
        if all(a in cells and b in cells for a, b in keys):
            ratios = [cells[b][measure] / cells[a][measure] for a, b in keys]
            row = {"ours": name, "against": against, "beams": beams, "measure": measure}
            devices = [cells[key]["device"] for key in keys[0]]
            found.append(row | {"devices": devices, "speedup": statistics.geometric_mean(ratios)})
    return found


def speedup_line(row: Row) -> str:
    """Describe one of the `speedups`."""
    return (
        "{ours} on {devices[0]} against {against} on {devices[1]}, beams {beams}, {measure}: "
        "{speedup:.2f} times as fast".format(**row)
    )


def plot(rows: list[Row]) -> bytes:
    """Time a paragraph against beam size, a panel for each length, as a PNG."""
    sets = list(dict.fromkeys(row["sentences"] for row in rows))
    figure = Figure((3.2 * len(sets) + 2, 3.4), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    series = list(dict.fromkeys((row["decoder"], row["implementation"]) for row in rows))
    beams = sorted({row["beam"] for row in rows})
    for panel, sentences in zip(panels, sets, strict=True):
        for decoder, name in series:
            key = decoder, name, sentences
            times = {
                r["beam"]: r["ms_per_paragraph"]
                for r in rows
                if (r["decoder"], r["implementation"], r["sentences"]) == key
            }
            style = "o-" if name == "boid_jax" else ".--"
            panel.loglog(
                beams, [times.get(k, math.nan) for k in beams], style, label=f"{decoder}, {name}"
            )
        panel.set(title=f"{sentences} sentences", xlabel="beam size")
        panel.set_xticks(beams, list(map(str, beams)))
        panel.minorticks_off()
    panels[0].set_ylabel("ms a paragraph")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
