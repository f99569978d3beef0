"""Predicts whether an order is exactly right, from its score and the paragraph's length."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

LogProbs = Sequence[float] | Float[np.ndarray, " paragraphs"]
UNCALIBRATED = (0.0, 1.0, 0.0, 0.0)
"""Weights that leave the model's own probability as it is."""
_PRIOR = 2.0  # how strongly a small validation set is pulled towards the first weights
_MAX_LOG_PROB = -1e-6  # A certain order would have infinite odds.
_USUAL_LENGTH = 5  # sentences
_BINS = 10
_MIN_LOG_ODDS = -700  # about the least that a float can hold


def _features(scores: LogProbs, lengths: Sequence[int]) -> Float[np.ndarray, "paragraphs 4"]:
    """Return the regression's inputs: 1, the log odds, the log probability and the log length."""
    log_p = np.minimum(scores, _MAX_LOG_PROB)
    log_odds = log_p - np.log(-np.expm1(log_p))
    log_length = np.log(lengths) - np.log(_USUAL_LENGTH)
    return np.stack([np.ones_like(log_p), log_odds, log_p, log_length], axis=-1)


def sigmoid(log_odds: Float[np.ndarray, "*any"]) -> Float[np.ndarray, "*any"]:
    """Return the probabilities that have these log odds, without overflow."""
    return np.exp(-np.logaddexp(0, -log_odds))


def confidence(
    weights: Sequence[float], scores: LogProbs, lengths: Sequence[int]
) -> Float[np.ndarray, " paragraphs"]:
    """Return each order's probability of being right. It is never 0, however long the text."""
    log_odds = np.maximum(_features(scores, lengths) @ weights, _MIN_LOG_ODDS)
    return sigmoid(log_odds)


def fit(
    scores: Sequence[float],
    lengths: Sequence[int],
    right: Sequence[bool],
    start: Sequence[float] = UNCALIBRATED,
) -> tuple[float, ...]:
    """Return the weights of a logistic regression that predicts whether an order is right.

    Args:
        scores: Each order's log probability.
        lengths: Its number of sentences.
        right: Whether it is exactly right.
        start: The first weights, which are also the mean of a Gaussian prior.
    """
    from scipy import optimize

    features = _features(scores, lengths)
    signs = np.where(right, 1, -1)

    def objective(weights: np.ndarray) -> float:
        prior = _PRIOR / 2 * np.square(weights - start).sum()
        cross_entropy = np.logaddexp(0, -signs * (features @ weights)).sum()
        return cross_entropy + prior

    return tuple(optimize.minimize(objective, np.array(start)).x.tolist())


def quality(
    confidences: Float[np.ndarray, " paragraphs"],
    lengths: Sequence[int],
    right: Bool[np.ndarray, " paragraphs"],
) -> dict[str, float]:
    """Return the calibration error over ten bins of equal width, and the Brier score.

    `right` says whether each paragraph's order was exactly right. "brier_by_length" is the Brier
    score of a baseline that knows only how often the paragraphs of each length were right.
    """
    last_bin = _BINS - 1  # It also takes a confidence of exactly 1.
    bins = np.minimum(confidences * _BINS, last_bin).astype(int)
    # `bincount` sums the `weights` within each bin.
    overconfidence_of_bin = np.bincount(bins, weights=confidences - right)

    right_of_length = np.bincount(lengths, weights=right)
    total_of_length = np.bincount(lengths)
    baseline = np.array([right_of_length[length] / total_of_length[length] for length in lengths])
    return {
        "calibration_error": float(np.abs(overconfidence_of_bin).sum() / len(right)),
        "brier": float(np.square(confidences - right).mean()),
        "brier_by_length": float(np.square(baseline - right).mean()),
    }
