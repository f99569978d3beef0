"""`--mode=benchmark`: measure, print the table, and write benchmark.json and benchmark.png."""

import importlib.metadata
import os
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.benchmark import core, encoders, language_model, measure, report, training
from boid_jax.benchmark.decoders import Grid, choices
from boid_jax.benchmark.whole_model import time_model
from boid_jax.config.keys import split_list
from boid_jax.errors import UserError
from boid_jax.experiment.workdir import environment
from boid_jax.store.saved import SavedModel


def run_benchmark(config: ConfigDict, workdir: epath.Path, model: SavedModel | None) -> None:
    """Check the settings, and then measure. The results so far are saved after each row."""
    settings, grid = config.benchmark, Grid(config)
    core_counts = choices(settings.core, "core", (), least=2) if settings.core else []
    paragraphs = encoders.read(settings.encoders) if settings.encoders else []
    if bool(settings.language_model) != bool(settings.paragraphs):
        raise UserError("set both benchmark.language_model and benchmark.paragraphs, or neither")
    prose = encoders.read(settings.paragraphs) if settings.paragraphs else []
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

    with measure.full_precision():
        rate = measure.matmul_gflops()
        results.update(matmul_gflops=rate, rows=[])
        print(f"matrix products: {rate:.0f} GFLOP/s; times are medians ± half the quartile range")
        print(report.HEADER)
        for row in grid:
            add("rows", row, report.line(row, rate))
    results.update(speedups=report.speedups(results["rows"]), notes=sorted(grid.notes))
    if grid.with_torch:
        results["versions"]["torch"] = importlib.metadata.version("torch")
    save()
    if results["rows"]:
        files.write(workdir / "benchmark.png", report.plot(results["rows"]))
    for found in results["speedups"]:
        print(report.speedup_line(found))

    if core_counts:
        timing = settings.repeats, settings.seconds, config.seed, grid.with_torch
        line = "{job}, {items} items, {decoder}, {implementation}: {ms_per_batch:.2f} ms a batch"
        with measure.full_precision():
            for row in core.rows(core_counts, *timing):
                add("core", row, line.format(**row))
    for entry, preset in presets.items():
        for found in training.time_preset(preset, config.data, settings.repeats, grid.with_torch):
            row = {"preset": entry} | found
            add("training", row, report.training_line(row))
    if model:
        results["model"] = time_model(config, model)
        save()
        for name, value in results["model"].items():
            if not name.endswith("_quartiles"):
                print(f"{name.replace('_', ' ')}: {value:.1f}")
    line = "{encoder}, {dtype}, {implementation}: {ms_per_paragraph:.1f} ms"
    for row in encoders.rows(paragraphs, settings.repeats) if paragraphs else ():
        add("encoders", row, line.format(**row))
    for row in (
        language_model.rows(settings.language_model, prose, settings.repeats) if prose else ()
    ):
        add("language_model", row, line.format(**row))
    for note in results["notes"]:
        print(f"note: {note}")
