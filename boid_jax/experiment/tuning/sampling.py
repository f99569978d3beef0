"""Draws labelled pairs of sentences from a corpus, to tune a backbone on."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from boid_jax.data import documents, markers
from boid_jax.data.augmentation import WordShuffler, join_into_passages
from boid_jax.data.corpus import Corpus
from boid_jax.models.encoders.pair_classifier import Relation
from boid_jax.models.pairs import fit_pair
from boid_jax.text.preprocessing import Sentence

_KINDS = {
    "any": 0.43,
    "adjacent": 0.22,
    "passages": 0.05,
    "other_paragraph": 0.16,
    "other_document": 0.08,
    "scrambled": 0.03,
    "markers": 0.025,
    "repeated": 0.005,
}
"""How often each kind of pair is drawn."""
_SOURCE_POWER = 0.7
_NEARBY_PARAGRAPHS = 3
_SAME_SOURCE = 0.8  # the share of sentences from other documents that are of the same source
_MAX_TOKENS = 128
_UNKNOWN = (-1, -1)


class Segment(NamedTuple):
    """One side of a pair. `ends` is whether it opens and closes its paragraph, or -1 if unknown."""

    tokens: Sentence
    ends: tuple[int, int]


class LabelledPair(NamedTuple):
    """Two segments, and where the second stands relative to the first."""

    a: Segment
    b: Segment
    relation: Relation

    @property
    def tokens(self) -> tuple[Sentence, Sentence]:
        """The two segments, cut to the length that the backbone takes."""
        return fit_pair(self.a.tokens, self.b.tokens)


_MIRRORS = [
    (Relation.NEXT, Relation.PREVIOUS),
    (Relation.SECOND_NEXT, Relation.SECOND_PREVIOUS),
    (Relation.FURTHER_ON, Relation.FURTHER_BACK),
    (Relation.LATER_PARAGRAPH, Relation.EARLIER_PARAGRAPH),
    (Relation.A_SCRAMBLED, Relation.B_SCRAMBLED),
]
_SWAPPED = dict(_MIRRORS) | {b: a for a, b in _MIRRORS}


def paragraph_weights(corpus: Corpus, shares: dict[str, int | None]) -> Float[np.ndarray, " n"]:
    """Return the probability of drawing each training paragraph.

    Each corpus of a mixture weighs its share, or else its size. Within a corpus, a source counts as
    its number of sentences to the power 0.7, which favours the small ones.
    """
    split = corpus.train
    corpora = corpus.origins.get("train", [""] * len(split))
    given = {name: share for name, share in shares.items() if share is not None}
    corpus_weights = dict(collections.Counter(corpora)) | given
    groups = list(zip(corpora, map(documents.source_of, split.ids), strict=True))
    sizes: collections.Counter[tuple[str, str]] = collections.Counter()
    for group, length in zip(groups, split.lengths.tolist(), strict=True):
        sizes[group] += length
    totals: dict[str, float] = collections.defaultdict(float)
    for (name, _), size in sizes.items():
        totals[name] += size**_SOURCE_POWER
    per_sentence = {
        (name, source): corpus_weights[name] * size**_SOURCE_POWER / totals[name] / size
        for (name, source), size in sizes.items()
    }
    weights = np.array([per_sentence[group] for group in groups]) * split.lengths
    return weights / weights.sum()


class PairSampler:
    """Draws pairs. One seed gives the same pair of the same corpus under any tokenizer."""

    def __init__(self, corpus: Corpus, shares: dict[str, int | None]) -> None:
        """Index the training paragraphs. `shares` are those of a mixture, if it is one."""
        split, tokenizer, weights = (
            corpus.train,
            corpus.tokenizer,
            paragraph_weights(corpus, shares),
        )
        self._split, self._tokenizer = split, tokenizer
        self._shuffle_words = WordShuffler(tokenizer)
        origins = enumerate(corpus.origins.get("train", ()))
        self._not_english = {index for index, name in origins if name in corpus.foreign}
        self._cumulative_weights = np.cumsum(weights)[:-1]
        self._cumulative_kinds = np.cumsum(list(_KINDS.values()))[:-1]
        self._documents = documents.group_by_document(split.ids)
        self._sources = documents.group_by_source(split.ids)

    def draw(self, seed: int) -> LabelledPair:
        """Return one pair, whose sides are swapped half of the time."""
        rng = np.random.default_rng(seed)
        swap = rng.random() < 0.5
        kind = list(_KINDS)[self._cumulative_kinds.searchsorted(rng.random())]
        index = int(self._cumulative_weights.searchsorted(rng.random()))
        a, b, relation = self._draw_kind(kind, index, rng)
        if swap:
            return LabelledPair(b, a, _SWAPPED.get(relation, relation))
        return LabelledPair(a, b, relation)

    def _draw_kind(self, kind: str, index: int, rng: np.random.Generator) -> LabelledPair:
        """A paragraph that cannot give this kind of pair gives two of its own sentences."""
        sentences = self._split[index]
        if kind == "passages" and len(sentences) > 3:
            count = 1 + int(rng.integers(1, min(len(sentences) - 1, 5)))
            return _two_of(join_into_passages(sentences, count, rng), rng)
        if kind == "other_paragraph" and (nearby := self._later_paragraphs(index)):
            other = self._split[nearby[rng.integers(len(nearby))]]
            a, b = _one_of(sentences, rng), _one_of(other, rng)
            return LabelledPair(a, b, Relation.LATER_PARAGRAPH)
        if kind == "other_document" and (other := self._other_document(index, rng)):
            a, b = _one_of(sentences, rng), _one_of(other, rng)
            return LabelledPair(a, b, Relation.OTHER_DOCUMENT)
        if kind == "repeated":
            segment = _one_of(sentences, rng)._replace(ends=_UNKNOWN)
            return LabelledPair(segment, segment, Relation.REPEATED)
        if kind == "markers" and index not in self._not_english:
            a, b, relation = _two_of(
                markers.add_markers(sentences, rng, self._tokenizer, _MAX_TOKENS), rng
            )
            return LabelledPair(a._replace(ends=_UNKNOWN), b._replace(ends=_UNKNOWN), relation)
        pair = _two_of(sentences, rng, adjacent=kind == "adjacent")
        return self._scrambled(pair, rng) if kind == "scrambled" else pair

    def _later_paragraphs(self, index: int) -> list[int]:
        document = self._documents[documents.document_of(self._split.ids[index])]
        start = document.index(index) + 1
        return document[start : start + _NEARBY_PARAGRAPHS]

    def _other_document(self, index: int, rng: np.random.Generator) -> list[Sentence]:
        """A random paragraph, or none if it happens to be of the same document."""
        ids = self._split.ids
        same_source = self._sources[documents.source_of(ids[index])]
        pool = same_source if rng.random() < _SAME_SOURCE else range(len(ids))
        other = pool[rng.integers(len(pool))]
        same = documents.document_of(ids[other]) == documents.document_of(ids[index])
        return [] if same else self._split[other]

    def _scrambled(self, pair: LabelledPair, rng: np.random.Generator) -> LabelledPair:
        both = rng.random() < 0.4
        a, b = (pair.a, pair.b) if rng.random() < 0.5 else (pair.b, pair.a)
        a = Segment(self._shuffle_words(a.tokens, rng), _UNKNOWN)
        if not both:
            return LabelledPair(a, b, Relation.A_SCRAMBLED)
        b = Segment(self._shuffle_words(b.tokens, rng), _UNKNOWN)
        return LabelledPair(a, b, Relation.BOTH_SCRAMBLED)


def _segment(sentences: list[Sentence], position: int) -> Segment:
    return Segment(sentences[position], (position == 0, position == len(sentences) - 1))


def _one_of(sentences: list[Sentence], rng: np.random.Generator) -> Segment:
    return _segment(sentences, int(rng.integers(len(sentences))))


def _two_of(
    sentences: list[Sentence], rng: np.random.Generator, adjacent: bool = False
) -> LabelledPair:
    """Two different sentences, in reading order."""
    first = int(rng.integers(len(sentences) - 1))
    second = first + 1
    if not adjacent:
        other = int(rng.integers(len(sentences)))
        first, second = (other, second) if other <= first else (first, other)
    relation = Relation(min(second - first - 1, Relation.FURTHER_ON))
    return LabelledPair(_segment(sentences, first), _segment(sentences, second), relation)
