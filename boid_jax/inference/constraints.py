"""`first`, `last` and `before` as one precedence matrix."""

import graphlib
import numbers
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool

from boid_jax.errors import UserError


def precedence(
    count: int, first: int | None, last: int | None, before: Iterable[tuple[int, int]] | None
) -> Bool[np.ndarray, "n n"] | None:
    """Whether i must come before j, or None if nothing is asked. Some order always satisfies it."""

    def checked(index: object, name: str) -> int:
        if (
            isinstance(index, bool)
            or not isinstance(index, numbers.Integral)
            or not 0 <= int(index) < count
        ):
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
