"""v · tanh(q + k) for all pairs of q and k: the inner loop of the pointer and of the K² search."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from boid_jax.runtime import backend

_LIMIT = 40.0  # exp(2x) stays a normal float32
_LARGE = 1e9  # 1 / this is as good as 0, and a product of four is still a float32
_LANES = 16  # of a CPU's widest vectors
_MANY = 256  # pairs, from which a longer program pays
# If only a vmap shares the keys, the fractions pay from so many keys and so many queries.
_MANY_KEYS = 32
_SEVERAL_QUERIES = 4


def additive(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    vector: Float[Array, " d"],
    shared: bool,
) -> Float[Array, "q k"]:
    """Eqs. 5 and 15 of Bai et al., from their projected terms.

    Args:
        queries: The projected queries, q.
        keys: The projected keys, k.
        vector: The weights v of the sum.
        shared: Whether each query and key serves many pairs. A CPU then computes tanh(q + k) as
            1 - 2 / (1 + exp(2q) exp(2k)). That is exact while q and k are within ±40, far past
            where tanh saturates. It does the same for many keys that a `vmap` over the queries
            shares, as in teacher forcing.
    """
    if not backend.current().tanh_by_fractions or not (shared or len(keys) >= _MANY_KEYS):
        return _by_tanh(queries, keys, vector)
    # The exponentials need float32's range and precision.
    wide = jnp.promote_types(vector.dtype, jnp.float32)
    method = _by_fractions if shared else _by_fractions_under_vmap
    return method(*(x.astype(wide) for x in (queries, keys, vector))).astype(vector.dtype)


def _by_tanh(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    return jnp.tanh(queries[:, None] + keys) @ vector


@jax.custom_jvp
@jax.jit
def _by_fractions(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    """XLA's CPU backend writes out a sum's whole operand, so d is first folded, elementwise.

    Dividing is what takes the time, so four fractions are put over one denominator.
    """
    factors = [jnp.exp(2 * jnp.clip(x, -_LIMIT, _LIMIT)) for x in (queries, keys)]
    queries, keys = jax.lax.optimization_barrier(factors)  # or each pair would compute them anew
    size, parts = len(vector), 20 if len(queries) * len(keys) >= _MANY and len(queries) > 1 else 4
    width = min(size, _LANES * -(-size // (_LANES * parts)))
    # The last part overlaps the one before, with weights of 0, since padding is not vectorised.
    starts = [min(start, size - width) for start in range(0, size, width)]
    cut = (len(starts) - 1) * width
    weights = jnp.concatenate([vector[:cut], np.zeros(-size % width, vector.dtype), vector[cut:]])
    weights = jax.lax.optimization_barrier(weights)
    entries = functools.partial(jax.lax.slice_in_dim, axis=-1)
    queries, keys = queries[:, None], keys[None]

    def fraction(first: int, count: int) -> tuple[Array, Array]:
        if count > 1:
            (a, b), (c, d) = (
                fraction(first, count // 2),
                fraction(first + count // 2, -(-count // 2)),
            )
            return a * d + c * b, b * d
        q, k = (entries(x, starts[first], starts[first] + width) for x in (queries, keys))
        below = 1 + q * k
        above = entries(weights, first * width, (first + 1) * width)
        return above, jnp.where(below < _LARGE, below, _LARGE)

    fours = (fraction(i, min(4, len(starts) - i)) for i in range(0, len(starts), 4))
    folded = jnp.asarray(sum(above / below for above, below in fours))
    return vector.sum() - folded @ jnp.full(width, 2.0)


@jax.custom_batching.custom_vmap
def _by_tanh_unless_shared(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    return _by_tanh(queries, keys, vector)


@_by_tanh_unless_shared.def_vmap
def _batched(size: int, is_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    """Use the fractions if the innermost `vmap` has several queries share the keys."""
    _, keys_are_batched, _ = is_batched
    method = _by_tanh if keys_are_batched or size < _SEVERAL_QUERIES else _by_fractions
    in_axes = [0 if batched else None for batched in is_batched]
    return jax.vmap(method, in_axes)(*arrays), True


_by_fractions_under_vmap = jax.custom_jvp(_by_tanh_unless_shared)

# The derivative of the fractions would overflow.
_by_fractions_under_vmap.defjvp(functools.partial(jax.jvp, _by_tanh))
_by_fractions.defjvp(functools.partial(jax.jvp, _by_tanh))
