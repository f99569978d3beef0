"""The flags and the input of the commands that read text."""

import contextlib
import dataclasses
import io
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
_CHUNK = 4096  # paragraphs


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", help="the text; standard input by default")
    add_reading_flags(parser)


def add_reading_flags(parser: ArgumentParser) -> None:
    """A flag for each field of `ReadOptions`, for any command that calls `read`."""
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--format",
        choices=FORMATS,
        default="auto",
        metavar="NAME",
        help="by default the suffix decides, and plain text is guessed. Plain text: lines (a "
        "sentence a line), paragraphs (a paragraph a line), prose (wrapped), list, eos, chen. "
        "Others: table (CSV or TSV), json, jsonl, markdown, html, docx, xlsx, parquet",
    )
    group.add_argument(
        "--language", default="en", metavar="CODE", help="for splitting sentences (default: en)"
    )
    group.add_argument("--encoding", default="", help="such as shift_jis")
    group.add_argument(
        "--field", default="", help="the JSON field or the column that holds the text"
    )
    group.add_argument("--group-by", default="", help="the column that names a row's paragraph")
    group.add_argument("--delimiter", default="", help="between a table's cells; \\t for a tab")
    group.add_argument("--header", choices=HEADERS, default="auto", help="whether a table has one")


def name_of(file: str) -> str:
    return "standard input" if file == "-" else file


@contextlib.contextmanager
def opened(file: str) -> Iterator[tuple[IO[bytes], str]]:
    if file == "-":
        stream = sys.stdin.buffer
        if sys.stdin.isatty():  # Each further read would wait for a Ctrl-D of its own.
            log.info("reading standard input; end it with Ctrl-D")
            stream = io.BytesIO(stream.read())
        yield stream, name_of(file)
    else:
        with files.resolve(file).open("rb") as stream:
            yield stream, file


def read(file: str, flags: Namespace) -> Iterator[Paragraph]:
    """A file's paragraphs, of any length. Each has an id: its own, or else its number from 1."""
    options = ReadOptions(
        **{field.name: getattr(flags, field.name) for field in dataclasses.fields(ReadOptions)}
    )
    with opened(file) as (stream, name):
        for number, paragraph in enumerate(read_paragraphs(stream, name, options), 1):
            yield paragraph._replace(id=paragraph.id or str(number))


def paragraphs(flags: Namespace, *constraints: object) -> Iterator[Paragraph]:
    """Those of `flags.file`, each short enough to order, and able to meet the constraints."""
    for paragraph in read(flags.file, flags):
        where = f"{name_of(flags.file)}, line {paragraph.line}"
        limits.check_length(len(paragraph.sentences), where)
        try:
            if constraints:
                precedence(len(paragraph.sentences), *constraints)  # type: ignore[arg-type]
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
        yield paragraph


def examples(file: str, flags: Namespace) -> list[list[str]]:
    """Paragraphs in their true order, to learn from or to score. One too long is cut in pieces."""
    whole, most = [each.sentences for each in read(file, flags)], limits.MAX_SENTENCES
    if not any(len(each) > 1 for each in whole):
        raise UserError(f"{name_of(file)}: it has no paragraph of two or more sentences")
    return [each[start : start + most] for each in whole for start in range(0, len(each), most)]


def chunks(paragraphs: Iterator[Paragraph], size: int = 0) -> Iterator[list[Paragraph]]:
    """A long file never ends on a small chunk, which would need programs of its own.

    What was read before a bad line still comes out, ahead of the error.
    """
    held: list[Paragraph] = []
    size = size or _CHUNK
    try:
        for paragraph in paragraphs:
            held.append(paragraph)
            if len(held) == size + size // 8:
                yield held[:size]
                held = held[size:]
    except UserError:
        if held:
            yield held
        raise
    if held:
        yield held
