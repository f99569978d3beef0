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
_BOTH_SCRAMBLED = 0.4  # the share of scrambled pairs in which neither side is left as it was
_MIN_SENTENCES_FOR_PASSAGES = 4
_MAX_PASSAGES = 5
_MAX_TOKENS = 128  # of a sentence with its marker
UNKNOWN = -1
"""A target that the loss leaves out."""
_UNKNOWN_ENDS = (UNKNOWN, UNKNOWN)


class Segment(NamedTuple):
    """One side of a pair: a sentence, or a passage of several.

    Attributes:
        tokens: The segment's ids.
        ends: Whether the segment opens its paragraph, and whether it closes it: 1, 0 or `UNKNOWN`.
    """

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


_BY_SENTENCES_BETWEEN = {0: Relation.NEXT, 1: Relation.SECOND_NEXT}
_MIRRORS = [
    (Relation.NEXT, Relation.PREVIOUS),
    (Relation.SECOND_NEXT, Relation.SECOND_PREVIOUS),
    (Relation.FURTHER_ON, Relation.FURTHER_BACK),
    (Relation.LATER_PARAGRAPH, Relation.EARLIER_PARAGRAPH),
    (Relation.A_SCRAMBLED, Relation.B_SCRAMBLED),
]
_SWAPPED = dict(_MIRRORS) | {b: a for a, b in _MIRRORS}
"""What a relation becomes when a pair's sides are swapped. The others stay as they are."""


def paragraph_weights(corpus: Corpus, shares: dict[str, int | None]) -> Float[np.ndarray, " n"]:
    """Return the probability of drawing each training paragraph.

    The probability is divided at three levels. Among the corpora of a mixture, it follows their
    shares. Among a corpus's sources, such as news or fiction, it follows their numbers of sentences
    to the power 0.7, which favours the small ones. Among a source's paragraphs, it follows their
    numbers of sentences.

    Args:
        corpus: One corpus, or the joined corpora of a mixture.
        shares: The number that `data.mixture` gives each corpus. None stands for the corpus's
            number of paragraphs.
    """
    split = corpus.train
    corpus_names = corpus.origins.get("train", [""] * len(split))
    corpus_weights = dict(collections.Counter(corpus_names))
    corpus_weights |= {name: share for name, share in shares.items() if share is not None}

    # Each paragraph's source, as (the name of its corpus, the source's own name).
    sources = list(zip(corpus_names, map(documents.source_of, split.ids), strict=True))
    sentence_counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for source, length in zip(sources, split.lengths.tolist(), strict=True):
        sentence_counts[source] += length

    damped_sizes = {source: count**_SOURCE_POWER for source, count in sentence_counts.items()}
    damped_totals: dict[str, float] = collections.defaultdict(float)  # by corpus
    for (corpus_name, _), size in damped_sizes.items():
        damped_totals[corpus_name] += size

    weight_per_sentence = {}
    for source, size in damped_sizes.items():
        corpus_name, _ = source
        source_weight = corpus_weights[corpus_name] * size / damped_totals[corpus_name]
        weight_per_sentence[source] = source_weight / sentence_counts[source]

    weights = np.array([weight_per_sentence[source] for source in sources]) * split.lengths
    return weights / weights.sum()


class PairSampler:
    """Draws pairs. One seed gives the same pair of the same corpus under any tokenizer."""

    def __init__(self, corpus: Corpus, shares: dict[str, int | None]) -> None:
        """Index a corpus's training paragraphs. `shares` are as for `paragraph_weights`."""
        self._split = corpus.train
        self._tokenizer = corpus.tokenizer
        self._shuffle_words = WordShuffler(corpus.tokenizer)
        corpus_names = corpus.origins.get("train", ())  # one for each paragraph of a mixture
        self._not_english = {i for i, name in enumerate(corpus_names) if name in corpus.foreign}
        self._paragraph_bounds = _choice_bounds(paragraph_weights(corpus, shares))
        self._kind_bounds = _choice_bounds(list(_KINDS.values()))
        self._documents = documents.group_by_document(corpus.train.ids)
        self._sources = documents.group_by_source(corpus.train.ids)

    def draw(self, seed: int) -> LabelledPair:
        """Draw a kind of pair and a paragraph by their weights, and return such a pair from it.

        The pair's two sides are swapped half of the time.
        """
        rng = np.random.default_rng(seed)
        swap = rng.random() < 0.5
        kind = list(_KINDS)[self._kind_bounds.searchsorted(rng.random())]
        index = int(self._paragraph_bounds.searchsorted(rng.random()))
        a, b, relation = self._draw_kind(kind, index, rng)
        if swap:
            return LabelledPair(b, a, _SWAPPED.get(relation, relation))
        return LabelledPair(a, b, relation)

    def _draw_kind(self, kind: str, index: int, rng: np.random.Generator) -> LabelledPair:
        """Draw a labelled pair of the given kind, whose first side is from paragraph `index`.

        A paragraph that cannot give that kind, for instance because it is too short, gives any two
        of its own sentences instead.
        """
        sentences = self._split[index]
        if kind == "passages" and len(sentences) >= _MIN_SENTENCES_FOR_PASSAGES:
            # With fewer passages than sentences, at least one passage joins several.
            most_passages = min(len(sentences) - 1, _MAX_PASSAGES)
            count = int(rng.integers(2, most_passages + 1))
            return _two_of(join_into_passages(sentences, count, rng), rng)

        if kind == "other_paragraph" and (nearby := self._later_paragraphs(index)):
            other = self._split[nearby[rng.integers(len(nearby))]]
            a, b = _one_of(sentences, rng), _one_of(other, rng)
            return LabelledPair(a, b, Relation.LATER_PARAGRAPH)

        if kind == "other_document" and (other := self._paragraph_of_other_document(index, rng)):
            a, b = _one_of(sentences, rng), _one_of(other, rng)
            return LabelledPair(a, b, Relation.OTHER_DOCUMENT)

        if kind == "repeated":
            segment = _without_ends(_one_of(sentences, rng))
            return LabelledPair(segment, segment, Relation.REPEATED)

        is_english = index not in self._not_english
        if kind == "markers" and is_english:  # Markers spell out an order, as in "Step 2:".
            marked = markers.add_markers(sentences, rng, self._tokenizer, _MAX_TOKENS)
            a, b, relation = _two_of(marked, rng)
            return LabelledPair(_without_ends(a), _without_ends(b), relation)

        pair = _two_of(sentences, rng, adjacent=kind == "adjacent")
        return self._scrambled(pair, rng) if kind == "scrambled" else pair

    def _later_paragraphs(self, index: int) -> list[int]:
        """Return the indices of the few paragraphs after paragraph `index` in its document."""
        document = self._documents[documents.document_of(self._split.ids[index])]
        start = document.index(index) + 1
        return document[start : start + _NEARBY_PARAGRAPHS]

    def _paragraph_of_other_document(self, index: int, rng: np.random.Generator) -> list[Sentence]:
        """Draw a paragraph of another document than paragraph `index`, and return its sentences.

        Most draws stay within the same source, such as news. If the draw happens to hit the same
        document, the result is empty.
        """
        ids = self._split.ids
        same_source = self._sources[documents.source_of(ids[index])]
        pool = same_source if rng.random() < _SAME_SOURCE else range(len(ids))
        other = pool[rng.integers(len(pool))]
        if documents.document_of(ids[other]) == documents.document_of(ids[index]):
            return []
        return self._split[other]

    def _scrambled(self, pair: LabelledPair, rng: np.random.Generator) -> LabelledPair:
        """Put a pair's sides in a random order, and shuffle the words of the first or of both."""
        both = rng.random() < _BOTH_SCRAMBLED
        a, b = (pair.a, pair.b) if rng.random() < 0.5 else (pair.b, pair.a)
        a = Segment(self._shuffle_words(a.tokens, rng), _UNKNOWN_ENDS)
        if not both:
            return LabelledPair(a, b, Relation.A_SCRAMBLED)
        b = Segment(self._shuffle_words(b.tokens, rng), _UNKNOWN_ENDS)
        return LabelledPair(a, b, Relation.BOTH_SCRAMBLED)


def _segment(sentences: list[Sentence], position: int) -> Segment:
    """Return a paragraph's sentence at `position`, with whether it is the first and the last."""
    return Segment(sentences[position], (position == 0, position == len(sentences) - 1))


def _without_ends(segment: Segment) -> Segment:
    """Return a segment with no target for whether it opens or closes its paragraph."""
    return segment._replace(ends=_UNKNOWN_ENDS)


def _one_of(sentences: list[Sentence], rng: np.random.Generator) -> Segment:
    """Draw one of a paragraph's sentences."""
    return _segment(sentences, int(rng.integers(len(sentences))))


def _choice_bounds(probabilities: np.ndarray | list[float]) -> np.ndarray:
    """Return the points that cut the range from 0 to 1 into a piece for each probability.

    `bounds.searchsorted(rng.random())` then draws an index with those probabilities.
    """
    piece_ends = np.cumsum(probabilities)
    return piece_ends[:-1]  # The last piece ends at 1, and needs no cut.


def _two_of(
    sentences: list[Sentence], rng: np.random.Generator, adjacent: bool = False
) -> LabelledPair:
    """Draw two different sentences of a paragraph, and return them in reading order."""
    first = int(rng.integers(len(sentences) - 1))
    second = first + 1
    if not adjacent:
        # A random sentence replaces the neighbour on its side. All pairs are equally likely: (i, j)
        # comes either from the neighbours (i, i + 1) and j, or from (j - 1, j) and i.
        place = int(rng.integers(len(sentences)))
        if place <= first:
            first = place
        else:
            second = place
    sentences_between = second - first - 1
    relation = _BY_SENTENCES_BETWEEN.get(sentences_between, Relation.FURTHER_ON)
    return LabelledPair(_segment(sentences, first), _segment(sentences, second), relation)
