"""Judges how coherent a text is, by weighing it against the ways in which it could be spoilt."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boid_jax.decode.pipeline import TokenisedParagraph
from boid_jax.decode.predictor import Predictor, Query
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


def check(predictor: Predictor, paragraphs: Sequence[TokenisedParagraph]) -> list[Report]:
    """Return a report for each text."""
    if not parts.finds_intruders(predictor.spec):
        raise UserError(
            "this model has no head for intruders, so it cannot check a text; use the default "
            "model, or one adapted from it"
        )
    return parallel_map(functools.partial(_report, predictor), paragraphs)


def _report(predictor: Predictor, text: TokenisedParagraph) -> Report:
    """Judge a text in windows. Its log odds of being intact are the mean of theirs."""
    kept, count = text.kept, len(text.kept)
    intruders = np.zeros(len(text.sentences))
    if count < 2:
        return Report(math.nan, intruders.tolist(), [])
    repeats = find_repeats([text.sentences[index] for index in kept])
    log_odds, moves = [], []
    for start, end in windows(count) if count > _LONGEST_WHOLE else [(0, count)]:
        own = kept[start:end]
        window = Query(text.tokens[start:end], [text.sentences[index] for index in own])
        odds, chances, edits = _judge(predictor, window, repeats[start:end])
        log_odds.append(odds)
        intruders[own] = np.maximum(intruders[own], chances)
        moves += [
            dataclasses.replace(m, sentence=own[m.sentence], place=own[m.place]) for m in edits
        ]
    coherence = float(np.exp(-np.logaddexp(0, -np.mean(log_odds))))
    moves.sort(key=lambda move: -move.confidence)
    return Report(coherence, intruders.tolist(), moves, text.unreadable, text.truncated)


def _judge(
    predictor: Predictor, window: Query, repeats: list[bool]
) -> tuple[float, Float[np.ndarray, " n"], list[Move]]:
    """Return the log odds that a window is intact, each sentence's of intruding, and the moves."""
    sentences, batch = window.tokens, predictor.encode_one(window)
    count, encoded = len(sentences), batch.encoded
    before = np.zeros((count, count)) if encoded.before is None else np.asarray(encoded.before)[0]
    edits = _promising_moves(before[:count, :count])
    orders = [tuple(range(count)), *(_moved(count, *edit) for edit in edits)]
    own, *others = predictor.score(batch, [orders])[0]

    # The prior is 1/2 for intact, and 1/4 each for shuffled and for having an intruder.
    odds = np.asarray(encoded.intruders, float)[0, :count]
    odds = np.where(repeats, np.maximum(odds, _REPEAT_LOG_ODDS), odds)
    shuffled, intruded = -own - math.lgamma(count + 1), np.logaddexp.reduce(odds)
    intact = math.log(2) - np.logaddexp(shuffled, intruded)
    intruders = np.exp(odds - np.logaddexp(0, intruded))

    # For moves, the prior is 1/2 for intact, and the rest is shared by the (n - 1)² distinct moves.
    gains = np.array(others) - own
    move_odds = gains - 2 * math.log(count - 1)
    confidences = np.exp(move_odds - np.logaddexp.reduce([0, *move_odds]))
    texts = [tokens.tobytes() for tokens in sentences]
    moves = [
        Move(edits[i][0], edits[i][1], float(confidences[i]))
        for i in np.argsort(-gains, kind="stable")
        if gains[i] > 0 and [texts[j] for j in orders[i + 1]] != texts
    ]
    return float(intact), intruders, moves


def _moved(count: int, sentence: int, place: int) -> Order:
    order = list(range(count))
    order.insert(place, order.pop(sentence))
    return tuple(order)


def _promising_moves(before: Float[np.ndarray, "n n"]) -> list[tuple[int, int]]:
    """Return all of a short text's moves, or else those that the pairs' logits favour most."""
    gains = _passing_gains(before)
    # A swap of neighbours is counted once, as the later one's move.
    edits = [(i, j) for i, j in itertools.permutations(range(len(before)), 2) if j != i + 1]
    return sorted(edits, key=lambda edit: -gains[edit])[:_MOVES_SCORED]


def _passing_gains(before: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """What sentence i gains in log odds from the sentences that it passes on its way to place j."""
    moving_later = -np.triu(before, 1).cumsum(1)
    moving_earlier = np.tril(before, -1)[:, ::-1].cumsum(1)[:, ::-1]
    return moving_later + moving_earlier
