"""Reads a finished run, and compares the predictions of runs."""

import dataclasses
import io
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
from boid_jax.scoring.predictions import Predictions, paired, read_run

_NOT_SETTINGS = (
    "seed",
    "data.path",
    "train.checkpoint_every",
    "train.score_test",
    "train.profile_steps",
    "benchmark.",
    "versions.",
    "devices.",
    "data_summary.",
)
"""Prefixes of the keys in which two seeds of one system may differ."""
_TRAINING_KEYS = (
    "preset",
    "seed",
    "train.",
    "data.extra_paths",
    "data.exclude_paths",
    "data.drop_overlap",
    "data.max_train_paragraphs",
    "data.max_sentences",
    "data.vocab_size",
    "data.min_count",
    "data.word_vectors",
)
"""Prefixes of the keys that an evaluation takes from the run that trained its model."""


class TrainingText(NamedTuple):
    """What a model learned from. The fields are empty where that is not known.

    Attributes:
        path: Where the main corpus was. It is only a label, since files move and are edited.
        corpus: A digest of the main corpus's files.
        digest: A digest of all the files, extra and excluded ones too, and of what was kept.
    """

    path: str = ""
    corpus: str = ""
    digest: str = ""


@dataclasses.dataclass(frozen=True)
class Run:
    """A model's results on a test set, from a workdir or from another system's file of answers.

    Attributes:
        path: The workdir or the file.
        config: The recorded config, by dotted key. An evaluation on another corpus than its
            model's also has `trained_on`. A file has only `preset`, `file`, `seed` and `data.name`.
        metrics: The content of metrics.json.
        predictions: The predicted order of each test paragraph.
        analysis: The arrays of analysis.npz. It is empty if that file was not kept.
        training_text: What the model learned from. An evaluation may have scored other text.
    """

    path: str
    config: dict[str, Any]
    metrics: dict[str, Any]
    predictions: Predictions
    analysis: dict[str, np.ndarray]
    training_text: TrainingText

    @property
    def is_file(self) -> bool:
        """Whether the run is a file of answers or predictions, with no config of its own."""
        return "file" in self.config

    @property
    def settings(self) -> dict[str, Any]:
        """The part of the config that all seeds of one system have in common."""
        return {
            key: value for key, value in self.config.items() if not key.startswith(_NOT_SETTINGS)
        }


def run_from_file(path: str, predictions: Predictions, counts: dict[str, int]) -> Run:
    """Return a `Run` for predictions that were read from a file, and so come with no config.

    The file's name serves as the run's preset, and `counts` serve as its metrics.
    """
    config = {"preset": files.resolve(path).stem, "file": path, "seed": 0, "data.name": ""}
    return Run(path, config, counts, predictions, analysis={}, training_text=TrainingText())


def load_run(path: str) -> Run:
    """Read a run that has scored its test split.

    `path` is a training's workdir, or an `eval-N` folder within it, which holds a later evaluation
    of the trained model.
    """
    folder = files.resolve(path)
    for name in ("config.json", "metrics.json", "predictions.jsonl"):
        if not (folder / name).exists():
            raise UserError(
                f"{path}: it has no {name}, so it is not a run that has scored its test split"
            )
    analysis = _read_analysis(folder / "analysis.npz")
    config = _read_config(folder)
    training_text = _training_text(config)

    # An evaluation's own config says how its model was scored, and not how the model was trained.
    is_evaluation = re.fullmatch(r"eval-\d+", folder.name)
    if is_evaluation and (folder.parent / "config.json").exists():
        training_config = _read_config(folder.parent)
        config |= _inherited_settings(training_config, config)
        training_text = _training_text(training_config)
    elif is_evaluation and config["train.init_from"]:
        # The parent folder holds no run, so the scored model's name serves as the preset.
        config["preset"] = config["train.init_from"]

    scores = files.read_json(folder / "metrics.json")
    return Run(path, config, scores, read_run(folder), analysis, training_text)


def _read_config(folder: epath.Path) -> dict[str, Any]:
    """Return a folder's config.json by dotted key, with a default for each key that it lacks."""
    # `data.splitter` is the version of the sentence splitter. A run that records none used 1.
    defaults = make_config("custom", "attnet", {"data.splitter": 1}).to_dict()
    recorded = files.read_json(folder / "config.json")
    return dict(flatten(defaults)) | dict(flatten(recorded))


def _training_text(config: dict[str, Any]) -> TrainingText:
    """Return what a run trained on, from the summary of the data in its recorded config."""
    training_paragraph_count = config.get("data_summary.train.kept")
    if not training_paragraph_count:  # The run trained nothing, and only scored a model.
        return TrainingText()
    # Two runs may keep different paragraphs of the same files. So the digest covers the counts of
    # paragraphs and sentences, as well as the files' hashes.
    keys = ("hash", "source_hashes", "train.kept", "train.sentences")
    digest = files.fingerprint([config[f"data_summary.{key}"] for key in keys])
    return TrainingText(config["data.path"], _corpus_digest(config), digest)


def _corpus_digest(config: dict[str, Any]) -> str:
    """Return the digest of the main corpus's files, which a recorded config lists first."""
    return config["data_summary.source_hashes"][0]


def _inherited_settings(training: dict[str, Any], evaluation: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that an evaluation inherits from the run that trained its model.

    Both arguments are configs by dotted key. If their corpora differ, the result also has the key
    "trained_on", which names the training's corpus.
    """
    inherited = {key: value for key, value in training.items() if key.startswith(_TRAINING_KEYS)}
    if _corpus_digest(training) != _corpus_digest(evaluation):
        inherited["trained_on"] = training["data.name"]
    return inherited


def _read_analysis(path: epath.Path) -> dict[str, np.ndarray]:
    """Return the arrays of an analysis.npz by name, or none if the file does not exist."""
    if not path.exists():
        return {}
    content = path.read_bytes()
    try:
        arrays = dict(np.load(io.BytesIO(content)))
        lengths = arrays["lengths"]
        # "by_direction" is [paragraphs, directions, sentences].
        paragraph_count, _, longest = arrays["by_direction"].shape
        if lengths.shape != (paragraph_count,) or lengths.max() > longest:
            raise ValueError("its arrays do not match")
    except Exception as error:  # zipfile, zlib and NumPy's parser each have errors of their own.
        raise UserError(
            f"{path}: the file is damaged; delete it to get a report without its figures"
        ) from error
    return arrays


def outcomes(runs: Sequence[Run]) -> list[list[Outcome]]:
    """Return each run's predicted orders, with the paragraphs in the same sequence for all runs."""
    return paired({run.path: run.predictions for run in runs})


def gain(first: list[Run], second: list[Run]) -> dict[str, dict[str, Any]]:
    """Return the second runs' scores minus the first runs', as `metrics.compare` gives them.

    If the two sides decode the same trained models in two ways, they are paired seed by seed.
    """
    same_models = list(map(_trained_model, first)) == list(map(_trained_model, second))
    by_run = outcomes(first + second)
    return metrics.compare(by_run[: len(first)], by_run[len(first) :], same_models)


def _trained_model(run: Run) -> tuple[int, str, dict[str, Any]]:
    """Return all that decides a run's weights: its seed, text, and settings other than `decode`."""
    settings = {key: value for key, value in run.settings.items() if not key.startswith("decode.")}
    del settings["preset"]  # A preset is only a name for some of the other settings.
    return run.config["seed"], run.training_text.digest, settings
