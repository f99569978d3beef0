"""Turns the beams of a search into one list of orders, best first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boid_jax.search.protocol import DEAD

Order = tuple[int, ...]

_LONG_LIST = 13  # sentences
_REAL_CHANCE = 0.01


class Candidate(NamedTuple):
    """An order of a paragraph's sentences, and its log probability."""

    order: Order
    score: float


def live(
    orders: Int[np.ndarray, "k n"], scores: Float[np.ndarray, " k"], length: int, stop: bool
) -> list[Candidate]:
    """Return the orders in a beam, without dead rows, padding, or what follows a stop action."""
    rows = [(o, s) for o, s in zip(orders.tolist(), scores.tolist(), strict=True) if s > DEAD / 2]
    if stop:
        return [Candidate(tuple(slot - 1 for slot in o[: o.index(0)]), s) for o, s in rows]
    return [Candidate(tuple(o[:length]), s) for o, s in rows]


def to_slots(order: Order, size: int, stop: bool) -> list[int]:
    """Pad an order of up to `size` sentences for the search: the inverse of `live`."""
    slots = [*(index + 1 for index in order), 0] if stop else list(order)
    return slots + sorted(set(range(size + stop)) - set(slots))


def merge(beams: Sequence[Sequence[Candidate]]) -> list[Candidate]:
    """Eq. 22 of Bai et al.: an order scores the higher of its two directions' probabilities."""
    best: dict[Order, Candidate] = {}
    for candidate in sorted((c for beam in beams for c in beam), key=lambda c: -c.score):
        best.setdefault(candidate.order, candidate)
    return list(best.values())


def is_guess(candidates: Sequence[Candidate]) -> bool:
    """Whether a list is long, and even its likeliest order, the first, is almost surely wrong."""
    order, score = candidates[0]
    return len(order) >= _LONG_LIST and score < math.log(_REAL_CHANCE)


def by_expected_tau(beams: Sequence[Sequence[Candidate]], length: int) -> list[Candidate]:
    """Rank the orders by their mean agreement, pair by pair, with all the orders in the beams.

    Each beam's probabilities are normalised, and the beams weigh the same.
    """

    def signs(candidates: Sequence[Candidate]) -> Float[np.ndarray, "k pairs"]:
        """+1 or -1 for each pair of sentences, by its order; 0 if one is left out."""
        places = np.full((len(candidates), length), np.nan)
        for row, candidate in zip(places, candidates, strict=True):
            row[list(candidate.order)] = np.arange(len(candidate.order))
        return np.nan_to_num(np.sign(places[:, None] - places[..., None])).reshape(len(places), -1)

    expected = np.zeros(length**2)
    for beam in beams:
        weights = np.exp([candidate.score - beam[0].score for candidate in beam])
        expected += weights / weights.sum() @ signs(beam)
    candidates = merge(beams)
    return [candidates[i] for i in np.argsort(-signs(candidates) @ expected, kind="stable")]
