"""Loads a whole file and keeps its source, for the commands that point into it."""

import dataclasses
import io
from collections.abc import Iterator
from typing import IO, NamedTuple

from boid_jax.lint import ignoring
from boid_jax.text import reader
from boid_jax.text.lines import HEAD_LENGTH, Text, read_whole
from boid_jax.text.paragraph import Paragraph, ReadOptions

_BINARY = ("docx", "xlsx", "parquet", "arrow")
_RECORDS = ("table", "json", "jsonl")
_MAX_MEGABYTES = 250  # for a format that has no lower limit


class Document(NamedTuple):
    """A file in memory.

    Attributes:
        name: The file's name, for messages.
        format: The format or plain layout that was named or guessed.
        options: How to read `content`.
        content: The decoded text, with LF line ends, or the bytes of a binary format.
        verbatim: The decoded text with its own line ends and any byte-order mark.
    """

    name: str
    format: str
    options: ReadOptions
    content: str | bytes
    verbatim: str = ""

    @property
    def source(self) -> str:
        """The text of a Markdown, HTML or plain file. Tables and binary formats have none."""
        if isinstance(self.content, bytes) or self.format in _RECORDS:
            return ""
        return self.content

    def paragraphs(self) -> Iterator[Paragraph]:
        """Stream the paragraphs that the reader finds in `content`."""
        data = self.content.encode() if isinstance(self.content, str) else self.content
        return reader.read_paragraphs(io.BytesIO(data), self.name, self.options)


def load(stream: IO[bytes], name: str, options: ReadOptions) -> Document:
    """Read and decode a file, and settle its format."""
    kind = reader.named_format(name, options)
    limit = reader.MAX_MEGABYTES.get(kind, _MAX_MEGABYTES)
    data = read_whole(stream, name, limit)
    if kind in _BINARY:
        return Document(name, kind, options, data)
    file = Text(io.BytesIO(data), name, options.encoding)
    verbatim = file.verbatim(limit)
    text = file.tidy(verbatim)
    if kind == "auto":
        kind = reader.guess_format(ignoring.remove(text[:HEAD_LENGTH]), name, options)
    return Document(name, kind, dataclasses.replace(options, encoding="utf-8"), text, verbatim)
