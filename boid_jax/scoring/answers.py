"""Questions for any system, the key to them, and its answers, of which every one counts."""

import contextlib
import logging
import random
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.files import fingerprint
from boid_jax.scoring.metrics import Outcome
from boid_jax.scoring.predictions import Predictions, by_id
from boid_jax.text.formats.records import json_documents, json_lines
from boid_jax.text.lines import Text, read_lines

log = logging.getLogger(__name__)
_ANSWER = '{"id": ..., "indices": [...]}'


class Solution(NamedTuple):
    """A line of the key. `positions` has the true place of each sentence, in the order shown."""

    id: str
    source: str  # the paragraph's id in its corpus, by which it is paired with a run's
    positions: list[int]


def shuffle(
    paragraphs: list[tuple[str, list[str]]], seed: int
) -> Iterator[tuple[list[str], Solution]]:
    """Yield the shuffled sentences and the solution of each (id, sentences).

    The generator is seeded with the whole corpus in its true order, so that only someone who has
    every answer can replay it. A question's id follows from what is shown, so that answers to
    another shuffle are noticed.
    """
    rng = random.Random(fingerprint([seed, [sentences for _, sentences in paragraphs]]))
    for number, (source, sentences) in enumerate(paragraphs, 1):
        positions = rng.sample(range(len(sentences)), len(sentences))
        shown = [" ".join(sentences[position].split()) for position in positions]
        yield shown, Solution(f"q{number}-{fingerprint(shown)[:6]}", source, positions)


def read_key(stream: IO[bytes], name: str) -> list[Solution]:
    key = []
    for number, row in json_lines(read_lines(stream, name), name):
        match row:
            case {"id": str(question), "source": str(source), "positions": list(positions)} if all(
                type(position) is int for position in positions
            ) and sorted(positions) == list(range(len(positions))):
                key.append(Solution(question, source, positions))
            case _:
                raise UserError(f"{name}, line {number}: this is not a key from boid shuffle")
    return key


def read_answers(stream: IO[bytes], name: str, key: list[Solution]) -> tuple[Predictions, int]:
    """Return an order for every question of the key, and how many had to be completed.

    An answer keeps the first mention of each valid index. The other sentences follow in the order
    shown, which is random, so that leaving something out is no better than guessing it.
    """
    answers = _by_question(_values(Text(stream, name).whole(megabytes=250), name), name, key)
    outcomes, completed, from_one = [], 0, 0
    for question, source, positions in key:
        given, shown = _indices(answers.get(question)), range(len(positions))
        if sorted(given) == [index + 1 for index in shown]:
            given = [index - 1 for index in given]
            from_one += 1
        order = [index for index in dict.fromkeys([*given, *shown]) if index in shown]
        completed += order != given
        outcomes.append((source, Outcome([positions[index] for index in order], len(order))))
    if from_one:
        log.warning("warning: %s: read %d answer(s) as counted from 1", name, from_one)
    return by_id(outcomes), completed


def _values(text: str, name: str) -> list[Any]:
    """A text's JSON values. Chatter or a line that was cut off costs no other line's answer."""
    with contextlib.suppress(UserError):
        return [value for _, value in json_documents(text, name)]
    values, broken = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [value for _, value in json_documents(line, name)]
        except UserError:
            broken.append(number)
    if broken:
        log.warning(
            "warning: %s: %d line(s) of broken JSON, from line %d", name, len(broken), broken[0]
        )
    return values or [text]


def _by_question(values: Iterable[Any], name: str, key: list[Solution]) -> dict[str, Any]:
    """The first answer to each question. A file that is mostly something else is refused."""
    rows = [row for value in values for row in (value if isinstance(value, list) else [value])]
    answers = [row for row in rows if isinstance(row, dict) and "indices" in row]
    if rows and not answers:
        raise UserError(f"{name}: expected answers, {_ANSWER}. For a run, give its folder")
    asked = {solution.id for solution in key}
    known = [row for row in answers if str(row.get("id")) in asked]
    if 2 * len(known) < len(answers):
        raise UserError(f"{name}: most of its ids are not in the key; is it another shuffle's?")
    found = {row["id"]: row["indices"] for row in reversed(known)}
    if extra := len(answers) - len(found):
        log.warning("warning: %s: ignored %d answer(s) with an unknown or repeated id", name, extra)
    return found


def _indices(answer: Any) -> list[int]:
    """The whole numbers of [2, 0, 1], ["2", "0", "1"], [2.0, 0.0, 1.0] or "2, 0, 1"."""
    numbers = map(float, re.findall(r"(?:(?<!\d)-)?\d+(?:\.\d+)?", str(answer)))
    return [int(number) for number in numbers if number.is_integer()]
