"""Lays paragraphs into batches, and sentences into rows, so that little is padding.

Every function works on all the batches of an epoch at once.
"""

import numpy as np
from jaxtyping import Int

NONE = -1
"""Stands for no paragraph, or no sentence."""
_JITTER = 0.1  # the share by which chance alters a paragraph's size, when it is sorted
_HAND = 8  # paragraphs


def deal(
    token_counts: Int[np.ndarray, " paragraphs"],
    batches: int,
    batch_size: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, "batches batch_size"]:
    """Deal paragraphs into random batches that have nearly equal numbers of tokens.

    A batch is made of hands of eight paragraphs if it can be, so that devices get even shares.
    The paragraphs go in rounds, from the longest to the shortest. In each round every hand gets
    one, and the hand with the fewest tokens so far gets the longest.

    Returns:
        The paragraphs' indices, and `NONE` where a hand falls short.
    """
    rounds = batch_size if batch_size % _HAND else _HAND
    hands = batches * batch_size // rounds
    jittered = token_counts * rng.uniform(1 - _JITTER, 1 + _JITTER, len(token_counts))
    longest_first = np.argsort(-jittered)
    members, totals = np.full((hands, rounds), NONE), np.zeros(hands, np.int64)
    for turn in range(rounds):
        dealt = longest_first[turn * hands : (turn + 1) * hands]
        dealt = dealt[np.argsort(-token_counts[dealt], kind="stable")]
        takers = np.argsort(totals, kind="stable")[: len(dealt)]
        members[takers, turn] = dealt
        totals[takers] += token_counts[dealt]
    return rng.permutation(members).reshape(batches, batch_size)


def first_fit(
    sizes: Int[np.ndarray, "shares sentences"], width: int, slots: int
) -> Int[np.ndarray, "shares sentences"]:
    """Put each sentence, from the longest to the shortest, in the first row that has room for it.

    Args:
        sizes: The number of tokens in each sentence of each device's share; 0 for padding.
        width: The tokens in a row. No sentence may be longer.
        slots: The most sentences in a row.

    Returns:
        Each sentence's row within its share. Padding gets row 0, and takes no room there.
    """
    shares, count = sizes.shape
    # Of the rows that have a free slot, at most one is half empty.
    enough_rows = 2 * int(sizes.sum(1).max()) // width + count // slots + 1
    room = np.full((shares, enough_rows), width, np.int32)
    held = np.zeros((shares, enough_rows), np.int32)
    every, rows = np.arange(shares), np.zeros(sizes.shape, np.int32)
    for sentence in np.argsort(-sizes, axis=1, kind="stable").T:
        size = sizes[every, sentence]
        if not size.any():
            break
        row = (room >= size[:, None]).argmax(1)
        held[every, row] += size > 0
        room[every, row] = np.where(held[every, row] < slots, room[every, row] - size, 0)
        rows[every, sentence] = row
    return rows


def ranges(starts: Int[np.ndarray, " n"], sizes: Int[np.ndarray, " n"]) -> Int[np.ndarray, " all"]:
    """Return `range(start, start + size)` for each start and size, end to end."""
    places = np.cumsum(sizes) - sizes
    return np.repeat(starts - places, sizes) + np.arange(sizes.sum())
