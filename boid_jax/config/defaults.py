"""The defaults, and a preset on top of them. docs/configuration.md describes every key."""

import ast
import dataclasses
import difflib
import logging
from typing import Any

from ml_collections import ConfigDict

from boid_jax.config import presets
from boid_jax.config.keys import flatten, hashable
from boid_jax.config.spec import ROLES, DecodeSpec, ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions

log = logging.getLogger(__name__)

# Each holds a part's own settings. Their keys depend on the part, which a flag may yet change.
_PART_SECTIONS = tuple(f"model.{role}_settings" for role in ROLES)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class _TrackedSection(ConfigDict):
    """A `ConfigDict` that notes each key that is set, with the value that the key had at first.

    The notes are in `__dict__["replaced"]`, since a plain attribute would become a config key.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        """Set a key. The first time, note in `__dict__["replaced"]` the value that it had."""
        before = self.get(key)
        super().__setitem__(key, value)
        replaced = self.__dict__.setdefault("replaced", {})
        replaced.setdefault(key, before)


def _tracked(values: dict[str, Any]) -> ConfigDict:
    """Turn nested dicts into a config that notes which of its keys are set from now on."""
    section = _TrackedSection()
    for key, value in values.items():
        section[key] = _tracked(value) if isinstance(value, dict) else value
    section.__dict__.pop("replaced", None)  # Forget the assignments above.
    return section


def chosen_keys(config: ConfigDict, prefix: str = "") -> presets.Settings:
    """Return the keys that a config file has set, each with the value that it replaced."""
    replaced = vars(config).get("replaced", {})  # `make_config`'s sections keep this dict.
    found = {prefix + key: before for key, before in replaced.items()}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            found |= chosen_keys(value, f"{prefix}{name}.")
    return found


def _defaults() -> dict[str, Any]:
    """Return every config key with its default, as nested dicts."""
    train = dataclasses.asdict(TrainSpec())
    del train["seed"]  # A config has it at the top level.
    return {
        "seed": 0,
        "preset": "",
        "code": "",
        "data": {
            "name": "custom",
            "splitter": 2,
            "path": "",
            "size": "sample",
            **dataclasses.asdict(ReadOptions()),
            "mixture": "",
            "mixture_seed": 0,
            "unread": False,
            "reserve_documents": False,
            "held_out_sources": "",
            "extra_paths": "",
            "exclude_paths": "",
            "drop_overlap": True,
            "drop_mixture_overlap": True,
            "max_read": 0,
            "max_train_paragraphs": 0,
            "max_held_out": 0,
            "max_sentences": 20,
            "vocab_size": 30_000,
            "min_count": 3,
            "word_vectors": "",
            "noise": 0.0,
        },
        "model": ModelSpec(dropout=0.2, word_dropout=0.1).section(),
        "train": {
            **train,
            "pretrain_epochs": 0,
            "init_from": "",
            "score_test": True,
            "profile_steps": 0,
        },
        "tune": {
            "steps": 0,
            "teacher": "",
            "batch_size": 8,
            "learning_rate": 2e-5,
            "dtype": "float32",
            "eval_every": 0,
            "checkpoint_every": 50,
            "max_held_out": 200,
        },
        "decode": dataclasses.asdict(DecodeSpec()),
        "benchmark": {
            "sentences": "5,10,20,mixed",
            "beams": "1,4,16,64",
            "decoders": "one_way,boid",
            "implementations": "boid_jax,literal,torch_loop,torch_batched",
            "all_cells": False,
            "size": 300,
            "repeats": 5,
            "seconds": 0.1,
            "partners": 2,
            "model": "",
            "core": "",
            "encoders": "",
            "training": "",
            "language_model": "",
            "paragraphs": "",
        },
    }


def make_config(
    data: str,
    preset: str = "",
    overrides: presets.Settings | None = None,
    *,
    defaults: presets.Settings | None = None,
) -> ConfigDict:
    """Return the config for a data set and a preset, with every key at its value.

    Args:
        data: The data set's name, such as "nips", or "custom" for your own files.
        preset: A model's name, such as "attnet". Add "_boid" for BOID around it, and ",paper" for
            the paper's sizes; "+paper" and "_paper" mean the same. By default, "attnet_boid".
        overrides: Values by dotted key, which replace the defaults. The preset's values replace
            them in turn, with a warning. To override a preset, set the key on the result.
        defaults: Values that suit the data set. They yield to the preset with no warning, and to
            an accelerator's defaults.

    Returns:
        A locked `ml_collections.ConfigDict`.

    Raises:
        ValueError: If the preset or a key is unknown, or a value has the wrong type.

    Examples:
        >>> from boid_jax.config import make_config
        >>> config = make_config("custom", "attnet_boid", {"train.epochs": 3})
        >>> config.model.direction, config.train.epochs
        ('both', 3)
    """
    chosen = presets.Preset.parse(preset)
    preset_settings = chosen.settings(data)
    # The named corpora are split as they were for the published figures.
    splitter = 2 if data == "custom" else 1
    settings = {"data.name": data, "preset": chosen.name, "data.splitter": splitter}
    settings |= defaults or {}
    settings |= preset_settings
    config = ConfigDict(_defaults())
    for key, value in settings.items():
        assign(config, key, value)

    # From here on, a key that is set counts as the user's choice.
    config = _tracked(config.to_dict()).lock()
    for section in _PART_SECTIONS:  # These take any key, since the user may yet change the part.
        config[section].unlock()
    for key, value in (overrides or {}).items():
        if key in preset_settings and preset_settings[key] != value:
            message = "warning: the preset %s sets %s to %r, in place of the config file's %r"
            log.warning(message, preset or chosen.name, key, preset_settings[key], value)
        else:
            assign(config, key, value)
    return config


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Set a dotted key in a config, and refuse an unknown key. Text is converted to its type."""
    known = dict(flatten(config.to_dict()))
    section, _, name = key.rpartition(".")
    if section in _PART_SECTIONS:
        # A key such as model.decoder_settings.width is checked later, once the decoder is known.
        with config[section].ignore_type():
            config[section][name] = value
    elif key in known:
        parent = config[section] if section else config
        parent[name] = parse_value(key, value, known[key])
    else:
        message = f"unknown config key {key!r}"
        if close := difflib.get_close_matches(key, known, 1):
            message += f"; did you mean {close[0]!r}?"
        raise UserError(message)


def parse_value(key: str, value: Any, default: Any) -> Any:
    """Return a value, or the text of a flag, in the type of a key's default.

    A default of None allows any type.

    Raises:
        UserError: If the value does not have that type, and cannot be converted to it.
    """
    kind = type(default)
    if isinstance(value, str):
        value = _from_text(value, kind)
    if kind is float and isinstance(value, int):
        value = float(value)
    if default is not None and not isinstance(value, kind):
        raise UserError(f"{key} takes a value of type {kind.__name__}, not {value!r}")
    return value


def _from_text(text: str, kind: type) -> Any:
    """Parse text as a value of type `kind`. Text that does not parse is returned as it is."""
    try:
        if kind is bool:
            return _BOOLEANS[text.lower()]
        if kind in (int, float, str):
            return kind(text)
        return hashable(ast.literal_eval(text))
    except (KeyError, SyntaxError, ValueError):
        return text
