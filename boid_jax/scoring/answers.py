"""Questions for any system, the key to them, and the system's answers, which all count."""

import json
import logging
import random
import re
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.files import fingerprint
from boid_jax.scoring.metrics import Outcome
from boid_jax.scoring.predictions import Predictions, by_id
from boid_jax.text.formats.records import json_lines
from boid_jax.text.lines import Text, read_lines

log = logging.getLogger(__name__)
_MAX_MEGABYTES = 250  # of a file of answers
_ID_DIGITS = 6  # of the fingerprint in a question's id
_EXPECTED = 'expected answers, {"id": ..., "indices": [...]}'
_OBJECT_START = re.compile(r'\{\s*"')
_ONLY_PACKAGING = re.compile(r"(?:[\s,\[\]\ufeff]|```\w*)*+")  # a list's marks, and code fences
_NUMBER = re.compile(r"(?:(?<!\d)-)?\d+(?:\.\d+)?")  # The dash in "2-0-1" is no minus sign.


class Solution(NamedTuple):
    """A line of the key.

    Attributes:
        id: The question's id.
        source: The paragraph's id in its corpus, which pairs the answer with a run's prediction.
        positions: The true place of each sentence, in the order shown.
    """

    id: str
    source: str
    positions: list[int]


class _Answer(NamedTuple):
    """An object with an id and indices. `indices` is None if they are not numbers."""

    line: int
    id: str
    indices: list[int] | None


def shuffle(
    paragraphs: list[tuple[str, list[str]]], seed: int
) -> Iterator[tuple[list[str], Solution]]:
    """Shuffle each paragraph, given as (id, sentences), and yield the sentences and the solution.

    The seed of the shuffles includes the whole corpus in its true order, so only someone who has
    every answer can replay them. A question's id includes a hash of the shuffled sentences, so
    answers to another shuffle are noticed.
    """
    corpus = [sentences for _, sentences in paragraphs]
    rng = random.Random(fingerprint([seed, corpus]))
    for number, (source, sentences) in enumerate(paragraphs, 1):
        positions = rng.sample(range(len(sentences)), len(sentences))
        shown = [" ".join(sentences[position].split()) for position in positions]
        question = f"q{number}-{fingerprint(shown)[:_ID_DIGITS]}"
        yield shown, Solution(question, source, positions)


def read_key(stream: IO[bytes], name: str) -> list[Solution]:
    """Read the key that `boid shuffle` wrote. `name` is the file's name, for messages."""
    key = []
    for number, row in json_lines(read_lines(stream, name), name):
        match row:
            case {"id": str(), "source": str()} if _is_permutation(row.get("positions")):
                key.append(Solution(row["id"], row["source"], row["positions"]))
            case _:
                raise UserError(f"{name}, line {number}: this is not a key from boid shuffle")
    return key


def _is_permutation(value: Any) -> bool:
    """Whether a value is a list of the whole numbers from 0, in any order."""
    if not isinstance(value, list) or not all(type(entry) is int for entry in value):
        return False
    return sorted(value) == list(range(len(value)))


def read_answers(stream: IO[bytes], name: str, key: list[Solution]) -> tuple[Predictions, int]:
    """Read a system's answers to the shuffled paragraphs that `key` has the solutions of.

    An answer lists indices into the shuffled sentences. Repeated and invalid indices are dropped,
    and any sentences left out are appended in their shuffled order, which amounts to a guess.

    Returns:
        The predicted order of every paragraph, and how many answers needed such a repair.
    """
    text = Text(stream, name).whole(_MAX_MEGABYTES)
    answers = _find_answers(text, name, {solution.id for solution in key})
    first_index = _first_index(answers, key, name)
    outcomes = []
    repaired = 0
    for question, source, positions in key:
        given = [index - first_index for index in answers.get(question, [])]
        all_indices = range(len(positions))
        # A dict keeps the first of equal keys, so `all_indices` only adds what the answer left out.
        first_mentions = dict.fromkeys([*given, *all_indices])
        order = [index for index in first_mentions if index in all_indices]
        if order != given:
            repaired += 1
        outcomes.append((source, Outcome([positions[index] for index in order], len(order))))
    return by_id(outcomes), repaired


def _first_index(answers: dict[str, list[int]], key: list[Solution], name: str) -> int:
    """Return 0 or 1: the number from which the answers in the file `name` count sentences.

    The answers vote. For a paragraph of n sentences, an answer with the index 0 counts from 0, and
    one with the index n counts from 1. An answer with both or neither has no vote.
    """
    from_zero = from_one = 0
    for question, _, positions in key:
        given = answers.get(question, [])
        has_zero = 0 in given
        has_n = len(positions) in given
        if has_zero and not has_n:
            from_zero += 1
        elif has_n and not has_zero:
            from_one += 1
    first_index = 1 if from_one > from_zero else 0
    if from_one:  # A count from 0 is expected, so warn if any answer seems to count from 1.
        dissenting = min(from_zero, from_one)
        doubt = f", though {dissenting} seem(s) to count otherwise" if dissenting else ""
        log.warning("warning: %s: read every answer as counted from %d%s", name, first_index, doubt)
    return first_index


def _find_answers(text: str, name: str, asked: Collection[str]) -> dict[str, list[int]]:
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
    if len(known) < len(answers) / 2:
        raise UserError(f"{name}: most of its ids are not in the key; is it another shuffle's?")

    first_answers: dict[str, _Answer] = {}
    for answer in known:
        first_answers.setdefault(answer.id, answer)
    found = {}
    for question, answer in first_answers.items():
        if answer.indices is None:
            unread_lines.append(answer.line)
        else:
            found[question] = answer.indices

    # An unread line is a lost answer or chatter. Only an unanswered question can have lost one.
    unanswered = len(asked) - len(found)
    lost = min(len(unread_lines), unanswered)
    if lost > len(found):
        raise UserError(
            f"{name}, line {min(unread_lines)}: most of its answers cannot be read (only "
            f"{len(found):,} can); {_EXPECTED}, with whole numbers"
        )
    if unread_lines:
        log.warning(
            "warning: %s: %d line(s) hold text that is no answer, from line %d",
            name,
            len(set(unread_lines)),
            min(unread_lines),
        )
    if extra := len(answers) - len(first_answers):
        log.warning("warning: %s: ignored %d answer(s) with an unknown or repeated id", name, extra)
    return found


def _scan(text: str) -> tuple[list[_Answer], list[int]]:
    """Return the answers in a text, and the line numbers of whatever else stands between them."""
    answers: list[_Answer] = []
    unread_lines: list[int] = []
    line = 1
    position = 0
    for start, end, row in _answer_objects(text):
        unread_lines += _unread_line_numbers(text[position:start], line)
        line += text.count("\n", position, start)
        answers.append(_Answer(line, str(row["id"]), _parse_indices(row["indices"])))
        line += text.count("\n", start, end)
        position = end
    unread_lines += _unread_line_numbers(text[position:], line)
    return answers, unread_lines


def _answer_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield the start, end and value of each JSON object in a text that has "id" and "indices".

    The search goes on inside any other object, even a broken one, since it may hold answers.
    """
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while opening := _OBJECT_START.search(text, position):
        position = opening.start() + 1
        try:
            row, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if "id" in row and "indices" in row:
            yield opening.start(), end, row
            position = end


def _unread_line_numbers(gap: str, first_line: int) -> Iterator[int]:
    """Yield the numbers of the lines in `gap`, the text between two answers, that have content.

    Brackets, commas and code fences are no content. A line with several broken JSON objects is
    yielded once for each, since each may be a lost answer.
    """
    for number, line in enumerate(gap.split("\n"), first_line):
        if not _ONLY_PACKAGING.fullmatch(line):
            broken_objects = line.count("{")
            yield from [number] * max(1, broken_objects)


def _parse_indices(written: Any) -> list[int] | None:
    """Return the whole numbers in [2, 0, 1], ["2", "0", "1"], [2.0, 0.0, 1.0] or "2, 0, 1".

    An empty answer gives []. An answer that has content but no whole number gives None.
    """
    if written in (None, "", []):
        return []
    numbers = map(float, _NUMBER.findall(str(written)))
    whole_numbers = [int(number) for number in numbers if number.is_integer()]
    if not whole_numbers:
        return None
    return whole_numbers
