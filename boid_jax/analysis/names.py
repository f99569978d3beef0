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
    """Return a short, unique name for each row of one test set.

    A name is the preset, the ways in which the model is not the preset's, and then as many
    settings as tell the row from the others. So two rows may differ in more than their names show.

    Args:
        runs: One run of each row.
        taken: The names that the user has given to other rows.
    """
    words = {run.path: [run.config["preset"], *_departures(run)] for run in runs}
    namesakes = collections.defaultdict(list)
    for run in runs:
        namesakes[tuple(words[run.path])].append(run)
    for rivals in namesakes.values():
        _tell_apart(rivals, words)

    names: list[str] = []
    for run in runs:
        name = " ".join(words[run.path])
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
    """Describe each way, but for the seed, in which one workdir's run differs from another's.

    Returns:
        Phrases such as `model.decoder is 'elman', not 'lstm'`, by config key, the most telling
        first. The key for the training text is "text".
    """
    described = {}
    for key in _differing_keys([run, other]):
        if key == "code":
            described[key] = "the code of its own parts differs"
        elif key in (_CORPUS, _TEXT):
            described[_TEXT] = "it trained on other text"
        else:
            described[key] = f"{key} is {run.config.get(key)!r}, not {other.config.get(key)!r}"
    return described


def _departures(run: Run) -> list[str]:
    """Return a `key=value` for each way in which a run is not the model that its preset names."""
    defaults = _preset_defaults(run.config["preset"])
    words = []
    if defaults and not run.is_file:  # A file's "preset" is only the file's name.
        for key in DEFINING_KEYS:
            if run.config[key] != defaults[key]:
                words.append(f"{_short_key(key)}={run.config[key]}")
    if run.config.get("trained_on", run.config["data.name"]) != run.config["data.name"]:
        words.append(f"trained_on={run.config['trained_on']}")
    return words


def _tell_apart(rivals: list[Run], words: dict[str, list[str]]) -> None:
    """Lengthen the names of runs that have the same name so far, until the names differ.

    The runs are divided by the most telling key in which they differ, and each division is then
    divided again.

    Args:
        rivals: The runs whose names are the same.
        words: The words of each run's name, by the run's path. This function appends to them.
    """
    keys = _differing_keys(rivals)
    if not keys:
        return
    key = keys[0]
    by_value = collections.defaultdict(list)
    for run in rivals:
        by_value[_facts(run).get(key)].append(run)
    divisions = list(by_value.values())
    labels = _value_labels(key, [division[0] for division in divisions])

    for division, label in zip(divisions, labels, strict=True):
        for run in division:
            if not _goes_without_saying(key, run):
                words[run.path].append(f"{_short_key(key)}={label}")
        _tell_apart(division, words)


def _facts(run: Run) -> dict[str, Any]:
    """Return all that can set a run apart: its settings, and digests of what it trained on."""
    return run.settings | {_CORPUS: run.training_text.corpus, _TEXT: run.training_text.digest}


def _differing_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys of the facts in which some of the runs differ, the most telling first."""
    facts = [_facts(run) for run in runs]
    all_keys = sorted(set().union(*facts))
    differing = [key for key in all_keys if len({each.get(key) for each in facts}) > 1]
    return sorted(differing, key=_rank)


def _rank(key: str) -> int:
    """Return a number that is lower for a key that tells a reader more about a run."""
    ordinary_rank = len(_MOST_TELLING)
    if key in _LEAST_TELLING:
        return ordinary_rank + 1 + _LEAST_TELLING.index(key)
    if key in _MOST_TELLING:
        return _MOST_TELLING.index(key)
    section = key.partition(".")[0] + "."
    if section in _MOST_TELLING:
        return _MOST_TELLING.index(section)
    return ordinary_rank


def _goes_without_saying(key: str, run: Run) -> bool:
    """Whether a name leaves out a run's value for a key, since it is empty or the preset's own.

    A number is always shown, so that each row of a sweep over that number has its value.
    """
    value = _facts(run).get(key)
    if type(value) in (int, float):  # `isinstance` would take a bool for a number too.
        return False
    return value in (None, "", _preset_defaults(run.config["preset"]).get(key))


def _value_labels(key: str, runs: list[Run]) -> list[str]:
    """Return a short text for each run's value of a key. The runs' values all differ.

    The training text is shown by its path if the paths tell the runs apart, and otherwise by the
    start of its digest, as "code" always is. A path is cut to its last part if those parts differ.
    """
    values = [str(_facts(run).get(key)) for run in runs]
    if key in (_CORPUS, _TEXT) and _all_differ([run.training_text.path for run in runs]):
        values = [run.training_text.path or run.config["data.name"] for run in runs]
    elif key in (_CORPUS, _TEXT, "code"):
        return [digest[:_DIGEST_LENGTH] for digest in values]

    last_parts = [PurePosixPath(value).name for value in values]
    if _all_differ(last_parts):
        values = last_parts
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
    """Return a key as a name shows it, which is without its section."""
    if key in (_CORPUS, _TEXT):
        return _TEXT
    if key.startswith("tune."):  # Without the section, most would look like keys of `train`.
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
