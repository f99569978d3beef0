"""Finds paragraphs that recur in another set, even if tokenised differently or lightly edited.

Paragraphs are compared by their 5-grams, which are their sequences of five words. Boilerplate,
which is text that many different paragraphs share, is left out of the comparison.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt64

from boid_jax.data.arrays import Split
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import VectorTokenizer

NGrams = UInt64[np.ndarray, " ngrams"]
"""The sorted hashes of a paragraph's distinct 5-grams."""
Matches = Int[np.ndarray, " matches"]
"""Indices of held-out paragraphs."""

_NGRAM_WORDS = 5
_OVERLAP_FRACTION = 0.25  # of the shorter paragraph's 5-grams
_MIN_SHARED = 8  # 5-grams; fewer may be a stock phrase, or the trace of one edited word
_ENOUGH_TO_DIFFER = 16  # 5-grams of its own make a paragraph different, however long it is
_BOILERPLATE_PARAGRAPHS = 8  # So many different paragraphs make their shared text boilerplate.
_COMMONER_BY = 2  # times; boilerplate is so much commoner than the text beside it
_GAP_SHIFT = 32  # bits; a token's id fits below
_CHUNK = 100_000  # training paragraphs that are held in memory together
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_PUNCTUATION_TO_SPACE = {code: " " for code in range(128) if not chr(code).isalnum()}
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_NGRAM_WORDS, dtype=np.uint64)
_NO_NGRAMS = np.zeros(0, np.uint64)
_NO_MATCHES = np.zeros(0, np.int64)


def runs_of(sentences: Sequence[str]) -> NGrams:
    """Return the hashes of a paragraph's 5-grams, or runs of five words.

    Only letters and digits count. Python hashes strings differently in each process, so the result
    must not be stored.
    """
    text = " ".join(sentences).lower()
    # For ASCII, both ways give the same words, and `translate` is the quicker.
    words = text.translate(_PUNCTUATION_TO_SPACE).split() if text.isascii() else _WORD.findall(text)
    word_hashes = np.fromiter(map(hash, words), np.int64, len(words))
    return _hash_ngrams(word_hashes)


def _hash_ngrams(words: Int[np.ndarray, " words"]) -> NGrams:
    """Return the sorted, distinct hashes of each five words in a row, given a number for each word.

    Such a 5-gram's hash is a weighted sum of its words. Fewer than five words are padded to five.
    """
    if len(words) < _NGRAM_WORDS:
        words = np.pad(words, (0, _NGRAM_WORDS - len(words)))
    return _sorted_set(np.convolve(words.astype(np.uint64), _WEIGHTS, "valid"))


def _sorted_set(hashes: UInt64[np.ndarray, " hashes"]) -> NGrams:
    """Return the distinct hashes, sorted. `np.unique` takes several times as long."""
    hashes = np.sort(hashes)
    is_new = np.ones(len(hashes), bool)
    is_new[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_new]


def find_matches(training: Iterable[NGrams], held_out: Sequence[NGrams]) -> Iterator[Matches]:
    """Yield, for each training paragraph in turn, the held-out paragraphs that it overlaps.

    Two paragraphs overlap if, apart from boilerplate, they share a quarter of the shorter one's
    5-grams. `training` is read in large chunks, since boilerplate shows only among many paragraphs.
    """
    all_held_out = _sorted_set(np.concatenate([_NO_NGRAMS, *held_out]))
    # Most paragraphs share too little to overlap. None takes their place, to save memory.
    screened = (ngrams if _may_overlap(ngrams, all_held_out) else None for ngrams in training)
    while chunk := list(itertools.islice(screened, _CHUNK)):
        suspects = [ngrams for ngrams in chunk if ngrams is not None]
        boilerplate = _boilerplate(suspects, held_out)
        index = _Index([_without(ngrams, boilerplate) for ngrams in held_out])
        for ngrams in chunk:
            if ngrams is None:
                yield _NO_MATCHES
            else:
                yield index.matches(_without(ngrams, boilerplate))


def count_overlapping(training: Iterable[Split], held_out: Split, tokenizer: Tokenizer) -> int:
    """Return how many held-out paragraphs overlap a training paragraph, judged by their tokens.

    Unknown words are no evidence of a copy, so a paragraph of little else is never counted.

    Args:
        training: The splits that a model was trained on.
        held_out: The paragraphs that it is scored on.
        tokenizer: The tokenizer that made all the splits.
    """
    is_word = np.array([bool(_WORD.search(token)) for token in tokenizer.vocabulary])

    def token_ngrams(split: Split) -> Iterator[NGrams]:
        """Yield the hashed 5-grams of each paragraph of a split, with tokens in place of words."""
        for index in range(len(split)):
            tokens = np.concatenate(split[index]).astype(np.int64)
            if isinstance(tokenizer, VectorTokenizer):  # Its tokens encode vectors, not words.
                yield _hash_ngrams(tokens)
            else:
                words = tokens[is_word[tokens]]
                yield _known_ngrams(words, tokenizer.unknown)

    overlapping = np.zeros(len(held_out), bool)
    trained = itertools.chain.from_iterable(map(token_ngrams, training))
    for matches in find_matches(trained, list(token_ngrams(held_out))):
        overlapping[matches] = True
    return int(overlapping.sum())


def _known_ngrams(words: Int[np.ndarray, " words"], unknown: int) -> NGrams:
    """Return the hashed 5-grams of a paragraph's tokens, skipping the tokens whose id is `unknown`.

    Each known word is hashed with its distance from the known word before, so that two paragraphs
    match only if their unknown words stand in the same places.
    """
    known_at = np.flatnonzero(words != unknown)
    has_unknown = len(known_at) < len(words)
    if has_unknown and len(known_at) < _NGRAM_WORDS:  # Too little is known to tell a copy.
        return _NO_NGRAMS
    gaps = np.diff(known_at, prepend=-1)
    words_with_gaps = words[known_at] + (gaps << _GAP_SHIFT)  # The gap fills the high bits.
    return _hash_ngrams(words_with_gaps)


def _among(ngrams: NGrams, others: NGrams) -> Bool[np.ndarray, " ngrams"]:
    """Return whether each hash is among the sorted `others`. `np.isin` would sort again."""
    if not len(others):
        return np.zeros(len(ngrams), bool)
    nearest = others.take(others.searchsorted(ngrams), mode="clip")
    return nearest == ngrams


def _may_overlap(ngrams: NGrams, all_held_out: NGrams) -> bool:
    """Whether a paragraph shares enough 5-grams with all the held-out paragraphs together."""
    shared = int(np.count_nonzero(_among(ngrams, all_held_out)))
    return shared > 0 and shared >= min(len(ngrams), _MIN_SHARED)


def _boilerplate(training: Sequence[NGrams], held_out: Sequence[NGrams]) -> NGrams:
    """Return the hashed 5-grams of the held-out paragraphs' boilerplate, such as a disclaimer.

    A 5-gram is boilerplate if both of these hold:

    1. Many different paragraphs have it. All the copies of one paragraph count as one.
    2. Some held-out paragraph has it beside much rarer text. Otherwise the common text is a whole
       held-out paragraph that is often quoted.
    """
    paragraphs = [*training, *held_out]
    hashes = np.concatenate([_NO_NGRAMS, *paragraphs])
    # A 5-gram's id is its index in `distinct`. Its count is the number of paragraphs that have it.
    distinct, ngram_ids, count_of_ngram = np.unique(hashes, return_inverse=True, return_counts=True)
    counts_without_copies = np.zeros(len(distinct))
    is_beside_rarer_text = np.zeros(len(distinct), bool)
    edges = itertools.accumulate(map(len, paragraphs), initial=0)
    for index, (start, end) in enumerate(itertools.pairwise(edges)):
        own_ids = ngram_ids[start:end]
        if not len(own_ids):
            continue
        own_counts = count_of_ngram[own_ids]
        ascending_counts = np.sort(own_counts)
        counts_without_copies[own_ids] += 1 / _estimate_copies(ascending_counts)

        is_held_out = index >= len(training)
        if is_held_out:
            counts_of_rarest = ascending_counts[:_MIN_SHARED]
            count_of_rare_text = counts_of_rarest[-1]  # the highest of them
            is_much_commoner = own_counts >= _COMMONER_BY * count_of_rare_text
            is_beside_rarer_text[own_ids] |= is_much_commoner
    is_common = counts_without_copies.round() >= _BOILERPLATE_PARAGRAPHS
    return distinct[is_common & is_beside_rarer_text]


def _estimate_copies(ascending_counts: Int[np.ndarray, " ngrams"]) -> int:
    """Return how often a paragraph occurs, given how many paragraphs have each of its 5-grams.

    A paragraph's rarest 5-grams occur only in its copies. But a light edit makes a few 5-grams
    unique, so the estimate is the highest count among the rarest quarter. For a very short or long
    paragraph, the size of that sample is kept within bounds.
    """
    quarter = int(_OVERLAP_FRACTION * len(ascending_counts))
    sample_size = max(quarter, _MIN_SHARED)
    sample_size = min(sample_size, _ENOUGH_TO_DIFFER)
    counts_of_rarest = ascending_counts[:sample_size]
    return counts_of_rarest[-1]


def _without(ngrams: NGrams, boilerplate: NGrams) -> NGrams:
    """Return a paragraph's hashed 5-grams that are not boilerplate.

    A paragraph of nothing but boilerplate gets one hash, which only its exact copies share.
    """
    own = ngrams[~_among(ngrams, boilerplate)]
    is_all_boilerplate = len(ngrams) > 0 and len(own) == 0
    if is_all_boilerplate:
        return ngrams.sum(keepdims=True)
    return own


class _Index:
    """Finds which of some paragraphs overlap a given paragraph, by their 5-grams."""

    def __init__(self, paragraphs: Sequence[NGrams]) -> None:
        """Sort all the paragraphs' hashed 5-grams together, and note the paragraph of each."""
        self._ngram_counts = np.array([len(ngrams) for ngrams in paragraphs], np.int64)
        hashes = np.concatenate([_NO_NGRAMS, *paragraphs])
        paragraph_of_hash = np.repeat(
            np.arange(len(paragraphs), dtype=np.int32), self._ngram_counts
        )
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._paragraph_of_hash = paragraph_of_hash[order]
        self._answers: dict[int, Matches] = {}

    def matches(self, ngrams: NGrams) -> Matches:
        """Return the indices of the paragraphs that overlap a given one. Answers are cached."""
        key = hash(ngrams.tobytes())
        if key not in self._answers:
            self._answers[key] = self._look_up(ngrams)
        return self._answers[key]

    def _look_up(self, ngrams: NGrams) -> Matches:
        """Return the indices of the paragraphs that share enough of these 5-grams to overlap."""
        starts = self._hashes.searchsorted(ngrams, "left")
        ends = self._hashes.searchsorted(ngrams, "right")
        found = np.flatnonzero(ends > starts)
        paragraphs_by_ngram = [self._paragraph_of_hash[starts[i] : ends[i]] for i in found]
        if not paragraphs_by_ngram:
            return _NO_MATCHES
        candidates, shared = np.unique(np.concatenate(paragraphs_by_ngram), return_counts=True)
        shorter = np.minimum(self._ngram_counts[candidates], len(ngrams))
        longer = np.maximum(self._ngram_counts[candidates], len(ngrams))
        is_large_fraction = shared >= _OVERLAP_FRACTION * shorter
        # A stock phrase can be a large fraction of a very short paragraph. So `_MIN_SHARED` 5-grams
        # must be shared, or all of them if even the longer paragraph has fewer.
        is_more_than_a_phrase = shared >= np.minimum(longer, _MIN_SHARED)
        return candidates[is_large_fraction & is_more_than_a_phrase]
