"""Loads a config file and applies `--config.KEY=VALUE` flags to it."""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

from boid_jax.config.defaults import assign
from boid_jax.config.sections import validate
from boid_jax.errors import UserError

_PACKAGE = Path(__file__).parent.parent


def load_config(argument: str, overrides: list[str]) -> ConfigDict:
    """`argument` is FILE or FILE:PRESET. `configs/NAME.py` also names the package's own copy."""
    name, _, preset = argument.partition(".py:")
    path = Path(name + ".py" if name != argument else name).expanduser()
    places = (
        [path, _PACKAGE / path, _PACKAGE.parent / path] if path.parent.name == "configs" else [path]
    )
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise UserError(f"{path}: no such config file")
    get_config = runpy.run_path(str(found)).get("get_config")
    if get_config is None:
        raise UserError(f"{path}: it defines no get_config()")
    config = get_config(preset) if preset else get_config()
    words = list(overrides)
    while words:
        flag, given, value = words.pop(0).partition("=")
        if not flag.startswith(("--config.", "--noconfig.")):
            raise UserError(f"unknown flag {flag}; see --help")
        if not given:
            follows = words and not words[0].startswith("--")
            value = words.pop(0) if follows else str(flag.startswith("--config."))
        assign(config, flag.partition(".")[2], value)
    validate(config)
    return config
