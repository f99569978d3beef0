"""Judges how coherent a text is, by weighing it against the ways in which it could be spoilt."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boid_jax.decode.calibration import sigmoid
from boid_jax.decode.predictor import EncodedBatch, Predictor
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Order
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.orderer.results import Move, Report
from boid_jax.runtime.threads import parallel_map
from boid_jax.text.repeats import find_repeats
from boid_jax.text.windows import windows

_LONGEST_WHOLE = 20  # sentences, which is the most that models train on by default
_MOVES_SCORED = 31
_REPEAT_LOG_ODDS = 4.0  # the least log odds that a copy or a rewording is an intruder


def check(predictor: Predictor, paragraphs: Sequence[Query]) -> list[Report]:
    """Return a report for each text."""
    if not parts.finds_intruders(predictor.spec):
        raise UserError(
            "this model has no head for intruders, so it cannot check a text; use the default "
            "model, or one adapted from it"
        )
    return parallel_map(functools.partial(_report, predictor), paragraphs)


def _report(predictor: Predictor, text: Query) -> Report:
    """Judge a text in windows. Its log odds of being intact are the mean of theirs."""
    count = len(text.kept)
    intruders = np.zeros(len(text.sentences))
    if count < 2:
        return Report(math.nan, intruders.tolist(), [])
    is_repeat = find_repeats(text.texts)
    spans = windows(count) if count > _LONGEST_WHOLE else [(0, count)]

    log_odds, moves = [], []
    for start, end in spans:
        indices = text.kept[start:end]  # of the window's sentences, in the caller's text
        window = predictor.encode_one(Query(text.tokens[start:end]))
        log_prob, window_moves = _score_with_moves(predictor, window)
        intact, intruding = _weigh(window, log_prob, is_repeat[start:end])
        log_odds.append(intact)
        intruders[indices] = np.maximum(intruders[indices], intruding)
        for move in window_moves:
            moves.append(Move(indices[move.sentence], indices[move.place], move.confidence))

    coherence = float(sigmoid(np.asarray(log_odds).mean()))
    moves.sort(key=lambda move: -move.confidence)
    return Report(coherence, intruders.tolist(), moves, text.unreadable, text.truncated)


def _weigh(
    window: EncodedBatch, log_prob: float, is_repeat: list[bool]
) -> tuple[float, Float[np.ndarray, " n"]]:
    """Weigh a window's being intact against its being shuffled, or having an intruder.

    The prior is 1/2 for intact, and 1/4 for each of the others. The odds below are logarithms.
    Those of a sentence, of an intruder and of a shuffle are each taken against an intact window.

    Args:
        window: The encoded sentences.
        log_prob: The model's log probability of their given order.
        is_repeat: Whether each sentence says again what was said before it.

    Returns:
        The log odds that the window is intact, and each sentence's probability of intruding.
    """
    count = len(is_repeat)
    odds_of_sentence = np.asarray(window.encoded.intruders, float)[0, :count]
    odds_if_repeat = np.maximum(odds_of_sentence, _REPEAT_LOG_ODDS)
    odds_of_sentence = np.where(is_repeat, odds_if_repeat, odds_of_sentence)
    intruder_odds = np.logaddexp.reduce(odds_of_sentence)  # that some one sentence intrudes

    log_prob_by_chance = -math.lgamma(count + 1)  # of one among count! orders
    shuffle_odds = log_prob_by_chance - log_prob

    # The 2 is the ratio of the priors, 1/2 to 1/4.
    intact_odds = math.log(2) - np.logaddexp(shuffle_odds, intruder_odds)
    # A sentence's probability is its share among all the intruders and no intruder, at log odds 0.
    return float(intact_odds), np.exp(odds_of_sentence - np.logaddexp(0, intruder_odds))


def _score_with_moves(predictor: Predictor, window: EncodedBatch) -> tuple[float, list[Move]]:
    """Return the log probability of a window's given order, and the moves that would raise it."""
    sentences = [tokens.tobytes() for tokens in window.queries[0].tokens]
    count = len(sentences)
    before = np.zeros((count, count))  # the log odds that i comes before j; even, if none are given
    if window.encoded.before is not None:
        before = np.asarray(window.encoded.before)[0, :count, :count]
    edits = _promising_moves(before)
    edited = [_moved(count, sentence, place) for sentence, place in edits]
    as_given = tuple(range(count))
    log_prob, *edited_log_probs = predictor.log_probs(window, [as_given, *edited])

    # The prior is 1/2 for intact, and the rest is shared by the (n - 1)² distinct moves. The log
    # odds are against the given order, whose own are the 0 in the sum.
    gains = np.array(edited_log_probs) - log_prob
    log_odds = gains - 2 * math.log(count - 1)
    confidences = np.exp(log_odds - np.logaddexp.reduce([0, *log_odds]))

    moves = []
    for index in np.argsort(-gains, kind="stable"):
        reads_differently = [sentences[i] for i in edited[index]] != sentences
        if gains[index] > 0 and reads_differently:
            sentence, place = edits[index]
            moves.append(Move(sentence, place, float(confidences[index])))
    return log_prob, moves


def _moved(count: int, sentence: int, place: int) -> Order:
    """Return the order of `count` sentences in which one has been moved to a new place."""
    order = list(range(count))
    order.insert(place, order.pop(sentence))
    return tuple(order)


def _promising_moves(before: Float[np.ndarray, "n n"]) -> list[tuple[int, int]]:
    """Return the (sentence, place) moves that the pairs favour most. A short text gets all.

    `before[i, j]` is the log odds that sentence i comes somewhere before sentence j.
    """
    gains = _passing_gains(before)
    # A swap of neighbours is counted once, as the later one's move.
    edits = [(i, j) for i, j in itertools.permutations(range(len(before)), 2) if j != i + 1]
    return sorted(edits, key=lambda edit: -gains[edit])[:_MOVES_SCORED]


def _passing_gains(before: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """Return at [i, j] the log odds that sentence i gains by moving to place j.

    `before[i, k]` is the log odds that i comes before k. Sentence i gains those for each
    sentence k that it moves ahead of, and loses them for each that it moves behind.
    """
    # Each row is summed outwards from the diagonal: to the right, and then to the left.
    moving_later = -np.triu(before, 1).cumsum(1)
    moving_earlier = np.tril(before, -1)[:, ::-1].cumsum(1)[:, ::-1]
    return moving_later + moving_earlier
