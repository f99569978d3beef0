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
from boid_jax.decode.constraints import precedence
from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS, HEADERS, Paragraph, ReadOptions
from boid_jax.text.reader import read_paragraphs

log = logging.getLogger(__name__)
_CHUNK = 4096  # paragraphs
_FORMAT_HELP = (
    "by default the suffix decides, and plain text is guessed. Plain text: lines (a sentence a "
    "line), paragraphs (a paragraph a line), prose (wrapped), list, eos, chen. "
    "Others: table (CSV or TSV), json, jsonl, markdown, html, docx, xlsx, parquet, arrow"
)


def add_flags(parser: ArgumentParser) -> None:
    """Add the input file and the flags that say how to read it."""
    parser.add_argument("file", nargs="?", default="-", help="the text; standard input by default")
    add_reading_flags(parser)


def add_reading_flags(parser: ArgumentParser) -> None:
    """Add a flag for each field of `ReadOptions`. Any command that calls `read` needs them."""
    add = parser.add_argument_group("reading").add_argument
    add("--format", choices=FORMATS, default="auto", metavar="NAME", help=_FORMAT_HELP)
    add("--language", default="en", metavar="CODE", help="for splitting sentences (default: en)")
    add("--encoding", default="", help="such as shift_jis")
    add("--field", default="", help="the JSON field or the column that holds the text")
    add("--group-by", default="", help="the column that names a row's paragraph, or row, or none")
    add("--delimiter", default="", help="between a table's cells; \\t for a tab")
    add("--header", choices=HEADERS, default="auto", help="whether a table has one")


def name_of(file: str) -> str:
    """A file's name for messages."""
    return "standard input" if file == "-" else file


@contextlib.contextmanager
def opened(file: str) -> Iterator[tuple[IO[bytes], str]]:
    """Open a file, or standard input for "-". Yields the stream and its name for messages."""
    if file == "-":
        stream = sys.stdin.buffer
        if sys.stdin.isatty():  # Each further read would wait for a Ctrl-D of its own.
            log.info("reading standard input; end it with Ctrl-D")
            stream = io.BytesIO(stream.read())
        yield stream, name_of(file)
    else:
        with files.resolve(file).open("rb") as stream:
            yield stream, file


def options_of(flags: Namespace) -> ReadOptions:
    """The reader's options, from the flags of the same names."""
    fields = dataclasses.fields(ReadOptions)
    return ReadOptions(**{field.name: getattr(flags, field.name) for field in fields})


def read(
    file: str, flags: Namespace, keep_blank: bool = False, true_order: bool = False
) -> Iterator[Paragraph]:
    """A file's paragraphs, of any length. One without an id gets its number, counted from 1."""
    with opened(file) as (stream, name):
        found = read_paragraphs(stream, name, options_of(flags), keep_blank, true_order)
        for number, paragraph in enumerate(found, 1):
            yield paragraph._replace(id=paragraph.id or str(number))


def paragraphs(flags: Namespace, *constraints: object) -> Iterator[Paragraph]:
    """The paragraphs of `flags.file`. Raises if one is too long or cannot meet the constraints."""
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
    """Paragraphs in their true order, for training or evaluation. Long ones are cut into pieces."""
    whole = [each.sentences for each in read(file, flags, true_order=True)]
    most = limits.MAX_SENTENCES
    if not any(len(each) > 1 for each in whole):
        raise UserError(f"{name_of(file)}: it has no paragraph of two or more sentences")
    return [each[start : start + most] for each in whole for start in range(0, len(each), most)]


def chunks(paragraphs: Iterator[Paragraph], size: int = 0) -> Iterator[list[Paragraph]]:
    """Group paragraphs into chunks of about `size`.

    A small remainder joins the last chunk, because alone it would need further compilation.
    The paragraphs before a bad line are yielded before the error is raised.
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
