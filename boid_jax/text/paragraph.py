"""What the readers return, their options and their limits."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from boid_jax.errors import UserError

FORMATS = (
    *("auto", "lines", "paragraphs", "prose", "list", "eos", "chen"),
    *("table", "json", "jsonl", "markdown", "html", "docx", "xlsx", "parquet", "arrow"),
)
HEADERS = ("auto", "yes", "no")

MAX_LINE = 10_000_000  # characters; also a table's row
MAX_PARAGRAPH = 1_000_000  # characters; also a table's cell
MAX_DEPTH = 100  # levels of nesting in JSON or Markdown
# A bullet that stands before another label, as in "- A.". A task's box, "- [x]", is no label.
_OUTER_BULLET = re.compile(r"^\W\s+(?!\[[ xX]\])(?=\S)")


class Line(NamedTuple):
    """A piece of text, with the number of its line in the file, from 1."""

    number: int
    text: str


class StatedOrder(NamedTuple):
    """What a table's column may say about the order of a paragraph's sentences.

    Attributes:
        column: The column's name.
        values: The column's values for this paragraph, as they were written.
        by_row: Whether the values come from a row each, and not from one row's list or cells.
    """

    column: str
    values: Sequence[str]
    by_row: bool


class Passage(NamedTuple):
    """A paragraph before its labels are set apart and its sentences are split.

    Attributes:
        kind: What the lines are: `sentences`, the wrapped lines of `prose`, a `list`'s labelled
            items, `text` that may be any of these, a `heading` in plain text, or a table's `blank`
            cell.
        lines: The text, in at least one line.
        id: The paragraph's name in its file, if the file gives a name.
        orders: What a table's other columns may say about the order of the sentences.
    """

    kind: Literal["sentences", "prose", "list", "text", "heading", "blank"]
    lines: list[Line]
    id: str | None = None
    orders: Sequence[StatedOrder] = ()


class Paragraph(NamedTuple):
    """A paragraph split into sentences.

    Attributes:
        sentences: What the model reads.
        line: The line on which the paragraph starts, from 1.
        id: The paragraph's name in its file, if the file gives a name.
        prefixes: Each sentence's label and the space after, such as "A. ". Empty without labels.
        lines: The line on which each sentence starts. Empty if the lines are not known.
    """

    sentences: list[str]
    line: int
    id: str | None = None
    prefixes: Sequence[str] = ()
    lines: Sequence[int] = ()

    @property
    def labels(self) -> list[str]:
        """Each sentence's label, or "". The prefix "- A. " gives the label "A."."""
        labels = [_OUTER_BULLET.sub("", prefix).strip() for prefix in self.prefixes]
        return labels or [""] * len(self.sentences)

    @property
    def written(self) -> list[str]:
        """Each sentence with its label, as the user wrote it."""
        pairs = itertools.zip_longest(self.prefixes, self.sentences, fillvalue="")
        return [prefix + sentence for prefix, sentence in pairs]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An empty or `auto` value leaves the choice to the reader."""

    format: str = "auto"
    encoding: str = ""
    field: str = ""
    delimiter: str = ""
    header: str = "auto"
    language: str = "en"
    group_by: str = ""


def flag(option: str) -> str:
    """Name an option as a flag and as a config key, for an error message."""
    return f"--{option.replace('_', '-')} (data.{option} in a config)"


def check_size(size: int, limit: int, what: str, name: str, line: int) -> None:
    """Refuse `what`, such as "the row", in the file `name` if its size is past the limit."""
    if size > limit:
        raise UserError(f"{name}, line {line}: {what} is past the limit of {limit:,} characters")
