"""`--mode=benchmark`: measure, print the table, and write benchmark.json and benchmark.png."""

import importlib.metadata
import os
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.benchmark import core, language_model, measure, report, trained_models, training
from boid_jax.benchmark.decoders import Choices, Grid, read_grid
from boid_jax.benchmark.measure import Row
from boid_jax.config.keys import split_presets
from boid_jax.errors import UserError
from boid_jax.experiment.workdir import environment
from boid_jax.store.saved import SavedModel


class _BenchmarkFile:
    """The measurements so far. They are saved after each row, in case the run is cut short."""

    def __init__(self, config: ConfigDict, workdir: epath.Path) -> None:
        self.workdir = workdir
        self.content: dict[str, Any] = {
            "processor": measure.processor(),
            "cores": os.cpu_count(),
            "settings": {**config.benchmark, "seed": config.seed},
            **environment(),
        }

    def save(self) -> None:
        files.write_json(self.workdir / "benchmark.json", self.content)

    def add(self, section: str, row: Row, line: str) -> None:
        """Add a row to a section, save the file, and print the row's description `line`."""
        self.content.setdefault(section, []).append(row)
        self.save()
        print(line, flush=True)


def run_benchmark(config: ConfigDict, workdir: epath.Path, model: SavedModel | None) -> None:
    """Measure all that the `benchmark` section asks for, and `model` too if there is one."""
    # Every setting is read before anything is timed, so that a wrong one is refused at once.
    settings = config.benchmark
    grid = read_grid(config)
    core_counts = Choices(least=2).read(settings, "core") if settings.core else []
    encoder_paragraphs = _paragraphs_in(settings.encoders)
    if bool(settings.language_model) != bool(settings.paragraphs):
        raise UserError("set both benchmark.language_model and benchmark.paragraphs, or neither")
    language_model_paragraphs = _paragraphs_in(settings.paragraphs)
    presets = {entry: training.preset_config(entry) for entry in split_presets(settings.training)}

    workdir.mkdir(parents=True, exist_ok=True)
    results = _BenchmarkFile(config, workdir)
    repeats = settings.repeats
    _run_grid(grid, results)
    if core_counts:
        with measure.full_precision():
            rows = core.rows(core_counts, repeats, settings.seconds, config.seed, grid.with_torch)
            for row in rows:
                results.add("core", row, report.core_line(row))
    for entry, preset in presets.items():
        for measured in training.time_preset(preset, config.data, repeats, grid.with_torch):
            row = {"preset": entry} | measured
            results.add("training", row, report.training_line(row))
    if model:
        _run_model(config, model, results)
    if encoder_paragraphs:
        for row in trained_models.time_encoders(encoder_paragraphs, repeats):
            results.add("encoders", row, report.encoder_line(row))
    if language_model_paragraphs:
        for row in language_model.rows(settings.language_model, language_model_paragraphs, repeats):
            results.add("language_model", row, report.encoder_line(row))
    for note in results.content["notes"]:
        print(f"note: {note}")


def _paragraphs_in(path: str) -> list[list[str]]:
    """Return the paragraphs to time from a text file, or none if the path is empty."""
    return trained_models.first_paragraphs(path) if path else []


def _run_grid(grid: Grid, results: _BenchmarkFile) -> None:
    """Time the decoders, draw their plot, and print their table and their speed-ups."""
    with measure.full_precision():
        rate = measure.matmul_gflops()
        results.content.update(matmul_gflops=rate, rows=[])
        print(f"matrix products: {rate:.0f} GFLOP/s; times are medians ± half the quartile range")
        print(report.GRID_HEADER)
        for row in grid:
            results.add("rows", row, report.grid_line(row, rate))

    rows = results.content["rows"]
    speedups = report.speedups(rows)
    results.content.update(speedups=speedups, notes=sorted(grid.notes))
    if grid.with_torch:
        results.content["versions"]["torch"] = importlib.metadata.version("torch")
    results.save()
    if rows:
        files.write(results.workdir / "benchmark.png", report.plot(rows))
    for speedup in speedups:
        print(report.speedup_line(speedup))


def _run_model(config: ConfigDict, model: SavedModel, results: _BenchmarkFile) -> None:
    """Time a trained model, and print the medians."""
    figures = trained_models.time_model(config, model)
    results.content["model"] = figures
    results.save()
    for name, value in figures.items():
        if not name.endswith("_quartiles"):
            print(f"{name.replace('_', ' ')}: {value:.1f}")
