"""Names a report's rows by what sets each apart from the others, as in `attnet decoder=elman`."""

import collections
import functools
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Any

from boid_jax.analysis.paper import DEFINING_KEYS
from boid_jax.analysis.runs import Run
from boid_jax.config import make_config
from boid_jax.config.keys import flatten, preset_argument
from boid_jax.errors import UserError

MAX_NAME_LENGTH = 64  # characters
_MAX_VALUE_LENGTH = 24  # characters
_DIGEST_LENGTH = 8  # hex digits
_ELLIPSIS = "..."

# Beside a run's settings, these two facts may set it apart. A name shows either as `text=`.
_CORPUS = "training corpus"
_TEXT = "text"

# These keys are in the order in which a name prefers them. "model." and "decode." stand for all
# the other keys of those sections.
_MOST_TELLING = (
    "preset",
    *DEFINING_KEYS,
    "trained_on",
    "data.size",
    _CORPUS,
    "train.init_from",
    "model.hidden_size",
    "model.",
    "decode.",
)
# These keys come after all others, in this order. "code" is a digest of a user's own parts.
_LEAST_TELLING = (
    "data.drop_overlap",
    "data.drop_mixture_overlap",
    "data.splitter",
    "model.remat",
    "train.eval_every",
    "train.micro_batch_size",
    "train.sentence_cost",
    "train.shapes",
    "code",
    _TEXT,
)


def row_names(runs: Sequence[Run], taken: Collection[str] = ()) -> list[str]:
    """Return a short, unique name for each row of one test set, such as `attnet decoder=elman`.

    A name starts with the run's preset, and a `key=value` for each change to the preset's model.
    Names that are then equal get further settings, but only as many as make them differ.

    Args:
        runs: One run of each row.
        taken: The names that the user has given to other rows.
    """
    words_by_path = {run.path: [run.config["preset"], *_changes_from_preset(run)] for run in runs}
    runs_by_name = collections.defaultdict(list)
    for run in runs:
        runs_by_name[tuple(words_by_path[run.path])].append(run)
    for namesakes in runs_by_name.values():
        _tell_apart(namesakes, words_by_path)

    names: list[str] = []
    for run in runs:
        name = " ".join(words_by_path[run.path])
        if len(name) > MAX_NAME_LENGTH:
            name = name[: MAX_NAME_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
        names.append(unused_name(name, [*taken, *names]))
    return names


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return the name itself if it is free, or else the first free of `name 2`, `name 3`..."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name} {number}"
    return candidate


def differences(run: Run, other: Run) -> dict[str, str]:
    """Describe each way in which `run` differs from `other`, apart from the seed.

    Returns:
        Phrases such as `model.decoder is 'elman', not 'lstm'`, by config key, with the most
        informative first. A difference in the training text has the key "text".
    """
    described = {}
    for key in _differing_keys([run, other]):
        if key == "code":  # a digest of the source of any model parts that the user wrote
            described[key] = "the code of its own parts differs"
        elif key in (_CORPUS, _TEXT):
            described[_TEXT] = "it trained on other text"
        else:
            described[key] = f"{key} is {run.config.get(key)!r}, not {other.config.get(key)!r}"
    return described


def _changes_from_preset(run: Run) -> list[str]:
    """Return a `key=value` for each way in which a run is not the model that its preset names."""
    defaults = _preset_defaults(run.config["preset"])
    words = []
    # A run that was read from a file of predictions has no model settings to compare.
    if defaults and not run.is_file:
        for key in DEFINING_KEYS:
            if run.config[key] != defaults[key]:
                words.append(f"{_short_key(key)}={run.config[key]}")
    test_corpus = run.config["data.name"]
    training_corpus = run.config.get("trained_on", test_corpus)
    if training_corpus != test_corpus:
        words.append(f"trained_on={training_corpus}")
    return words


def _tell_apart(runs: list[Run], words_by_path: dict[str, list[str]]) -> None:
    """Add `key=value` words to the names of runs whose names are equal, until the names differ.

    The runs are grouped by the most informative key in which they differ, and each name gets its
    run's value for that key. The same is then done within each group. `words_by_path` holds the
    words of each run's name, and is changed in place.
    """
    keys = _differing_keys(runs)
    if not keys:
        return
    key = keys[0]
    by_value = collections.defaultdict(list)
    for run in runs:
        by_value[_traits(run).get(key)].append(run)
    groups = list(by_value.values())
    labels = _value_labels(key, [group[0] for group in groups])

    for group, label in zip(groups, labels, strict=True):
        for run in group:
            if not _is_implied(key, run):
                words_by_path[run.path].append(f"{_short_key(key)}={label}")
        _tell_apart(group, words_by_path)


def _traits(run: Run) -> dict[str, Any]:
    """Return all that can set a run apart: its settings, and digests of what it trained on."""
    return run.settings | {_CORPUS: run.training_text.corpus, _TEXT: run.training_text.digest}


def _differing_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys whose values differ among the runs, with the most informative first."""
    traits_by_run = [_traits(run) for run in runs]
    all_keys = sorted(set().union(*traits_by_run))
    differing = []
    for key in all_keys:
        distinct_values = {traits.get(key) for traits in traits_by_run}
        if len(distinct_values) > 1:
            differing.append(key)
    return sorted(differing, key=_rank)


def _rank(key: str) -> int:
    """Return a config key's sort rank, which is lower if the key tells a reader more about a run.

    Keys in `_MOST_TELLING` come first, by their own entry or by their section's, such as "model.".
    All unlisted keys share the next rank, and those in `_LEAST_TELLING` come last.
    """
    unlisted_rank = len(_MOST_TELLING)
    if key in _LEAST_TELLING:
        return unlisted_rank + 1 + _LEAST_TELLING.index(key)
    if key in _MOST_TELLING:
        return _MOST_TELLING.index(key)
    section = key.partition(".")[0] + "."
    if section in _MOST_TELLING:
        return _MOST_TELLING.index(section)
    return unlisted_rank


def _is_implied(key: str, run: Run) -> bool:
    """Whether a run's name can omit a key, because its value is empty or is the preset's default.

    A number is never omitted, so that each row of a sweep over that number shows its value.
    """
    value = _traits(run).get(key)
    if type(value) in (int, float):  # `isinstance` would take a bool for a number too.
        return False
    return value in (None, "", _preset_defaults(run.config["preset"]).get(key))


def _value_labels(key: str, runs: list[Run]) -> list[str]:
    """Return a short label for each run's value of a key, given runs whose values all differ."""
    values = [str(_traits(run).get(key)) for run in runs]
    is_training_text = key in (_CORPUS, _TEXT)
    # The values for the training text and for "code" are digests. A path is easier to read.
    if is_training_text and _all_differ([run.training_text.path for run in runs]):
        values = [run.training_text.path or run.config["data.name"] for run in runs]
    elif is_training_text or key == "code":
        return [digest[:_DIGEST_LENGTH] for digest in values]

    # Any value may be a path, whose folders are needless if the file names differ.
    file_names = [PurePosixPath(value).name for value in values]
    if _all_differ(file_names):
        values = file_names
    return [_shortened(value) for value in values]


def _all_differ(texts: list[str]) -> bool:
    return len(set(texts)) == len(texts)


def _shortened(value: str) -> str:
    """Return a value, with its middle left out if it is long."""
    if len(value) <= _MAX_VALUE_LENGTH:
        return value
    kept = (_MAX_VALUE_LENGTH - len(_ELLIPSIS)) // 2
    return value[:kept] + _ELLIPSIS + value[-kept:]


def _short_key(key: str) -> str:
    """Return a key as a row's name shows it: "model.decoder" becomes "decoder"."""
    if key in (_CORPUS, _TEXT):
        return _TEXT
    if key.startswith("tune."):  # Shortened, it could be mistaken for a key of "train.".
        return key
    return key.rpartition(".")[2]


@functools.cache
def _preset_defaults(preset: str) -> dict[str, Any]:
    """Return a preset's config by dotted key. It is empty for a name that is not a preset's."""
    try:
        config = make_config("custom", preset_argument(preset))
    except UserError:
        return {}
    return dict(flatten(config.to_dict()))
