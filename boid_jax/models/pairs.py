"""Which pairs of a paragraph's sentences are read, and as what sequence.

All of it follows from the sentences' content, so the order in which they come cannot matter.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

Sentence = Int[np.ndarray, " tokens"]

PAIR_TOKENS = 77
"""How many of two sentences' tokens are read. With the three markers, that makes 80."""
_PER_SENTENCE = 4


def both_ends(sentence: Sentence, limit: int) -> Sentence:
    """At most `limit` tokens: two thirds from the start, and one from the end."""
    if len(sentence) <= limit:
        return sentence
    return np.concatenate([sentence[: limit - limit // 3], sentence[len(sentence) - limit // 3 :]])


def fit_pair(first: Sentence, second: Sentence) -> tuple[Sentence, Sentence]:
    """Each sentence has half of the room, and whatever the other leaves."""
    first = both_ends(first, max(PAIR_TOKENS - len(second), PAIR_TOKENS // 2))
    return first, both_ends(second, PAIR_TOKENS - len(first))


def by_content(sentences: Sequence[Sentence]) -> list[int]:
    """The sentences' indices, in an order that looks random and depends on their tokens alone."""
    keys = [hashlib.sha256(np.asarray(s, "<i4").tobytes()).digest() for s in sentences]
    return sorted(range(len(sentences)), key=keys.__getitem__)


def overlap(sentences: Sequence[Sentence]) -> Float[np.ndarray, "n n"]:
    """The cosine of the sentences' sets of tokens. A token weighs less the more of them hold it."""
    kinds, columns = np.unique(np.concatenate(sentences), return_inverse=True)
    holds = np.zeros((len(sentences), len(kinds)))
    holds[np.repeat(np.arange(len(sentences)), list(map(len, sentences))), columns] = 1
    vectors = holds * np.log((len(sentences) + 1) / holds.sum(0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


def most(sentences: int) -> int:
    """How many pairs are read: all of them up to nine sentences, and then four for each."""
    return min(sentences * (sentences - 1) // 2, _PER_SENTENCE * sentences)


def choose(
    sentences: Sequence[Sentence], wanted: Bool[np.ndarray, "n n"] | None = None
) -> Int[np.ndarray, "pairs 2"]:
    """The pairs to read, each in one direction.

    After those `wanted` comes each sentence's closest partner by `overlap`, then each one's second.
    """
    if len(sentences) < 2:
        return np.zeros((0, 2), int)
    order, (firsts, seconds) = np.array(by_content(sentences)), np.triu_indices(len(sentences), 1)
    found = np.stack([order[firsts], order[seconds]], 1)
    if len(found) == most(len(order)):
        return found
    closeness = overlap([sentences[i] for i in order]).round(6) - 2 * np.eye(len(order))
    ranks = np.argsort(np.argsort(-closeness, kind="stable"))
    turn = np.minimum(ranks, ranks.T)[firsts, seconds]
    if wanted is not None:
        turn[(wanted | wanted.T)[found[:, 0], found[:, 1]]] = -1
    return found[np.sort(np.lexsort([-closeness[firsts, seconds], turn])[: most(len(order))])]
