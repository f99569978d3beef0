"""The `boid` command. Each subcommand is a module here, with `add_flags(parser)` and `run(flags)`.

Only the chosen subcommand is imported, so that `--help` is instant.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

import boid_jax
from boid_jax.errors import Parser, UserError, command_line

COMMANDS = {
    "order": "order the sentences of each paragraph",
    "insert": "find the place for a new sentence",
    "check": "find sentences that are out of place",
    "coherence": "score how coherent each paragraph or row is",
    "train": "adapt a model to your own paragraphs",
    "evaluate": "score a model on paragraphs in their true order",
    "shuffle": "turn a corpus into questions for any system, and a key",
    "score": "score any system's answers or predictions, or compare two",
    "explain": "write an HTML page on why the model chose its orders",
    "report": "compare runs and answers, in an HTML page or a table for a paper",
}
_OBJECTS_PER_COLLECTION = 1_000_000


def _add_import_flag(parser: argparse.ArgumentParser, dest: str) -> None:
    """Add the flag `--import`, whose files are collected in the attribute named `dest`."""
    parser.add_argument(
        "--import",
        dest=dest,
        action="append",
        default=[],
        metavar="FILE",
        help="first run this Python file, which adds a model's own encoder or decoder",
    )


def _protect_file_name(argument: str) -> str:
    """Put "./" before the name of a file such as "-notes.md", which would be taken for a flag.

    pre-commit passes such names as they are.
    """
    if re.match(r"-.*\.", argument) and os.path.isfile(argument):  # a leading "-" and a later "."
        return f"./{argument}"
    return argument


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the command line. The result's `run` is the function of the chosen subcommand."""
    arguments = [_protect_file_name(argument) for argument in arguments]
    parser = Parser("boid", description="Put shuffled sentences back in order.")
    parser.add_argument("--version", action="version", version=f"boid_jax {boid_jax.__version__}")
    _add_import_flag(parser, "imports_before")  # It may stand before or after the subcommand.
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in arguments:  # To save time, only a command that may be the chosen one is loaded.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_flags(command)
            _add_import_flag(command, "imports_after")
            command.set_defaults(run=module.run)
    flags, unknown = parser.parse_known_args(arguments)
    if "overrides" in flags:  # The command takes --config.KEY=VALUE flags, and checks them itself.
        flags.overrides = unknown
        return flags
    return parser.parse_args(arguments)  # Unlike `parse_known_args`, this refuses an unknown flag.


def _save_time() -> None:
    """Switch off work that a short-lived process does not need. Call this before importing JAX."""
    # JAX's import leaves very many objects. Collecting garbage, then and at exit, takes a second.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    # NumPy's idle threads would spin on the cores that XLA needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # JAX need not record the Python line from which each operation came.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names, or else the one on the process's command line."""
    _save_time()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with command_line():
        flags = _parse(sys.argv[1:] if argv is None else argv)
        for file in flags.imports_before + flags.imports_after:
            path = Path(file).expanduser()
            if not path.is_file():
                raise UserError(f"--import {file}: no such Python file")
            runpy.run_path(str(path))
        flags.run(flags)
