"""Reads finished runs, and groups those that differ only in their seed."""

import collections
import dataclasses
import functools
import io
import json
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.config import make_config
from boid_jax.config.keys import flatten
from boid_jax.errors import UserError
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome
from boid_jax.scoring.predictions import Predictions, paired, paragraphs_of, read_run

log = logging.getLogger(__name__)
_SHOWN_DIGITS = 8  # of a digest, in a system's name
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
    "training_text",
)
_OF_TRAINING = (
    *("preset", "seed", "train.", "data.extra_paths", "data.exclude_paths", "data.drop_overlap"),
    *("data.max_train_paragraphs", "data.max_sentences", "data.vocab_size", "data.min_count"),
    *("data.word_vectors", "training_text"),
)


class TrainingText(NamedTuple):
    """What a model learned from. It is empty where that is not known.

    Attributes:
        path: Where the main corpus was. This only names it: files move, and are edited in place.
        corpus: A digest of the main corpus's files.
        digest: Stands for all the files, extra and excluded ones too, and for what was kept.
    """

    path: str = ""
    corpus: str = ""
    digest: str = ""


@dataclasses.dataclass(frozen=True)
class Run:
    """A workdir, or another system's file, of which little but its predictions is known."""

    path: str
    config: dict[str, Any]  # by dotted key
    metrics: dict[str, Any]
    predictions: Predictions
    analysis: dict[str, np.ndarray]  # empty if analysis.npz was not kept

    @property
    def training_text(self) -> TrainingText:
        """What the model learned from. For an evaluation, that is not the corpus it scored."""
        return self.config.get("training_text", TrainingText())


@dataclasses.dataclass(frozen=True)
class System:
    """One recipe on one test set, with a run for each seed."""

    name: str
    data: str
    runs: list[Run]
    baseline: "System | None" = None  # on the same test set; it may be this system itself

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        return metrics.score(*outcomes(self.runs))

    @functools.cached_property
    def gains(self) -> dict[str, dict[str, Any]]:
        """Over the baseline. Empty if there is none, or this is it."""
        if self.baseline is None or self.baseline.runs is self.runs:
            return {}
        return gain(self.baseline.runs, self.runs)


def outside_run(path: str, predictions: Predictions, counts: dict[str, int]) -> Run:
    """A file of answers or predictions as a run, named after the file."""
    config = {"preset": files.resolve(path).stem, "file": path, "seed": 0, "data.name": ""}
    return Run(path, config, counts, predictions, {})


def load_run(path: str) -> Run:
    folder = files.resolve(path)
    for name in ("config.json", "metrics.json", "predictions.jsonl"):
        if not (folder / name).exists():
            raise UserError(
                f"{path}: it has no {name}, so it is not a run that has scored its test split"
            )
    arrays = folder / "analysis.npz"
    analysis = _read_analysis(arrays.read_bytes(), str(arrays)) if arrays.exists() else {}
    config = _read_config(folder)
    if re.fullmatch(r"eval-\d+", folder.name):
        config |= _origin(folder.parent, config)
    return Run(path, config, files.read_json(folder / "metrics.json"), read_run(folder), analysis)


def _read_config(folder: epath.Path) -> dict[str, Any]:
    """A key that is newer than the run has the value that it then had in effect."""
    defaults = dict(flatten(make_config("custom", "attnet", {"data.splitter": 1}).to_dict()))
    config = defaults | dict(flatten(files.read_json(folder / "config.json")))
    return config | {"training_text": _training_text(config)}


def _training_text(config: dict[str, Any]) -> TrainingText:
    if not config.get("data_summary.train.kept"):  # It only scored a model.
        return TrainingText()
    # The counts tell apart two versions that keep different paragraphs of the same files.
    keys = ("hash", "source_hashes", "train.kept", "train.sentences")
    digest = files.fingerprint([config[f"data_summary.{key}"] for key in keys])
    return TrainingText(config["data.path"], config["data_summary.source_hashes"][0], digest)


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

    def training(run: Run) -> tuple[int, str, dict[str, Any]]:
        kept = {key: value for key, value in _settings(run).items() if "decode." not in key}
        return run.config["seed"], run.training_text.digest, kept

    found = outcomes(first + second)
    same_models = list(map(training, first)) == list(map(training, second))
    return metrics.compare(found[: len(first)], found[len(first) :], same_models)


def _settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.config.items() if not key.startswith(_NOT_A_SETTING)}


def _test_sets(runs: Sequence[Run]) -> dict[frozenset, str]:
    """A name for each set of paragraphs. Another system's file takes that of a run beside it."""
    names: dict[frozenset, str] = {}
    for run in sorted(runs, key=lambda run: "file" in run.config):
        name = run.config["data.name"] or "questions"
        unused = f"{name} {len(names) + 1}" if name in names.values() else name
        names.setdefault(paragraphs_of(run.predictions), unused)
    return names


def group(found: Sequence[Run]) -> list[System]:
    """Systems that share a preset and a test set are named by the settings that tell them apart."""
    test_sets = _test_sets(found)
    groups: dict[tuple[str, str], dict[str, list[Run]]] = collections.defaultdict(dict)
    for run in found:
        data = test_sets[paragraphs_of(run.predictions)]
        recipe = json.dumps([_settings(run), run.training_text.digest], sort_keys=True)
        runs = groups[data, run.config["preset"]].setdefault(recipe, [])
        # An evaluation that changes nothing is its run over again, and no further seed.
        if not any(_is_same(run, other) for other in runs):
            runs.append(run)
    systems = []
    for (data, preset), recipes in groups.items():
        rivals = [runs[0] for runs in recipes.values()]
        for runs in recipes.values():
            marks = [*_setting_marks(runs[0], rivals), *_text_marks(runs[0], rivals)]
            runs.sort(key=lambda run: run.config["seed"])
            systems.append(System(" ".join([preset, *marks]), data, runs))
    return sorted(systems, key=lambda system: list(test_sets.values()).index(system.data))


def _setting_marks(run: Run, rivals: list[Run]) -> list[str]:
    """Name the settings in which a run differs from any of its rivals."""
    return [
        f"{key}={value}"
        for key, value in _settings(run).items()
        if key == "trained_on" or any(rival.config.get(key, value) != value for rival in rivals)
    ]


def _text_marks(run: Run, rivals: list[Run]) -> list[str]:
    """Name a run's training text, if a rival's differs and the settings do not show that."""
    own = run.training_text
    others = [
        rival.training_text
        for rival in rivals
        if rival.training_text.digest != own.digest
        and rival.config.get("trained_on") == run.config.get("trained_on")
        and (rival.training_text.corpus != own.corpus or _settings(rival) == _settings(run))
    ]
    if not others or not own.digest:
        return []
    path_tells = own.path and all(other.path != own.path for other in others)
    return [f"text={own.path if path_tells else own.digest[:_SHOWN_DIGITS]}"]


def _is_same(run: Run, other: Run) -> bool:
    return (run.config["seed"], run.predictions) == (other.config["seed"], other.predictions)


def with_baseline(systems: list[System], wanted: str) -> list[System]:
    """`wanted` is a run's path, or a system's name, which serves on each test set."""
    baselines = {
        system.data: system
        for system in systems
        if wanted == system.name or any(run.path == wanted for run in system.runs)
    }
    if not baselines:
        names = ", ".join(repr(system.name) for system in systems)
        raise UserError(f"--baseline {wanted}: expected a run's path, or one of {names}")
    for data in sorted({system.data for system in systems} - set(baselines)):
        log.warning("warning: the baseline was not scored on the paragraphs of %r", data)
    return [dataclasses.replace(each, baseline=baselines.get(each.data)) for each in systems]
