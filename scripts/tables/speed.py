"""The tables of docs/performance.md, from the JSON files in results/measurements."""

import collections
import math
from typing import Any

from scripts.published import measurement
from scripts.tables.scores import Table

_DECODERS = {"one_way": "One-way", "boid": "BOID", "partners": "BOID with 2 partners"}
_CORE_JOBS = {
    "gradient": "The gradient of `loss`",
    "sample": "`sample` with `log_prob`",
    "top_k": "`top_k`",
}
_ENCODERS = {"fast": "Fast", "default": "Default"}
_UTILISATION = "Our utilisation, %"


def _utilisation(gflops: float, matmul_gflops: float) -> str:
    """Format a rate as a percentage of the machine's best rate on a matrix product."""
    return f"{100 * gflops / matmul_gflops:.0f}"


def _mixed_last(case: tuple[int | str, int]) -> tuple[float, int]:
    """Return the key that sorts by the number of sentences, with "mixed" last, and then by beam."""
    sentences, beam = case
    return math.inf if isinstance(sentences, str) else sentences, beam


def _grid(results: dict[str, Any]) -> Table:
    """Yield the decoders' times in a benchmark.json, with a row for each length and beam size."""
    rows = results["rows"]
    columns = dict.fromkeys((row["decoder"], row["implementation"]) for row in rows)
    by_case: dict[tuple, dict[tuple, dict]] = collections.defaultdict(dict)
    for row in rows:
        by_case[row["sentences"], row["beam"]][row["decoder"], row["implementation"]] = row

    names = [f"{_DECODERS[decoder]}, `{implementation}`" for decoder, implementation in columns]
    yield ["Sentences", "Beam", *names, _UTILISATION]
    for sentences, beam in sorted(by_case, key=_mixed_last):
        times = []
        utilisations = []
        for column in columns:
            row = by_case[sentences, beam].get(column)
            if row is None:
                times.append("-")
                continue
            times.append(f"{row['ms_per_paragraph']:.3g} ({row['latency_ms']:.3g})")
            if row["implementation"] == "boid_jax":
                utilisations.append(_utilisation(row["gflops"], results["matmul_gflops"]))
        yield [str(sentences), str(beam), *times, ", ".join(utilisations)]


def timings() -> Table:
    """Yield the decoders' times on a CPU."""
    return _grid(measurement("benchmark"))


def gpu_timings() -> Table:
    """Yield the decoders' times on a GPU."""
    return _grid(measurement("accelerator"))


def speedups() -> Table:
    """Yield how many times as fast our searches are as each baseline."""
    yield ["Our search", "Compared with", "Beam sizes", "Times as fast"]
    for row in measurement("benchmark")["speedups"] + measurement("partners")["speedups"]:
        ours = _DECODERS[row["ours"]]
        if row["measure"] == "latency_ms":
            ours += ", one paragraph alone"
        rival = "our exact BOID" if row["ours"] == "partners" else f"`{row['against']}`"
        yield [ours, rival, ", ".join(map(str, row["beams"])), f"{row['speedup']:.1f}"]


def core() -> Table:
    """Yield the times of `PointerDecoder` at each job, beside PyTorch's."""
    yield ["Job", "Items", "Our one-way, ms", "PyTorch's one-way, ms", "Times as fast", "BOID, ms"]
    by_case: dict[tuple, dict[tuple, float]] = collections.defaultdict(dict)
    for row in measurement("core")["core"]:
        times = by_case[row["job"], row["items"]]
        times[row["decoder"], row["implementation"]] = row["ms_per_batch"]
    for (job, items), times in by_case.items():
        ours = times["one_way", "boid_jax"]
        theirs = times["one_way", "torch"]
        figures = ours, theirs, theirs / ours, times["boid", "boid_jax"]
        yield [_CORE_JOBS[job], str(items), *(f"{figure:.1f}" for figure in figures)]


def encoders() -> Table:
    """Yield the bundled encoders' times in each precision, beside two other libraries'."""
    yield ["Model", "Precision", "Ours, ms", "PyTorch, ms", "ONNX Runtime, ms", _UTILISATION]
    by_case: dict[tuple, dict[str, dict]] = collections.defaultdict(dict)
    for row in measurement("encoders")["encoders"]:
        by_case[row["encoder"], row["dtype"]][row["implementation"]] = row
    for (encoder, dtype), rows in by_case.items():
        ours = rows["boid_jax"]
        our_ms = ours["ms_per_paragraph"]
        cells = [_ENCODERS[encoder], dtype, f"{our_ms:.3g}"]
        for peer in ("torch", "onnxruntime"):
            if peer in rows:
                their_ms = rows[peer]["ms_per_paragraph"]
                cells.append(f"{their_ms:.3g} ({their_ms / our_ms:.2f})")
            else:
                cells.append("-")
        yield [*cells, _utilisation(ours["gflops"], ours["matmul_gflops"])]


def precisions() -> Table:
    """Yield how much faster the bundled encoders are in narrow types than in float32."""
    yield ["Model", "float32, ms", "bfloat16, ms", "int8, ms"]
    rows = measurement("precisions")["encoders"]
    times = {(row["encoder"], row["dtype"]): row["ms_per_paragraph"] for row in rows}
    for encoder, label in _ENCODERS.items():
        full = times[encoder, "float32"]
        narrow = [times[encoder, dtype] for dtype in ("bfloat16", "int8")]
        yield [label, f"{full:.3g}", *(f"{ms:.3g} ({full / ms:.2f})" for ms in narrow)]


def costs() -> Table:
    """Yield the time and the memory that the bundled models take at a few common jobs."""
    found = measurement("commands")
    times = found["times"].values()
    memory = found["memory"].values()
    yield ["", "Default model", "Fast model"]
    for label, by_model, key, digits in (
        ("Seconds for `boid order` on 5 sentences, the first time", times, "first", 1),
        ("Seconds for `boid order` on 5 sentences, later", times, "warm", 1),
        ("Seconds for `Orderer.order` on 6 sentences", times, "6", 3),
        ("Seconds for `Orderer.order` on 64 sentences", times, "64", 2),
        ("Peak GB of `boid order` on 128 sentences at the token limit", memory, "order", 1),
        ("Peak GB of `boid explain` on 29 sentences of 7 words", memory, "explain", 1),
        ("Peak GB of `boid order` on 16 sentences, with SmolLM2-360M", memory, "second_opinion", 1),
    ):
        yield [label, *(f"{figures[key]:.{digits}f}" for figures in by_model)]
    ratios = [f"{seconds['64'] / seconds['6']:.0f}" for seconds in times]
    yield ["How many times as long 64 sentences take as 6", *ratios]


def training() -> Table:
    """Yield the paragraphs a second of ATTNet's training, beside PyTorch's."""
    yield [
        "Preset",
        "Batch size",
        "Ours, paragraphs/s",
        "PyTorch, paragraphs/s",
        "Times as fast",
        _UTILISATION,
    ]
    rows = measurement("training")["training"]
    our_rows = [row for row in rows if row["implementation"] == "boid_jax"]
    their_rows = {row["preset"]: row for row in rows if row["implementation"] == "torch"}
    for ours in our_rows:
        our_rate = ours["paragraphs_per_second"]
        their_rate = their_rows[ours["preset"]]["paragraphs_per_second"]
        yield [
            f"`{ours['preset']}`",
            str(ours["batch_size"]),
            f"{our_rate:.1f}",
            f"{their_rate:.1f}",
            f"{our_rate / their_rate:.2f}",
            _utilisation(ours["gflops"], ours["matmul_gflops"]),
        ]


def language_model_speed() -> Table:
    """Yield the seconds that a language model takes for a paragraph, beside transformers'."""
    yield ["Precision", "Ours, s", "`torch_batched`, s", "`torch_tree`, s"]
    rows = measurement("language_model_bfloat16")["language_model"]
    seconds = {row["implementation"]: row["ms_per_paragraph"] / 1000 for row in rows}
    ours = seconds["boid_jax"]
    peers = seconds["torch_batched"], seconds["torch_tree"]
    yield ["bfloat16", f"{ours:.2f}", *(f"{theirs:.2f} ({theirs / ours:.2f})" for theirs in peers)]


def pod() -> Table:
    """Yield what a training step must do on a pod of TPUs."""
    yield ["Preset", "Batch size", "All-reduced, MB", "Serial steps", "Padding, % of tokens"]
    for row in measurement("pod"):
        yield [
            f"`{row['preset']}`",
            str(row["batch_size"]),
            f"{row['all_reduced_bytes'] / 1e6:.1f}",
            f"{min(row['serial_steps'])} to {max(row['serial_steps'])}",
            f"{100 * row['padding']:.0f}",
        ]


TABLES = (
    timings,
    gpu_timings,
    speedups,
    core,
    encoders,
    precisions,
    costs,
    training,
    language_model_speed,
    pod,
)
