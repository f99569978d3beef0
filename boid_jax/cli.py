"""The `boid` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence

import boid_jax
from boid_jax.errors import command_line
from boid_jax.text.paragraph import FORMATS, HEADERS


def _pair(text: str) -> tuple[int, int]:
    first, comma, second = text.partition(",")
    if not (comma and first.strip().isdigit() and second.strip().isdigit()):
        raise argparse.ArgumentTypeError(f"expected two indices, such as 1,2, and found {text!r}")
    return int(first), int(second)


def _add_text_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", help="the text; standard input by default")
    parser.add_argument("--model", metavar="DIR", help="a saved model; the bundled one by default")
    parser.add_argument("--beam-size", type=int, metavar="K")
    group = parser.add_argument_group("reading (each is guessed by default)")
    group.add_argument(
        "--format",
        choices=FORMATS,
        default="auto",
        help="lines: a sentence a line; paragraphs: a paragraph a line; prose: wrapped text; "
        "table: CSV or TSV",
    )
    group.add_argument("--encoding", default="", help="such as shift_jis")
    group.add_argument(
        "--field", default="", help="the JSON field or the column that holds the text"
    )
    group.add_argument("--delimiter", default="", help="between a table's cells; \\t for a tab")
    group.add_argument("--header", choices=HEADERS, default="auto", help="whether a table has one")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("boid", description="Put shuffled sentences back in order.")
    parser.add_argument("--version", action="version", version=f"boid_jax {boid_jax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    order = commands.add_parser("order", help="order the sentences of each paragraph")
    _add_text_flags(order)
    order.add_argument("--json", action="store_true", help="print a JSON line for each paragraph")
    order.add_argument(
        "--alternatives", type=int, default=0, metavar="N", help="next-best orders, in the JSON"
    )
    order.add_argument(
        "--first", type=int, metavar="I", help="the sentence that must come first, from 0"
    )
    order.add_argument("--last", type=int, metavar="I", help="the sentence that must come last")
    order.add_argument(
        "--before", type=_pair, action="append", metavar="I,J", help="I must come before J"
    )

    score = commands.add_parser("score", help="score any system's predictions, or compare two")
    score.add_argument(
        "file", help='JSON Lines of {"id": ..., "order": [...]}; [0, 1, 2] is perfect'
    )
    score.add_argument("other", nargs="?", help="a second file, for a paired test")
    score.add_argument("--json", action="store_true", help="print one JSON object")

    explain = commands.add_parser(
        "explain", help="write an HTML page on why the model chose its orders"
    )
    _add_text_flags(explain)
    explain.add_argument(
        "--limit", type=int, default=10, metavar="N", help="paragraphs (default: 10)"
    )

    report = commands.add_parser(
        "report", help="write an HTML page and print a table that compare runs"
    )
    report.add_argument("runs", nargs="+", metavar="RUN", help="a workdir")
    for command, name in ((explain, "explanation.html"), (report, "report.html")):
        command.add_argument(
            "-o", "--output", default=name, metavar="FILE", help=f"default: {name}"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # JAX's import leaves very many objects. Sweeping them, then and at exit, takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with command_line():
        from boid_jax import commands

        getattr(commands, flags.command)(flags)
