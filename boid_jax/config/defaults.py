"""Defaults and validation. docs/configuration.md describes every key."""

import dataclasses
import difflib
import math
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from boid_jax.config import presets
from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS, HEADERS, ReadOptions

_CHOICES = {
    "data.name": ("nips", "aan", "acl", "arxiv", "sind", "roc", "custom", "demo"),
    "data.format": FORMATS,
    "data.header": HEADERS,
    "model.direction": ("forward", "backward", "both"),
    "model.partner": ("none", "gold", "predicted"),
    "model.dtype": ("float32", "bfloat16"),
    "train.optimizer": ("adamw", "adagrad", "adadelta"),
    "train.schedule": ("linear", "constant"),
    "decode.search": ("joint", "forward", "backward", "hard"),
    "decode.reduction": ("marginal", "max"),
    "decode.rerank": ("none", "rescore", "expected_tau"),
}
_AT_LEAST = {
    "data.max_sentences": 2,
    "data.vocab_size": 3,
    **dict.fromkeys(("train.batch_size", "train.epochs", "train.shapes", "decode.beam_size"), 1),
    **dict.fromkeys(("model.hidden_size", "model.embedding_size", "model.encoder_size"), 1),
    **dict.fromkeys(("model.heads", "model.max_tokens", "benchmark.repeats", "benchmark.size"), 1),
}
_BELOW_ONE = ("model.dropout", "model.word_dropout", "model.pretrained_dropout", "train.average")


def _defaults() -> dict[str, Any]:
    model = dataclasses.asdict(ModelSpec(dropout=0.2, word_dropout=0.1))
    del model["vocab_size"], model["bert"]
    return {
        "seed": 0,
        "preset": "",
        "data": {
            "name": "custom",
            "path": "",
            **dataclasses.asdict(ReadOptions()),
            "extra_paths": "",
            "exclude_paths": "",
            "drop_overlap": False,
            "max_train_paragraphs": 0,
            "max_sentences": 20,
            "vocab_size": 30_000,
            "min_count": 3,
            "word_vectors": "",
            "noise": 0.0,
        },
        "model": model,
        "train": {
            "batch_size": 32,
            "micro_batch_size": 0,
            "shapes": 4,
            "sentence_cost": 10,
            "epochs": 8,
            "max_steps": 0,
            "pretrain_epochs": 0,
            "init_from": "",
            "freeze": "",
            "optimizer": "adamw",
            "learning_rate": 2e-3,
            "pretrained_learning_rate": 1.5e-4,
            "schedule": "linear",
            "weight_decay": 0.01,
            "l2": 0.0,
            "clip_norm": 1.0,
            "average": 0.99,
            "eval_every": 0,
            "patience": 3,
            "checkpoint_every": 500,
            "score_test": True,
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
            "model": "",
        },
    }


def make_config(
    data: str, preset: str = "", overrides: presets.Settings | None = None
) -> ConfigDict:
    """The config for a data set and a preset.

    Args:
        preset: A name; add `_boid` for BOID around it, and `,paper` for the paper's sizes.
        overrides: Values by dotted key. They replace the defaults; a preset's values replace them.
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
    if base != name:
        settings |= presets.BOID
    if variant:
        settings |= {**presets.PAPER[base], "preset": f"{name}_paper"}
        if base == "berson":
            settings["model.pair_loss"] = presets.BERSON_PAIR_LOSS.get(data, 1.0)
    config = ConfigDict(_defaults())
    config.lock()
    for key, value in settings.items():
        assign(config, key, value)
    return config


def flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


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


def validate(config: ConfigDict) -> None:
    values = dict(flatten(config.to_dict()))
    for key, value in values.items():
        if key in _CHOICES and value not in _CHOICES[key]:
            raise UserError(f"{key} is {value!r}, and must be one of {', '.join(_CHOICES[key])}")
        least = _AT_LEAST.get(key, 0)
        if type(value) in (int, float) and not least <= value < math.inf:
            raise UserError(f"{key} is {value}, and must be at least {least}")
        if (key in _BELOW_ONE and value >= 1) or (key == "data.noise" and value > 1):
            raise UserError(f"{key} is {value}, and must be a probability below 1")
    model_spec(config).check()


def model_spec(config: ConfigDict) -> ModelSpec:
    """Noise implies the stop action."""
    return ModelSpec(**{**config.model, "stop": config.model.stop or config.data.noise > 0})


def decode_spec(config: ConfigDict) -> DecodeSpec:
    return DecodeSpec(**config.decode)


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
