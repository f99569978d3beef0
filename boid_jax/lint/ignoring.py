"""Comments that silence the linter: `<!-- boid: ignore -->` and `<!-- boid: ignore-file -->`."""

import bisect
import re
from collections.abc import Iterable
from typing import NamedTuple

from boid_jax.errors import UserError

# MDX writes a comment as {/* ... */}. A reason may follow the command.
_COMMENT = re.compile(
    r"(?:<!--|\{/\*)\s*boid\s*:\s*(?P<command>\w+(?:-\w+)*)[\s\S]{0,500}?(?:-->|\*/\})",
    re.IGNORECASE,
)


class Comment(NamedTuple):
    """A comment that silences the paragraph on or after its line, or else the whole file."""

    line: int
    whole_file: bool


def find(text: str, name: str, first_line: int = 1) -> list[Comment]:
    """Return the ignore comments in a piece of the file `name`. A misspelling is refused."""
    comments = []
    line = first_line
    position = 0
    for found in _COMMENT.finditer(text):
        line += text.count("\n", position, found.start())
        position = found.start()
        command = found["command"].lower()
        if command not in ("ignore", "ignore-file"):
            raise UserError(
                f"{name}, line {line}: the comment says boid: {command}, and must say "
                "boid: ignore or boid: ignore-file"
            )
        comments.append(Comment(line, whole_file=command == "ignore-file"))
    return comments


def remove(text: str) -> str:
    """Take the ignore comments out of a text, and keep its line numbers."""
    return _COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)


def silenced(comments: Iterable[Comment], last_lines: list[int]) -> set[int]:
    """Return the indices of the paragraphs to ignore, given each paragraph's last line."""
    indices = set()
    for comment in comments:
        if comment.whole_file:
            return set(range(len(last_lines)))
        indices.add(bisect.bisect_left(last_lines, comment.line))
    return indices
