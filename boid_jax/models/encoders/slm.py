"""A reconstruction of SLM (Golestani et al. 2021), a language model over sentence vectors."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn import SelfAttention
from boid_jax.nn.layers import mask_bias, masked_mean

_SHARPNESS = 10.0  # of the softmax over cosines


def _unit(x: Float[Array, "n h"]) -> Float[Array, "n h"]:
    return x / jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class SlmEncoder(BertEncoder):
    """A Universal Transformer, one block run `layers` times, predicts each next vector."""

    gives = ("follows",)
    needs = ("pretrained", "heads", "no_stop")
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        spec, mask, vectors = self.spec, tokens.sizes > 0, self.sentence_bert(tokens, perturbation)
        x = nn.Dense(spec.hidden_size, name="resize")(self.drop(nn.standardize(vectors)))
        block = SelfAttention(1, spec.heads, spec.dropout, name="block")
        for _ in range(spec.layers):
            x = block(x, mask)
        predicted = nn.Dense(vectors.shape[-1], name="next")(x)
        return Encoded(x, x, mask, follows=_unit(predicted) @ _unit(vectors).T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        """A softmax is to pick each adjacent pair from among the paragraph's other pairs."""
        paragraph = self(tokens)
        assert paragraph.follows is not None
        mask = paragraph.mask
        logits, steps = _SHARPNESS * paragraph.follows[order][:, order], jnp.arange(len(mask))
        gaps = steps - steps[:, None]
        rivals = nn.logsumexp(logits + mask_bias(mask[:, None] & mask & (gaps != 0) & (gaps != 1)))
        losses = nn.softplus(rivals - jnp.diagonal(logits, 1))
        return jnp.where(mask[1:], losses, 0).sum() / jnp.maximum(mask.sum() - 1, 1)

    @nn.compact
    def sentence_bert(self, tokens: Tokens, perturbation: Array | float) -> Float[Array, "n h"]:
        """The mean over `[CLS] sentence [SEP]`, with each sentence encoded on its own."""
        bert, count = self.make_bert(), len(tokens.sizes)
        marked = Tokens(jnp.pad(tokens.ids, (0, 2 * count)), tokens.sizes + 2 * (tokens.sizes > 0))
        places, owners = jnp.arange(len(marked.ids)), marked.owners
        positions, (opening, closing) = places - marked.starts[owners], self.markers(bert)
        words = (bert.embed(tokens.ids) + perturbation)[places - 2 * owners - 1]
        words = jnp.where(positions[:, None] == 0, opening, words)
        words = jnp.where((positions == marked.sizes[owners] - 1)[:, None], closing, words)
        apart = mask_bias(owners[:, None] == owners)
        states = bert(words, positions, jnp.zeros_like(owners), lambda _: apart)
        return masked_mean(states, marked.members)
