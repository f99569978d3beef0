"""`boid explain`: a page with each paragraph's order, word saliency, gates and alternatives."""

import numpy as np

from boid_jax.analysis.pages import render
from boid_jax.analysis.saliency import word_saliency
from boid_jax.orderer import Orderer, Result
from boid_jax.orderer.inputs import input_warnings
from boid_jax.progress import progress
from boid_jax.text.paragraph import Paragraph

_ALTERNATIVES = 4


def explanation_page(orderer: Orderer, paragraphs: list[Paragraph]) -> str:
    """Order the paragraphs, and return the page as HTML."""
    sections = []
    for paragraph in progress(paragraphs, "explaining"):
        result = orderer.order(paragraph.sentences, alternatives=_ALTERNATIVES)
        sections.append((paragraph, result, _why(orderer, paragraph.sentences, result)))
    return render("explain.html", sections=sections)


def _why(orderer: Orderer, sentences: list[str], result: Result) -> dict[str, object] | None:
    if len(sentences) < 2:
        return None
    order, spec = result.indices, orderer.model.spec
    words, weights, steps = word_saliency(orderer, sentences, tuple(order))

    def shades(step: slice) -> list[list[tuple[str, float]]]:
        """Each sentence's words, with their saliency as a share of the paragraph's highest."""
        totals = [each[step].sum(0) for each in weights]
        peak = max(1e-30, *(total.max() for total in totals))
        return [list(zip(w, t / peak, strict=True)) for w, t in zip(words, totals, strict=True)]

    columns = {}
    for way, log_probs, gates in zip(spec.directions, *steps, strict=True):
        turn = slice(None, None, 1 if way == "forward" else -1)
        columns[f"P, {way}"] = np.exp(log_probs[: len(order)])[turn]
        if spec.partner != "none":
            columns[f"Gate, {way}"] = gates[: len(order)][turn]
    chosen = order if spec.directions[0] == "forward" else order[::-1]
    return {
        "warnings": input_warnings(result.truncated, result.unreadable),
        "overall": shades(slice(None)),
        "columns": columns,
        "steps": [(i, shades(slice(step, step + 1))) for step, i in enumerate(chosen[:-1])],
    }
