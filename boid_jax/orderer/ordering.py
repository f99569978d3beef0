"""The search settings of one call, and the `Result` of a paragraph's ranked orders."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from boid_jax.config import limits
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import calibration
from boid_jax.decode.constraints import Precedence, complete_order
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Candidate
from boid_jax.errors import UserError
from boid_jax.orderer.results import Alternative, Result


def search_settings(
    decode: DecodeSpec, beam_size: int | None, alternatives: int, constrained: bool
) -> DecodeSpec:
    """Return a model's search settings, changed to suit one call's arguments.

    The beam is widened, if need be, to hold the answer and its `alternatives`.
    """
    if not 0 <= alternatives < limits.MAX_BEAM_SIZE:
        raise UserError(f"alternatives is {alternatives}; the limit is {limits.MAX_BEAM_SIZE - 1}")
    if beam_size is not None:
        limits.check_beam_size(beam_size)
    # The "hard" search fills an order from both ends in turn. Under constraints, it could be left
    # with no sentence that it may place.
    if constrained and decode.search == "hard":
        decode = dataclasses.replace(decode, search="joint")
    width = max(beam_size or decode.beam_size, alternatives + 1)
    return dataclasses.replace(decode, beam_size=width)


def to_result(
    paragraph: Query,
    labels: list[str],
    candidates: list[Candidate],
    constraints: Precedence,
    calibration_weights: Sequence[float],
    alternatives: int,
) -> Result:
    """Turn the orders that the search found for a paragraph into the `Result` that a user gets.

    Args:
        paragraph: The paragraph. Its `kept` has the indices of the sentences that are not blank.
        labels: The label, such as "A.", of each sentence.
        candidates: Orders of the kept sentences, best first.
        constraints: Which sentences must precede which. Blank ones go as late as these allow.
        calibration_weights: They turn an order's score into its confidence.
        alternatives: How many orders to return besides the best.
    """
    kept = paragraph.kept
    blanks = sorted(set(range(len(paragraph.sentences))) - set(kept))

    def with_text(order: Sequence[int], confidence: float) -> Alternative:
        """Add the blank sentences to an order of the kept ones, and look up the user's strings."""
        indices = complete_order([kept[i] for i in order], blanks, constraints)
        texts = [paragraph.sentences[i] for i in indices]
        return Alternative(indices, texts, confidence, [labels[i] for i in indices])

    if len(kept) < 2:
        only_order = with_text(candidates[0].order, confidence=1.0)
        return Result(**vars(only_order))
    confidences = _confidences(candidates, len(kept), calibration_weights)
    best, *runners_up = (
        with_text(candidate.order, float(confidence))
        for candidate, confidence in zip(candidates[: 1 + alternatives], confidences, strict=False)
    )
    return Result(
        **vars(best),
        alternatives=runners_up,
        left_out=sorted(set(kept) - set(best.indices)),
        truncated=paragraph.truncated,
        unreadable=paragraph.unreadable,
    )


def _confidences(
    candidates: list[Candidate], length: int, calibration_weights: Sequence[float]
) -> Float[np.ndarray, " candidates"]:
    """Return each candidate's probability of being right. The answer is the first.

    No order is more confident than a likelier one, and the confidences add up to at most 1.
    """
    scores = np.array([candidate.score for candidate in candidates])
    confidences = calibration.confidence(calibration_weights, scores, [length] * len(scores))
    likeliest_first = np.argsort(-scores, kind="stable")
    confidences[likeliest_first] = np.minimum.accumulate(confidences[likeliest_first])

    left_by_answer = 1 - confidences[0]
    claimed_by_others = confidences[1:].sum()
    if claimed_by_others > left_by_answer:
        confidences[1:] *= left_by_answer / claimed_by_others
    return confidences
