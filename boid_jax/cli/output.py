"""Checks where a command is about to write."""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from boid_jax import files
from boid_jax.errors import UserError

HTML_SUFFIXES = (".html", ".htm")


def check(output: str, suffixes: Collection[str], inputs: Iterable[str | None]) -> None:
    """Refuse an output file that has an unknown suffix, or that would replace an input.

    Args:
        output: The value of `--output`. A name with no suffix gets the default format.
        suffixes: The suffixes that the command can write.
        inputs: The files and folders that the command reads. "-" stands for standard input.
    """
    suffix = files.resolve(output).suffix.lower()
    if suffix and suffix not in suffixes:
        raise UserError(f"{output}: cannot write {suffix}; choose one of {', '.join(suffixes)}")
    target = Path(output).expanduser()
    if not files.is_local(output) or not target.is_file():  # Only local files are compared.
        return
    real_target = target.resolve()
    # An input folder may hold an earlier report, which may be replaced. Its other files may not.
    may_be_a_report = real_target.suffix.lower() in suffixes
    for name in filter(None, inputs):
        is_inside_input = Path(name).expanduser().resolve() in real_target.parents
        if _is_same_file(target, name) or (is_inside_input and not may_be_a_report):
            raise UserError(f"{output}: that would replace the input; choose another --output")


def _is_same_file(target: Path, name: str) -> bool:
    """Whether `target` is the input called `name`, by any path or as standard input ("-")."""
    try:
        source = sys.stdin.fileno() if name == "-" else os.path.expanduser(name)
        return os.path.samestat(target.stat(), os.stat(source))
    except (OSError, ValueError):  # A missing input is reported when it is read.
        return False
