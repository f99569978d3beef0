"""`boid explain`: a page with each paragraph's order, word saliency, gates and alternatives."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from boid_jax.analysis.pages import render
from boid_jax.analysis.saliency import Saliency, word_saliency
from boid_jax.config.spec import ModelSpec
from boid_jax.orderer import Orderer, Result
from boid_jax.orderer.inputs import input_warnings
from boid_jax.progress import progress
from boid_jax.search.forcing import Forced
from boid_jax.text.paragraph import Paragraph

_ALTERNATIVES = 4
_LEAST_PEAK = 1e-30  # stands in for a highest saliency of 0, to divide by

_ShadedText = list[list[tuple[str, float]]]
"""Each sentence's words, each with a shade from 0 to 1."""


class _Explanation(NamedTuple):
    """What the page shows of one paragraph's order.

    Attributes:
        warnings: Messages on what the model could not see of the paragraph.
        overall: The words, shaded by their saliency over all steps.
        columns: Under each heading, a number for each sentence, in the predicted order.
        steps: For each step, the chosen sentence, and the words shaded by their saliency there.
    """

    warnings: list[str]
    overall: _ShadedText
    columns: dict[str, Float[np.ndarray, " n"]]
    steps: list[tuple[int, _ShadedText]]


def explanation_page(orderer: Orderer, paragraphs: list[Paragraph]) -> str:
    """Order the paragraphs, and return the page as HTML."""
    sections = []
    for paragraph in progress(list(map(_without_blanks, paragraphs)), "explaining"):
        result = orderer.order(paragraph.sentences, alternatives=_ALTERNATIVES)
        sections.append((paragraph, result, _explain(orderer, paragraph.sentences, result)))
    return render("explain.html", sections=sections)


def _without_blanks(paragraph: Paragraph) -> Paragraph:
    """Drop the sentences that the model does not see, such as a piece of code with no text."""
    kept = [index for index, sentence in enumerate(paragraph.sentences) if sentence.strip()]
    sentences = [paragraph.sentences[index] for index in kept]
    prefixes = [paragraph.prefixes[index] for index in kept] if paragraph.prefixes else ()
    return Paragraph(sentences, paragraph.line, paragraph.id, prefixes)


def _explain(orderer: Orderer, sentences: list[str], result: Result) -> _Explanation | None:
    """Explain the order that the model gave to the sentences. A single sentence gives None."""
    if len(sentences) < 2:
        return None
    order = result.indices
    spec = orderer.model.spec
    saliency = word_saliency(orderer, sentences, tuple(order))

    # A model may decode in two directions. The saliency is that of the steps of the first one.
    decoding_order = order if spec.directions[0] == "forward" else order[::-1]
    steps = []
    for step, chosen in enumerate(decoding_order[:-1]):  # The last step has no choice to explain.
        steps.append((chosen, _shaded(saliency, steps=slice(step, step + 1))))
    return _Explanation(
        warnings=input_warnings(result.truncated, result.unreadable),
        overall=_shaded(saliency, steps=slice(None)),
        columns=_step_columns(spec, saliency.steps, len(order)),
        steps=steps,
    )


def _shaded(saliency: Saliency, steps: slice) -> _ShadedText:
    """Shade each word by its saliency over `steps`, as a share of the paragraph's highest."""
    # A sentence's weights are [steps, words], so its total has a number for each word.
    totals = [weights[steps].sum(axis=0) for weights in saliency.weights]
    peak = max(_LEAST_PEAK, *(total.max() for total in totals))
    shaded = []
    for words, total in zip(saliency.words, totals, strict=True):
        shaded.append(list(zip(words, total / peak, strict=True)))
    return shaded


def _step_columns(
    spec: ModelSpec, steps: Forced, length: int
) -> dict[str, Float[np.ndarray, " n"]]:
    """Return a table's columns by heading, with a row for each of the `length` ordered sentences.

    Each direction of decoding has a column such as "P, forward", with the probability of choosing
    the row's sentence. A model whose two decoders interact also has columns such as
    "Gate, forward", with the weight that the forward decoder gave to the backward one's history.
    """
    columns = {}
    for index, direction in enumerate(spec.directions):
        probabilities = np.exp(steps.log_probs[index, :length])
        gates = np.asarray(steps.gates[index, :length])
        if direction == "backward":  # Its steps start at the table's last row.
            probabilities = probabilities[::-1]
            gates = gates[::-1]
        columns[f"P, {direction}"] = probabilities
        if spec.decoders_interact:
            columns[f"Gate, {direction}"] = gates
    return columns
