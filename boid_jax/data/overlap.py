"""Finds paragraphs that recur in another set, even if tokenised differently or lightly edited."""

import functools
import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int, UInt64

_RUN = 5  # words
_SHARE = 0.25  # of the shorter paragraph's runs
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUN, dtype=np.uint64)


@functools.lru_cache(1)  # One paragraph is looked up in several indexes in a row.
def _runs(text: str) -> UInt64[np.ndarray, " runs"]:
    """A hash for each distinct run of words, counting only letters and digits."""
    words = _WORD.findall(text.lower())
    hashes = np.array(
        [zlib.crc32(word.encode()) for word in words] + [0] * (_RUN - len(words)), np.uint64
    )
    return np.unique(np.convolve(hashes, _WEIGHTS, "valid"))


class OverlapIndex:
    def __init__(self, paragraphs: Iterable[Sequence[str]]) -> None:
        runs = [_runs(" ".join(sentences)) for sentences in paragraphs]
        self._sizes = np.array([len(found) for found in runs], np.int64)
        hashes = np.concatenate([np.zeros(0, np.uint64), *runs])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._owners = np.repeat(np.arange(len(runs), dtype=np.int32), self._sizes)[order]

    def matches(self, sentences: Sequence[str]) -> Int[np.ndarray, " matches"]:
        """The indexed paragraphs with which this one shares a quarter of its runs, or of theirs."""
        runs = _runs(" ".join(sentences))
        starts, ends = (np.searchsorted(self._hashes, runs, side) for side in ("left", "right"))
        found = [self._owners[starts[i] : ends[i]] for i in np.flatnonzero(ends > starts)]
        owners, shared = np.unique(np.concatenate([self._owners[:0], *found]), return_counts=True)
        shorter = np.minimum(self._sizes[owners], len(runs))
        # A stock phrase can be a quarter of a very short paragraph, so those must match in full.
        longer = np.maximum(self._sizes[owners], len(runs))
        return owners[shared >= np.maximum(_SHARE * shorter, np.minimum(longer, 8))]
