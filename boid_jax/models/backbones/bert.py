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
        """Under `int8`, take the input scales of `scaled_as`, so that `x` is quantised once."""
        if self.has_variable("params", "quantised"):
            # This uses JAX's internals, so no other precision depends on it.
            from boid_jax.models.backbones import integers

            own = self.variables["params"]
            smoothing = (scaled_as or self).variables["params"].get("smoothing")
            return integers.product(x, own, smoothing) + own["bias"]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.dtype == "int8":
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
        """Update `x`, which is all of `context` or some rows of it."""
        shape, size = self.shape, self.shape.hidden_size
        dense = functools.partial(Linear, dtype=self.dtype)
        norm = functools.partial(nn.LayerNorm, shape.layer_norm_eps)
        key, value, query = (dense(size, name=name) for name in ("key", "value", "query"))
        keys, values = key(context), value(context, scaled_as=key)
        mixed = attend(query(x, scaled_as=key), keys, values, bias, shape.heads)
        mixed = dense(size, name="attended")(mixed)
        x = norm(name="attended_norm")(x + dropout(self, mixed, self.rate))
        inner = nn.gelu(dense(shape.intermediate_size, name="inner")(x), shape.tanh_gelu)
        return norm(name="outer_norm")(
            x + dropout(self, dense(size, name="outer")(inner), self.rate)
        )


class Bert(nn.Module):
    """The embeddings and layers. `rate` is the dropout, and `remat` recomputes to save memory."""

    shape: BertShape
    vocab_size: int
    rate: float = 0.0
    remat: bool = False
    dtype: str = "float32"

    def setup(self) -> None:
        shape, normal = self.shape, nn.initializers.normal(0.02)
        width = shape.embedding_size or shape.hidden_size
        self.words = self.param("words", normal, (self.vocab_size, width))
        self.positions = self.param("positions", normal, (shape.positions, width))
        self.segments = self.param("segments", normal, (2, width))
        if shape.distance_buckets:
            self.distances = self.param("distances", normal, (shape.distance_buckets, shape.heads))
        self.norm = nn.LayerNorm(shape.layer_norm_eps)
        self.widen, self.pooler = nn.Dense(shape.hidden_size), nn.Dense(shape.hidden_size)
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
        """Return the last layer's states, given the word vectors of `embed`."""
        return self._layers(words, positions, segments, bias_at, self.shape.layers)

    def last_layer_at(
        self,
        words: Float[Array, "w e"],
        positions: Int[Array, " w"],
        segments: Int[Array, " w"],
        bias: Float[Array, "w w"],
        rows: Int[Array, " q"],
    ) -> tuple[Float[Array, "w h"], Float[Array, "q h"]]:
        """Return the last layer's whole input, and its output at only the tokens `rows`."""
        x = self._layers(words, positions, segments, lambda _: bias, self.shape.layers - 1)
        bias = bias[rows] + self._distance_bias(positions[rows], positions)
        return x, self.layer[-1](x[rows], x, bias)

    def pool(self, first: Float[Array, "... h"]) -> Float[Array, "... h"]:
        """Apply BERT's pooler to the last state of `[CLS]`."""
        return jnp.tanh(self.pooler(first))

    def _layers(
        self, words: Array, positions: Array, segments: Array, bias_at: BiasAt, count: int
    ) -> Float[Array, "w h"]:
        """Run the first `count` layers. Positions past the pretrained range share the last one."""
        places = self.positions[jnp.minimum(positions, self.shape.positions - 1)]
        x = dropout(self, self.norm(words + places + self.segments[segments]), self.rate)
        if self.shape.embedding_size:
            x = self.widen(x)
        by_distance = self._distance_bias(positions, positions)

        def step(layer: BertLayer, x: Array, depth: int | Array) -> tuple[Array, None]:
            return layer(x, x, bias_at(depth) + by_distance), None

        if self.shape.shared_layer:
            splits: dict = {"params": False, "dropout": True}
            repeated = nn.scan(
                step,
                variable_broadcast="params",
                split_rngs=splits,
                # The check makes the weights. Later it would only refuse a layer that is watched.
                check_constancy_invariants=self.is_initializing(),
            )
            return repeated(self.layer[0], x, jnp.arange(count))[0]
        for depth, layer in enumerate(self.layer[:count]):
            x, _ = step(layer, x, depth)
        return x

    def _distance_bias(
        self, queries: Int[Array, " q"], keys: Int[Array, " w"]
    ) -> Float[Array, "heads q w"] | float:
        """MPNet's relative position bias: a bucket per short distance, then wider ones to 128."""
        if not self.shape.distance_buckets:
            return 0.0
        side, gaps = self.shape.distance_buckets // 2, np.arange(129)
        exact = side // 2
        wide = exact * (1 + np.log2(np.maximum(gaps, exact) / exact) / np.log2(128 / exact))
        table = jnp.asarray(np.where(gaps < exact, gaps, np.minimum(wide, side - 1).astype(int)))
        ahead = keys - queries[:, None]
        buckets = table[jnp.minimum(abs(ahead), 128)] + side * (ahead > 0)
        return self.distances.T[:, buckets]
