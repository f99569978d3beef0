"""`boid explain`: a page with each paragraph's order, word saliency, gates and alternatives."""

import warnings

import numpy as np
from jaxtyping import Float

from boid_jax.analysis.pages import Html, join, note, page, table, tag
from boid_jax.analysis.saliency import word_saliency
from boid_jax.inference.saved import SavedModel
from boid_jax.orderer import InputWarning, Orderer, Result, input_warnings
from boid_jax.text.paragraph import Paragraph

_ALTERNATIVES = 4
_KEY = (
    "A word is darker the more a small change to it would change the probability of "
    "a choice (eq. 26 "
    "of Gong et al. 2016). Sentences are numbered from 0, as they stood in the input. For each "
    "direction, P is the probability of choosing the sentence at its step, and the gate, where the "
    "model has one, is the weight given to the other direction's history (eq. 8 of "
    "Bai et al. 2023)."
)


def explanation_page(paragraphs: list[Paragraph], path: str | None, beam_size: int | None) -> str:
    orderer = Orderer.load(path, beam_size=beam_size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # The page shows them.
        results = [orderer.order(each.sentences, alternatives=_ALTERNATIVES) for each in paragraphs]
    sections = (_section(orderer._model, *pair) for pair in zip(paragraphs, results, strict=True))
    return page("Why this order?", note(_KEY), *sections)


def _shaded(words: list[str], weights: Float[np.ndarray, " words"], peak: float) -> Html:
    shades = 0.8 * weights / max(peak, 1e-30)
    return join(
        *(
            tag("span", word, style=f"background:rgba(255,150,30,{shade:.2f})")
            for word, shade in zip(words, shades, strict=True)
        )
    )


def _section(model: SavedModel, paragraph: Paragraph, result: Result) -> Html:
    heading, order = tag("h2", f"Paragraph {paragraph.id}"), result.indices
    if len(paragraph.sentences) < 2:
        return join(heading, tag("p", *paragraph.sentences), note("There is nothing to order."))
    words, weights, steps = word_saliency(model, paragraph.sentences, tuple(order))

    def shaded(step: slice) -> list[Html]:
        totals = [each[step].sum(0) for each in weights]
        peak = max(total.max() for total in totals)
        return [_shaded(*pair, peak) for pair in zip(words, totals, strict=True)]

    overall = shaded(slice(None))
    columns: dict[str, list] = {"Input": order, "Sentence": [overall[i] for i in order]}
    for way, log_probs, gates in zip(model.spec.directions, *steps, strict=True):
        turn = slice(None, None, 1 if way == "forward" else -1)
        columns[f"P, {way}"] = [f"{p:.2f}" for p in np.exp(log_probs[: len(order)])[turn]]
        if model.spec.partner != "none":
            columns[f"Gate, {way}"] = [f"{gate:.2f}" for gate in gates[: len(order)][turn]]

    chosen = order if model.spec.directions[0] == "forward" else order[::-1]
    by_step = []
    for step, sentence in enumerate(chosen[:-1]):
        shades = shaded(slice(step, step + 1))
        summary = tag("summary", f"Step {step + 1}: choosing sentence {sentence}")
        by_step.append(
            tag("details", summary, table(["Input", "Sentence"], [(i, shades[i]) for i in order]))
        )
    others = [
        (" ".join(map(str, other.indices)), f"{other.confidence:.1%}")
        for other in result.alternatives
    ]
    return join(
        heading,
        tag("p", "Chance that this order is exactly right: ", tag("b", f"{result.confidence:.0%}")),
        *(
            note(f"Warning: {message}")
            for message in input_warnings(result.truncated, result.unreadable)
        ),
        table(list(columns), zip(*columns.values(), strict=True)),
        *(tag("p", f"Left out: {i}. ", overall[i]) for i in result.left_out),
        tag("h3", "Saliency, step by step"),
        *by_step,
        tag("h3", "Alternatives"),
        table(["Order", "Chance"], others),
    )
