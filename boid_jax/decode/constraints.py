"""`first`, `last` and `before` as one precedence matrix."""

import graphlib
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from boid_jax.errors import UserError

Precedence = Bool[np.ndarray, "n n"] | None
"""Whether sentence i must come before sentence j, or None if there is no constraint."""


def is_index(value: object, count: int) -> bool:
    """Whether a value is an integer from 0 to `count - 1`."""
    return (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and 0 <= int(value) < count
    )


def precedence(
    count: int, first: int | None, last: int | None, before: Iterable[tuple[int, int]] | None
) -> Precedence:
    """Return the constraints on `count` sentences as a matrix, or raise if no order meets them."""

    def checked(index: Any, name: str) -> int:
        if not is_index(index, count):
            raise UserError(f"{name}: {index!r} is not the index of one of the {count} sentences")
        return int(index)

    matrix = np.zeros((count, count), bool)
    others = ~np.eye(count, dtype=bool)
    if first is not None:
        first = checked(first, "first")
        matrix[first] = others[first]
    if last is not None:
        last = checked(last, "last")
        matrix[:, last] |= others[last]
    for pair in () if before is None else before:
        if np.shape(pair) != (2,):
            raise UserError(f"before: expected pairs of indices, and found {pair!r}")
        matrix[checked(pair[0], "before"), checked(pair[1], "before")] = True
    if not matrix.any():
        return None
    if first is not None and first == last and count > 1:
        raise UserError(
            f"no order meets the constraints: sentence {first} cannot be both first and last"
        )
    predecessors = {index: np.flatnonzero(matrix[:, index]).tolist() for index in range(count)}
    try:
        graphlib.TopologicalSorter(predecessors).prepare()
    except graphlib.CycleError as error:
        cycle = " before ".join(map(str, error.args[1]))
        raise UserError(f"no order meets the constraints: they put {cycle}") from None
    return matrix


def for_each(counts: Sequence[int], first: Any, last: Any, before: Any) -> list[Precedence]:
    """Return the matrices of several paragraphs. A constraint has one value, or one for each."""
    named = {"first": first, "last": last, "before": before}
    columns = [_spread(value, name, len(counts)) for name, value in named.items()]
    rules = []
    for row, arguments in enumerate(zip(counts, *columns, strict=True)):
        try:
            rules.append(precedence(*arguments))
        except UserError as error:
            raise UserError(f"paragraph {row}: {error}") from None
    return rules


def _spread(value: Any, name: str, count: int) -> list[Any]:
    """Return a constraint's value for each of `count` paragraphs. One value stands for all."""
    if value is None or isinstance(value, numbers.Number):
        return [value] * count
    items = list(value)
    if name == "before" and all(map(_is_one_pair, items)):
        return [items] * count
    if len(items) != count:
        raise UserError(f"{name} has {len(items)} entries for {count} paragraphs")
    return items


def _is_one_pair(item: Any) -> bool:
    """Whether an item of `before` is a pair of indices, and not a paragraph's list of pairs."""
    return item is not None and np.ndim(item) == 1 and len(item) > 0


def _transitive_closure(rules: Bool[np.ndarray, "n n"]) -> Bool[np.ndarray, "n n"]:
    """Add "i before k" wherever the rules have "i before j" and "j before k" (Warshall)."""
    for middle in range(len(rules)):
        rules = rules | (rules[:, [middle]] & rules[middle])
    return rules


def restrict(rules: Precedence, kept: Sequence[int]) -> Precedence:
    """Return the constraints among the kept sentences, with those implied by way of the others."""
    if rules is None or len(kept) == len(rules):
        return rules
    return _transitive_closure(rules)[np.ix_(kept, kept)]


def complete_order(order: list[int], rest: list[int], rules: Precedence) -> list[int]:
    """Add the sentences `rest` to an order of the others, as late as the constraints allow."""
    if rules is None or not rest:
        return order + rest
    rules = _transitive_closure(rules)
    # A sentence has more predecessors than any that must come before it, so to sort by the number
    # of predecessors is to meet the constraints within `rest`.
    rest = sorted(rest, key=lambda index: rules[:, index].sum())
    # Ahead of each ordered sentence go all those of `rest` that must precede that sentence.
    completed = []
    for index in order:
        completed += [other for other in rest if rules[other, index]]
        completed.append(index)
    return list(dict.fromkeys(completed + rest))  # Each sentence keeps its first place.


def pad_precedence(
    rules: Sequence[Precedence], shape: tuple[int, ...], stop: bool
) -> Bool[np.ndarray, "batch slots slots"] | None:
    """Stack paragraphs' constraints for a search over `shape`, which is (batch, slots)."""
    if all(matrix is None for matrix in rules):
        return None
    batch, slots = shape
    padded = np.zeros((batch, slots, slots), bool)
    first = int(stop)  # The sentences start after the stop action's slot 0, if there is a stop.
    for row, matrix in enumerate(rules):
        if matrix is not None:
            padded[row, first : first + len(matrix), first : first + len(matrix)] = matrix
    if stop:  # A sentence that a constraint names must precede the stop, so it is never left out.
        padded[:, :, 0] = padded.any(1) | padded.any(2)
    return padded
