"""Picks the answer from among the orders that a search found."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from boid_jax.search.protocol import is_dead

Order = tuple[int, ...]

_GUESS_MIN_SENTENCES = 13
_GUESS_MAX_PROBABILITY = 0.01


class Candidate(NamedTuple):
    """An order of a paragraph's sentences, and its log probability."""

    order: Order
    score: float


def live(
    orders: Int[np.ndarray, "k n"], scores: Float[np.ndarray, " k"], length: int, stop: bool
) -> list[Candidate]:
    """Return a beam's possible orders, as indices of the paragraph's sentences.

    Args:
        orders: The beam. Each row is a permutation of the search's slots, with any padding last.
        scores: Each row's log probability. A row that the search ruled out is dead, and is dropped.
        length: The paragraph's number of sentences.
        stop: Whether the model has a stop action, at which each order then ends.
    """
    alive = ~is_dead(scores)
    candidates = []
    for slots, score in zip(orders[alive].tolist(), scores[alive].tolist(), strict=True):
        if stop:  # Slot 0 is the stop action, and sentence i has slot i + 1.
            chosen = slots[: slots.index(0)]
            order = [slot - 1 for slot in chosen]
        else:
            order = slots[:length]
        candidates.append(Candidate(tuple(order), score))
    return candidates


def to_slots(order: Order, size: int, stop: bool) -> list[int]:
    """Write an order of up to `size` sentences as a permutation of the search's slots.

    With `stop`, slot 0 is the stop action, which ends the order, and sentence i has slot i + 1.
    Unused slots go last.
    """
    if stop:
        slots = [index + 1 for index in order] + [0]
        slot_count = size + 1
    else:
        slots = list(order)
        slot_count = size
    unused = set(range(slot_count)) - set(slots)
    return slots + sorted(unused)


def is_rescored(found: Sequence[Candidate], rerank: str) -> bool:
    """Whether the orders that a search found for a paragraph should be scored again.

    The setting `rerank` decides: "rescore" means always, and "rescore_guesses" means only for a
    guess. That is a long paragraph whose likeliest order, `found[0]`, is almost surely wrong.
    """
    order, score = found[0]
    is_guess = len(order) >= _GUESS_MIN_SENTENCES and score < math.log(_GUESS_MAX_PROBABILITY)
    return rerank == "rescore" or (rerank == "rescore_guesses" and is_guess)


def rank(
    candidates: Sequence[Candidate],
    sentences: Sequence[Hashable],
    voters: Sequence[Sequence[Candidate]] | None = None,
) -> list[Candidate]:
    """Sort a paragraph's candidate orders from best to worst. The first is the answer.

    Args:
        candidates: The orders, with their scores.
        sentences: The paragraph. Orders that differ only by swapping equal sentences become one,
            and their probabilities add up.
        voters: Beams of orders. If given, the candidates are sorted by their expected Kendall's
            tau with these, in place of their own scores.
    """
    by_text: dict[tuple[Hashable, ...], Candidate] = {}
    for order, score in candidates:
        text = tuple(sentences[i] for i in order)
        if earlier := by_text.get(text):
            order, score = earlier.order, float(np.logaddexp(earlier.score, score))
        by_text[text] = Candidate(order, score)
    distinct = list(by_text.values())
    merits = np.array([candidate.score for candidate in distinct])
    if voters:
        merits = _agreement(distinct, voters, len(sentences))
    return [distinct[i] for i in np.argsort(-merits, kind="stable")]


def _agreement(
    candidates: Sequence[Candidate], beams: Sequence[Sequence[Candidate]], length: int
) -> Float[np.ndarray, " candidates"]:
    """Return each order's expected agreement with the orders in the beams, up to a common factor.

    A pair of sentences counts +1 if two orders put the pair the same way round, and -1 if they put
    it the opposite way. Each beam's probabilities are normalised, and the beams weigh the same.
    """

    def signs(orders: Sequence[Candidate]) -> Float[np.ndarray, "k pairs"]:
        """For each order and pair (i, j): +1 if i is before j, -1 if after, 0 if one is absent."""
        places = np.full((len(orders), length), np.nan)
        for place_of_sentence, candidate in zip(places, orders, strict=True):
            place_of_sentence[list(candidate.order)] = np.arange(len(candidate.order))
        # These broadcast to [order, i, j]. An absent sentence's place is NaN, which becomes 0.
        place_of_i = places[:, :, None]
        place_of_j = places[:, None, :]
        pair_signs = np.nan_to_num(np.sign(place_of_j - place_of_i))
        return pair_signs.reshape(len(orders), -1)

    expected_signs = np.zeros(length**2)
    for beam in beams:
        weights = np.exp([candidate.score - beam[0].score for candidate in beam])
        probabilities = weights / weights.sum()
        expected_signs += probabilities @ signs(beam)
    return signs(candidates) @ expected_signs
