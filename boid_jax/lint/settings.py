"""The linter's settings, from the table `[tool.boid]` of pyproject.toml."""

import dataclasses
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boid_jax.errors import UserError
from boid_jax.lint.findings import THRESHOLD
from boid_jax.text.sentences import language_code


@dataclasses.dataclass(frozen=True)
class Settings:
    """The linter's settings. `exclude` and `model` are relative to pyproject.toml's `root`."""

    root: Path
    exclude: Sequence[str] = ()
    threshold: float = THRESHOLD
    language: str = "en"
    model: str | None = None


def find(paths: Sequence[str]) -> Settings:
    """Use the nearest `[tool.boid]` at or above `paths`, or else above the working directory."""
    here = Path.cwd()
    absolute = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    common = Path(os.path.commonpath(absolute or [str(here)]))
    for folder in (common, *common.parents, here, *here.parents):
        file = folder / "pyproject.toml"
        if file.is_file() and (table := _read_table(file)) is not None:
            _check(table, file)
            return Settings(folder, **table)
    return Settings(here)


def _read_table(file: Path) -> Any:
    """Return a TOML file's `tool.boid`, unchecked, or None if the file has no such entry."""
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except ValueError as error:
        raise UserError(f"{file}: broken TOML ({error})") from error
    return tools.get("boid") if isinstance(tools, dict) else None


def _is_patterns(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(pattern, str) for pattern in value)


def _is_probability(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _is_language(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(language_code(value))
    except UserError:
        return False


_RULES = {
    "exclude": (_is_patterns, 'a list of patterns, such as ["docs/api"]'),
    "threshold": (_is_probability, "a number from 0 to 1"),
    "language": (_is_language, 'a code such as "en" or "de"'),
    "model": (lambda value: isinstance(value, str), "the path of a saved model"),
}


def _check(table: Any, file: Path) -> None:
    """Refuse a `[tool.boid]` that has an unknown key or a wrong value."""
    if not isinstance(table, dict):
        raise UserError(f"{file}: tool.boid must be a table")
    for key, value in table.items():
        if key not in _RULES:
            raise UserError(f"{file}: [tool.boid] has no key {key!r}; it has {', '.join(_RULES)}")
        is_valid, expected = _RULES[key]
        if not is_valid(value):
            raise UserError(f"{file}: {key} in [tool.boid] is {value!r}, and must be {expected}")
