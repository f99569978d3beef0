"""Reads a predictions.jsonl, whose orders list true positions."""

import collections
import logging
from collections.abc import Iterable
from typing import IO, Any

from etils import epath

from boid_jax.errors import UserError
from boid_jax.scoring.metrics import Outcome
from boid_jax.text.formats.records import json_lines
from boid_jax.text.lines import read_lines

log = logging.getLogger(__name__)
_INTRUDER = -1
_IMPOSSIBLE_LENGTH = 10**9  # sentences
Predictions = dict[tuple[str, int], Outcome]
"""By id and by how often that id came before, since a test set may hold a paragraph twice."""


def by_id(outcomes: Iterable[tuple[str, Outcome]]) -> Predictions:
    """Key each outcome by its paragraph's id, and by how often that id came before."""
    found: Predictions = {}
    repeats: collections.Counter[str] = collections.Counter()
    for key, outcome in outcomes:
        found[key, repeats[key]] = outcome
        repeats[key] += 1
    return found


def read_run(folder: epath.Path) -> Predictions:
    """Read the predictions in a run's folder."""
    path = folder / "predictions.jsonl"
    with path.open("rb") as stream:
        return read_predictions(stream, str(path), trusted=True)


def read_predictions(stream: IO[bytes], name: str, trusted: bool = False) -> Predictions:
    """Read a file of predictions, a JSON object a line.

    If a line has no "length", its order is assumed to hold all of the paragraph's sentences. That
    gives a warning, unless the file is `trusted`.
    """
    outcomes = []
    without_length = 0
    for number, row in json_lines(read_lines(stream, name), name):
        outcome = _outcome(row, f"{name}, line {number}")
        outcomes.append((str(row.get("id", "")), outcome))
        if "length" not in row:
            without_length += 1
    if not any(outcome.length > 1 for _, outcome in outcomes):
        raise UserError(f"{name}: there is no paragraph of two or more sentences to score")
    if without_length and not trusted:
        log.warning(
            'warning: %s: %d order(s) have no "length", so one that is cut short scores too high. '
            "To score another system, use boid shuffle and --key",
            name,
            without_length,
        )
    return by_id(outcomes)


def _outcome(row: Any, where: str) -> Outcome:
    """Return the order and the length in a parsed line of predictions, or refuse the line.

    `where` names the line in messages.
    """
    order = row.get("order") if isinstance(row, dict) else None
    if not isinstance(order, list) or not all(type(position) is int for position in order):
        raise UserError(
            f'{where}: expected an object with "order", a list of true positions from 0. '
            'Answers with "indices" need --key'
        )
    positions = [position for position in order if position != _INTRUDER]
    length = row.get("length", len(positions))
    if type(length) is not int or not 0 < length < _IMPOSSIBLE_LENGTH:
        raise UserError(f'{where}: it needs a "length", the number of the paragraph\'s sentences')
    has_repeats = len(set(positions)) < len(positions)
    all_in_range = all(0 <= position < length for position in positions)
    if has_repeats or not all_in_range:
        raise UserError(
            f"{where}: the order must hold positions from 0 to {length - 1}, none twice"
        )
    return Outcome(order, length)


def paragraphs_of(run: Predictions) -> frozenset[tuple[tuple[str, int], int]]:
    """Return the key and the length of each paragraph. Runs on one test set give equal results."""
    return frozenset((key, outcome.length) for key, outcome in run.items())


def paired(runs: dict[str, Predictions]) -> list[list[Outcome]]:
    """Return each run's outcomes, all in the first run's order of paragraphs.

    Raises:
        UserError: If the runs, which are given by name, differ in their paragraphs.
    """
    (first_name, first), *others = runs.items()
    for name, run in others:
        in_only_one = paragraphs_of(first) ^ paragraphs_of(run)
        if in_only_one:
            example_key, _length = min(in_only_one)
            paragraph_id, _earlier_occurrences = example_key
            raise UserError(
                f"{first_name} and {name} must hold the same paragraphs, but id {paragraph_id!r} "
                "is missing from one or has another length"
            )
    return [[run[key] for key in first] for run in runs.values()]
