"""`first`, `last` and `before` as one precedence matrix."""

import graphlib
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from boid_jax.errors import UserError

Rules = Bool[np.ndarray, "n n"] | None


def is_index(value: object, count: int) -> bool:
    return (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and 0 <= int(value) < count
    )


def precedence(
    count: int, first: int | None, last: int | None, before: Iterable[tuple[int, int]] | None
) -> Rules:
    """Whether i must come before j, or None if nothing is asked. Some order always satisfies it."""

    def checked(index: Any, name: str) -> int:
        if not is_index(index, count):
            raise UserError(f"{name}: {index!r} is not the index of one of the {count} sentences")
        return int(index)

    matrix, others = np.zeros((count, count), bool), ~np.eye(count, dtype=bool)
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
    try:
        graphlib.TopologicalSorter(
            {j: np.flatnonzero(matrix[:, j]).tolist() for j in range(count)}
        ).prepare()
    except graphlib.CycleError as error:
        cycle = " before ".join(map(str, error.args[1]))
        raise UserError(f"no order meets the constraints: they put {cycle}") from None
    return matrix


def for_each(counts: Sequence[int], first: Any, last: Any, before: Any) -> list[Rules]:
    """The rules of several paragraphs. A constraint is one value for all, or one for each."""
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
    if value is None or isinstance(value, numbers.Number):
        return [value] * count
    items = list(value)
    if name == "before" and all(
        item is not None and np.ndim(item) == 1 and len(item) for item in items
    ):
        return [items] * count
    if len(items) != count:
        raise UserError(f"{name} has {len(items)} entries for {count} paragraphs")
    return items


def _implied(rules: Bool[np.ndarray, "n n"]) -> Bool[np.ndarray, "n n"]:
    for middle in range(len(rules)):
        rules = rules | (rules[:, [middle]] & rules[middle])
    return rules


def among(rules: Rules, kept: Sequence[int]) -> Rules:
    """The rules for some of the sentences, with those that follow by way of the others."""
    if rules is None or len(kept) == len(rules):
        return rules
    return _implied(rules)[np.ix_(kept, kept)]


def with_the_rest(order: list[int], rest: list[int], rules: Rules) -> list[int]:
    """Complete an order that meets `among`'s rules. The rest go last, as far as the rules allow."""
    if rules is None or not rest:
        return order + rest
    rules = _implied(rules)
    rest = sorted(rest, key=lambda index: rules[:, index].sum())
    steps = [each for index in order for each in (*(r for r in rest if rules[r, index]), index)]
    return list(dict.fromkeys(steps + rest))
