"""The defaults that differ on a GPU or a TPU."""

import logging
from collections.abc import Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax.config.defaults import assign, make_config
from boid_jax.config.keys import flatten, preset_argument
from boid_jax.errors import UserError
from boid_jax.train.workdir import previous_record

log = logging.getLogger(__name__)
_MAX_SHAPES = 3  # On an accelerator, compiling costs more than padding does.


def suited_settings(config: ConfigDict) -> dict[str, Any]:
    """Return the values that suit an accelerator.

    A precision or a micro-batch size that the config file chose stays. Its number of shapes does
    not, since that only trades padding against compiling.
    """
    suited: dict[str, Any] = {"train.micro_batch_size": 0}
    if config.model.pretrained and config.model.dtype == "float32":
        suited["model.dtype"] = "bfloat16"
    if config.tune.steps:
        suited["tune.dtype"] = "bfloat16"
    try:
        preset = make_config(config.data.name, preset_argument(config.preset))
    except UserError:  # The config has a name of its own, so all of its values are the user's.
        return {}
    own, usual = dict(flatten(config.to_dict())), dict(flatten(preset.to_dict()))
    changes = {key: value for key, value in suited.items() if value != own[key] == usual[key]}
    if config.train.shapes > _MAX_SHAPES:
        changes["train.shapes"] = _MAX_SHAPES
    return changes


def choose_settings(
    config: ConfigDict, flags: Sequence[str], workdir: epath.Path, on_accelerator: bool
) -> dict[str, Any]:
    """Return the settings to change. A flag's value stays, and a run resumes as it began."""
    flagged = {flag.partition("=")[0].removeprefix("--config.") for flag in flags}
    suited = {key: value for key, value in suited_settings(config).items() if key not in flagged}
    for stage in (workdir, workdir / "pretrain", workdir / "tune"):
        if record := dict(flatten(previous_record(stage))):
            return {key: value for key, value in suited.items() if record.get(key) == value}
    return suited if on_accelerator else {}


def apply(config: ConfigDict, settings: dict[str, Any]) -> None:
    """Change the config, and say so."""
    for key, value in settings.items():
        log.info("%s is %s, the default on an accelerator", key, value)
        assign(config, key, value)
