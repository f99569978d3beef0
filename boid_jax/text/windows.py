"""Cuts a long text into the windows of sentences that are checked for coherence one by one."""

import math
from collections.abc import Iterator

_MAX_SENTENCES = 12  # in a window


def windows(count: int) -> Iterator[tuple[int, int]]:
    """Cut `count` sentences into (start, end) slices of nearly equal length.

    Neighbouring windows share one sentence, so every gap between two sentences is in one window.
    """
    gaps = count - 1
    window_count = math.ceil(gaps / (_MAX_SENTENCES - 1))
    for index in range(window_count):
        first = gaps * index // window_count
        last = gaps * (index + 1) // window_count
        yield first, last + 1
