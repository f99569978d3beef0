"""Places a new sentence, by the model's probability of each of the n + 1 possible texts."""

import bisect
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from boid_jax.decode.constraints import is_index
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Candidate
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


def insert(predictor: Predictor, paragraph: Query, places: list[int]) -> Insertion:
    """Move the paragraph's last sentence to the likeliest of `places` among the others.

    The model does not see blank sentences. So places with only blanks between them are one and the
    same gap to it, and the first of those places gets the gap's whole probability.
    """
    *text, sentence = paragraph.sentences
    first_place_of_gap = {}
    for place in reversed(places):  # A gap's first place thus overwrites its later ones.
        # `kept` has the indices of the sentences that are not blank. Count those before `place`.
        gap = bisect.bisect_left(paragraph.kept, place)
        first_place_of_gap[gap] = place
    gaps = list(first_place_of_gap.keys())
    first_places = list(first_place_of_gap.values())
    log_probs = _log_probs(predictor, paragraph, gaps)

    probabilities = np.zeros(len(text) + 1)
    probabilities[first_places] = np.exp(log_probs - np.logaddexp.reduce(log_probs))
    place = int(probabilities.argmax())
    sentences = [*text[:place], sentence, *text[place:]]
    return Insertion(place, probabilities.tolist(), sentences, float(probabilities[place]))


def _log_probs(predictor: Predictor, paragraph: Query, gaps: list[int]) -> Float[np.ndarray, " g"]:
    """Score the paragraph with its last sentence, the new one, moved to each index in `gaps`."""
    if len(gaps) == 1:  # There is nothing to compare, so any score will do.
        return np.zeros(1)
    count = len(paragraph.tokens)
    new_sentence = count - 1
    # A long text has too many pairs of sentences to encode them all. Prefer the pairs that can end
    # up adjacent: each sentence with the next, and each with the new one.
    may_be_adjacent = np.eye(count, k=1, dtype=bool)
    may_be_adjacent[:, new_sentence] = True
    encoded = predictor.encode_one(paragraph._replace(preferred_pairs=may_be_adjacent))

    others = range(new_sentence)
    orders = [(*others[:gap], new_sentence, *others[gap:]) for gap in gaps]
    candidates = list(map(Candidate, orders, predictor.log_probs(encoded, orders)))
    if predictor.language_model:
        candidates = predictor.language_model.rescore(paragraph.texts, candidates)
    return np.array([candidate.score for candidate in candidates])
