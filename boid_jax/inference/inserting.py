"""Where a new sentence goes: the model's probabilities of the n + 1 texts that it could make."""

import bisect
from collections.abc import Iterable

import numpy as np

from boid_jax.errors import UserError
from boid_jax.inference.constraints import is_index
from boid_jax.inference.inputs import Paragraph
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.results import Insertion


def allowed_places(places: Iterable[int] | None, count: int) -> list[int]:
    chosen = list(range(count + 1) if places is None else places)
    for place in chosen:
        if not is_index(place, count + 1):
            raise UserError(f"places: {place!r} is not a place from 0 to {count}")
    if not chosen:
        raise UserError("places is empty, so the sentence has nowhere to go")
    return sorted(set(map(int, chosen)))


def insert(predictor: Predictor, paragraph: Paragraph, places: list[int]) -> Insertion:
    """The new sentence is the paragraph's last. Of places that only blanks part, the first wins."""
    *text, sentence = paragraph.sentences
    new = len(paragraph.shown) - 1
    gaps = {bisect.bisect_left(paragraph.shown, place): place for place in reversed(places)}
    log_probs = np.zeros(1)
    if len(gaps) > 1:
        # A long text has few of its pairs read: first the neighbours, and all with the new one.
        wanted = np.eye(new + 1, k=1, dtype=bool) | (np.arange(new + 1) == new)
        encoded = predictor.encoded(paragraph.tokens, wanted)
        orders = [(*range(gap), new, *range(gap, new)) for gap in gaps]
        log_probs = predictor.log_probabilities(encoded, orders)
    chances = np.zeros(len(text) + 1)
    chances[list(gaps.values())] = np.exp(log_probs - np.logaddexp.reduce(log_probs))
    place = int(chances.argmax())
    sentences = [*text[:place], sentence, *text[place:]]
    return Insertion(place, chances.tolist(), sentences, float(chances[place]))
