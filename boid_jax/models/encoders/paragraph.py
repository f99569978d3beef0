"""Paragraph encoders: eq. 3 of Bai et al. Each gives the decoder its start state."""

import flax.linen as nn
import jax.numpy as jnp

from boid_jax.config.spec import ModelSpec
from boid_jax.models.base import Part
from boid_jax.models.records import Encoded
from boid_jax.nn import paragraphs
from boid_jax.nn.layers import masked_mean


class NoContext(Part):
    """No paragraph encoder, as in the RNN Decoder: the decoder starts from zero."""

    gives = ("start",)

    def __call__(self, paragraph: Encoded) -> Encoded:
        return paragraph._replace(start=jnp.zeros(self.spec.hidden_size))


class SequenceContext(Part):
    """Eq. 6 of Gong et al.: an LSTM reads the sentences in turn, and its states are the keys."""

    gives = ("start",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        lstm = self.adopt(paragraphs.LstmContext(self.spec.hidden_size))
        states = lstm(paragraph.sentences)
        last_sentence = paragraph.mask.sum() - 1
        return paragraph._replace(keys=states, start=states[last_sentence])


class SetSummaryContext(Part):
    """V-LSTM+PtrNet's encoder: an LSTM attends to the set of sentences."""

    gives = ("start",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        start = self.adopt(paragraphs.SetContext())(paragraph.sentences, paragraph.mask)
        return paragraph._replace(start=start)


def _self_attention(spec: ModelSpec) -> paragraphs.SelfAttention:
    """Return the self-attention blocks that a spec describes."""
    return paragraphs.SelfAttention(spec.layers, spec.heads, spec.dropout, name="blocks")


class AttentionContext(Part):
    """ATTNet's encoder: the decoder starts from the mean of the self-attended sentences."""

    gives = ("start",)
    needs = ("heads",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        attended = _self_attention(self.spec)(paragraph.sentences, paragraph.mask)
        return paragraph._replace(start=masked_mean(attended, paragraph.mask))


class KeyedAttentionContext(Part):
    """BERSON's encoder: as ATTNet's, but a key joins a sentence before and after attention."""

    gives = ("start",)
    needs = ("heads",)

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        attended = _self_attention(self.spec)(paragraph.keys, paragraph.mask)
        joined = jnp.concatenate([paragraph.sentences, attended], -1)
        keys = nn.Dense(self.spec.hidden_size, name="keys")(joined)
        return paragraph._replace(keys=keys, start=masked_mean(attended, paragraph.mask))
