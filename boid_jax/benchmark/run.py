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
from boid_jax.benchmark import encoders, measure, report
from boid_jax.benchmark.decoders import Grid
from boid_jax.benchmark.whole_model import time_model
from boid_jax.experiment.workdir import environment
from boid_jax.persistence.saved import load_model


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
    grid = Grid(config)
    given = (
        config.benchmark.model
        or config.train.init_from
        or ((workdir / "model").exists() and workdir)
    )
    model = load_model(given) if given else None
    paragraphs = encoders.read(config.benchmark.encoders) if config.benchmark.encoders else []
    workdir.mkdir(parents=True, exist_ok=True)
    with _full_precision():
        rate, rows = measure.matmul_gflops(), []
        print(f"matrix products: {rate:.0f} GFLOP/s; times are medians ± half the quartile range")
        print(report.HEADER)
        for row in grid:
            rows.append(row)
            print(report.line(row, rate), flush=True)
    results: dict[str, Any] = {
        "rows": rows,
        "speedups": report.speedups(rows),
        "notes": sorted(grid.notes),
        "matmul_gflops": rate,
        "processor": measure.processor(),
        "cores": os.cpu_count(),
        "settings": {**config.benchmark, "seed": config.seed},
        **environment(),
    }
    if "torch" in sys.modules:
        results["versions"]["torch"] = importlib.metadata.version("torch")
    for found in results["speedups"]:
        print("{ours} against {against}, beams {beams}, {measure}: {speedup:.1f}x".format(**found))
    if model:
        results["model"] = time_model(config, model)
        for name, value in results["model"].items():
            if not name.endswith("_quartiles"):
                print(f"{name.replace('_', ' ')}: {value:.1f}")
    if paragraphs:
        results["encoders"] = []
        for row in encoders.rows(paragraphs, config.benchmark.repeats):
            results["encoders"].append(row)
            print("{encoder}, {dtype}, {implementation}: {ms_per_paragraph:.1f} ms".format(**row))
    for note in results["notes"]:
        print(f"note: {note}")
    files.write_json(workdir / "benchmark.json", results)
    if rows:
        files.write(workdir / "benchmark.png", report.plot(rows))
