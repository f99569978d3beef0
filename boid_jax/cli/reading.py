"""The flags and the input of the commands that read text."""

import contextlib
import dataclasses
import io
import itertools
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import IO

from boid_jax import files
from boid_jax.config import limits
from boid_jax.decode.constraints import precedence
from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS, HEADERS, Paragraph, ReadOptions
from boid_jax.text.reader import read_paragraphs

log = logging.getLogger(__name__)
_READ_AHEAD = 4096  # paragraphs
_SMALL_REMAINDER = 1 / 8  # of a chunk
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
    """Return the name by which messages call a file."""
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
    """Return the reader's options, from the flags of the same names."""
    fields = dataclasses.fields(ReadOptions)
    return ReadOptions(**{field.name: getattr(flags, field.name) for field in fields})


def read(
    file: str, flags: Namespace, keep_blank: bool = False, true_order: bool = False
) -> Iterator[Paragraph]:
    """Yield a file's paragraphs. A paragraph without an id gets its number, counted from 1.

    Args:
        file: A path, or "-" for standard input.
        flags: The reading flags.
        keep_blank: Whether a table's row with no text gives a paragraph of no sentences.
        true_order: Whether to follow a table's column that states the order of the sentences.
    """
    with opened(file) as (stream, name):
        paragraphs = read_paragraphs(stream, name, options_of(flags), keep_blank, true_order)
        for number, paragraph in enumerate(paragraphs, 1):
            yield paragraph._replace(id=paragraph.id or str(number))


def to_order(
    flags: Namespace,
    first: int | None = None,
    last: int | None = None,
    before: list[tuple[int, int]] | None = None,
) -> Iterator[Paragraph]:
    """Yield the paragraphs of `flags.file`, each checked so that an error can name its line.

    Raises:
        UserError: If a paragraph has too many sentences, or if none of its orders meets the
            constraints `first`, `last` and `before`.
    """
    for paragraph in read(flags.file, flags):
        where = f"{name_of(flags.file)}, line {paragraph.line}"
        limits.check_length(len(paragraph.sentences), where)
        try:
            precedence(len(paragraph.sentences), first, last, before)
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
        yield paragraph


def in_true_order(file: str, flags: Namespace) -> list[list[str]]:
    """Return a file's paragraphs for training or evaluation. A very long one is cut into pieces."""
    paragraphs = [paragraph.sentences for paragraph in read(file, flags, true_order=True)]
    if not any(len(sentences) > 1 for sentences in paragraphs):
        raise UserError(f"{name_of(file)}: it has no paragraph of two or more sentences")
    pieces = []
    for sentences in paragraphs:
        for start in range(0, len(sentences), limits.MAX_SENTENCES):
            pieces.append(sentences[start : start + limits.MAX_SENTENCES])
    return pieces


def read_ahead(paragraphs: Iterable[Paragraph]) -> Iterator[Paragraph]:
    """Read the first paragraphs now, and return an iterator that still gives all paragraphs.

    If not even one paragraph can be read, the error is raised here.
    """
    unread_chunks = chunks(paragraphs, _READ_AHEAD)
    first_chunk = next(unread_chunks, [])
    return itertools.chain(first_chunk, itertools.chain.from_iterable(unread_chunks))


def chunks(paragraphs: Iterable[Paragraph], size: int) -> Iterator[list[Paragraph]]:
    """Group paragraphs into chunks of about `size`.

    A small remainder joins the last chunk, because a batch of a new size has to be compiled.
    The paragraphs before a bad line are yielded before the error is raised.
    """
    shortest_last_chunk = int(size * _SMALL_REMAINDER)
    held: list[Paragraph] = []
    try:
        for paragraph in paragraphs:
            held.append(paragraph)
            # A chunk is held back until enough paragraphs follow it to make a chunk of their own.
            if len(held) == size + shortest_last_chunk:
                yield held[:size]
                held = held[size:]
    except UserError:
        if held:
            yield held
        raise
    if held:
        yield held
