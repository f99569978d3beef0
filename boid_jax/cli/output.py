"""Checks where a command is about to write."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from boid_jax import files
from boid_jax.errors import UserError

HTML_SUFFIXES = (".html", ".htm")


def check(output: str, suffixes: Collection[str], inputs: Iterable[str | None]) -> None:
    """Refuse an output with an unknown suffix, or one that would replace what the command reads.

    Args:
        output: The value of `--output`. A name with no suffix gets the default format.
        suffixes: Those that the command can write.
        inputs: The files and folders that it reads. "-" stands for standard input.
    """
    suffix = files.resolve(output).suffix.lower()
    if suffix and suffix not in suffixes:
        raise UserError(f"{output}: cannot write {suffix}; choose one of {', '.join(suffixes)}")
    target = Path(output).expanduser()
    if not files.is_local(output) or not target.is_file():
        return
    for name in filter(None, inputs):
        source = Path(name).expanduser()
        in_folder = source.resolve() in target.resolve().parents
        is_runs_own = in_folder and target.resolve().suffix.lower() not in suffixes
        if is_runs_own or _is_same_file(target, name):
            raise UserError(f"{output}: that would replace the input; choose another --output")


def _is_same_file(target: Path, name: str) -> bool:
    with contextlib.suppress(OSError, ValueError):  # A missing input is reported when it is read.
        source = os.stat(sys.stdin.fileno() if name == "-" else os.path.expanduser(name))
        return os.path.samestat(target.stat(), source)
    return False
