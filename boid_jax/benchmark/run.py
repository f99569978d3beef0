"""`--mode=benchmark`: measure, print the table, and write benchmark.json and benchmark.png."""

import contextlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.benchmark import encoders, measure, report, training
from boid_jax.benchmark.decoders import Grid
from boid_jax.benchmark.whole_model import time_model
from boid_jax.config.keys import split_list
from boid_jax.inference.saved import load_model
from boid_jax.train.workdir import environment


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """On an accelerator JAX rounds float32 products and PyTorch does not. Ours must not either."""
    before = jax.config.values["jax_default_matmul_precision"]
    jax.config.update("jax_default_matmul_precision", "highest")  # on every thread
    try:
        yield
    finally:
        jax.config.update("jax_default_matmul_precision", before)


def run_benchmark(config: ConfigDict, workdir: epath.Path) -> None:
    """Check the settings, and then measure. The results so far are saved after each row."""
    settings, grid = config.benchmark, Grid(config)
    given = settings.model or config.train.init_from or ((workdir / "model").exists() and workdir)
    model = load_model(given) if given else None
    paragraphs = encoders.read(settings.encoders) if settings.encoders else []
    presets = {entry: training.preset_config(entry) for entry in split_list(settings.training)}
    workdir.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {
        "processor": measure.processor(),
        "cores": os.cpu_count(),
        "settings": {**settings, "seed": config.seed},
        **environment(),
    }

    def save() -> None:
        files.write_json(workdir / "benchmark.json", results)

    def add(section: str, row: dict[str, Any], line: str) -> None:
        results.setdefault(section, []).append(row)
        save()
        print(line, flush=True)

    with _full_precision():
        rate = measure.matmul_gflops()
        results.update(matmul_gflops=rate, rows=[])
        print(f"matrix products: {rate:.0f} GFLOP/s; times are medians ± half the quartile range")
        print(report.HEADER)
        for row in grid:
            add("rows", row, report.line(row, rate))
    results.update(speedups=report.speedups(results["rows"]), notes=sorted(grid.notes))
    if "torch" in sys.modules:
        results["versions"]["torch"] = importlib.metadata.version("torch")
    save()
    if results["rows"]:
        files.write(workdir / "benchmark.png", report.plot(results["rows"]))
    for found in results["speedups"]:
        print("{ours} against {against}, beams {beams}, {measure}: {speedup:.1f}x".format(**found))

    for entry, preset in presets.items():
        row = {"preset": entry} | training.time_preset(preset, settings.repeats)
        add("training", row, report.training_line(row))
    if model:
        results["model"] = time_model(config, model)
        save()
        for name, value in results["model"].items():
            if not name.endswith("_quartiles"):
                print(f"{name.replace('_', ' ')}: {value:.1f}")
    for row in encoders.rows(paragraphs, settings.repeats) if paragraphs else ():
        line = "{encoder}, {dtype}, {implementation}: {ms_per_paragraph:.1f} ms".format(**row)
        add("encoders", row, line)
    for note in results["notes"]:
        print(f"note: {note}")
