"""What every reader returns, and the options that override its guesses."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

FORMATS = ("auto", "lines", "paragraphs", "prose", "list", "eos", "chen", "table", "json", "jsonl")
HEADERS = ("auto", "yes", "no")
ID_FIELDS = ("id", "storyid", "story_id")
TEXT_FIELDS = ("sentences", "text", "abstract", "paragraph", "story", "content", "body")


class Paragraph(NamedTuple):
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


def flag(option: str) -> str:
    """How to set an option, for messages that both the command and a training run may show."""
    return f"--{option} (data.{option} in a config)"
