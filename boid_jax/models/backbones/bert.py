"""BERT (Devlin et al. 2019) and its relatives, for one sequence. `BertShape` tells them apart."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import BertShape
from boid_jax.nn.layers import attend, dropout

BiasAt = Callable[[int | Int[Array, ""]], Float[Array, "#w w"]]
"""The attention mask as a bias, given the layer's depth."""
_MAX_DISTANCE = 128  # MPNet's bias is the same for all tokens that are further apart.


def at_every_depth(bias: Float[Array, "#w w"]) -> BiasAt:
    """Return the `bias_at` of a `Bert` whose layers all use the same attention bias."""
    return lambda depth: bias


class Linear(nn.Module):
    """A dense layer that multiplies in `dtype` and accumulates in 32 bits.

    Under `int8` it computes in float32 until `integers.quantise` has replaced its kernel. The
    weight `input_sizes` holds the root mean square of each input, which that step uses.
    """

    features: int
    dtype: str

    @nn.compact
    def __call__(
        self, x: Float[Array, "w k"], scaled_as: "Linear | None" = None
    ) -> Float[Array, "w n"]:
        """Return `x @ kernel + bias`.

        Once its kernel has been quantised, the layer multiplies in 8-bit integers. `scaled_as` is
        then another layer with the same input, whose input scales this one borrows, so that `x` is
        quantised only once.
        """
        if self.has_variable("params", "quantised"):
            # The module uses JAX's internals, so it is imported only where int8 needs it.
            from boid_jax.models.backbones import integers

            weights = self.variables["params"]
            smoothing = (scaled_as or self).variables["params"].get("smoothing")
            return integers.product(x, weights, smoothing) + weights["bias"]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.dtype == "int8":  # Quantising the kernel will need the typical size of each input.
            self.param("input_sizes", nn.initializers.ones, (len(kernel),))
        else:
            x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        return jnp.dot(x, kernel, preferred_element_type=jnp.float32) + bias


class BertLayer(nn.Module):
    """A post-norm transformer layer, with dropout at `rate`."""

    shape: BertShape
    rate: float
    dtype: str

    @nn.compact
    def __call__(
        self, x: Float[Array, "q h"], context: Float[Array, "w h"], bias: Float[Array, "... #q w"]
    ) -> Float[Array, "q h"]:
        """Return the next states of the tokens `x`, which attend to the tokens `context`.

        `x` is usually `context` itself. It is only some of its rows if no others are needed.
        """
        shape = self.shape
        size = shape.hidden_size
        dense = functools.partial(Linear, dtype=self.dtype)
        norm = functools.partial(nn.LayerNorm, shape.layer_norm_eps)

        key_layer = dense(size, name="key")
        keys = key_layer(context)
        values = dense(size, name="value")(context, scaled_as=key_layer)
        queries = dense(size, name="query")(x, scaled_as=key_layer)
        attended = dense(size, name="attended")(attend(queries, keys, values, bias, shape.heads))
        x = norm(name="attended_norm")(x + dropout(self, attended, self.rate))

        inner = nn.gelu(dense(shape.intermediate_size, name="inner")(x), shape.tanh_gelu)
        outer = dense(size, name="outer")(inner)
        return norm(name="outer_norm")(x + dropout(self, outer, self.rate))


class Bert(nn.Module):
    """The embeddings and layers. `rate` is the dropout, and `remat` recomputes to save memory."""

    shape: BertShape
    vocab_size: int
    rate: float = 0.0
    remat: bool = False
    dtype: str = "float32"

    def setup(self) -> None:
        shape = self.shape
        normal = nn.initializers.normal(0.02)
        width = shape.embedding_size or shape.hidden_size
        self.words = self.param("words", normal, (self.vocab_size, width))
        self.positions = self.param("positions", normal, (shape.positions, width))
        self.segments = self.param("segments", normal, (2, width))
        if shape.distance_buckets:
            self.distances = self.param("distances", normal, (shape.distance_buckets, shape.heads))
        self.norm = nn.LayerNorm(shape.layer_norm_eps)
        self.widen = nn.Dense(shape.hidden_size)
        self.pooler = nn.Dense(shape.hidden_size)
        layer = nn.remat(BertLayer) if self.remat else BertLayer
        count = 1 if shape.shared_layer else shape.layers
        self.layer = [layer(shape, self.rate, self.dtype) for _ in range(count)]

    def embed(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape e"]:
        """Look up word vectors."""
        return self.words[ids]

    def __call__(
        self,
        words: Float[Array, "w e"],
        positions: Int[Array, " w"],
        segments: Int[Array, " w"],
        bias_at: BiasAt,
    ) -> Float[Array, "w h"]:
        """Return the last layer's states, given the word vectors of `embed`.

        `bias_at(depth)` is the attention mask of the layer at that depth, as a bias.
        """
        return self._layers(words, positions, segments, bias_at, self.shape.layers)

    def last_layer_at(
        self,
        words: Float[Array, "w e"],
        positions: Int[Array, " w"],
        segments: Int[Array, " w"],
        bias: Float[Array, "w w"],
        wanted: Int[Array, " q"],
    ) -> tuple[Float[Array, "w h"], Float[Array, "q h"]]:
        """Run BERT, but compute its last layer only for the tokens at the indices `wanted`.

        Returns:
            Every token's state before the last layer, and the wanted tokens' states after it.
        """
        all_but_last = self.shape.layers - 1
        states = self._layers(words, positions, segments, at_every_depth(bias), all_but_last)
        # In the last layer, the wanted tokens attend to all the tokens.
        wanted_bias = bias[wanted] + self._distance_bias(positions[wanted], positions)
        return states, self.layer[-1](states[wanted], states, wanted_bias)

    def pool(self, first: Float[Array, "... h"]) -> Float[Array, "... h"]:
        """Apply BERT's pooler to the last state of `[CLS]`."""
        return jnp.tanh(self.pooler(first))

    def _layers(
        self, words: Array, positions: Array, segments: Array, bias_at: BiasAt, count: int
    ) -> Float[Array, "w h"]:
        """Run the first `count` layers. Positions past the pretrained range share the last one."""
        position_vectors = self.positions[jnp.minimum(positions, self.shape.positions - 1)]
        x = dropout(self, self.norm(words + position_vectors + self.segments[segments]), self.rate)
        if self.shape.embedding_size:
            x = self.widen(x)
        by_distance = self._distance_bias(positions, positions)

        def step(layer: BertLayer, x: Array, depth: int | Array) -> tuple[Array, None]:
            return layer(x, x, bias_at(depth) + by_distance), None

        if self.shape.shared_layer:  # As in ALBERT, one layer runs `count` times.
            splits: dict = {"params": False, "dropout": True}
            repeated = nn.scan(
                step,
                variable_broadcast="params",
                split_rngs=splits,
                # `init` needs this check, because that is when Flax creates the shared weights.
                # Later, the check would fail whenever an interceptor records the layers' inputs.
                check_constancy_invariants=self.is_initializing(),
            )
            x, _ = repeated(self.layer[0], x, jnp.arange(count))
            return x
        for depth, layer in enumerate(self.layer[:count]):
            x, _ = step(layer, x, depth)
        return x

    def _distance_bias(
        self, queries: Int[Array, " q"], keys: Int[Array, " w"]
    ) -> Float[Array, "heads q w"] | float:
        """Return MPNet's attention bias for queries and keys at these positions, or else 0.

        The first half of its buckets are for keys behind the query, and the rest for keys ahead.
        """
        if not self.shape.distance_buckets:
            return 0.0
        buckets_per_side = self.shape.distance_buckets // 2
        bucket_of_distance = jnp.asarray(_distance_buckets(buckets_per_side))
        offsets = keys - queries[:, None]
        distances = jnp.minimum(abs(offsets), _MAX_DISTANCE)
        bucket_within_side = bucket_of_distance[distances]
        is_ahead = offsets > 0
        first_bucket_of_side = buckets_per_side * is_ahead
        buckets = bucket_within_side + first_bucket_of_side  # [query, key]
        bias_of_bucket = self.distances.T  # [head, bucket]
        return bias_of_bucket[:, buckets]


def _distance_buckets(count: int) -> Int[np.ndarray, " distances"]:
    """Return which of `count` buckets holds each distance from 0 to `_MAX_DISTANCE`.

    Half of the buckets hold one short distance each. The rest widen geometrically.
    """
    distances = np.arange(_MAX_DISTANCE + 1)
    half = count // 2  # A distance below this is short, and has a bucket of its own.
    long_distances = np.maximum(distances, half)
    # On a log scale, this runs from 0 at the distance `half` to 1 at the greatest distance.
    progress = np.log2(long_distances / half) / np.log2(_MAX_DISTANCE / half)
    wide_buckets = half * (1 + progress)  # from `half` to twice that
    wide_buckets = np.minimum(wide_buckets, count - 1).astype(int)
    return np.where(distances < half, distances, wide_buckets)
