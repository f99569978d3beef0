"""Finds the answers in what another system wrote, which may be more than JSON, or less."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from boid_jax.errors import UserError

log = logging.getLogger(__name__)
_EXPECTED = 'expected answers, {"id": ..., "indices": [...]}'
_OBJECT_START = re.compile(r'\{\s*"')
_ONLY_PACKAGING = re.compile(r"(?:[\s,\[\]\ufeff]|```\w*)*+")
_NUMBER = re.compile(r"(?:(?<!\d)-)?\d+(?:\.\d+)?")


class _Answer(NamedTuple):
    """An object with an id and indices. `indices` is None if they are not numbers."""

    line: int
    id: str
    indices: list[int] | None


def find_answers(text: str, name: str, asked: Collection[str]) -> dict[str, list[int]]:
    """Return the indices of the first answer to each question, as they were written.

    Args:
        text: JSON objects, on lines of their own or in a list, with any other text around them.
        name: The file's name, for messages.
        asked: The ids of the questions.

    Raises:
        UserError: If most answers cannot be read, or are to other questions.
    """
    answers, unread_lines = _scan(text)
    if unread_lines and not answers:
        raise UserError(f"{name}, line {unread_lines[0]}: {_EXPECTED}. For a run, give its folder")
    known = [answer for answer in answers if answer.id in asked]
    if 2 * len(known) < len(answers):
        raise UserError(f"{name}: most of its ids are not in the key; is it another shuffle's?")

    first = {answer.id: answer for answer in reversed(known)}
    found = {key: answer.indices for key, answer in first.items() if answer.indices is not None}
    unread_lines += [answer.line for answer in first.values() if answer.indices is None]
    # Text that was not read can stand for an answer only where a question lacks one.
    lost = min(len(unread_lines), len(asked) - len(found))
    if lost > len(found):
        raise UserError(
            f"{name}, line {min(unread_lines)}: most of its answers cannot be read (only "
            f"{len(found):,} can); {_EXPECTED}, with whole numbers"
        )
    if unread_lines:
        log.warning(
            "warning: %s: %d line(s) hold text that is no answer, from line %d",
            *(name, len(set(unread_lines)), min(unread_lines)),
        )
    if extra := len(answers) - len(first):
        log.warning("warning: %s: ignored %d answer(s) with an unknown or repeated id", name, extra)
    return found


def _scan(text: str) -> tuple[list[_Answer], list[int]]:
    """Return a text's answers, and the line of each piece of other text."""
    answers: list[_Answer] = []
    unread_lines: list[int] = []
    line, position = 1, 0
    for start, end, row in _answer_objects(text):
        unread_lines += _other_text(text[position:start], line)
        line += text.count("\n", position, start)
        answers.append(_Answer(line, str(row["id"]), _indices(row["indices"])))
        line += text.count("\n", start, end)
        position = end
    unread_lines += _other_text(text[position:], line)
    return answers, unread_lines


def _answer_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield the start, end and value of each answer. One that is broken costs no other."""
    decoder, position = json.JSONDecoder(strict=False), 0
    while opening := _OBJECT_START.search(text, position):
        position = opening.start() + 1
        try:
            row, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if "id" in row and "indices" in row:
            yield opening.start(), end, row
            position = end


def _other_text(gap: str, first_line: int) -> Iterator[int]:
    """Yield the number of each line of chatter between answers, and of each broken object."""
    for number, line in enumerate(gap.split("\n"), first_line):
        if not _ONLY_PACKAGING.fullmatch(line):
            yield from [number] * max(1, line.count("{"))


def _indices(written: Any) -> list[int] | None:
    """The whole numbers of [2, 0, 1], ["2", "0", "1"], [2.0, 0.0, 1.0] or "2, 0, 1".

    An empty answer declines the question. Any other without a whole number gives None.
    """
    if written in (None, "", []):
        return []
    numbers = map(float, _NUMBER.findall(str(written)))
    return [int(number) for number in numbers if number.is_integer()] or None
