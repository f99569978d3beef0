"""v · tanh(q + k) for all pairs of q and k: the inner loop of the pointer and of the K² search."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_LIMIT = 40.0  # exp(2x) stays a normal float32
_PARTS = 4


def additive(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    vector: Float[Array, " d"],
    shared: bool,
) -> Float[Array, "q k"]:
    """Eqs. 5 and 15 of Bai et al., from their projected terms.

    Args:
        shared: Whether each query and key serves many pairs. Then tanh(q + k) is computed as
            1 - 2 / (1 + exp(2q) exp(2k)), with one division for each pair. That is exact while
            q and k are within ±40, far past where tanh saturates, and it is not differentiated.
    """
    if not shared:
        return (jnp.tanh(queries[:, None] + keys)) @ vector
    factors = [jnp.exp(2 * jnp.clip(x, -_LIMIT, _LIMIT)) for x in (queries, keys)]
    queries, keys = jax.lax.optimization_barrier(factors)  # or each pair would compute them anew
    # XLA's CPU backend writes out a sum's whole operand, so fold it first, elementwise.
    count = _PARTS if len(vector) % _PARTS == 0 else 1
    parts = zip(*(jnp.split(x, count, -1) for x in (queries, keys, vector)), strict=True)
    folded = jnp.asarray(sum(v / (1 + q[:, None] * k) for q, k, v in parts))
    return vector.sum() - folded @ jnp.full(folded.shape[-1], 2.0)
