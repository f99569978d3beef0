"""From a paragraph's candidate orders to its `Result`."""

from collections.abc import Sequence

import numpy as np

from boid_jax.inference import calibration
from boid_jax.inference.choice import Candidate
from boid_jax.inference.constraints import Rules, with_the_rest
from boid_jax.inference.inputs import Paragraph
from boid_jax.inference.results import Alternative, Result


def result_of(
    paragraph: Paragraph,
    candidates: list[Candidate] | None,
    rules: Rules,
    weights: Sequence[float],
    alternatives: int,
) -> Result:
    """`candidates` are None if there was nothing to choose. Blank sentences go last."""
    sentences, shown = paragraph.sentences, paragraph.shown
    blanks = sorted(set(range(len(sentences))) - set(shown))

    def spelled(order: Sequence[int], confidence: float) -> Alternative:
        indices = with_the_rest([shown[i] for i in order], blanks, rules)
        return Alternative(indices, [sentences[i] for i in indices], confidence)

    if candidates is None:
        return Result(**vars(spelled(range(len(shown)), 1.0)))
    distinct = _distinct(candidates, [sentences[i] for i in shown])
    chances = calibration.confidence(
        weights, [c.score for c in distinct], [len(shown)] * len(distinct)
    )
    # The others share at most what the best leaves.
    chances[1:] *= min(1, (1 - chances[0]) / max(chances[1:].sum(), 1e-300))
    ranks = [0, *1 + np.argsort(-chances[1:], kind="stable")[:alternatives]]
    best, *others = (spelled(distinct[rank].order, float(chances[rank])) for rank in ranks)
    return Result(
        **vars(best),
        alternatives=others,
        left_out=sorted(set(shown) - set(best.indices)),
        truncated=paragraph.truncated,
        unreadable=paragraph.unreadable,
    )


def _distinct(candidates: list[Candidate], sentences: list[str]) -> list[Candidate]:
    """Orders that read the same, with two equal sentences swapped, are one."""
    found: dict[tuple[str, ...], Candidate] = {}
    for candidate in candidates:
        text = tuple(sentences[i] for i in candidate.order)
        if twin := found.get(text):
            candidate = Candidate(twin.order, np.logaddexp(twin.score, candidate.score))
        found[text] = candidate
    return list(found.values())
