"""Whether a paragraph hangs together. Each figure weighs the text against ways to spoil it."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boid_jax.inference import workers
from boid_jax.inference.choice import Order
from boid_jax.inference.inputs import Paragraph
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.results import Move, Report
from boid_jax.models.records import Encoded

_MOVES_SCORED = 31


def check(predictor: Predictor, paragraphs: Sequence[Paragraph]) -> list[Report]:
    return list(workers.each(functools.partial(_report, predictor), paragraphs, "paragraphs"))


def _report(predictor: Predictor, paragraph: Paragraph) -> Report:
    """One sentence is in order, and belongs with itself."""
    if len(paragraph.shown) < 2:
        return Report(1.0, [0.0] * len(paragraph.sentences), [])
    encoded = predictor.encoded(paragraph.tokens)
    assert encoded.intruders is not None
    shown, count = paragraph.shown, len(paragraph.shown)
    edits = _promising_moves(encoded, count)
    orders = [tuple(range(count)), *(_moved(count, *edit) for edit in edits)]
    own, *others = predictor.log_probabilities(encoded, orders)

    # The odds that the text was shuffled, and that it has an intruder, against its being whole.
    odds = np.asarray(encoded.intruders[:count], float)
    shuffled, intruded = -own - math.lgamma(count + 1), np.logaddexp.reduce(odds)
    coherence = np.exp(-np.logaddexp(0, np.logaddexp(shuffled, intruded) - math.log(2)))
    intruders = np.zeros(len(paragraph.sentences))
    intruders[shown] = np.exp(odds - np.logaddexp(0, intruded))

    # Beforehand, the text is as likely whole as spoilt by one of the (n - 1)² distinct moves.
    gains = np.array(others) - own
    chances = gains - 2 * math.log(count - 1)
    chances = np.exp(chances - np.logaddexp.reduce([0, *chances]))
    texts = [paragraph.sentences[i] for i in shown]
    moves = [
        Move(shown[edits[i][0]], shown[edits[i][1]], float(chances[i]))
        for i in np.argsort(-gains, kind="stable")
        if gains[i] > 0 and [texts[j] for j in orders[i + 1]] != texts
    ]
    return Report(float(coherence), intruders.tolist(), moves, paragraph.unreadable)


def _moved(count: int, sentence: int, place: int) -> Order:
    order = list(range(count))
    order.insert(place, order.pop(sentence))
    return tuple(order)


def _promising_moves(encoded: Encoded, count: int) -> list[tuple[int, int]]:
    """All of a short paragraph's, or those that the pairs favour most."""
    before = np.zeros((count, count)) if encoded.before is None else np.asarray(encoded.before)
    gains = _passing_gains(before[:count, :count])
    # A swap of neighbours is counted once, as the later one's move.
    edits = [(i, j) for i in range(count) for j in range(count) if j not in (i, i + 1)]
    return sorted(edits, key=lambda edit: -gains[edit])[:_MOVES_SCORED]


def _passing_gains(before: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """What sentence i gains in log odds from the sentences that it passes on its way to place j."""
    onward = -np.triu(before, 1).cumsum(1)
    return onward + np.tril(before, -1)[:, ::-1].cumsum(1)[:, ::-1]
