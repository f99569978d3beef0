"""The defaults, and a preset on top of them. docs/configuration.md describes every key."""

import dataclasses
import difflib
import logging
from typing import Any

from ml_collections import ConfigDict

from boid_jax.config import presets
from boid_jax.config.keys import flatten
from boid_jax.config.spec import DecodeSpec, ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions

log = logging.getLogger(__name__)


def _defaults() -> dict[str, Any]:
    model = dataclasses.asdict(ModelSpec(dropout=0.2, word_dropout=0.1))
    train = dataclasses.asdict(TrainSpec())
    del model["vocab_size"], model["bert"], train["seed"]
    return {
        "seed": 0,
        "preset": "",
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
            "drop_overlap": False,
            "max_train_paragraphs": 0,
            "max_held_out": 0,
            "max_sentences": 20,
            "vocab_size": 30_000,
            "min_count": 3,
            "word_vectors": "",
            "noise": 0.0,
        },
        "model": model,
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
            "encoders": "",
            "training": "",
        },
    }


def make_config(
    data: str, preset: str = "", overrides: presets.Settings | None = None
) -> ConfigDict:
    """Return the config for a data set and a preset, with every key at its value.

    Args:
        data: The data set's name, such as "nips", or "custom" for your own files.
        preset: A model's name, such as "attnet". Add "_boid" for BOID around it, and ",paper" for
            the paper's sizes. By default, "attnet_boid".
        overrides: Values by dotted key, which replace the defaults. The preset's values replace
            them in turn, with a warning. To override a preset, set the key on the result.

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
    name, _, variant = preset.partition(",")
    name = name or "attnet_boid"
    base = name.removesuffix("_boid")
    if base not in (presets.PRESETS if base == name else presets.POINTERS):
        names = [*presets.PRESETS, *(f"{pointer}_boid" for pointer in presets.POINTERS)]
        raise UserError(f"unknown preset {name!r}; choose from {', '.join(names)}")
    if variant and (variant != "paper" or base not in presets.PAPER):
        raise UserError(f"only ',paper' may follow a preset, and only {', '.join(presets.PAPER)}")
    settings = {"data.name": data, "preset": name, **(overrides or {}), **presets.PRESETS[base]}
    if data != "custom":  # The named corpora are split as they were for the published figures.
        settings.setdefault("data.splitter", 1)
    if base != name:
        settings |= {**presets.BOID, "model.start_apart": base in presets.START_APART}
    if variant:
        settings |= {**presets.PAPER[base], "preset": f"{name}_paper"}
        if base == "berson":
            settings["model.pair_loss"] = presets.BERSON_PAIR_LOSS.get(data, 1.0)
    for key, value in (overrides or {}).items():
        if settings[key] != value:
            message = "warning: the preset %s sets %s to %r, in place of the config file's %r"
            log.warning(message, preset or name, key, settings[key], value)
    config = ConfigDict(_defaults())
    config.lock()
    for key, value in settings.items():
        assign(config, key, value)
    return config


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Set a dotted key. Text is converted to the key's type."""
    known = dict(flatten(config.to_dict()))
    if key not in known:
        close = difflib.get_close_matches(key, known, 1)
        raise UserError(
            f"unknown config key {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")
        )
    kind = type(known[key])
    try:
        if kind is bool and isinstance(value, str):
            value = {"true": True, "1": True, "false": False, "0": False}[value.lower()]
        elif isinstance(value, str):
            value = kind(value)
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{key} takes a value of type {kind.__name__}, not {value!r}") from error
