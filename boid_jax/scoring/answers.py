"""Questions for any system, the key to them, and its answers, of which every one counts."""

import logging
import random
from collections.abc import Iterator
from typing import IO, NamedTuple

from boid_jax.errors import UserError
from boid_jax.files import fingerprint
from boid_jax.scoring.answer_files import find_answers
from boid_jax.scoring.metrics import Outcome
from boid_jax.scoring.predictions import Predictions, by_id
from boid_jax.text.formats.records import json_lines
from boid_jax.text.lines import Text, read_lines

log = logging.getLogger(__name__)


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
    text = Text(stream, name).whole(megabytes=250)
    answers = find_answers(text, name, {solution.id for solution in key})
    first_index = _first_index(answers, key, name)
    outcomes, completed = [], 0
    for question, source, positions in key:
        given = [index - first_index for index in answers.get(question, [])]
        shown = range(len(positions))
        order = [index for index in dict.fromkeys([*given, *shown]) if index in shown]
        completed += order != given
        outcomes.append((source, Outcome([positions[index] for index in order], len(order))))
    return by_id(outcomes), completed


def _first_index(answers: dict[str, list[int]], key: list[Solution], name: str) -> int:
    """Decide whether a whole file counts from 0 or from 1, without a look at the true orders.

    Of n sentences, only a count from 0 names 0, and only a count from 1 names n. An answer that
    names both, or neither, has no say.
    """
    from_zero = from_one = 0
    for question, _, positions in key:
        given = answers.get(question, [])
        names_zero, names_count = 0 in given, len(positions) in given
        from_zero += names_zero and not names_count
        from_one += names_count and not names_zero
    first_index = 1 if from_one > from_zero else 0
    if from_one:
        dissenting = min(from_zero, from_one)
        doubt = f", though {dissenting} seem(s) to count otherwise" if dissenting else ""
        log.warning("warning: %s: read every answer as counted from %d%s", name, first_index, doubt)
    return first_index
