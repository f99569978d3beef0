"""What the linter checks in a project: the settings in pyproject.toml, and the files."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pathspec

from boid_jax.errors import UserError
from boid_jax.lint.findings import THRESHOLD
from boid_jax.text import reader
from boid_jax.text.sentences import language_code

_DOCUMENTS = ("markdown", "html", "docx")
SUFFIXES = (".txt", *(f".{end}" for end, kind in reader.SUFFIXES.items() if kind in _DOCUMENTS))
_NEVER_WALKED = ("node_modules", "site-packages")
_HIDDEN = (".", "~$")  # Word's lock files start with the second.


@dataclasses.dataclass(frozen=True)
class Settings:
    """The linter's settings. `exclude` and `model` are relative to pyproject.toml's `root`."""

    root: Path
    exclude: Sequence[str] = ()
    threshold: float = THRESHOLD
    language: str = "en"
    model: str | None = None


def find_settings(paths: Sequence[str]) -> Settings:
    """Return the settings of the nearest pyproject.toml that has a `[tool.boid]`, or the defaults.

    The search goes up from the folder that holds all `paths`, and then from the working directory.
    """
    here = Path.cwd()
    absolute = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    common = Path(os.path.commonpath(absolute or [str(here)]))
    for folder in (common, *common.parents, here, *here.parents):
        file = folder / "pyproject.toml"
        table = _read_table(file) if file.is_file() else None
        if table is not None:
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


class Exclusions:
    """Paths, or patterns as in .gitignore, that are relative to `root`."""

    def __init__(self, patterns: Sequence[str], root: Path) -> None:
        self._root = root
        self._paths = {os.path.abspath(root / pattern) for pattern in patterns if pattern}
        # Git writes "./docs" as "/docs", and "!./docs" as "!/docs".
        lines = [re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns]
        try:
            self._spec = pathspec.GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise UserError(f"a pattern to exclude is not valid ({error})") from error

    def cover(self, path: str) -> bool:
        """Whether a file is excluded: by its own path, by a folder above it, or by a pattern."""
        absolute = Path(os.path.abspath(os.path.expanduser(path)))
        if any(str(each) in self._paths for each in (absolute, *absolute.parents)):
            return True
        return self._spec.match_file(os.path.relpath(absolute, self._root))


def find_files(
    paths: Sequence[str], exclusions: Sequence[Exclusions], on_error: Callable[[OSError], None]
) -> list[str]:
    """Return the named files and the documents in the named folders, each once.

    `on_error` is called for a folder that cannot be listed. "-" stands for standard input.
    """
    by_real_path: dict[str, str] = {}
    for path in paths:
        expanded = os.path.expanduser(path)
        files = _walk(expanded, on_error) if os.path.isdir(expanded) else [path]
        for file in files:
            if file == "-" or not any(each.cover(file) for each in exclusions):
                by_real_path.setdefault(os.path.realpath(file), file)
    return list(by_real_path.values())


def _walk(top: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """Yield the documents under a folder in sorted order, less hidden and installed files."""
    for folder, subfolders, names in os.walk(top, onerror=on_error):
        visible = (name for name in subfolders if not name.startswith(_HIDDEN))
        subfolders[:] = sorted(name for name in visible if name not in _NEVER_WALKED)
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith(_HIDDEN):
                yield os.path.normpath(os.path.join(folder, name))
