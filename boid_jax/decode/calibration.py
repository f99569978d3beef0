"""Predicts whether an order is exactly right, from its score and the paragraph's length."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

Scores = Sequence[float] | Float[np.ndarray, " paragraphs"]
UNCALIBRATED = (0.0, 1.0, 0.0, 0.0)
"""Weights that leave the model's own probability as it is."""
_PRIOR = 2.0  # how strongly a small validation set is pulled towards the first weights
_MIN_LOG_ODDS = -700  # about the least that a float can hold


def _features(scores: Scores, lengths: Sequence[int]) -> Float[np.ndarray, "paragraphs 4"]:
    log_p = np.minimum(scores, -1e-6)
    log_odds = log_p - np.log(-np.expm1(log_p))
    return np.stack([np.ones_like(log_p), log_odds, log_p, np.log(lengths) - np.log(5)], -1)


def confidence(
    weights: Sequence[float], scores: Scores, lengths: Sequence[int]
) -> Float[np.ndarray, " paragraphs"]:
    """Return each order's probability of being right. It is never 0, however long the text."""
    log_odds = np.maximum(_features(scores, lengths) @ weights, _MIN_LOG_ODDS)
    return np.exp(-np.logaddexp(0, -log_odds))


def fit(
    scores: Sequence[float],
    lengths: Sequence[int],
    right: Sequence[bool],
    start: Sequence[float] = UNCALIBRATED,
) -> tuple[float, ...]:
    """Fit the weights by logistic regression, with a Gaussian prior around `start`."""
    from scipy import optimize

    features, signs = _features(scores, lengths), np.where(right, 1, -1)

    def objective(weights: np.ndarray) -> float:
        prior = _PRIOR / 2 * np.square(weights - start).sum()
        return np.logaddexp(0, -signs * (features @ weights)).sum() + prior

    return tuple(optimize.minimize(objective, np.array(start)).x.tolist())


def quality(
    confidences: Float[np.ndarray, " paragraphs"],
    lengths: Sequence[int],
    right: Bool[np.ndarray, " paragraphs"],
) -> dict[str, float]:
    """Calibration error over ten bins of equal width, and the Brier score.

    `brier_by_length` guesses, for each length, the share that is right in this very split.
    """
    bins = np.minimum(confidences * 10, 9).astype(int)
    by_length = np.bincount(lengths, right) / np.maximum(np.bincount(lengths), 1)
    return {
        "calibration_error": float(
            np.abs(np.bincount(bins, confidences - right)).sum() / len(right)
        ),
        "brier": float(np.square(confidences - right).mean()),
        "brier_by_length": float(np.square(by_length[list(lengths)] - right).mean()),
    }
