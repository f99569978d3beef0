"""What `Orderer` and the `boid` command accept. Evaluation has no limits."""

import math
from collections.abc import Iterator

from boid_jax.errors import UserError

MAX_SENTENCES = 128
MAX_BEAM_SIZE = 128
CHECK_WINDOW = 12  # sentences


def check_length(count: int, where: str) -> None:
    if count > MAX_SENTENCES:
        raise UserError(
            f"{where}: {count:,} sentences, and the limit is {MAX_SENTENCES} a paragraph"
        )


def check_beam_size(size: int) -> None:
    if not 1 <= size <= MAX_BEAM_SIZE:
        raise UserError(
            f"the beam size is {size}; it must be from 1 to the limit of {MAX_BEAM_SIZE}"
        )


def windows(count: int) -> Iterator[tuple[int, int]]:
    """Cut sentences into even (start, end) slices to check. Neighbours share one sentence."""
    gaps = count - 1
    slices = math.ceil(gaps / (CHECK_WINDOW - 1))
    for index in range(slices):
        yield gaps * index // slices, gaps * (index + 1) // slices + 1
