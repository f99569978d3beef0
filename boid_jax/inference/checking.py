"""Whether a paragraph hangs together. Each figure weighs the text against ways to spoil it."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boid_jax.errors import UserError
from boid_jax.inference.pipeline import TokenisedParagraph
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.ranking import Order
from boid_jax.inference.results import Move, Report
from boid_jax.inference.threads import parallel_map
from boid_jax.models import parts
from boid_jax.models.records import Encoded

_MOVES_SCORED = 31


def check(predictor: Predictor, paragraphs: Sequence[TokenisedParagraph]) -> list[Report]:
    """Return a report for each paragraph."""
    if not parts.finds_intruders(predictor.spec):
        raise UserError(
            "this model has no head for intruders, so it cannot check a text; use the default "
            "model, or one adapted from it"
        )
    return parallel_map(functools.partial(_report, predictor), paragraphs)


def _report(predictor: Predictor, paragraph: TokenisedParagraph) -> Report:
    """One sentence is in order, and belongs with itself."""
    if len(paragraph.kept) < 2:
        return Report(1.0, [0.0] * len(paragraph.sentences), [])
    encoded = predictor.encode_one(paragraph.tokens)
    assert encoded.intruders is not None
    kept, count = paragraph.kept, len(paragraph.kept)
    edits = _promising_moves(encoded, count)
    orders = [tuple(range(count)), *(_moved(count, *edit) for edit in edits)]
    own, *others = predictor.log_probabilities(encoded, orders)

    # The odds that the text was shuffled, and that it has an intruder, against its being whole.
    odds = np.asarray(encoded.intruders, float)[0, :count]
    shuffled, intruded = -own - math.lgamma(count + 1), np.logaddexp.reduce(odds)
    coherence = np.exp(-np.logaddexp(0, np.logaddexp(shuffled, intruded) - math.log(2)))
    intruders = np.zeros(len(paragraph.sentences))
    intruders[kept] = np.exp(odds - np.logaddexp(0, intruded))

    # Beforehand, the text is as likely whole as spoilt by one of the (n - 1)² distinct moves.
    gains = np.array(others) - own
    chances = gains - 2 * math.log(count - 1)
    chances = np.exp(chances - np.logaddexp.reduce([0, *chances]))
    texts = [paragraph.sentences[i] for i in kept]
    moves = [
        Move(kept[edits[i][0]], kept[edits[i][1]], float(chances[i]))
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
    before = np.zeros((count, count)) if encoded.before is None else np.asarray(encoded.before)[0]
    gains = _passing_gains(before[:count, :count])
    # A swap of neighbours is counted once, as the later one's move.
    edits = [(i, j) for i in range(count) for j in range(count) if j not in (i, i + 1)]
    return sorted(edits, key=lambda edit: -gains[edit])[:_MOVES_SCORED]


def _passing_gains(before: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """What sentence i gains in log odds from the sentences that it passes on its way to place j."""
    onward = -np.triu(before, 1).cumsum(1)
    return onward + np.tril(before, -1)[:, ::-1].cumsum(1)[:, ::-1]
