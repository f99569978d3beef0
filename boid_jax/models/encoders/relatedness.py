"""How much each sentence's words have in common with the rest of its paragraph.

An LSTM that reads one sentence at a time is slow to learn this, and it gives an intruder away.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from boid_jax.models.base import Part
from boid_jax.models.records import Tokens
from boid_jax.nn.layers import masked_mean, masked_softmax

_VIEWS = 2  # ways to weigh the words
_GAIN = 4.0  # Cosines differ by tenths, and the sentence vectors that they join by more.


def _unit(x: Float[Array, "... e"]) -> Float[Array, "... e"]:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-6)


class Relatedness(Part):
    """Cosines of words and of topics, against the paragraph's mean. The words' weights learn."""

    @nn.compact
    def __call__(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n d"]:
        members, owners, mask = tokens.members, tokens.owners, tokens.sizes > 0
        logits = nn.Dense(_VIEWS, name="weights")(nn.relu(nn.Dense(32, name="traits")(words)))
        weights = masked_softmax(logits.T[:, None], members)  # [view, sentence, word]

        elsewhere = (owners[:, None] != owners) & members.any(0)
        closest = jnp.where(elsewhere, _unit(words) @ _unit(words).T, 0).max(1)
        topics = _unit(weights @ words)
        rest = _unit(topics.sum(1, keepdims=True) - topics)
        cosines = jnp.concatenate([weights @ closest**2, (topics * rest).sum(-1)]).T
        size = jnp.log1p(tokens.sizes)[:, None] / 4
        found = jnp.concatenate([cosines, cosines - masked_mean(cosines, mask), size], -1)
        return nn.Dense(self.spec.hidden_size, name="vectors")(_GAIN * found)
