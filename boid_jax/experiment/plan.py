"""Resolves a user's request into the frozen configs of a run's stages."""

import logging
from pathlib import PurePath
from typing import Any

from etils import epath

from boid_jax import files
from boid_jax.config.keys import flatten
from boid_jax.config.loading import Request
from boid_jax.config.presets import Settings
from boid_jax.config.sections import decode_spec, model_spec, train_spec, validate
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.errors import UserError
from boid_jax.experiment import part_settings, start
from boid_jax.experiment.stages import Stage, freeze, stages_of, without_part_settings
from boid_jax.models import parts
from boid_jax.store.saved import load_spec
from boid_jax.text import vectors

log = logging.getLogger(__name__)
_MAX_SHAPES = 3  # On an accelerator, compiling costs more than padding does.
_OF_ONE_COMMAND = (
    "code",
    "benchmark.",
    "train.max_steps",
    "train.score_test",
    "train.profile_steps",
)
"""These say what one command is to do, so the next does not take them from the record."""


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
        record: The config of the run that has begun in the workdir, if any. It gives every value
            that the user does not set.
        scored: The saved model, if the run only evaluates or times one.
        buckets: If False, a corpus or a model in a bucket is not looked at.

    Returns:
        The stages in the order of training. The last one's folder is the workdir itself.

    Raises:
        UserError: If a value is wrong in any stage, or a flag could have no effect.
    """
    values, began = dict(flatten(request.config.to_dict())), dict(flatten(record or {}))
    inherited = _inherited(values, request, began, scored is not None)
    _take(values, inherited, "as when this run began")
    if buckets or files.is_local(values["data.path"]):
        values |= mixture.if_one_corpus(freeze(values).data)
    if scored:
        _check_agreement(values, request.flags, scored)
        values = without_part_settings(values) | _model_section(scored)
    elif values["train.init_from"] and (buckets or files.is_local(values["train.init_from"])):
        values |= _from_first_model(values, request)

    if accelerator and not scored:
        fixed = _set_by_user(request) | inherited.keys()
        suited = {key: x for key, x in accelerator_defaults(values).items() if key not in fixed}
        _take(values, suited, "the default on an accelerator")

    if values["model.sentence_encoder"] == "vectors":
        values |= _for_vectors(values, request.flags)
    values |= part_settings.complete(values)
    values["code"] = part_settings.code_fingerprint(values, request.path) or values["code"]
    config = freeze(values)
    validate(config)
    if scored:
        decode_spec(config).check(scored)
        return [Stage(workdir, config, config)]

    _check_used(values, request, began)
    stages = stages_of(values, workdir)
    for stage in reversed(stages):
        parts.check(model_spec(stage.config))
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


def _set_by_user(request: Request) -> set[str]:
    """A file's number of shapes does not count, since it only trades padding against compiling."""
    in_the_file = request.chosen.keys() - {"train.shapes"}
    return in_the_file | request.flags


def _take(values: Settings, changes: Settings, reason: str) -> None:
    for key, value in changes.items():
        if values.get(key, value) != value:
            log.info("%s is %r, %s", key, value, reason)
        values[key] = value


def _inherited(values: Settings, request: Request, began: Settings, scoring: bool) -> Settings:
    """Return the values of a begun run that the user has not set.

    To name a data set or a preset is to set its values. So a request for another of either takes
    none of those, and is refused later for how it differs from the run.
    """

    def is_as_begun(key: str) -> bool:
        return key not in request.flags or values[key] == began.get(key, values[key])

    same_data = values["data.name"] == began.get("data.name", values["data.name"])
    same_preset = values["preset"] == began.get("preset")
    scores_other_text = scoring and values["data.path"] not in ("", began.get("data.path"))
    fixed, found = _set_by_user(request), {}
    for key, value in began.items():
        if key in fixed or key.startswith(_OF_ONE_COMMAND):
            continue
        if key.startswith("data."):
            applies = key in values and same_data
            if scores_other_text and key != "data.splitter":
                applies = False
        elif key.startswith("model.") and "_settings." in key:
            part = key.partition("_settings.")[0]
            applies = same_preset and is_as_begun(part)
        else:
            applies = key in values and same_preset
        if applies:
            found[key] = value
    return found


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
