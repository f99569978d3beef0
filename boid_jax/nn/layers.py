"""Small pieces that several encoders and decoders share."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype
from jaxtyping import Array, Bool, Float, Int, PyTree

_MAX_QUERIES_AT_ONCE = 512  # Attention takes more queries than this in blocks.
_QUERIES_PER_BLOCK = 128
_MASKED = -1e9  # the logit of what a softmax is to ignore
_SINUSOID_BASE = 200.0  # The slowest sinusoid turns by about 1 / this for each position.


def matrix(
    module: nn.Module, name: str, *shape: int, gain: float = 1.0, dtype: Dtype = float
) -> Array:
    """Create a weight in a module as a plain array, with deviation `gain / sqrt(shape[0])`."""
    deviation = gain * shape[0] ** -0.5
    return module.param(name, nn.initializers.normal(deviation), shape, dtype)


def dropout(module: nn.Module, x: Array, rate: float) -> Array:
    """Apply dropout if the module was given a `dropout` key."""
    if not rate or not module.has_rng("dropout"):
        return x
    is_dropped = jax.random.bernoulli(module.make_rng("dropout"), rate, x.shape)
    return jnp.where(is_dropped, 0, x / (1 - rate))


def masked_softmax(
    logits: Float[Array, "... m"], mask: Bool[Array, "... m"]
) -> Float[Array, "... m"]:
    """Take a softmax over the entries where `mask` is true. A row with none is all zero."""
    logits = jnp.where(mask, logits, _masked_logit(logits.dtype))
    return jnp.where(mask, nn.softmax(logits), 0)


def masked_mean(x: Float[Array, "m d"], mask: Bool[Array, "... m"]) -> Float[Array, "... d"]:
    """Average the rows of `x` that each mask selects. The mean of no rows is zero."""
    weights = mask.astype(x.dtype)
    return weights @ x / jnp.maximum(weights.sum(-1, keepdims=True), 1)


def distinct_pairs(mask: Bool[Array, " n"]) -> Bool[Array, "n n"]:
    """Return whether i and j are two different items, both of which `mask` marks as real."""
    return mask[:, None] & mask & ~jnp.eye(len(mask), dtype=bool)


@functools.partial(jax.jit, static_argnums=4)
def attend(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    values: Float[Array, "k d"],
    bias: Float[Array, "#q k"],
    heads: int,
) -> Float[Array, "q d"]:
    """Return multi-head scaled dot-product attention, with `bias` added to the logits."""
    if len(queries) > _MAX_QUERIES_AT_ONCE:
        return _attend_in_blocks(queries, keys, values, bias, heads)

    def split_heads(x: Float[Array, "rows d"]) -> Float[Array, "heads rows head_size"]:
        return x.reshape(len(x), heads, -1).swapaxes(0, 1)

    q, k, v = split_heads(queries), split_heads(keys), split_heads(values)
    # The floor keeps a mask's bias finite when it is cast to a narrow type.
    bias = jnp.maximum(bias, _masked_logit(q.dtype)).astype(q.dtype)
    scale = q.shape[-1] ** -0.5
    logits = (q * scale) @ k.swapaxes(1, 2) + bias
    # This is a softmax whose division comes after the product with the values.
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    attended = weights @ v / weights.sum(-1, keepdims=True)
    return attended.swapaxes(0, 1).reshape(queries.shape)


def _attend_in_blocks(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    values: Float[Array, "k d"],
    bias: Float[Array, "#q k"],
    heads: int,
) -> Float[Array, "q d"]:
    """Return what `attend` does, computed for one block of queries at a time to bound memory."""
    count = len(queries)
    bias_differs_by_query = bias.ndim > 1 and bias.shape[-2] > 1

    @jax.checkpoint
    def attend_block(rows: Int[Array, " block"]) -> Float[Array, "block d"]:
        block_bias = bias[..., rows, :] if bias_differs_by_query else bias
        return attend(queries[rows], keys, values, block_bias, heads)

    # The last query is repeated to fill the last block.
    padding = -count % _QUERIES_PER_BLOCK
    rows = np.minimum(np.arange(count + padding), count - 1)
    attended = jax.lax.map(attend_block, rows.reshape(-1, _QUERIES_PER_BLOCK))
    return attended.reshape(count + padding, -1)[:count]


def mask_bias(mask: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Turn a mask into a bias to add to logits."""
    return jnp.where(mask, 0.0, _MASKED)


def _masked_logit(dtype: Dtype) -> float:
    """Return a very low logit for masked entries, which stays finite in this type.

    It is at most half of the way to the type's minimum, so that a real logit can be added to it.
    With an infinite logit, a row in which everything is masked would give NaN.
    """
    return max(_MASKED, float(jnp.finfo(dtype).min) / 2)


def sinusoids(positions: Int[Array, "*shape"], size: int) -> Float[Array, "*shape size"]:
    """Return the Transformer's position embeddings: a sine and a cosine at each of many rates."""
    index = np.arange(size)
    even_index = index // 2 * 2
    rates = _SINUSOID_BASE ** (-even_index / size)
    phases = index % 2 * np.pi / 2  # The odd entries are the cosines.
    return jnp.sin(positions[..., None] * rates + phases)


def map_rows(function: Callable[..., PyTree], *batch: PyTree) -> PyTree:
    """Return `jax.vmap(function)(*batch)`. A batch of one skips the `vmap`, which traces slowly."""
    batch_size = len(jax.tree.leaves(batch)[0])
    if batch_size > 1:
        return jax.vmap(function)(*batch)
    row = jax.tree.map(lambda x: x[0], batch)
    return jax.tree.map(lambda x: x[None], function(*row))
