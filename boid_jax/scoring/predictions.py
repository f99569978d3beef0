"""Reads a predictions.jsonl, from this or any other system."""

from typing import IO, Any

from boid_jax.errors import UserError
from boid_jax.scoring.metrics import Outcome
from boid_jax.text.formats.records import json_lines
from boid_jax.text.lines import read_lines

Predictions = dict[tuple[str, int], Outcome]
"""By id and by how often that id came before, since a test set may hold a paragraph twice."""


def read_predictions(stream: IO[bytes], name: str) -> Predictions:
    found: Predictions = {}
    repeats: dict[str, int] = {}
    for number, row in json_lines(read_lines(stream, name), name):
        outcome = _outcome(row, f"{name}, line {number}")
        key = str(row.get("id", ""))
        repeats[key] = repeats.get(key, -1) + 1
        found[key, repeats[key]] = outcome
    if not any(outcome.length > 1 for outcome in found.values()):
        raise UserError(f"{name}: there is no paragraph of two or more sentences to score")
    return found


def _outcome(row: Any, where: str) -> Outcome:
    order = row.get("order") if isinstance(row, dict) else None
    if not isinstance(order, list) or not all(type(position) is int for position in order):
        raise UserError(
            f'{where}: expected an object with "order", a list of true positions from 0'
        )
    kept = [position for position in order if position != -1]
    length = row.get("length", len(kept))
    if type(length) is not int or length < 0:
        raise UserError(f'{where}: "length" must be a whole number')
    if len(set(kept)) < len(kept) or not all(0 <= position < length for position in kept):
        raise UserError(
            f"{where}: the order must hold positions from 0 to {length - 1}, none "
            f"twice; it is {order}"
        )
    return Outcome(order, length)


def paired(runs: dict[str, Predictions]) -> list[list[Outcome]]:
    """The runs' outcomes, lined up paragraph by paragraph."""
    (first_name, first), *others = runs.items()
    for name, run in others:
        lengths = [
            {(key, outcome.length) for key, outcome in each.items()} for each in (first, run)
        ]
        if odd := lengths[0] ^ lengths[1]:
            raise UserError(
                f"{first_name} and {name} must hold the same paragraphs, but id {min(odd)[0][0]!r} "
                "is missing from one or has another length"
            )
    return [[run[key] for key in first] for run in runs.values()]
