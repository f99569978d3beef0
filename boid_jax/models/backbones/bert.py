"""BERT (Devlin et al. 2019), for one sequence. It takes its attention mask as a bias by layer."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import BertShape
from boid_jax.models.layers import attend, dropout


class BertLayer(nn.Module):
    shape: BertShape
    rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "w h"], bias: Float[Array, "#w w"]) -> Float[Array, "w h"]:
        size, epsilon = self.shape.hidden_size, self.shape.layer_norm_eps
        queries, keys, values = (nn.Dense(size, name=name)(x) for name in ("query", "key", "value"))
        mixed = nn.Dense(size, name="attended")(
            attend(queries, keys, values, bias, self.shape.heads)
        )
        x = nn.LayerNorm(epsilon, name="attended_norm")(x + dropout(self, mixed, self.rate))
        inner = nn.gelu(nn.Dense(self.shape.intermediate_size, name="inner")(x), approximate=False)
        outer = nn.Dense(size, name="outer")(inner)
        return nn.LayerNorm(epsilon, name="outer_norm")(x + dropout(self, outer, self.rate))


class Bert(nn.Module):
    shape: BertShape
    vocab_size: int
    rate: float = 0.0
    remat: bool = False

    def setup(self) -> None:
        shape, normal = self.shape, nn.initializers.normal(0.02)
        self.words = self.param("words", normal, (self.vocab_size, shape.hidden_size))
        self.positions = self.param("positions", normal, (shape.positions, shape.hidden_size))
        self.segments = self.param("segments", normal, (2, shape.hidden_size))
        self.norm = nn.LayerNorm(shape.layer_norm_eps)
        layer = nn.remat(BertLayer) if self.remat else BertLayer
        self.layer = [layer(shape, self.rate) for _ in range(shape.layers)]

    def embed(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape h"]:
        return self.words[ids]

    def __call__(
        self,
        words: Float[Array, "w h"],
        positions: Int[Array, " w"],
        segments: Int[Array, " w"],
        bias_at: Callable[[int], Float[Array, "#w w"]],
    ) -> Float[Array, "w h"]:
        """Positions past the pretrained range share the last one."""
        places = self.positions[jnp.minimum(positions, self.shape.positions - 1)]
        x = dropout(self, self.norm(words + places + self.segments[segments]), self.rate)
        for depth, layer in enumerate(self.layer):
            x = layer(x, bias_at(depth))
        return x
