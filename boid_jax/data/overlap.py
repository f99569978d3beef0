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
_MANY = 8  # different paragraphs, which make the text that they share boilerplate
_RARER = 2  # times; boilerplate stands beside text that is so much rarer
_GAP_SHIFT = 32  # bits; a token's id fits below
_BLOCK = 100_000  # training paragraphs that are held in memory together
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ASCII_GAPS = {code: " " for code in range(128) if not chr(code).isalnum()}  # quicker than _WORD
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUN, dtype=np.uint64)
_NO_RUNS = np.zeros(0, np.uint64)
_NO_MATCHES = np.zeros(0, np.int64)


def runs_of(sentences: Sequence[str]) -> Runs:
    """Return the hashes of a paragraph's runs of five words. Only letters and digits count.

    Python hashes strings differently in each process, so the result must not be stored.
    """
    text = " ".join(sentences).lower()
    words = text.translate(_ASCII_GAPS).split() if text.isascii() else _WORD.findall(text)
    return _hash_runs(np.fromiter(map(hash, words), np.int64, len(words)))


def _hash_runs(words: Int[np.ndarray, " words"]) -> Runs:
    """Return the sorted, distinct hashes of each five words in a row, given a number for each word.

    A run's hash is a weighted sum of its words. Fewer than five words are padded to one run.
    """
    if len(words) < _RUN:
        words = np.pad(words, (0, _RUN - len(words)))
    return _sorted_set(np.convolve(words.astype(np.uint64), _WEIGHTS, "valid"))


def _sorted_set(hashes: UInt64[np.ndarray, " hashes"]) -> Runs:
    """Return the distinct hashes, sorted. `np.unique` takes several times as long."""
    hashes = np.sort(hashes)
    is_new = np.ones(len(hashes), bool)
    is_new[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_new]


def find_matches(training: Iterable[Runs], held_out: Sequence[Runs]) -> Iterator[Matches]:
    """Yield, for each training paragraph in turn, the held-out paragraphs that it overlaps.

    Two paragraphs overlap if, apart from boilerplate, they share a quarter of the shorter one's
    runs. `training` is read one block ahead, since boilerplate shows only among many paragraphs.
    """
    all_held_out = _sorted_set(np.concatenate([_NO_RUNS, *held_out]))
    # Most paragraphs share too little to overlap. None takes their place, to save memory.
    screened = (runs if _may_overlap(runs, all_held_out) else None for runs in training)
    while block := list(itertools.islice(screened, _BLOCK)):
        suspects = [runs for runs in block if runs is not None]
        boilerplate = _boilerplate(suspects, held_out)
        index = _Index([_without(runs, boilerplate) for runs in held_out])
        for runs in block:
            if runs is None:
                yield _NO_MATCHES
            else:
                yield index.matches(_without(runs, boilerplate))


def count_overlapping(training: Iterable[Split], held_out: Split, tokenizer: Tokenizer) -> int:
    """Return how many held-out paragraphs overlap a training paragraph, judged by their tokens.

    Unknown words are no evidence of a copy, so a paragraph of little else is never counted.

    Args:
        training: The splits that a model was trained on.
        held_out: The paragraphs that it is scored on.
        tokenizer: The tokenizer that made all the splits.
    """
    is_word = np.array([bool(_WORD.search(token)) for token in tokenizer.vocabulary])

    def token_runs(split: Split) -> Iterator[Runs]:
        """Yield the runs of each paragraph of a split, with tokens in place of words."""
        for index in range(len(split)):
            tokens = np.concatenate(split[index]).astype(np.int64)
            if isinstance(tokenizer, VectorTokenizer):  # Its tokens are the bits of numbers.
                yield _hash_runs(tokens)
            else:
                yield _known_runs(tokens[is_word[tokens]], tokenizer.unknown)

    overlapping = np.zeros(len(held_out), bool)
    trained = itertools.chain.from_iterable(map(token_runs, training))
    for matches in find_matches(trained, list(token_runs(held_out))):
        overlapping[matches] = True
    return int(overlapping.sum())


def _known_runs(words: Int[np.ndarray, " words"], unknown: int) -> Runs:
    """Return the hashed runs of a paragraph's tokens, leaving out those whose id is `unknown`.

    Each known word is hashed with its distance from the known word before, so that two paragraphs
    match only if their unknown words stand in the same places.
    """
    known_at = np.flatnonzero(words != unknown)
    has_unknown = len(known_at) < len(words)
    if has_unknown and len(known_at) < _RUN:
        return _NO_RUNS
    gaps = np.diff(known_at, prepend=-1)
    return _hash_runs(words[known_at] + (gaps << _GAP_SHIFT))


def _among(runs: Runs, others: Runs) -> Bool[np.ndarray, " runs"]:
    """Return whether each run is among `others`, which are sorted. `np.isin` would sort again."""
    if not len(others):
        return np.zeros(len(runs), bool)
    nearest = others.take(others.searchsorted(runs), mode="clip")
    return nearest == runs


def _may_overlap(runs: Runs, all_held_out: Runs) -> bool:
    """Whether a paragraph shares enough runs with all the held-out paragraphs taken together."""
    shared = int(np.count_nonzero(_among(runs, all_held_out)))
    return shared > 0 and shared >= min(len(runs), _MIN_SHARED)


def _boilerplate(training: Sequence[Runs], held_out: Sequence[Runs]) -> Runs:
    """Return the runs of words in held-out paragraphs that many different paragraphs share.

    Each paragraph votes for its runs, and all the copies of a paragraph have one vote together.
    A paragraph is taken to have as many copies as there are paragraphs that hold its rarest part.

    Boilerplate also stands beside rarer text in some held-out paragraph. Common text that only
    ever makes up a whole held-out paragraph is that paragraph, much quoted.
    """
    paragraphs = [*training, *held_out]
    hashes = np.concatenate([_NO_RUNS, *paragraphs])
    distinct, run_numbers, holders = np.unique(hashes, return_inverse=True, return_counts=True)
    votes = np.zeros(len(distinct))
    is_beside_rarer_text = np.zeros(len(distinct), bool)
    edges = itertools.accumulate(map(len, paragraphs), initial=0)
    for index, (start, end) in enumerate(itertools.pairwise(edges)):
        own_runs = run_numbers[start:end]
        if not len(own_runs):
            continue
        own_holders = holders[own_runs]  # for each run, how many paragraphs have it
        rarest_first = np.sort(own_holders)
        # The rarest part is a share of the runs, within a lower and an upper bound.
        rare_part = max(int(_SHARE * len(own_runs)), _MIN_SHARED)
        rare_part = min(rare_part, _ENOUGH_TO_DIFFER)
        # The rarest part has `rare_part` runs, or all if there are fewer. Its commonest run counts.
        copies = rarest_first[:rare_part][-1]
        votes[own_runs] += 1 / copies

        is_held_out = index >= len(training)
        if is_held_out:
            holders_of_rare_text = rarest_first[:_MIN_SHARED][-1]
            is_beside_rarer_text[own_runs] |= own_holders >= _RARER * holders_of_rare_text
    return distinct[is_beside_rarer_text & (votes.round() >= _MANY)]


def _without(runs: Runs, boilerplate: Runs) -> Runs:
    """Return a paragraph's runs of words that are not boilerplate.

    A paragraph of nothing but boilerplate gets one hash, which only its exact copies share.
    """
    own = runs[~_among(runs, boilerplate)]
    if len(runs) and not len(own):
        return runs.sum(keepdims=True)
    return own


class _Index:
    """Finds which of some paragraphs overlap a given paragraph, by their runs of words."""

    def __init__(self, paragraphs: Sequence[Runs]) -> None:
        """Sort the runs of all the paragraphs together, and note whose each run is."""
        self._run_counts = np.array([len(runs) for runs in paragraphs], np.int64)
        hashes = np.concatenate([_NO_RUNS, *paragraphs])
        owners = np.repeat(np.arange(len(paragraphs), dtype=np.int32), self._run_counts)
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._owners = owners[order]
        self._answers: dict[int, Matches] = {}

    def matches(self, runs: Runs) -> Matches:
        """Return the paragraphs that overlap `runs`. Exact copies are looked up only once."""
        key = hash(runs.tobytes())
        if key not in self._answers:
            self._answers[key] = self._look_up(runs)
        return self._answers[key]

    def _look_up(self, runs: Runs) -> Matches:
        """Return the indices of the paragraphs that share enough of `runs` to overlap."""
        starts = self._hashes.searchsorted(runs, "left")
        ends = self._hashes.searchsorted(runs, "right")
        owners_by_run = [self._owners[starts[i] : ends[i]] for i in np.flatnonzero(ends > starts)]
        if not owners_by_run:
            return _NO_MATCHES
        owners, shared = np.unique(np.concatenate(owners_by_run), return_counts=True)
        shorter = np.minimum(self._run_counts[owners], len(runs))
        longer = np.maximum(self._run_counts[owners], len(runs))
        is_large_share = shared >= _SHARE * shorter
        # A stock phrase can be a quarter of a very short paragraph. So `_MIN_SHARED` runs must be
        # shared, or all the runs if even the longer paragraph has fewer.
        is_more_than_a_phrase = shared >= np.minimum(longer, _MIN_SHARED)
        return owners[is_large_share & is_more_than_a_phrase]
