"""What `Orderer` and the `boid` command accept. Evaluation has no limits."""

from boid_jax.errors import UserError

MAX_SENTENCES = 128
MAX_BEAM_SIZE = 128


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
