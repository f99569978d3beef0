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
    """Return a matrix whose [i, j] says that sentence i must come before sentence j.

    Args:
        count: The number of sentences.
        first: The sentence that must come first.
        last: The sentence that must come last.
        before: Pairs (i, j), where i must come before j.

    Returns:
        The matrix, or None if nothing is constrained.

    Raises:
        UserError: If an index is invalid, or no order meets the constraints.
    """

    def checked(index: Any, name: str) -> int:
        if not is_index(index, count):
            raise UserError(f"{name}: {index!r} is not the index of one of the {count} sentences")
        return int(index)

    matrix = np.zeros((count, count), bool)
    sentences = np.arange(count)
    if first is not None:
        first = checked(first, "first")
        matrix[first, sentences != first] = True
    if last is not None:
        last = checked(last, "last")
        matrix[sentences != last, last] = True
    if before is not None:
        for pair in before:
            if np.shape(pair) != (2,):
                raise UserError(f"before: expected pairs of indices, and found {pair!r}")
            earlier = checked(pair[0], "before")
            later = checked(pair[1], "before")
            matrix[earlier, later] = True
    if not matrix.any():
        return None
    if first is not None and first == last and count > 1:
        raise UserError(
            f"no order meets the constraints: sentence {first} cannot be both first and last"
        )
    _check_no_cycle(matrix)
    return matrix


def _check_no_cycle(rules: Bool[np.ndarray, "n n"]) -> None:
    """Raise if the rules form a cycle. `rules[i, j]` says that sentence i must come before j."""
    predecessors = {index: np.flatnonzero(rules[:, index]).tolist() for index in range(len(rules))}
    try:
        graphlib.TopologicalSorter(predecessors).prepare()
    except graphlib.CycleError as error:
        cycle = " before ".join(map(str, error.args[1]))
        raise UserError(f"no order meets the constraints: they put {cycle}") from None


def for_each(counts: Sequence[int], first: Any, last: Any, before: Any) -> list[Precedence]:
    """Return the `precedence` matrix of each paragraph, given their numbers of sentences.

    `first`, `last` and `before` each hold either one value for all paragraphs, or one for each.
    """
    firsts = _per_paragraph(first, "first", len(counts))
    lasts = _per_paragraph(last, "last", len(counts))
    befores = _per_paragraph(before, "before", len(counts))
    rules = []
    for row, count in enumerate(counts):
        try:
            rules.append(precedence(count, firsts[row], lasts[row], befores[row]))
        except UserError as error:
            raise UserError(f"paragraph {row}: {error}") from None
    return rules


def _per_paragraph(value: Any, name: str, count: int) -> list[Any]:
    """Return a list of the constraint `name` for each of `count` paragraphs.

    A single value is repeated: None, an index, or for "before", one list of pairs.
    """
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
        is_before_middle = rules[:, middle]
        is_after_middle = rules[middle, :]
        rules = rules | np.logical_and.outer(is_before_middle, is_after_middle)
    return rules


def restrict(rules: Precedence, kept: Sequence[int]) -> Precedence:
    """Return the rows and columns of a precedence matrix that belong to the `kept` sentences.

    If i must precede j, and j must precede k, then i must still precede k once j is dropped.
    """
    if rules is None or len(kept) == len(rules):
        return rules
    return _transitive_closure(rules)[np.ix_(kept, kept)]


def complete_order(order: list[int], rest: list[int], rules: Precedence) -> list[int]:
    """Add the sentences `rest` to an order of the others, as late as the constraints allow.

    `rules[i, j]` says that sentence i must come before sentence j.
    """
    if rules is None or not rest:
        return order + rest
    rules = _transitive_closure(rules)
    # If i must come before j, then j has more predecessors than i. So sorting by the number of
    # predecessors meets the constraints within `rest`.
    rest = sorted(rest, key=lambda index: rules[:, index].sum())
    completed = []
    for index in order:
        must_precede = [other for other in rest if rules[other, index]]
        completed += [*must_precede, index]
    return list(dict.fromkeys(completed + rest))  # A repeated sentence keeps its first place.


def pad_precedence(
    rules: Sequence[Precedence], shape: tuple[int, ...], stop: bool
) -> Bool[np.ndarray, "batch slots slots"] | None:
    """Stack paragraphs' precedence matrices, padded for a search. With none, return None.

    Args:
        rules: For each paragraph, whether sentence i must come before sentence j, or None.
        shape: The search's batch size, and its number of slots for sentences.
        stop: Whether slot 0 is the stop action, which ends an order and leaves the rest out.
    """
    if all(matrix is None for matrix in rules):
        return None
    batch, slots = shape
    padded = np.zeros((batch, slots, slots), bool)
    first_sentence_slot = 1 if stop else 0
    for row, matrix in enumerate(rules):
        if matrix is not None:
            sentences = slice(first_sentence_slot, first_sentence_slot + len(matrix))
            padded[row, sentences, sentences] = matrix
    if stop:  # A sentence that a constraint names must precede the stop, so it is never left out.
        must_follow_another = padded.any(axis=1)
        must_precede_another = padded.any(axis=2)
        stop_slot = 0
        padded[:, :, stop_slot] = must_follow_another | must_precede_another
    return padded
