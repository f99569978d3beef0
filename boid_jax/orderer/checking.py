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
    """Return a text's coherence, each sentence's probability of intruding, and suggested moves.

    A long text is judged in windows of consecutive sentences. Its log odds of being intact are the
    mean over the windows, and a sentence that is in several gets its highest probability.
    """
    count = len(text.tokens)  # Blank sentences have no entry there.
    intruders = np.zeros(len(text.sentences))
    if count < 2:
        return Report(math.nan, intruders.tolist(), [])
    is_repeat = find_repeats(text.texts)
    spans = windows(count) if count > _LONGEST_WHOLE else [(0, count)]

    log_odds_of_window, moves = [], []
    for start, end in spans:
        indices = text.kept[start:end]  # where the window's sentences are in `text.sentences`
        window = predictor.encode_one(Query(text.tokens[start:end]))
        log_prob, window_moves = _score_with_moves(predictor, window)
        intact_log_odds, window_intruders = _judge_window(window, log_prob, is_repeat[start:end])
        log_odds_of_window.append(intact_log_odds)
        intruders[indices] = np.maximum(intruders[indices], window_intruders)
        for move in window_moves:
            moves.append(Move(indices[move.sentence], indices[move.place], move.confidence))

    coherence = float(sigmoid(np.asarray(log_odds_of_window).mean()))
    moves.sort(key=lambda move: -move.confidence)
    return Report(coherence, intruders.tolist(), moves, text.unreadable, text.truncated)


def _judge_window(
    window: EncodedBatch, log_prob: float, is_repeat: list[bool]
) -> tuple[float, Float[np.ndarray, " n"]]:
    """Judge by Bayes' rule whether some sentences are intact, shuffled, or hold an intruder.

    An intruder is a sentence that does not belong. The priors are 1/2 for intact, and 1/4 for each
    of the other two. A logit here is a log likelihood ratio against the intact window.

    Args:
        window: The encoded sentences.
        log_prob: The model's log probability of their given order.
        is_repeat: Whether each sentence says again what was said before it.

    Returns:
        The log odds that the window is intact, and each sentence's probability of intruding.
    """
    count = len(is_repeat)
    intruder_logits = np.asarray(window.encoded.intruders, float)[0, :count]
    logits_if_repeat = np.maximum(intruder_logits, _REPEAT_LOG_ODDS)
    intruder_logits = np.where(is_repeat, logits_if_repeat, intruder_logits)
    any_intruder_logit = np.logaddexp.reduce(intruder_logits)

    log_prob_if_shuffled = -math.lgamma(count + 1)  # log(1 / count!)
    shuffled_logit = log_prob_if_shuffled - log_prob

    log_prior_ratio = math.log(2)  # 1/2 against 1/4
    intact_log_odds = log_prior_ratio - np.logaddexp(shuffled_logit, any_intruder_logit)
    # This is a softmax over the sentences and "no intruder", whose logit is 0.
    intruder_probabilities = np.exp(intruder_logits - np.logaddexp(0, any_intruder_logit))
    return float(intact_log_odds), intruder_probabilities


def _score_with_moves(predictor: Predictor, window: EncodedBatch) -> tuple[float, list[Move]]:
    """Return the log probability of a window's given order, and the moves that would raise it.

    A window is a few consecutive sentences. A move takes one of them to another place.
    """
    sentences = [tokens.tobytes() for tokens in window.queries[0].tokens]
    count = len(sentences)
    # The log odds that sentence i comes before j. They stay 0 if the encoder predicts none.
    before = np.zeros((count, count))
    if window.encoded.before is not None:
        before = np.asarray(window.encoded.before)[0, :count, :count]
    tried_moves = _promising_moves(before)
    moved_orders = [_moved(count, sentence, place) for sentence, place in tried_moves]
    as_given = tuple(range(count))
    log_prob, *moved_log_probs = predictor.log_probs(window, [as_given, *moved_orders])
    gains = np.array(moved_log_probs) - log_prob

    # The given order has a prior of 1/2, and the (count - 1)² distinct moves share the other half.
    log_prior_odds = -2 * math.log(count - 1)
    logits = gains + log_prior_odds
    # This is a softmax over the moves and the given order, whose logit is 0.
    confidences = np.exp(logits - np.logaddexp.reduce([0, *logits]))

    moves = []
    for index in np.argsort(-gains, kind="stable"):
        reads_differently = [sentences[i] for i in moved_orders[index]] != sentences
        if gains[index] > 0 and reads_differently:
            sentence, place = tried_moves[index]
            moves.append(Move(sentence, place, float(confidences[index])))
    return log_prob, moves


def _moved(count: int, sentence: int, place: int) -> Order:
    """Return the order of `count` sentences in which one has been moved to a new place."""
    order = list(range(count))
    order.insert(place, order.pop(sentence))
    return tuple(order)


def _promising_moves(before: Float[np.ndarray, "n n"]) -> list[tuple[int, int]]:
    """Return the moves of one sentence that should improve a text most, as (sentence, new place).

    `before[i, j]` is the log odds that sentence i comes somewhere before sentence j.
    """
    gains = _passing_gains(before)
    # Moving i to i + 1 is the same swap as moving i + 1 to i, so only the latter is kept.
    moves = [(i, j) for i, j in itertools.permutations(range(len(before)), 2) if j != i + 1]
    return sorted(moves, key=lambda move: -gains[move])[:_MOVES_SCORED]


def _passing_gains(before: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """Return at [i, j] the log odds that sentence i gains by moving to place j.

    `before[i, k]` is the log odds that i comes before k. Sentence i gains those for each
    sentence k that it moves ahead of, and loses them for each that it moves behind.
    """
    against_later = np.triu(before, 1)  # only where k > i
    against_earlier = np.tril(before, -1)  # only where k < i
    # To a later place j, sentence i passes k = i + 1 to j. So each row is summed from the left.
    moving_later = -against_later.cumsum(axis=1)
    # To an earlier place j, it passes k = i - 1 down to j. So each row is summed from the right.
    moving_earlier = np.fliplr(np.fliplr(against_earlier).cumsum(axis=1))
    return moving_later + moving_earlier
