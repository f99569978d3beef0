"""Chooses which pairs of a paragraph's sentences go through the cross-encoder.

The choice depends only on the sentences' tokens, so the order of the input cannot change it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from boid_jax.text.preprocessing import Sentence, both_ends

Pair = tuple[Sentence, Sentence]

PAIR_TOKENS = 77
"""The most tokens of two sentences that the cross-encoder takes, besides its special tokens."""
_PAIRS_PER_SENTENCE = 4
_SIMILARITY_DIGITS = 6  # Similarities are rounded, so that a last bit cannot break a tie.
_WANTED_RANK = -1  # ahead of every sentence's most similar partner, which has rank 0


def fit_pair(first: Sentence, second: Sentence) -> Pair:
    """Shorten two sentences to `PAIR_TOKENS` tokens in all, keeping both ends of each.

    Each sentence may use half of the tokens, and any that the other does not need.
    """
    room_for_first = max(PAIR_TOKENS - len(second), PAIR_TOKENS // 2)
    first = both_ends(first, room_for_first)
    second = both_ends(second, PAIR_TOKENS - len(first))
    return first, second


def gather(sentences: Sequence[Sentence], indices: Int[np.ndarray, "pairs 2"]) -> list[Pair]:
    """Return the two sentences of each pair of indices, shortened to fit the cross-encoder."""
    return [fit_pair(sentences[i], sentences[j]) for i, j in indices]


def canonical_order(sentences: Sequence[Sentence]) -> list[int]:
    """Return the sentences' indices, sorted by a hash of their tokens."""
    keys = [hashlib.sha256(np.asarray(s, "<i4").tobytes()).digest() for s in sentences]
    return sorted(range(len(sentences)), key=keys.__getitem__)


def similarities(sentences: Sequence[Sentence]) -> Float[np.ndarray, "n n"]:
    """Return the cosines of the sentences' token sets, weighted by IDF within the paragraph."""
    vocabulary, word_of_token = np.unique(np.concatenate(sentences), return_inverse=True)
    sizes = [len(sentence) for sentence in sentences]
    sentence_of_token = np.repeat(np.arange(len(sentences)), sizes)
    contains = np.zeros((len(sentences), len(vocabulary)))  # [sentence, word]
    contains[sentence_of_token, word_of_token] = 1
    idf = np.log((len(sentences) + 1) / contains.sum(0))
    vectors = contains * idf
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


def budget(sentences: int) -> int:
    """Return how many pairs are encoded: all up to nine sentences, and then four per sentence."""
    all_pairs = sentences * (sentences - 1) // 2
    return min(all_pairs, _PAIRS_PER_SENTENCE * sentences)


def choose(
    sentences: Sequence[Sentence], wanted: Bool[np.ndarray, "n n"] | None = None
) -> Int[np.ndarray, "pairs 2"]:
    """Return the indices of the pairs to encode, each in one direction.

    If there are more pairs than the budget, those for which `wanted[i, j]` is true are chosen
    first. Then each sentence is paired with the one most similar to it, then with the second most
    similar, and so on. Ties are broken in a canonical order, so the input's order does not matter.
    """
    count = len(sentences)
    if count < 2:
        return np.zeros((0, 2), int)
    order = np.array(canonical_order(sentences))
    # `firsts`, `seconds` and the tables below number the sentences in the canonical order, while
    # `candidates` and `wanted` number them as the caller does.
    firsts, seconds = np.triu_indices(count, 1)
    candidates = np.stack([order[firsts], order[seconds]], 1)
    if len(candidates) == budget(count):  # The budget covers every pair.
        return candidates

    similarity = similarities([sentences[i] for i in order]).round(_SIMILARITY_DIGITS)
    np.fill_diagonal(similarity, -1)  # Each sentence ranks itself last.
    most_similar_first = np.argsort(-similarity, kind="stable")  # [sentence, rank]
    # This inverts each row: `ranks[i, j]` is 0 if j is the sentence most similar to i, and so on.
    ranks = np.argsort(most_similar_first)
    # A pair takes the better of the ranks that its two sentences give each other.
    pair_ranks = np.minimum(ranks, ranks.T)[firsts, seconds]
    if wanted is not None:
        is_wanted = (wanted | wanted.T)[candidates[:, 0], candidates[:, 1]]
        pair_ranks[is_wanted] = _WANTED_RANK
    # `lexsort` sorts by its last key first: by rank, and within a rank by similarity.
    best_first = np.lexsort([-similarity[firsts, seconds], pair_ranks])
    return candidates[np.sort(best_first[: budget(count)])]
