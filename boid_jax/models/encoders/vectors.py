"""The sentence encoder of a corpus that brings its own sentence vectors."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from boid_jax.models.base import Part
from boid_jax.models.records import Encoded, Tokens


class VectorEncoder(Part):
    """Projects the given vectors. A sentence's tokens are the bits of its vector's entries."""

    gives = ()

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Array | float = 0.0) -> Encoded:
        """Encode a paragraph whose token ids are the bits of each sentence's float32 vector."""
        mask = tokens.sizes > 0
        entry_indices = tokens.starts[:, None] + jnp.arange(self.spec.embedding_size)
        bits = jnp.asarray(tokens.ids, jnp.int32)[entry_indices]
        vectors = jnp.where(mask[:, None], jax.lax.bitcast_convert_type(bits, jnp.float32), 0)
        # This makes the entries about 1 in size, whatever their source.
        vectors = nn.RMSNorm(epsilon=1e-12, name="norm")(vectors + perturbation)
        vectors = nn.Dense(self.spec.hidden_size, name="resize")(self.drop(vectors))
        return Encoded(vectors, vectors, mask)
