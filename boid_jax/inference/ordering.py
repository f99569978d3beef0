"""Orders tokenised paragraphs, and turns their candidate orders into a `Result` each."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from boid_jax.config import limits
from boid_jax.config.spec import DecodeSpec
from boid_jax.errors import UserError
from boid_jax.inference import calibration
from boid_jax.inference.constraints import Precedence, complete_order
from boid_jax.inference.pipeline import TokenisedParagraph
from boid_jax.inference.ranking import Candidate
from boid_jax.inference.results import Alternative, Result


def search_settings(
    decode: DecodeSpec, beam_size: int | None, alternatives: int, constrained: bool
) -> DecodeSpec:
    """Adapt a model's search settings to one call."""
    if not 0 <= alternatives < limits.MAX_BEAM_SIZE:
        raise UserError(f"alternatives is {alternatives}; the limit is {limits.MAX_BEAM_SIZE - 1}")
    if beam_size is not None:
        limits.check_beam_size(beam_size)
    if constrained and decode.search == "hard":  # Taking turns could lead to a dead end.
        decode = dataclasses.replace(decode, search="joint")
    width = max(beam_size or decode.beam_size, alternatives + 1)
    return dataclasses.replace(decode, beam_size=width)


def to_result(
    paragraph: TokenisedParagraph,
    labels: list[str],
    candidates: list[Candidate],
    constraints: Precedence,
    calibration_weights: Sequence[float],
    alternatives: int,
) -> Result:
    """Give the candidates their confidences and the caller's strings. Blank sentences go last."""
    sentences, kept = paragraph.sentences, paragraph.kept
    blanks = sorted(set(range(len(sentences))) - set(kept))

    def with_text(order: Sequence[int], confidence: float) -> Alternative:
        indices = complete_order([kept[i] for i in order], blanks, constraints)
        texts = [sentences[i] for i in indices]
        return Alternative(indices, texts, confidence, [labels[i] for i in indices])

    if len(kept) < 2:
        return Result(**vars(with_text(candidates[0].order, 1.0)))
    distinct = _merge_equal_texts(candidates, [sentences[i] for i in kept])
    scores = [candidate.score for candidate in distinct]
    confidences = calibration.confidence(calibration_weights, scores, [len(kept)] * len(scores))
    first, *others = np.argsort(-confidences, kind="stable")
    # The other orders share at most the probability that the best one leaves.
    confidences[others] *= min(1, (1 - confidences[first]) / max(confidences[others].sum(), 1e-300))
    best, *runners_up = (
        with_text(distinct[i].order, float(confidences[i])) for i in [first, *others[:alternatives]]
    )
    return Result(
        **vars(best),
        alternatives=runners_up,
        left_out=sorted(set(kept) - set(best.indices)),
        truncated=paragraph.truncated,
        unreadable=paragraph.unreadable,
    )


def _merge_equal_texts(candidates: list[Candidate], sentences: list[str]) -> list[Candidate]:
    """Add up the probabilities of orders that differ only by swapping equal sentences."""
    by_text: dict[tuple[str, ...], Candidate] = {}
    for candidate in candidates:
        text = tuple(sentences[i] for i in candidate.order)
        if earlier := by_text.get(text):
            candidate = Candidate(earlier.order, np.logaddexp(earlier.score, candidate.score))
        by_text[text] = candidate
    return list(by_text.values())
