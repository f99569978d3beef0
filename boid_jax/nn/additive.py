"""v · tanh(q + k) for all pairs of q and k: the inner loop of the pointer and of the K² search.

On a CPU, tanh takes most of the time. But tanh(q + k) = 1 - 2 / (1 + exp(2q) exp(2k)), whose
exponentials are needed once for each query and each key, and not once for each pair. That form is
called "the fractions" here.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from boid_jax.runtime import backend

_MAX_INPUT = 40.0  # exp(2x) stays a normal float32
_MAX_DENOMINATOR = 1e9  # 1 / this is as good as 0, and a product of four is still a float32
_FRACTIONS_PER_DIVISION = 4

_LANES = 16  # floats in a CPU's widest vectors
# More slices of the axis d run faster but make a longer program, which pays only for many pairs.
_FEW_SLICES = 4
_MANY_SLICES = 20
_MANY_PAIRS = 256

# If only a vmap shares the keys, the fractions pay from so many keys and so many queries.
_MANY_KEYS = 32
_SEVERAL_QUERIES = 4


def additive(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    vector: Float[Array, " d"],
    shared: bool,
) -> Float[Array, "q k"]:
    """Return v · tanh(q + k) for each query and key: eqs. 5 and 15 of Bai et al.

    Args:
        queries: The projected queries, q.
        keys: The projected keys, k.
        vector: The weights v of the sum.
        shared: Whether each query and each key takes part in many pairs. A CPU then computes
            tanh(q + k) by fractions, as 1 - 2 / (1 + exp(2q) exp(2k)), which needs only one
            exponential for each query and each key. That is exact while q and k are within ±40,
            far past where tanh saturates. Even without `shared`, a CPU uses the fractions if there
            are many keys and a `vmap` over the queries shares them, as in teacher forcing.
    """
    may_be_shared = shared or len(keys) >= _MANY_KEYS
    if not (backend.current().tanh_by_fractions and may_be_shared):
        return _by_tanh(queries, keys, vector)
    method = _by_fractions if shared else _by_fractions_under_vmap
    # The exponentials need float32's range and precision.
    dtype = jnp.promote_types(vector.dtype, jnp.float32)
    scores = method(queries.astype(dtype), keys.astype(dtype), vector.astype(dtype))
    return scores.astype(vector.dtype)


def _by_tanh(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    """Return v · tanh(q + k) for each query and key, as the equation is written."""
    return jnp.tanh(queries[:, None] + keys) @ vector


class _Fraction(NamedTuple):
    """Quotients that have yet to be divided out."""

    numerator: Float[Array, "... width"]
    denominator: Float[Array, "q k width"]

    def plus(self, other: "_Fraction") -> "_Fraction":
        """Add two fractions over a common denominator, with no division."""
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return _Fraction(numerator, self.denominator * other.denominator)


@jax.custom_jvp
@jax.jit
def _by_fractions(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    """Return v · tanh(q + k) for each query and key, as sum(v) - 2 sum(v / (1 + exp(2q) exp(2k))).

    Two things make this fast on a CPU:

    - XLA would write all the `[q, k, d]` terms to memory before summing them. So the axis d is cut
      into slices, the slices are added elementwise, and only the narrow result is summed.
    - Division is slow. So the fractions of four slices are put over one denominator.
    """
    exp_queries = jnp.exp(2 * jnp.clip(queries, -_MAX_INPUT, _MAX_INPUT))
    exp_keys = jnp.exp(2 * jnp.clip(keys, -_MAX_INPUT, _MAX_INPUT))
    # Without the barrier, each pair would compute the exponentials anew.
    exp_queries, exp_keys = jax.lax.optimization_barrier((exp_queries, exp_keys))

    size = len(vector)
    width = _slice_width(size, len(queries), len(keys))
    # The last slice overlaps the one before it, since XLA would not vectorise a padded slice.
    starts = [min(start, size - width) for start in range(0, size, width)]
    # `weights` has `width` entries of v for each slice. Entries that the last slice repeats get the
    # weight 0, so that each counts once.
    weights = jax.lax.optimization_barrier(_weights_of_slices(vector, width))
    exp_queries, exp_keys = exp_queries[:, None], exp_keys[None]

    def fraction_of_slice(index: int) -> _Fraction:
        start = starts[index]
        query_factors = jax.lax.slice_in_dim(exp_queries, start, start + width, axis=-1)
        key_factors = jax.lax.slice_in_dim(exp_keys, start, start + width, axis=-1)
        denominator = 1 + query_factors * key_factors
        numerator = jax.lax.slice_in_dim(weights, index * width, (index + 1) * width)
        # The cap keeps the product of four denominators from overflowing.
        capped = jnp.where(denominator < _MAX_DENOMINATOR, denominator, _MAX_DENOMINATOR)
        return _Fraction(numerator, capped)

    def sum_of_slices(indices: range) -> _Fraction:
        if len(indices) == 1:
            return fraction_of_slice(indices[0])
        half = len(indices) // 2
        return sum_of_slices(indices[:half]).plus(sum_of_slices(indices[half:]))

    slices = range(len(starts))
    total: Array | int = 0
    for first in slices[::_FRACTIONS_PER_DIVISION]:
        fraction = sum_of_slices(slices[first : first + _FRACTIONS_PER_DIVISION])
        total = total + fraction.numerator / fraction.denominator
    # The product with a vector of twos sums over the slice's width, and doubles the sum.
    return vector.sum() - jnp.asarray(total) @ jnp.full(width, 2.0)


def _slice_width(size: int, query_count: int, key_count: int) -> int:
    """Return the width of the slices into which `_by_fractions` cuts an axis of `size` entries.

    More slices run faster but make a longer program, which pays only for many (query, key) pairs.
    The width is a whole number of SIMD vectors, unless one slice holds the whole axis.
    """
    has_many_pairs = query_count > 1 and query_count * key_count >= _MANY_PAIRS
    max_slices = _MANY_SLICES if has_many_pairs else _FEW_SLICES
    vectors_per_slice = math.ceil(size / (_LANES * max_slices))
    return min(size, _LANES * vectors_per_slice)


def _weights_of_slices(vector: Float[Array, " d"], width: int) -> Float[Array, " slices*width"]:
    """Cut a vector into slices of `width` entries, and return the slices end to end.

    The last slice ends where the vector does, and may overlap the slice before it. The entries
    that it repeats are set to 0, so that each entry counts once in a sum.
    """
    slice_count = math.ceil(len(vector) / width)
    zeros_for_overlap = np.zeros(slice_count * width - len(vector), vector.dtype)
    cut = (slice_count - 1) * width  # where the slice before the last ends
    return jnp.concatenate([vector[:cut], zeros_for_overlap, vector[cut:]])


@jax.custom_batching.custom_vmap
def _by_tanh_unless_shared(
    queries: Float[Array, "q d"], keys: Float[Array, "k d"], vector: Float[Array, " d"]
) -> Float[Array, "q k"]:
    """Return v · tanh(q + k) for each query and key.

    This wrapper exists for its `vmap` rule, `_choose_under_vmap`, which picks a faster method if
    the whole batch shares the keys.
    """
    return _by_tanh(queries, keys, vector)


@_by_tanh_unless_shared.def_vmap
def _choose_under_vmap(
    batch_size: int, is_batched: list[bool], *arrays: Array
) -> tuple[Array, bool]:
    """Return v · tanh(q + k) for a batch, by `_by_fractions` if several queries share the keys.

    This is a `custom_vmap` rule for the innermost `vmap`. The arrays are the queries, the keys and
    the vector. The True in the result tells JAX that the scores have a batch axis.
    """
    _, keys_are_batched, _ = is_batched
    keys_are_shared = not keys_are_batched and batch_size >= _SEVERAL_QUERIES
    method = _by_fractions if keys_are_shared else _by_tanh
    in_axes = [0 if batched else None for batched in is_batched]
    return jax.vmap(method, in_axes)(*arrays), True


_by_fractions_under_vmap = jax.custom_jvp(_by_tanh_unless_shared)

# The derivative of the fractions would overflow, so both take the derivative of tanh.
_by_fractions_under_vmap.defjvp(functools.partial(jax.jvp, _by_tanh))
_by_fractions.defjvp(functools.partial(jax.jvp, _by_tanh))
