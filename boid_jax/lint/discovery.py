"""Finds the files to check: walks folders, and leaves out what is excluded."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pathspec

from boid_jax.errors import UserError
from boid_jax.text import reader

_DOCUMENTS = ("markdown", "html", "docx")
SUFFIXES = (".txt", *(f".{end}" for end, kind in reader.SUFFIXES.items() if kind in _DOCUMENTS))
_NEVER_WALKED = ("node_modules", "site-packages")
_HIDDEN = (".", "~$")  # Word's lock files start with the second.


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
