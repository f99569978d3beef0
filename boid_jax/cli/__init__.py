"""The `boid` command. Each subcommand is a module here, with `add_flags(parser)` and `run(flags)`.

Only the chosen one is imported, so that `--help` is instant.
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


def _add_import(parser: argparse.ArgumentParser, dest: str) -> None:
    parser.add_argument(
        "--import",
        dest=dest,
        action="append",
        default=[],
        metavar="FILE",
        help="first run this Python file, which adds a model's own encoder or decoder",
    )


def _parse(words: Sequence[str]) -> argparse.Namespace:
    # pre-commit passes files' names as they are, and "-notes.md" would be taken for a flag.
    words = [f"./{w}" if re.match(r"-.*\.", w) and os.path.isfile(w) else w for w in words]
    parser = Parser("boid", description="Put shuffled sentences back in order.")
    parser.add_argument("--version", action="version", version=f"boid_jax {boid_jax.__version__}")
    _add_import(parser, "imports_before")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in words:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_flags(command)
            _add_import(command, "imports_after")
            command.set_defaults(run=module.run)
    flags, unknown = parser.parse_known_args(words)
    if "overrides" in flags:  # The command takes --config.KEY=VALUE flags, and checks them itself.
        flags.overrides = unknown
        return flags
    return parser.parse_args(words)


def main(argv: Sequence[str] | None = None) -> None:
    # JAX's import leaves very many objects. Sweeping them, then and at exit, takes a second.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # NumPy's idle threads would spin on XLA's cores, and nobody reads a program's source lines.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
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
