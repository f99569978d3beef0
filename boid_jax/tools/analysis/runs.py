"""Reads finished runs, and groups those that differ only in their seed."""

import collections
import dataclasses
import io
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.config import make_config
from boid_jax.config.keys import flatten
from boid_jax.errors import UserError
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome
from boid_jax.scoring.predictions import Predictions, paired, read_predictions

_NOT_A_SETTING = (
    "seed",
    "preset",
    "data.path",
    "train.checkpoint_every",
    "train.score_test",
    "train.profile_steps",
    "benchmark.",
    "versions.",
    "devices.",
    "data_summary.",
)
_OF_TRAINING = (
    *("preset", "seed", "train.", "data.extra_paths", "data.exclude_paths", "data.drop_overlap"),
    *("data.max_train_paragraphs", "data.max_sentences", "data.vocab_size", "data.min_count"),
    "data.word_vectors",
)


@dataclasses.dataclass(frozen=True)
class Run:
    path: str
    config: dict[str, Any]  # by dotted key
    metrics: dict[str, Any]
    predictions: Predictions
    analysis: dict[str, np.ndarray]  # empty if analysis.npz was not kept


@dataclasses.dataclass(frozen=True)
class System:
    """One recipe on one test set, with a run for each seed."""

    name: str
    data: str
    runs: list[Run]


def load_run(path: str) -> Run:
    folder = files.resolve(path)
    for name in ("config.json", "metrics.json", "predictions.jsonl"):
        if not (folder / name).exists():
            raise UserError(
                f"{path}: it has no {name}, so it is not a run that has scored its test split"
            )
    with (folder / "predictions.jsonl").open("rb") as stream:
        predictions = read_predictions(stream, str(folder / "predictions.jsonl"))
    arrays = folder / "analysis.npz"
    analysis = _read_analysis(arrays.read_bytes(), str(arrays)) if arrays.exists() else {}
    config = _read_config(folder)
    if re.fullmatch(r"eval-\d+", folder.name):
        config |= _origin(folder.parent, config)
    return Run(path, config, files.read_json(folder / "metrics.json"), predictions, analysis)


def _read_config(folder: epath.Path) -> dict[str, Any]:
    """A key that is newer than the run has the value that it then had in effect."""
    defaults = dict(flatten(make_config("custom", "attnet", {"data.splitter": 1}).to_dict()))
    return defaults | dict(flatten(files.read_json(folder / "config.json")))


def _origin(workdir: epath.Path, own: dict[str, Any]) -> dict[str, Any]:
    """What an evaluation's model is. Its own config says only how the model was scored."""
    if not (workdir / "config.json").exists():
        return {"preset": own["train.init_from"] or own["preset"]}
    trained = _read_config(workdir)
    found = {key: value for key, value in trained.items() if key.startswith(_OF_TRAINING)}
    sources = (each["data_summary.source_hashes"][0] for each in (trained, own))
    return found | ({"trained_on": trained["data.name"]} if len(set(sources)) > 1 else {})


def _read_analysis(data: bytes, name: str) -> dict[str, np.ndarray]:
    try:
        arrays = dict(np.load(io.BytesIO(data)))
        lengths, orders = arrays["lengths"], arrays["by_direction"]
        if orders.ndim != 3 or lengths.shape != orders.shape[:1] or lengths.max() > orders.shape[2]:
            raise ValueError("its arrays do not match")
    except Exception as error:  # zipfile, zlib and NumPy's parser each have errors of their own.
        raise UserError(
            f"{name}: the file is damaged; delete it to get a report without its figures"
        ) from error
    return arrays


def outcomes(runs: Sequence[Run]) -> list[list[Outcome]]:
    return paired({run.path: run.predictions for run in runs})


def gain(first: list[Run], second: list[Run]) -> dict[str, dict[str, Any]]:
    """Second minus first. Runs that differ only in their decoding are paired, seed by seed."""

    def training(run: Run) -> tuple[int, dict[str, Any]]:
        kept = {key: value for key, value in _settings(run).items() if "decode." not in key}
        return run.config["seed"], kept

    found = outcomes(first + second)
    same_models = list(map(training, first)) == list(map(training, second))
    return metrics.compare(found[: len(first)], found[len(first) :], same_models)


def _settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.config.items() if not key.startswith(_NOT_A_SETTING)}


def load_systems(paths: Sequence[str]) -> list[System]:
    """Systems that share a preset and a test set are named by the settings that tell them apart."""
    test_sets: dict[frozenset, str] = {}
    groups: dict[tuple[str, str], dict[str, list[Run]]] = collections.defaultdict(dict)
    for run in map(load_run, dict.fromkeys(paths)):
        paragraphs = frozenset((key, outcome.length) for key, outcome in run.predictions.items())
        name = run.config["data.name"]
        data = test_sets.setdefault(
            paragraphs, f"{name} {len(test_sets) + 1}" if name in test_sets.values() else name
        )
        recipe = json.dumps(_settings(run), sort_keys=True)
        runs = groups[data, run.config["preset"]].setdefault(recipe, [])
        # An evaluation that changes nothing is its run over again, and no further seed.
        if not any(
            (r.config["seed"], r.predictions) == (run.config["seed"], run.predictions) for r in runs
        ):
            runs.append(run)
    systems = []
    for (data, preset), recipes in groups.items():
        settings = [_settings(runs[0]) for runs in recipes.values()]
        for own, runs in zip(settings, recipes.values(), strict=True):
            marks = [
                f"{key}={value}"
                for key, value in own.items()
                if key == "trained_on" or any(other.get(key) != value for other in settings)
            ]
            runs.sort(key=lambda run: run.config["seed"])
            systems.append(System(" ".join([preset, *marks]), data, runs))
    return sorted(systems, key=lambda system: list(test_sets.values()).index(system.data))
