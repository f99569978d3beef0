"""All that this release knows of the files that earlier releases wrote.

Each function runs when a file is read, so that the rest of the package knows only today's formats.
Most convert what they are given. Where a run can go on only if the work of its own release is
done again, a function says what that release did, and the caller does the same.

`boid order` imports this module, which must therefore stay quick to import.
"""

import copy
import dataclasses
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int8, UInt8

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.spec import BertShape, TrainSpec

# Saved models of formats 1 to 3.

_ROW_SCALE = ":scale"
_SIX_BITS = 0b111111
_SIX_BIT_ZERO = 32  # the stored value that stands for 0


def model_description(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json of any format, with today's keys and their meanings."""
    version = stored["format"]
    # Format 1 always cut off the end of a long sentence, and format 2 always kept the end.
    model = {"keep_ends": version == 2, **stored["model"]}

    decode = {**stored["decode"]}
    if version < 4 and decode.get("rerank") == "expected_tau":
        # Up to format 3, "expected_tau" applied only in evaluation, and users got the likeliest
        # order. The values below give them that order still.
        has_two_directions = model.get("direction") == "both"
        directions_are_independent = model.get("partner", "none") == "none"
        if has_two_directions and directions_are_independent:
            decode["rerank"] = "rescore_guesses"
        else:
            decode["rerank"] = "none"

    # "narrowest" is the lowest precision that the model may run in; "" keeps its own precision.
    narrowest = stored.get("narrowest", "" if version < 2 else "bfloat16")
    return {**stored, "model": model, "decode": decode, "narrowest": narrowest}


def model_weights(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays of a weights.safetensors, with format 1's quantised matrices as floats.

    Format 1 stores such a matrix as integers, with one scale for each row under `PATH:scale`.
    """
    arrays = {}
    for path, array in stored.items():
        if path.endswith(_ROW_SCALE):
            continue
        if path + _ROW_SCALE in stored:
            levels = _unpack_six_bits(array) if array.dtype == np.uint8 else array
            array = levels * stored[path + _ROW_SCALE]
        arrays[path] = array
    return arrays


def _unpack_six_bits(
    packed: UInt8[np.ndarray, "rows 3 quarter"],
) -> Int8[np.ndarray, "rows 4*quarter"]:
    """Unpack a matrix of signed 6-bit integers, of which every four are stored in three bytes.

    The first three quarters of a row fill the low six bits of the bytes. Each value of the last
    quarter is spread over the high two bits of three bytes, with its lowest bits first.
    """
    first_quarters = packed & _SIX_BITS
    high_bits = packed >> 6
    last_quarter = high_bits[:, 0] | (high_bits[:, 1] << 2) | (high_bits[:, 2] << 4)
    quarters = np.concatenate([first_quarters, last_quarter[:, None]], axis=1)
    return quarters.reshape(len(packed), -1).astype(np.int8) - _SIX_BIT_ZERO


# Pretrained models. A run that began with version 1 of our loader resumes with that version.


def loader_of(record: dict[str, Any]) -> int:
    """Return which version of our loader read a run's pretrained model, from its config.json.

    The runs of version 1 did not record a version.
    """
    return record["versions"].get("loader", 1)


def tokenizer_as_loaded(definition: dict[str, Any], loader: int) -> dict[str, Any]:
    """Return a pretrained model's tokenizer.json as version `loader` of our code reads it.

    Version 1 keeps only those of the added tokens that are special.
    """
    if loader > 1:
        return definition
    special = [token for token in definition.get("added_tokens", []) if token["special"]]
    return definition | {"added_tokens": special}


def bert_config_as_loaded(config: dict[str, Any], loader: int) -> dict[str, Any]:
    """Return a pretrained model's config.json as version `loader` of our code reads it.

    Version 1 takes the pad token's id to be RoBERTa's usual one, whatever the file says.
    """
    return config if loader > 1 else config | {"pad_token_id": 1}


def bert_shape_as_loaded(shape: BertShape, loader: int) -> BertShape:
    """Return a pretrained encoder's settings as version `loader` of our code reads them.

    Version 1 always puts one separator token between a pair of sentences.
    """
    return shape if loader > 1 else dataclasses.replace(shape, separators=1)


# The record of a run, which is its config.json.

_VALUES_FOR_OLDER_RUNS: dict[str, dict[str, Any]] = {
    "data": {"splitter": 1, "drop_mixture_overlap": False},
    "train": {"word_learning_rate": 0.0},
}
"""What a run did if its record is older than one of these keys, by section."""

# Up to 0.4, a first stage recorded only its own config. Each kind of stage set these keys for
# itself, so its record does not show what they were in the config of the whole run.
_SET_BY_TUNING = (
    *("data.max_held_out", "model.sentence_encoder", "model.paragraph_encoder", "model.decoder"),
    *("model.direction", "model.partner", "model.dtype", "train.batch_size", "train.epochs"),
    *("train.micro_batch_size", "train.learning_rate", "train.pretrained_learning_rate"),
    *("train.freeze", "train.weight_decay", "train.eval_every", "train.checkpoint_every"),
    *("train.patience", "train.pretrain_epochs"),
)
_SET_BY_PRETRAINING_ON_A_MIXTURE = (
    *("data.unread", "model.dropout", "model.direction", "model.partner", "train.epochs"),
    *("train.freeze", "train.weight_decay", "train.eval_every"),
)
_SET_BY_PRETRAINING_ON_EXTRAS = (
    *("data.name", "data.size", "data.drop_overlap", "data.format", "data.encoding", "data.field"),
    *("data.group_by", "data.delimiter", "data.header", "train.epochs"),
)


def with_later_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Return a run's config.json, with values filled in for keys that are newer than the file."""
    upgraded = dict(record)
    for section, later_keys in _VALUES_FOR_OLDER_RUNS.items():
        upgraded[section] = later_keys | record[section]
    return upgraded


def with_whole_run(stage: str, record: dict[str, Any]) -> dict[str, Any]:
    """Return a stage's config.json, with the config of the whole run under the key "run".

    A run may tune or pretrain in a first stage, which alters the config for itself. If the file is
    too old to have "run", that config is rebuilt by undoing the stage's changes. A value that the
    stage overwrote cannot be recovered, and is left out.

    Args:
        stage: The name of the stage's folder, "tune" or "pretrain".
        record: The stage's config.json.
    """
    if record.get("run"):
        return record
    run = copy.deepcopy(record)
    if stage == "tune":
        overwritten = list(_SET_BY_TUNING)
    elif run["data"].get("mixture"):
        overwritten = list(_SET_BY_PRETRAINING_ON_A_MIXTURE)
        run["train"]["shapes"] //= 2  # The stage doubled this value.
    else:
        overwritten = list(_SET_BY_PRETRAINING_ON_EXTRAS)
        run["data"] |= _paths_of_the_run(record["data"])
    if stage == "pretrain":
        # The stage took its epochs from the run's `pretrain_epochs`.
        run["train"]["pretrain_epochs"] = run["train"]["epochs"]
        if run.get("tune", {}).get("steps"):  # The stage then began from the tuned model.
            overwritten.append("train.init_from")

    for key in overwritten:
        section, name = key.split(".")
        run[section].pop(name, None)
    return record | {"run": run}


def _paths_of_the_run(stage_data: dict[str, Any]) -> dict[str, str]:
    """Return a run's paths, given the `data` section of its stage that trained on extra corpora.

    That stage's `path` was the first extra corpus. Its `exclude_paths` listed the run's own
    corpus, then the other extra corpora, and then what the run excluded.
    """
    other_extras = split_list(stage_data["extra_paths"])
    own_path, *extras_and_excluded = split_list(stage_data["exclude_paths"])
    excluded = extras_and_excluded[len(other_extras) :]
    return {
        "path": "" if own_path.startswith("download:") else own_path,
        "extra_paths": ",".join([stage_data["path"], *other_extras]),
        "exclude_paths": ",".join(excluded),
    }


# The data of a run.

_SPLIT_NAMES = {
    "train": r"train(ing)?|2013le_papers",
    "validation": r"val|valid|validation|dev|2014_papers",
    "test": r"test(ing)?|2015_papers",
}
_NOT_DATA = re.compile(r"(?i)\.|readme|licen[cs]e|checksums\.tsv|thumbs\.db|desktop\.ini")


def former_cache_folder(data_hash: str) -> Path:
    """Return the cache's folder in which releases up to 0.2 kept a run's only token arrays."""
    return files.cache_dir() / "tokens" / data_hash


def former_formats(data_format: str) -> tuple[str, ...]:
    """Return other values of `data.format` to try, in order to read a file as release 0.1 did.

    Under "auto", that release read a document such as Markdown as plain text, in one of these ways.
    """
    return ("prose", "lines", "paragraphs") if data_format == "auto" else ()


def former_splits(folder: epath.Path) -> dict[epath.Path, str | None]:
    """Return the files of a corpus that releases up to 0.4 read, each with its split or None.

    A file's split came from the name of its top subfolder, or from its own if it was in none. If
    any file was named for training, the files that named no split were passed over.
    """
    if (folder / "sis").exists():  # The SIND corpus keeps its stories in this subfolder.
        folder = folder / "sis"
    paths = _former_data_files(folder)
    # ROCStories comes with the Story Cloze Test, which was read only if there was nothing else.
    without_cloze_tests = [path for path in paths if not path.name.startswith("cloze_test")]

    splits = {}
    for path in without_cloze_tests or paths:
        top_name = path.parts[len(folder.parts)]
        splits[path] = _former_split_named_by(top_name)
    if "train" in splits.values():
        return {path: split for path, split in splits.items() if split}
    return splits


def _former_data_files(folder: epath.Path) -> list[epath.Path]:
    """Return the files at any depth of a folder, less hidden ones and notices such as a README."""
    found = []
    for path in files.children(folder):
        if _NOT_DATA.match(path.name):
            continue
        if path.is_dir():
            found += _former_data_files(path)
        else:
            found.append(path)
    return found


def _former_split_named_by(name: str) -> str | None:
    """Return the first split whose name stands as a word in the name of a file or a folder."""
    for split, pattern in _SPLIT_NAMES.items():
        if re.search(rf"(?<![a-z])({pattern})(?![a-z])", name.lower()):
            return split
    return None


# An unfinished `boid train` of a release up to 0.3, which kept only its checkpoints.

FORMER_RUN_DROPS_OVERLAP = False
"""Whether such a run left out the training paragraphs that overlap its validation."""
_SETTINGS_OF_0_3 = (
    *("batch_size", "micro_batch_size", "shapes", "sentence_cost", "epochs", "max_steps"),
    *("eval_every", "patience", "checkpoint_every", "freeze", "optimizer", "learning_rate"),
    *("pretrained_learning_rate", "schedule", "weight_decay", "l2", "clip_norm", "average", "seed"),
)


def former_run_name(
    weights: Mapping[str, Any],
    settings: TrainSpec,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
) -> str:
    """Return the name that `boid train` gave its folder of checkpoints, up to release 0.3.

    The name is a fingerprint of the first weights, the settings of training, and the text.
    """
    content = b"".join(np.asarray(weights[path]).tobytes() for path in sorted(weights))
    weights_digest = hashlib.sha256(content).hexdigest()
    known_settings = {name: getattr(settings, name) for name in _SETTINGS_OF_0_3}
    return files.fingerprint([weights_digest, known_settings, paragraphs, validation])
