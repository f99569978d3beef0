"""Resolves a user's request into the frozen configs of a run's stages. Nothing changes them later.

Each stage trains in a folder of its own, from the model before it.
"""

import dataclasses
import logging
from pathlib import PurePath
from typing import Any, NamedTuple

from etils import epath
from flax.traverse_util import unflatten_dict
from ml_collections import FrozenConfigDict

from boid_jax import files
from boid_jax.config.keys import flatten, split_list
from boid_jax.config.loading import Request
from boid_jax.config.presets import Settings
from boid_jax.config.sections import decode_spec, model_spec, train_spec, validate
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.corpus import options_for_others
from boid_jax.data.sources import DOWNLOAD
from boid_jax.errors import UserError
from boid_jax.inference.saved import load_spec
from boid_jax.models import needs
from boid_jax.text import vectors
from boid_jax.train import part_settings, start

log = logging.getLogger(__name__)
_MAX_SHAPES = 3  # On an accelerator, compiling costs more than padding does.
_FORMER_DEFAULTS = {"data.splitter": 1, "data.drop_overlap": False, "data.min_count": 3}
"""A run that began with one of these keeps it. So does a run that is older than the key."""


class Stage(NamedTuple):
    """One stage of a run.

    Attributes:
        folder: Where it keeps its checkpoints and its model.
        config: What it trains with.
        recorded: What its config.json holds. For the last stage, that is the whole run's config.
    """

    folder: epath.Path
    config: FrozenConfigDict
    recorded: FrozenConfigDict


def resolve(
    request: Request,
    workdir: epath.Path,
    *,
    devices: int = 1,
    accelerator: bool = False,
    record: dict[str, Any] | None = None,
    scored: ModelSpec | None = None,
    buckets: bool = True,
) -> list[Stage]:
    """Complete and check a config. This starts no device, downloads nothing and writes nothing.

    Args:
        request: The config, and which of its values the user chose.
        workdir: It names the stages' folders, and is not read.
        devices: How many devices train, on all hosts together.
        accelerator: Whether they are GPUs or TPUs.
        record: The config.json of the run that has begun in the workdir, if any.
        scored: The saved model, if the run only evaluates or times one.
        buckets: If False, a corpus or a model in a bucket is not looked at.

    Returns:
        The stages in the order of training. The last one's folder is the workdir itself.

    Raises:
        UserError: If a value is wrong in any stage, or a flag could have no effect.
    """
    values, began = dict(flatten(request.config.to_dict())), dict(flatten(record or {}))
    if buckets or files.is_local(values["data.path"]):
        values |= mixture.if_one_corpus(request.config.data)
    if scored:
        _check_agreement(values, request.flags, scored)
        values = _without_part_settings(values) | _model_section(scored)
    elif values["train.init_from"] and (buckets or files.is_local(values["train.init_from"])):
        values |= _from_first_model(values, request)

    suited = {} if scored else accelerator_defaults(values)
    if began:
        kept = suited | _FORMER_DEFAULTS
        if values["data.mixture"]:
            kept["data.drop_mixture_overlap"] = False
        defaults = {key: value for key, value in kept.items() if began.get(key, value) == value}
    else:
        defaults = suited if accelerator else {}
    # A file's number of shapes yields too, since it only trades padding against compiling.
    fixed = request.chosen.keys() - {"train.shapes"} | request.flags
    for key, value in defaults.items():
        if key not in fixed and values[key] != value:
            reason = "as when this run began" if began else "the default on an accelerator"
            log.info("%s is %s, %s", key, value, reason)
            values[key] = value

    if values["model.sentence_encoder"] == "vectors":
        values |= _for_vectors(values, request.flags)
    values |= part_settings.complete(values)
    values["code"] = part_settings.code_fingerprint(values, request.path) or values["code"]
    config = _freeze(values)
    validate(config)
    if scored:
        decode_spec(config).check(scored)
        return [Stage(workdir, config, config)]

    _check_used(values, request, began)
    stages = _stages(values, workdir)
    for stage in reversed(stages):
        needs.check(model_spec(stage.config))
        section = "tune" if stage.folder == workdir / "tune" else "train"
        train_spec(stage.config).check(devices, section)
    decode_spec(config).check(model_spec(config))
    return stages


def check_mode(mode: str, hosts: int) -> None:
    """Refuse a benchmark on several hosts. Each would time itself, and write the same files."""
    if mode == "benchmark" and hosts > 1:
        raise UserError(f"--mode=benchmark times one host, and this run has {hosts}")


def accelerator_defaults(values: Settings) -> Settings:
    """Return the values that suit a GPU or a TPU."""
    suited: Settings = {"train.micro_batch_size": 0}
    if values["train.shapes"] > _MAX_SHAPES:
        suited["train.shapes"] = _MAX_SHAPES
    if values["model.pretrained"] and values["model.dtype"] == "float32":
        suited["model.dtype"] = "bfloat16"
    if values["tune.steps"]:
        suited["tune.dtype"] = "bfloat16"
    return suited


def _freeze(values: Settings) -> FrozenConfigDict:
    return FrozenConfigDict(unflatten_dict(values, sep="."))


def _without_part_settings(values: Settings) -> Settings:
    return {key: value for key, value in values.items() if "_settings." not in key}


def _model_section(spec: ModelSpec) -> Settings:
    return dict(flatten({"model": spec.section()}))


def _check_agreement(values: Settings, keys: set[str], saved: ModelSpec) -> None:
    """Refuse a value of `model` that a saved model cannot take."""
    own = _model_section(saved)
    for key in sorted(keys):
        value = values[key]
        if "_settings." in key:
            value = part_settings.convert(key, value, own | part_settings.complete(own))
        if key == "model.pretrained" and own[key] == PurePath(value).name:
            continue  # A saved model keeps only the name of a local folder.
        if own.get(key, value) != value:
            raise UserError(f"{key} is {value!r}, but the saved model has {own[key]!r}")


def _from_first_model(values: Settings, request: Request) -> Settings:
    """Return the `model` section of the default model, if a run starts from it under another."""
    name, encoder = values["train.init_from"], values["model.sentence_encoder"]
    path = start.locate_first_model(name, encoder)
    if backbone := {"model.pretrained", "model.pretrained_layers"} & request.flags:
        _check_agreement(values, backbone, load_spec(path))
    if path == name or (saved := load_spec(path)).sentence_encoder == encoder:
        return {}
    if "model.sentence_encoder" in request.chosen:
        return {}
    log.info("train.init_from=bundled takes the model section from the preset general")
    return {key: x for key, x in _model_section(saved).items() if key not in request.chosen}


def _for_vectors(values: Settings, flags: set[str]) -> Settings:
    """A sentence's tokens are then its vector's entries, of which none may be cut off."""
    needed = {"data.field": vectors.FIELD, "model.max_tokens": values["model.embedding_size"]}
    for key in sorted(needed.keys() & flags):
        if values[key] != needed[key]:
            raise UserError(f"{key} is set by the vectors encoder, to {needed[key]!r}")
    return needed


def _check_used(values: Settings, request: Request, began: Settings) -> None:
    """Refuse a flag that none of the model's parts reads. A file serves many presets."""
    for key, readers in part_settings.unused(values).items():
        if values[key] in (request.chosen.get(key, values[key]), began.get(key)):
            continue
        message = f"{key} has no effect on this model; it is for {', '.join(readers)}"
        if key in request.flags:
            raise UserError(message)
        log.warning("warning: %s", message)


def _stages(values: Settings, workdir: epath.Path) -> list[Stage]:
    stages, rest = [], dict(values)

    def add(name: str, own: Settings) -> None:
        config = _freeze(own | {"train.pretrain_epochs": 0, "train.score_test": False})
        stages.append(Stage(workdir / name, config, config))
        rest["train.init_from"] = str(workdir / name)

    if values["tune.steps"]:
        add("tune", _tuning(rest))
    if values["train.pretrain_epochs"]:
        if values["data.mixture"]:
            add("pretrain", _on_leftovers(rest))
        elif split_list(values["data.extra_paths"]):
            add("pretrain", _on_extra_corpora(rest))
        rest["data.extra_paths"] = ""
    return [*stages, Stage(workdir, _freeze(rest), _freeze(values))]


def _tuning(values: Settings) -> Settings:
    """Tune the backbone on pairs of sentences, under a linear head."""
    return _without_part_settings(values) | {
        "data.max_held_out": values["tune.max_held_out"],
        "model.sentence_encoder": "pair_classifier",
        "model.paragraph_encoder": "none",
        "model.decoder": "judged",
        "model.direction": "forward",
        "model.partner": "none",
        "model.dtype": values["tune.dtype"],
        "train.batch_size": values["tune.batch_size"],
        "train.micro_batch_size": 0,
        "train.epochs": 1,
        "train.max_steps": 0,
        "train.pretrained_learning_rate": values["tune.learning_rate"],
        "train.learning_rate": 1e-4,
        "train.freeze": "bert/words,backbone/centre,backbone/spread",
        "train.weight_decay": 0.01,
        "train.eval_every": values["tune.eval_every"],
        "train.checkpoint_every": values["tune.checkpoint_every"],
        "train.patience": 0,
    }


def _on_leftovers(values: Settings) -> Settings:
    """Train on all that a mixture's shares leave over. Without pair features, that is cheap."""
    return values | {
        "data.unread": True,
        "model.dropout": 0.0,
        "model.direction": "forward",
        "model.partner": "none",
        "train.epochs": values["train.pretrain_epochs"],
        "train.shapes": 2 * values["train.shapes"],
        "train.freeze": "",
        "train.weight_decay": 0.01,
        "train.eval_every": 0,
    }


def _on_extra_corpora(values: Settings) -> Settings:
    """Train on the extra corpora, less all that overlaps any held-out split."""
    first, *others = split_list(values["data.extra_paths"])
    target = values["data.path"] or DOWNLOAD + values["data.name"]
    options = options_for_others(values["data.language"], values["data.field"])
    data = dataclasses.asdict(options) | {
        "name": "custom",
        "size": "sample",
        "path": first,
        "drop_overlap": True,
        "extra_paths": ",".join(others),
        "exclude_paths": ",".join([target, *others, *split_list(values["data.exclude_paths"])]),
    }
    epochs = values["train.pretrain_epochs"]
    return values | dict(flatten({"data": data})) | {"train.epochs": epochs}
