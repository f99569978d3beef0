"""Reads what earlier releases recorded of a run, as if this release had recorded it."""

import dataclasses
import hashlib
import re
from typing import Any

import jax
import numpy as np
from etils import epath
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import flatten, split_list
from boid_jax.config.presets import Settings
from boid_jax.config.spec import TrainSpec
from boid_jax.data import sources
from boid_jax.data.corpus import read_options
from boid_jax.data.layouts.parts import Layout, file_part
from boid_jax.models.model import Params

_BEFORE_THE_KEY = {
    "data": {"splitter": 1, "drop_mixture_overlap": False},
    "train": {"word_learning_rate": 0.0},
}
"""What a run did if its record is older than one of these keys."""

# Up to 0.4, a first stage recorded only its own config. These keys were the stage's, not the run's.
_OF_TUNING = (
    *("data.max_held_out", "model.sentence_encoder", "model.paragraph_encoder", "model.decoder"),
    *("model.direction", "model.partner", "model.dtype", "train.batch_size", "train.epochs"),
    *("train.micro_batch_size", "train.learning_rate", "train.pretrained_learning_rate"),
    *("train.freeze", "train.weight_decay", "train.eval_every", "train.checkpoint_every"),
    *("train.patience", "train.pretrain_epochs"),
)
_OF_LEFTOVERS = (
    *("data.unread", "model.dropout", "model.direction", "model.partner", "train.epochs"),
    *("train.freeze", "train.weight_decay", "train.eval_every"),
)
_OF_EXTRA_CORPORA = (
    *("data.name", "data.size", "data.drop_overlap", "data.format", "data.encoding", "data.field"),
    *("data.group_by", "data.delimiter", "data.header", "train.epochs"),
)

# Up to 0.4, only the first part of a file's path named its split.
_SPLIT_NAMES = {
    "train": r"train(ing)?|2013le_papers",
    "validation": r"val|valid|validation|dev|2014_papers",
    "test": r"test(ing)?|2015_papers",
}
_NOT_DATA = re.compile(r"(?i)\.|readme|licen[cs]e|checksums\.tsv|thumbs\.db|desktop\.ini")
_SETTINGS_OF_0_3 = (
    *("batch_size", "micro_batch_size", "shapes", "sentence_cost", "epochs", "max_steps"),
    *("eval_every", "patience", "checkpoint_every", "freeze", "optimizer", "learning_rate"),
    *("pretrained_learning_rate", "schedule", "weight_decay", "l2", "clip_norm", "average", "seed"),
)


def with_later_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Return a config.json with the keys that it is too old to have."""
    return record | {name: keys | record[name] for name, keys in _BEFORE_THE_KEY.items()}


def run_behind(stage: str, record: dict[str, Any]) -> dict[str, Any]:
    """Return what the record of a first stage, "tune" or "pretrain", shows of the run's config."""
    values = dict(flatten(record))
    if stage == "tune":
        unknown = list(_OF_TUNING)
    elif values.get("data.mixture"):
        unknown = list(_OF_LEFTOVERS)
        values["train.shapes"] //= 2
    else:
        unknown = list(_OF_EXTRA_CORPORA)
        values |= _paths_behind(values)
    if stage == "pretrain":
        values["train.pretrain_epochs"] = values["train.epochs"]
        if values.get("tune.steps"):
            unknown.append("train.init_from")
    return unflatten_dict({key: x for key, x in values.items() if key not in unknown}, sep=".")


def _paths_behind(stage: Settings) -> Settings:
    """The stage trained on the extra corpora, and excluded the run's own corpus ahead of them."""
    others = split_list(stage["data.extra_paths"])
    own, *excluded = split_list(stage["data.exclude_paths"])
    return {
        "data.path": "" if own.startswith(sources.DOWNLOAD) else own,
        "data.extra_paths": ",".join([stage["data.path"], *others]),
        "data.exclude_paths": ",".join(excluded[len(others) :]),
    }


def former_digest(data: ConfigDict) -> str:
    """Return the digest that releases up to 0.4 gave the folder `data.path`, or "" for a file."""
    root, options = files.resolve(data.path), read_options(data)
    if not data.path or not root.is_dir():
        return ""
    root = root / "sis" if (root / "sis").exists() else root
    paths = _former_files(root)
    paths = [path for path in paths if not path.name.startswith("cloze_test")] or paths
    splits = {path: _former_split(path.parts[len(root.parts)]) for path in paths}
    if "train" in splits.values():
        splits = {path: split for path, split in splits.items() if split}
    layout = Layout([file_part(*pair, options) for pair in splits.items()], list(splits))
    source = sources.source_of(root, layout, options, data.splitter)
    return source.first(data.get("max_read", 0)).digest


def _former_files(folder: epath.Path) -> list[epath.Path]:
    found = []
    for path in files.children(folder):
        if not _NOT_DATA.match(path.name):
            found += _former_files(path) if path.is_dir() else [path]
    return found


def _former_split(name: str) -> str | None:
    for split, pattern in _SPLIT_NAMES.items():
        if re.search(rf"(?<![a-z])({pattern})(?![a-z])", name.lower()):
            return split
    return None


def former_run_name(
    weights: Params,
    settings: TrainSpec,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
) -> str:
    """Return the name that `boid train` gave its folder of checkpoints, up to release 0.3."""
    content = b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(weights))
    known = {key: x for key, x in dataclasses.asdict(settings).items() if key in _SETTINGS_OF_0_3}
    return files.fingerprint([hashlib.sha256(content).hexdigest(), known, paragraphs, validation])
