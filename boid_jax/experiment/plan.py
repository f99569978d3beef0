"""Resolves a user's request into the frozen configs of a run's stages.

A value comes from the first of these that has one: the user's flags and config file, the run that
has begun in the workdir, the defaults of an accelerator, and the preset. A saved model that is
scored decides the whole `model` section.
"""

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
from boid_jax.experiment.stages import Stage, freeze, stages_of
from boid_jax.experiment.tuning import stage as tuning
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
"""These keys describe one command, so the next command does not take them from the record."""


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
        workdir: The run's folder, after which the stages' folders are named. It is not read.
        devices: How many devices train, on all hosts together.
        accelerator: Whether the devices are GPUs or TPUs.
        record: The config of the run that has begun in the workdir, if any. It gives every value
            that the user does not set.
        scored: The saved model, if the command only evaluates or times one.
        buckets: If False, a corpus or a model in a bucket is not looked at.

    Returns:
        The stages in the order of training. The last one's folder is the workdir itself.

    Raises:
        UserError: If a value is wrong in any stage, or a flag could have no effect.
    """
    values = dict(flatten(request.config.to_dict()))
    begun = dict(flatten(record or {}))

    # A run that has begun keeps its values.
    inherited = _inherited(values, request, begun, scoring=scored is not None)
    _log_changes(values, inherited, "as when this run began")
    values |= inherited

    def may_read(path: str) -> bool:
        return buckets or files.is_local(path)

    # If the config is for a mixture but `data.path` holds a single corpus, adapt the config.
    if may_read(values["data.path"]):
        values |= mixture.if_one_corpus(freeze(values).data)

    # To score a saved model takes one stage, with that model's settings.
    if scored:
        _check_agreement(values, request.flags, scored)
        values = part_settings.without_own_settings(values) | _model_section(scored)
        config = freeze(_completed(values, request))
        validate(config)
        decode_spec(config).check(scored)
        return [Stage(workdir, config, recorded=config)]

    # Training may start from a saved model.
    first_model = values["train.init_from"]
    if first_model and may_read(first_model):
        _check_backbone_flags(values, request, begun)
        values |= _from_bundled_model(values, request)

    # An accelerator has defaults of its own.
    if accelerator:
        decided = _set_by_user(request) | inherited.keys()
        suited = accelerator_defaults(values)
        defaults = {key: value for key, value in suited.items() if key not in decided}
        _log_changes(values, defaults, "the default on an accelerator")
        values |= defaults

    values = _completed(values, request)
    config = freeze(values)
    validate(config)
    _check_used(values, request, begun)
    stages = stages_of(values, workdir)
    # The last stage is checked first, since its errors name the values that the user gave.
    for stage in reversed(stages):
        parts.check(model_spec(stage.config))
        train_spec(stage.config).check(devices, stage.section)
    decode_spec(config).check(model_spec(config))
    return stages


def check_mode(mode: str, hosts: int) -> None:
    """Refuse a benchmark on several hosts. Each would time itself, and write the same files."""
    if mode == "benchmark" and hosts > 1:
        raise UserError(f"--mode=benchmark times one host, and this run has {hosts}")


def accelerator_defaults(values: Settings) -> Settings:
    """Return the changes to a config's values that suit a GPU or a TPU, by dotted key."""
    suited: Settings = {"train.micro_batch_size": 0}  # A device takes its whole share at once.
    if values["train.shapes"] > _MAX_SHAPES:  # Each batch shape has to be compiled.
        suited["train.shapes"] = _MAX_SHAPES
    if values["model.pretrained"] and values["model.dtype"] == "float32":
        suited["model.dtype"] = "bfloat16"
    return suited | tuning.accelerator_defaults(values)


def _set_by_user(request: Request) -> set[str]:
    """Return the keys that the user set, with a flag or in the config file.

    `train.shapes` counts only as a flag. It is the number of batch shapes to compile, and the best
    number depends on the machine, which a config file does not know.
    """
    in_the_file = request.chosen.keys() - {"train.shapes"}
    return in_the_file | request.flags


def _log_changes(values: Settings, changes: Settings, reason: str) -> None:
    """Tell the user of each of `changes` that replaces another value, and give the reason."""
    for key, value in changes.items():
        if key in values and values[key] != value:
            log.info("%s is %r, %s", key, value, reason)


def _inherited(values: Settings, request: Request, begun: Settings, scoring: bool) -> Settings:
    """Return the values of a begun run that carry over into a command which does not set them.

    The `data` keys carry over only if the command names the run's data set, and the other keys only
    if it names the run's preset.

    Args:
        values: The request's config, by dotted key.
        request: Tells which keys the user set.
        begun: The record of the run, by dotted key, or {} if none has begun.
        scoring: Whether the command only scores the run's model.
    """
    same_data = "data.name" not in begun or values["data.name"] == begun["data.name"]
    same_preset = values["preset"] == begun.get("preset")
    path = values["data.path"]
    names_other_text = path != "" and path != begun.get("data.path")
    scores_other_text = scoring and names_other_text

    def carries_over(key: str) -> bool:
        if part_key := part_settings.part_key_of(key):
            # A key such as model.decoder_settings.width is dropped if a flag replaces the decoder.
            part_differs = part_key in begun and values[part_key] != begun[part_key]
            replaced_by_flag = part_differs and part_key in request.flags
            return same_preset and not replaced_by_flag
        if key not in values:  # The record also holds versions, devices and counts.
            return False
        if not key.startswith("data."):
            return same_preset
        if scores_other_text:  # Only the way to split text into sentences applies to other text.
            return same_data and key == "data.splitter"
        return same_data

    set_by_user = _set_by_user(request)
    return {
        key: value
        for key, value in begun.items()
        if key not in set_by_user and not key.startswith(_OF_ONE_COMMAND) and carries_over(key)
    }


def _model_section(spec: ModelSpec) -> Settings:
    """Return the `model` section of a config that describes this model, by dotted key."""
    return dict(flatten({"model": spec.section()}))


def _check_agreement(values: Settings, keys: set[str], saved: ModelSpec) -> None:
    """Refuse any of `keys` in the `model` section whose value differs from a saved model's."""
    saved_values = _model_section(saved)
    for key in sorted(keys):
        value = values[key]
        if part_settings.part_key_of(key):
            # The flag for a `model.*_settings` key is still text, and needs the saved value's type.
            typed_values = saved_values | part_settings.all_own_settings(saved_values)
            value = part_settings.convert(key, value, typed_values)
        if key == "model.pretrained" and saved_values[key] == PurePath(value).name:
            continue  # A saved model keeps only the name of a local folder.
        if key in saved_values and saved_values[key] != value:
            raise UserError(f"{key} is {value!r}, but the saved model has {saved_values[key]!r}")


def _check_backbone_flags(values: Settings, request: Request, begun: Settings) -> None:
    """Refuse a flag that asks for another backbone than the model of `train.init_from` has.

    `begun` is the config of the run that is resuming, or {}. A flag that repeats a value of that
    config passes without a look at the model, which may be gone by now.
    """
    backbone_flags = {"model.pretrained", "model.pretrained_layers"} & request.flags
    new_flags = {key for key in backbone_flags if values[key] != begun.get(key)}
    if new_flags:
        path = start.locate_first_model(values["train.init_from"], values["model.sentence_encoder"])
        _check_agreement(values, new_flags, load_spec(path))


def _from_bundled_model(values: Settings, request: Request) -> Settings:
    """Return the `model` values to adopt from the model that ships with the package, if any.

    They are adopted if `train.init_from` is "bundled" and the preset has another sentence encoder
    than that model. A key that the user chose is left out. If the user chose the sentence encoder
    itself, nothing is adopted.
    """
    name, encoder = values["train.init_from"], values["model.sentence_encoder"]
    path = start.locate_first_model(name, encoder)
    is_bundled = path != name  # The name of any other model comes back as it is.
    if not is_bundled or "model.sentence_encoder" in request.chosen:
        return {}
    bundled = load_spec(path)
    if bundled.sentence_encoder == encoder:
        return {}
    log.info("train.init_from=bundled takes the model section from the preset general")
    return {key: x for key, x in _model_section(bundled).items() if key not in request.chosen}


def _completed(values: Settings, request: Request) -> Settings:
    """Return the values, plus those that follow from the choice of encoders and decoder."""
    values = dict(values)
    if values["model.sentence_encoder"] == "vectors":
        values |= _for_vectors(values, request.flags)
    values |= part_settings.all_own_settings(values)
    if fingerprint := part_settings.code_fingerprint(values, request.path):
        values["code"] = fingerprint  # A resumed run notices by this that the user's code changed.
    return values


def _for_vectors(values: Settings, flags: set[str]) -> Settings:
    """Return the values that the `vectors` encoder needs. A flag may not contradict them.

    That encoder takes a ready-made vector for each sentence. The vector's entries are stored as the
    sentence's tokens, so `model.max_tokens` must equal the vector's size.
    """
    needed = {"data.field": vectors.FIELD, "model.max_tokens": values["model.embedding_size"]}
    for key in sorted(needed.keys() & flags):
        if values[key] != needed[key]:
            raise UserError(f"{key} is set by the vectors encoder, to {needed[key]!r}")
    return needed


def _check_used(values: Settings, request: Request, begun: Settings) -> None:
    """Refuse a flag that changes a key which none of the model's parts reads.

    Such a change in a config file gets only a warning, since one file serves many presets.
    `begun` is the config of the run that is resuming, or {}. To repeat one of its values is no
    change.
    """
    replaced_defaults = request.chosen  # for each key that the user set, its value before that
    for key, readers in part_settings.unused_keys(values).items():
        if key not in replaced_defaults:
            continue
        if values[key] == replaced_defaults[key] or values[key] == begun.get(key):
            continue
        message = f"{key} has no effect on this model; it is for {', '.join(readers)}"
        if key in request.flags:
            raise UserError(message)
        log.warning("warning: %s", message)
