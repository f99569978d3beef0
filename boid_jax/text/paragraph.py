"""What the readers return, their options and their limits."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

from boid_jax.errors import UserError

FORMATS = (
    *("auto", "lines", "paragraphs", "prose", "list", "eos", "chen"),
    *("table", "json", "jsonl", "markdown", "html", "docx", "xlsx", "parquet"),
)
HEADERS = ("auto", "yes", "no")

MAX_LINE = 10_000_000  # characters; also a table's row
MAX_PARAGRAPH = 1_000_000  # characters; also a table's cell
MAX_DEPTH = 100


class Line(NamedTuple):
    number: int
    text: str


class Passage(NamedTuple):
    """A paragraph before its labels are removed and its sentences are split.

    `kind` says what its lines are: `sentences`, the wrapped lines of `prose`, a `list`'s labelled
    items, or `text` that may be any of these.
    """

    kind: Literal["sentences", "prose", "list", "text", "blank"]
    lines: list[Line]
    id: str | None = None


class Paragraph(NamedTuple):
    """A paragraph split into sentences. `line` is where it starts in its file, from 1."""

    sentences: list[str]
    line: int
    id: str | None = None
    labels: Sequence[str] = ()  # such as "A.", one for each sentence; empty if none has one
    lines: Sequence[int] = ()  # where each sentence starts; empty if that is not known


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """An empty or `auto` value leaves the choice to the reader."""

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
    if size > limit:
        raise UserError(f"{name}, line {line}: {what} is past the limit of {limit:,} characters")
