"""Places a new sentence, by the model's probability of each of the n + 1 possible texts."""

import bisect
from collections.abc import Iterable

import numpy as np

from boid_jax.decode.constraints import is_index
from boid_jax.decode.pipeline import TokenisedParagraph
from boid_jax.decode.predictor import Predictor
from boid_jax.errors import UserError
from boid_jax.orderer.results import Insertion


def allowed_places(places: Iterable[int] | None, count: int) -> list[int]:
    """Check the places that a caller allows among `count` sentences, and sort them."""
    chosen = list(range(count + 1) if places is None else places)
    for place in chosen:
        if not is_index(place, count + 1):
            raise UserError(f"places: {place!r} is not a place from 0 to {count}")
    if not chosen:
        raise UserError("places is empty, so the sentence has nowhere to go")
    return sorted(set(map(int, chosen)))


def insert(predictor: Predictor, paragraph: TokenisedParagraph, places: list[int]) -> Insertion:
    """Place the paragraph's last sentence among the others.

    If two places differ only by blank sentences, the first is chosen.
    """
    *text, sentence = paragraph.sentences
    new = len(paragraph.kept) - 1
    gaps = {bisect.bisect_left(paragraph.kept, place): place for place in reversed(places)}
    log_probs = np.zeros(1)
    if len(gaps) > 1:
        # In a long text, encode the neighbouring pairs and all pairs with the new sentence.
        wanted = np.eye(new + 1, k=1, dtype=bool) | (np.arange(new + 1) == new)
        batch = predictor.encode_one(paragraph.query._replace(wanted=wanted))
        orders = [(*range(gap), new, *range(gap, new)) for gap in gaps]
        log_probs = np.array(predictor.score(batch, [orders])[0])
    probabilities = np.zeros(len(text) + 1)
    probabilities[list(gaps.values())] = np.exp(log_probs - np.logaddexp.reduce(log_probs))
    place = int(probabilities.argmax())
    sentences = [*text[:place], sentence, *text[place:]]
    return Insertion(place, probabilities.tolist(), sentences, float(probabilities[place]))
