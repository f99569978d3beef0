"""Finds paragraphs that recur in another set, even if tokenised differently or lightly edited.

Paragraphs are compared by their runs of five words. Boilerplate, which is text that many different
paragraphs share, is left out of the comparison.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt64

from boid_jax.data.arrays import Split
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import VectorTokenizer

Runs = UInt64[np.ndarray, " runs"]
"""The sorted hashes of a paragraph's distinct runs of words."""
Matches = Int[np.ndarray, " matches"]
"""Indices of held-out paragraphs."""

_RUN = 5  # words
_SHARE = 0.25  # of the shorter paragraph's runs
_MIN_SHARED = 8  # runs; fewer may be a stock phrase, or the trace of one edited word
_ENOUGH_TO_DIFFER = 16  # runs, however long the paragraph is
_MANY = 8  # different paragraphs
_RARER = 2  # times
_BLOCK = 100_000  # training paragraphs that are held in memory together
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ASCII_GAPS = {code: " " for code in range(128) if not chr(code).isalnum()}  # quicker than _WORD
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUN, dtype=np.uint64)
_NO_RUNS = np.zeros(0, np.uint64)
_NO_MATCHES = np.zeros(0, np.int64)


def runs_of(sentences: Sequence[str]) -> Runs:
    """Return a paragraph's runs. Only letters and digits count. They hold for this process only."""
    text = " ".join(sentences).lower()
    words = text.translate(_ASCII_GAPS).split() if text.isascii() else _WORD.findall(text)
    return _runs(np.fromiter(map(hash, words), np.int64, len(words)))


def _runs(words: Int[np.ndarray, " words"]) -> Runs:
    """A paragraph that is shorter than a run is padded to one."""
    if len(words) < _RUN:
        words = np.pad(words, (0, _RUN - len(words)))
    return _sorted_set(np.convolve(words.astype(np.uint64), _WEIGHTS, "valid"))


def _sorted_set(hashes: UInt64[np.ndarray, " hashes"]) -> Runs:
    """As `np.unique`, which takes several times as long."""
    hashes = np.sort(hashes)
    return np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])


def find_matches(training: Iterable[Runs], held_out: Sequence[Runs]) -> Iterator[Matches]:
    """Yield, for each training paragraph in turn, the held-out ones that it overlaps.

    Two paragraphs overlap if, apart from boilerplate, they share a quarter of the shorter one's
    runs. `training` is read one block ahead, since boilerplate shows only among many paragraphs.
    """
    known = _sorted_set(np.concatenate([_NO_RUNS, *held_out]))
    screened = (runs if _may_overlap(runs, known) else None for runs in training)
    while block := list(itertools.islice(screened, _BLOCK)):
        suspects = [runs for runs in block if runs is not None]
        boilerplate = _boilerplate(suspects, held_out)
        index = _Index([_without(runs, boilerplate) for runs in held_out])
        for runs in block:
            yield _NO_MATCHES if runs is None else index.matches(_without(runs, boilerplate))


def count_overlapping(training: Iterable[Split], held_out: Split, tokenizer: Tokenizer) -> int:
    """Return how many held-out paragraphs overlap a training paragraph, judged by their tokens.

    Unknown words are no evidence of a copy, so a paragraph of little else is never counted.

    Args:
        training: The splits that a model was trained on.
        held_out: The paragraphs that it is scored on.
        tokenizer: The one that made all the splits.
    """
    is_word = np.array([bool(_WORD.search(token)) for token in tokenizer.vocabulary])

    def token_runs(split: Split) -> Iterator[Runs]:
        for index in range(len(split)):
            tokens = np.concatenate(split[index]).astype(np.int64)
            if isinstance(tokenizer, VectorTokenizer):  # Its tokens are the bits of numbers.
                yield _runs(tokens)
            else:
                yield _known_runs(tokens[is_word[tokens]], tokenizer.unknown)

    overlapping = np.zeros(len(held_out), bool)
    trained = itertools.chain.from_iterable(map(token_runs, training))
    for matches in find_matches(trained, list(token_runs(held_out))):
        overlapping[matches] = True
    return int(overlapping.sum())


def _known_runs(words: Int[np.ndarray, " words"], unknown: int) -> Runs:
    """Return the runs of known words, each word marked with its distance from the one before."""
    places = np.flatnonzero(words != unknown)
    if len(places) < _RUN and len(places) < len(words):
        return _NO_RUNS
    gaps = np.diff(places, prepend=-1)
    return _runs(words[places] + (gaps << 32))


def _among(runs: Runs, others: Runs) -> Bool[np.ndarray, " runs"]:
    """As `np.isin`, without sorting `others` again."""
    if not len(others):
        return np.zeros(len(runs), bool)
    return others.take(others.searchsorted(runs), mode="clip") == runs


def _may_overlap(runs: Runs, known: Runs) -> bool:
    """Whether a paragraph shares enough with all the held-out ones together."""
    shared = int(np.count_nonzero(_among(runs, known)))
    return shared > 0 and shared >= min(len(runs), _MIN_SHARED)


def _boilerplate(training: Sequence[Runs], held_out: Sequence[Runs]) -> Runs:
    """Return the runs of held-out paragraphs that many different paragraphs share.

    A paragraph has as many copies as even its rarest part has holders. It votes for its runs with
    one over that number, so that all the copies of a paragraph have one vote together.

    Boilerplate stands beside text that is rarer. Common text that only ever makes up a whole
    held-out paragraph is that paragraph, much quoted.
    """
    paragraphs = [*training, *held_out]
    hashes = np.concatenate([_NO_RUNS, *paragraphs])
    distinct, places, holders = np.unique(hashes, return_inverse=True, return_counts=True)
    votes, beside_rarer = np.zeros(len(distinct)), np.zeros(len(distinct), bool)
    ends = itertools.accumulate(map(len, paragraphs), initial=0)
    for index, (start, end) in enumerate(itertools.pairwise(ends)):
        own = places[start:end]
        if not len(own):
            continue
        counts = holders[own]
        rarest = np.sort(counts)
        part = min(max(int(_SHARE * len(own)), _MIN_SHARED), _ENOUGH_TO_DIFFER)
        votes[own] += 1 / rarest[:part][-1]
        if index >= len(training):
            beside_rarer[own] |= counts >= _RARER * rarest[:_MIN_SHARED][-1]
    return distinct[beside_rarer & (votes.round() >= _MANY)]


def _without(runs: Runs, boilerplate: Runs) -> Runs:
    """A paragraph of nothing but boilerplate keeps one hash, which only its exact copies share."""
    own = runs[~_among(runs, boilerplate)]
    return runs.sum(keepdims=True) if len(runs) and not len(own) else own


class _Index:
    """Looks paragraphs up by their runs. Exact copies are looked up once, however many they are."""

    def __init__(self, paragraphs: Sequence[Runs]) -> None:
        self._sizes = np.array([len(runs) for runs in paragraphs], np.int64)
        hashes = np.concatenate([_NO_RUNS, *paragraphs])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._owners = np.repeat(np.arange(len(paragraphs), dtype=np.int32), self._sizes)[order]
        self._found: dict[int, Matches] = {}

    def matches(self, runs: Runs) -> Matches:
        key = hash(runs.tobytes())
        if key not in self._found:
            self._found[key] = self._look_up(runs)
        return self._found[key]

    def _look_up(self, runs: Runs) -> Matches:
        starts, ends = self._hashes.searchsorted(runs), self._hashes.searchsorted(runs, "right")
        found = [self._owners[starts[i] : ends[i]] for i in np.flatnonzero(ends > starts)]
        owners, shared = np.unique(np.concatenate([self._owners[:0], *found]), return_counts=True)
        shorter = np.minimum(self._sizes[owners], len(runs))
        # A stock phrase can be a quarter of a very short paragraph, so those must match in full.
        longer = np.maximum(self._sizes[owners], len(runs))
        return owners[shared >= np.maximum(_SHARE * shorter, np.minimum(longer, _MIN_SHARED))]
