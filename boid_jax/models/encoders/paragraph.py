"""Paragraph encoders: eq. 3 of Bai et al. Each gives the decoder its start state."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from boid_jax.models.layers import Part, attend, mask_bias, masked_mean, masked_softmax
from boid_jax.models.records import Encoded
from boid_jax.models.recurrence import lstm_cell


class NoContext(Part):
    """No paragraph encoder, as in the RNN Decoder: the decoder starts from zero."""

    gives = ("start",)

    def __call__(self, paragraph: Encoded) -> Encoded:
        return paragraph._replace(start=jnp.zeros(self.spec.hidden_size))


class LstmContext(Part):
    """Eq. 6 of Gong et al.: an LSTM reads the sentences in turn, and its states are the keys."""

    gives = ("start",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        count, width = paragraph.sentences.shape
        lstm = self.lstm("", width, self.spec.hidden_size)
        states = lstm(paragraph.sentences, jnp.zeros(count, bool))
        return paragraph._replace(keys=states, start=states[paragraph.mask.sum() - 1])


class SetContext(Part):
    """V-LSTM+PtrNet's encoder: an LSTM attends to the set of sentences `reads` times."""

    gives = ("start",)

    reads: int = 10

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        size, sentences = self.spec.hidden_size, paragraph.sentences
        keys = nn.Dense(size, name="keys")(sentences) * size**-0.5
        weights = self.matrix("cell", 2 * size, 4 * size)

        def read(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            hidden, cell = state
            summary = masked_softmax(keys @ hidden, paragraph.mask) @ sentences
            return lstm_cell(jnp.concatenate([summary, hidden]) @ weights, cell), None

        (start, _), _ = jax.lax.scan(read, (jnp.zeros(size), jnp.zeros(size)), length=self.reads)
        return paragraph._replace(start=start)


class SelfAttention(Part):
    """Pre-norm self-attention blocks with no positions, and so blind to the input's order."""

    @nn.compact
    def __call__(self, x: Float[Array, "n d"], mask: Bool[Array, " n"]) -> Float[Array, "n d"]:
        size = self.spec.hidden_size
        for _ in range(self.spec.layers):
            queries, keys, values = jnp.split(nn.Dense(3 * size)(nn.LayerNorm()(x)), 3, axis=-1)
            mixed = attend(queries, keys, values, mask_bias(mask), self.spec.heads)
            x += self.drop(nn.Dense(size)(mixed))
            inner = nn.relu(nn.Dense(2 * size)(nn.LayerNorm()(x)))
            x += self.drop(nn.Dense(size)(inner))
        return nn.LayerNorm()(x)


class AttentionContext(Part):
    """ATTNet's encoder: the decoder starts from the mean of the self-attended sentences."""

    gives = ("start",)
    needs = ("heads",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        attended = SelfAttention(self.spec, name="blocks")(paragraph.sentences, paragraph.mask)
        return paragraph._replace(start=masked_mean(attended, paragraph.mask))


class KeyedAttentionContext(Part):
    """BERSON's encoder: as ATTNet's, but a key joins a sentence before and after attention."""

    gives = ("start",)
    needs = ("heads",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        attended = SelfAttention(self.spec, name="blocks")(paragraph.keys, paragraph.mask)
        keys = nn.Dense(self.spec.hidden_size, name="keys")(
            jnp.concatenate([paragraph.sentences, attended], -1)
        )
        return paragraph._replace(keys=keys, start=masked_mean(attended, paragraph.mask))
