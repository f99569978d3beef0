"""Reads what a user asks for: a config file, a preset and `--config.KEY=VALUE` flags."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from boid_jax.config.defaults import assign, chosen_keys
from boid_jax.config.importing import import_config
from boid_jax.config.keys import flatten
from boid_jax.config.sections import validate
from boid_jax.errors import UserError


class Request(NamedTuple):
    """A config as the user gave it, before `experiment.plan.resolve` completes it.

    Attributes:
        config: The file's config, with the flags applied.
        chosen: The keys that the file or a flag set, each with the value that it replaced.
        flags: The keys that a flag set.
        path: The config file.
    """

    config: ConfigDict
    chosen: dict[str, Any]
    flags: set[str]
    path: Path


def read_request(argument: str, words: list[str]) -> Request:
    """Run a config file, and apply the command line's flags to its config.

    Args:
        argument: The value of `--config`: FILE or FILE:PRESET.
        words: The rest of the command line, which must all be `--config.KEY=VALUE` flags.
    """
    path, preset = _split_argument(argument)
    config_file = import_config(str(path))
    get_config = config_file.get_config
    if preset and not inspect.signature(get_config).parameters:
        raise UserError(f"{path}: its get_config() takes no preset; leave out ':{preset}'")
    config = get_config(preset) if preset else get_config()

    flags = _parse_flags(words)
    before_flags = dict(flatten(config.to_dict()))
    replaced_by_flags = {key: before_flags.get(key) for key in flags}
    replaced_by_file = chosen_keys(config)
    chosen = replaced_by_flags | replaced_by_file  # A key that both set keeps the older value.
    for key, value in flags.items():
        assign(config, key, value)

    # A file may have defaults that depend on the flags. They yield to whatever the user chose.
    for key, value in config_file.get_later_defaults(config).items():
        if key not in chosen:
            assign(config, key, value)
    return Request(config, chosen, set(flags), config_file.path)


def load_config(argument: str, words: list[str]) -> ConfigDict:
    """Return a file's config with the flags applied, for a caller that runs nothing."""
    config = read_request(argument, words).config
    validate(config)
    return config


def _split_argument(argument: str) -> tuple[Path, str]:
    """Split FILE:PRESET into the file and the preset, which is "" if there is none."""
    stem, separator, preset = argument.partition(".py:")
    name = f"{stem}.py" if separator else argument
    return Path(name).expanduser(), preset


def _parse_flags(words: list[str]) -> dict[str, str]:
    """Return the text that the flags give to each dotted key.

    A flag is `--config.KEY=VALUE` or `--config.KEY VALUE`. With no value, `--config.KEY` means
    True, and `--noconfig.KEY` means False.
    """
    flags = {}
    remaining = list(words)
    while remaining:
        flag, equals, value = remaining.pop(0).partition("=")
        if not flag.startswith(("--config.", "--noconfig.")):
            raise UserError(f"unknown flag {flag}; see --help")
        prefix, _, key = flag.partition(".")
        has_next_word = bool(remaining) and not remaining[0].startswith("--")
        if prefix == "--noconfig" and (equals or has_next_word):
            raise UserError(f"{flag} takes no value; write --config.{key}=VALUE")
        if equals:
            flags[key] = value
        elif has_next_word:
            flags[key] = remaining.pop(0)
        else:
            flags[key] = "True" if prefix == "--config" else "False"
    return flags
