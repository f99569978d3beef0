"""`NBest`: the orders that a search found, and how two searches' lists become one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from boid_jax.search.meshes import take
from boid_jax.search.protocol import DEAD


class NBest(NamedTuple):
    """The k best orders that a search found, best first.

    Attributes:
        orders: The items' indices, `[k, n]`, padding last. `Orders` gives them in reading order,
            and `beam_search` in the sequence in which they were placed.
        scores: Each order's total score, `[k]`. A row that scores `DEAD` holds no order. If a
            logit was NaN, so is the first score.
    """

    orders: Int[Array, "... k n"]
    scores: Float[Array, "... k"]


def top_scores(scores: Float[Array, " m"], k: int) -> tuple[Float[Array, " k"], Int[Array, " k"]]:
    """Return the k highest scores and their indices. A NaN ranks first, to be noticed."""
    sort_keys = jnp.where(jnp.isnan(scores), jnp.inf, scores)
    chosen = sort_keys.argmax(keepdims=True) if k == 1 else jax.lax.top_k(sort_keys, k)[1]
    return take(scores, chosen), chosen


def merge(beams: NBest) -> NBest:
    """Eq. 22 of Bai et al.: join the beams. An order that both found keeps its higher score.

    Args:
        beams: Each direction's beam in reading order, `[directions, k, n]`.

    Returns:
        All their rows, best first. A repeated order's second row scores `DEAD`.
    """
    orders, scores = beams.orders.reshape(-1, beams.orders.shape[-1]), beams.scores.ravel()
    if len(beams.scores) == 1:
        return NBest(orders, scores)
    scores, rows = top_scores(scores, len(scores))
    orders = take(orders, rows)
    are_equal = (orders[:, None] == orders).all(-1)  # [row, row]
    repeats_better_row = jnp.tril(are_equal, -1).any(1)
    scores, rows = top_scores(jnp.where(repeats_better_row, DEAD, scores), len(scores))
    return NBest(take(orders, rows), scores)
