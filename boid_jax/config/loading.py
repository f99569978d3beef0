"""Reads what a user asks for: a config file, a preset and `--config.KEY=VALUE` flags."""

import inspect
import runpy
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from boid_jax.config.defaults import assign, chosen_keys
from boid_jax.config.keys import flatten
from boid_jax.config.sections import validate
from boid_jax.errors import UserError

_PACKAGE = Path(__file__).parent.parent


class Request(NamedTuple):
    """A config as the user gave it, before `train.plan.resolve` completes it.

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
    """`argument` is FILE or FILE:PRESET. `configs/NAME.py` also names the package's own copy."""
    name, _, preset = argument.partition(".py:")
    path = Path(name + ".py" if name != argument else name).expanduser()
    places = (
        [path, _PACKAGE / path, _PACKAGE.parent / path] if path.parent.name == "configs" else [path]
    )
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise UserError(f"{path}: no such config file")
    names = runpy.run_path(str(found))
    get_config = names.get("get_config")
    if get_config is None:
        raise UserError(f"{path}: it defines no get_config()")
    if preset and not inspect.signature(get_config).parameters:
        raise UserError(f"{path}: its get_config() takes no preset; leave out ':{preset}'")
    config = get_config(preset) if preset else get_config()

    flags, before = _parse_flags(words), dict(flatten(config.to_dict()))
    chosen = {key: before.get(key) for key in flags} | chosen_keys(config)
    for key, value in flags.items():
        assign(config, key, value)
    if "get_later_defaults" in names:
        for key, value in names["get_later_defaults"](config).items():
            if key not in chosen:
                assign(config, key, value)
    return Request(config, chosen, set(flags), found)


def load_config(argument: str, words: list[str]) -> ConfigDict:
    """Return a file's config with the flags applied, for a caller that runs nothing."""
    config = read_request(argument, words).config
    validate(config)
    return config


def _parse_flags(words: list[str]) -> dict[str, str]:
    flags, words = {}, list(words)
    while words:
        flag, given, value = words.pop(0).partition("=")
        if not flag.startswith(("--config.", "--noconfig.")):
            raise UserError(f"unknown flag {flag}; see --help")
        if not given:
            follows = words and not words[0].startswith("--")
            value = words.pop(0) if follows else str(flag.startswith("--config."))
        flags[flag.partition(".")[2]] = value
    return flags
