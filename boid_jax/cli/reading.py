"""The flags and the input of the commands that read text."""

import contextlib
import dataclasses
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import IO

from boid_jax import files
from boid_jax.config import limits
from boid_jax.errors import UserError
from boid_jax.inference.constraints import precedence
from boid_jax.text.paragraph import FORMATS, HEADERS, Paragraph, ReadOptions
from boid_jax.text.reader import read_paragraphs

log = logging.getLogger(__name__)
_CHUNK = 1024  # paragraphs


def add_flags(parser: ArgumentParser) -> None:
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


@contextlib.contextmanager
def opened(file: str) -> Iterator[tuple[IO[bytes], str]]:
    if file == "-":
        if sys.stdin.isatty():
            log.info("reading standard input; end it with Ctrl-D")
        yield sys.stdin.buffer, "standard input"
    else:
        with files.resolve(file).open("rb") as stream:
            yield stream, file


def paragraphs(flags: Namespace, *constraints: object) -> Iterator[Paragraph]:
    """Each with an id: its own, or else its number from 1."""
    options = ReadOptions(
        **{field.name: getattr(flags, field.name) for field in dataclasses.fields(ReadOptions)}
    )
    with opened(flags.file) as (stream, name):
        for number, paragraph in enumerate(read_paragraphs(stream, name, options), 1):
            where = f"{name}, line {paragraph.line}"
            limits.check_length(len(paragraph.sentences), where)
            try:
                if constraints:
                    precedence(len(paragraph.sentences), *constraints)  # type: ignore[arg-type]
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
            yield paragraph._replace(id=paragraph.id or str(number))


def chunks(paragraphs: Iterator[Paragraph]) -> Iterator[list[Paragraph]]:
    """A long file never ends on a small chunk, which would need programs of its own.

    What was read before a bad line still comes out, ahead of the error.
    """
    held: list[Paragraph] = []
    try:
        for paragraph in paragraphs:
            held.append(paragraph)
            if len(held) == _CHUNK + _CHUNK // 8:
                yield held[:_CHUNK]
                held = held[_CHUNK:]
    except UserError:
        if held:
            yield held
        raise
    if held:
        yield held
