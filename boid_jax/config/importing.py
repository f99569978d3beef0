"""Finds a config file, and lets one start from another, such as a corpus's own."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from boid_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_PACKAGE = Path(__file__).parent.parent


class ConfigFile(NamedTuple):
    """A config file, with the two functions that it may define.

    Attributes:
        get_config: Takes a preset's name, and returns the config.
        get_later_defaults: Takes the config after the flags, and returns further defaults by dotted
            key. If the file does not define it, it returns no defaults.
        path: Where the file was found.
    """

    get_config: Callable[..., "ConfigDict"]
    get_later_defaults: Callable[["ConfigDict"], dict[str, Any]]
    path: Path


def import_config(path: str) -> ConfigFile:
    """Run a config file and return its functions, so that your own config can start from it.

    Args:
        path: The file, as `--config` takes it. `configs/NAME.py` also names the package's own
            copy, so it works in any folder, and from an installed wheel.

    Returns:
        The file's `get_config` and `get_later_defaults`.

    Raises:
        ValueError: If there is no such file, or if it defines no `get_config`.

    Examples:
        >>> from boid_jax.config import import_config
        >>> import_config("configs/nips.py").get_config("attnet").train.batch_size
        16
    """
    found = _find(Path(path).expanduser())
    names = runpy.run_path(str(found))
    if "get_config" not in names:
        raise UserError(f"{path}: it defines no get_config()")
    return ConfigFile(names["get_config"], names.get("get_later_defaults", _no_defaults), found)


def _find(path: Path) -> Path:
    """Return where a config file is: at its path, or else among the package's own configs."""
    places = [path]
    if path.parent.name == "configs":
        in_a_wheel = _PACKAGE / path
        in_a_checkout = _PACKAGE.parent / path
        places += [in_a_wheel, in_a_checkout]
    for place in places:
        if place.is_file():
            return place
    raise UserError(f"{path}: no such config file")


def _no_defaults(config: "ConfigDict") -> dict[str, Any]:
    return {}
