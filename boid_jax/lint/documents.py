"""A whole file with its source, for the commands that point into a file.

The source may hold comments that silence the linter: `<!-- boid: ignore -->` and
`<!-- boid: ignore-file -->`. They are no part of the text.
"""

import bisect
import dataclasses
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from boid_jax.errors import UserError
from boid_jax.text import reader
from boid_jax.text.lines import HEAD_LENGTH, Text, read_whole
from boid_jax.text.paragraph import Paragraph, ReadOptions

_BINARY = ("docx", "xlsx", "parquet", "arrow")
_RECORDS = ("table", "json", "jsonl")
_MAX_MEGABYTES = 250  # for a format that has no lower limit
# MDX writes a comment as {/* ... */}. A reason may follow the command.
_IGNORE_COMMENT = re.compile(
    r"(?:<!--|\{/\*)\s*boid\s*:\s*(?P<command>\w+(?:-\w+)*)[\s\S]{0,500}?(?:-->|\*/\})",
    re.IGNORECASE,
)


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
    text = file.tidy(verbatim)  # with LF line ends, and no byte-order mark
    if kind == "auto":
        kind = reader.guess_format(without_ignore_comments(text[:HEAD_LENGTH]), name, options)
    # `Document.paragraphs` hands the text to the reader as UTF-8, whatever the file's encoding.
    return Document(name, kind, dataclasses.replace(options, encoding="utf-8"), text, verbatim)


class IgnoreComment(NamedTuple):
    """A comment that silences the paragraph on or after its line, or else the whole file."""

    line: int
    whole_file: bool


def find_ignore_comments(text: str, name: str, first_line: int = 1) -> list[IgnoreComment]:
    """Return the ignore comments in a piece of the file `name`. A misspelling is refused."""
    comments = []
    line = first_line
    position = 0
    for found in _IGNORE_COMMENT.finditer(text):
        line += text.count("\n", position, found.start())
        position = found.start()
        command = found["command"].lower()
        if command not in ("ignore", "ignore-file"):
            raise UserError(
                f"{name}, line {line}: the comment says boid: {command}, and must say "
                "boid: ignore or boid: ignore-file"
            )
        comments.append(IgnoreComment(line, whole_file=command == "ignore-file"))
    return comments


def without_ignore_comments(text: str) -> str:
    """Take the ignore comments out of a text, and keep its line numbers."""
    return _IGNORE_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)


def ignored_paragraphs(comments: Iterable[IgnoreComment], last_lines: list[int]) -> set[int]:
    """Return the indices of the paragraphs to ignore, given each paragraph's last line."""
    indices = set()
    for comment in comments:
        if comment.whole_file:
            return set(range(len(last_lines)))
        # This is the first paragraph that ends on the comment's line or later.
        indices.add(bisect.bisect_left(last_lines, comment.line))
    return indices
