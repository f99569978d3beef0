"""A reconstruction of the encoder of TGCM (Oh et al. 2019): self-attention, guided by topics."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.special import digamma
from jaxtyping import Array, Float

from boid_jax.models.base import Part
from boid_jax.models.encoders.paragraph import KeyedAttentionContext
from boid_jax.models.records import Encoded, Tokens


class Topics(Part):
    """LDA's variational E-step, with a topic model that is fitted before training and then fixed.

    `topic_words` is exp E[log p(word | topic)]; its rows are zero for stop words.
    """

    fixed = True

    iterations: int = 20

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "n topics"]:
        count = self.spec.topics
        table = self.param("topic_words", nn.initializers.uniform(1), (self.spec.vocab_size, count))
        words, members = jax.lax.stop_gradient(table)[tokens.ids], tokens.members.astype(float)

        def refine(topics: Float[Array, "n topics"], _: None) -> tuple[Array, None]:
            shares = words * (members.T @ jnp.exp(digamma(topics)))
            shares /= jnp.maximum(shares.sum(-1, keepdims=True), 1e-30)
            return 1 / count + members @ shares, None

        return jax.lax.scan(refine, jnp.ones((len(members), count)), length=self.iterations)[0]


def profile(topics: Float[Array, "... topics"]) -> Float[Array, "... topics"]:
    """Word counts by topic as a unit vector, so that a dot product is the Bhattacharyya overlap."""
    return jnp.sqrt((topics + 1e-6) / (topics + 1e-6).sum(-1, keepdims=True))


class TopicContext(Part):
    """Self-attention over the sentences, each joined by its own topics and the paragraph's."""

    gives = ("start",)
    needs = ("topics", "heads")

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        assert paragraph.topics is not None
        whole = jnp.broadcast_to(paragraph.mask @ paragraph.topics, paragraph.topics.shape)
        topics = jnp.concatenate([profile(paragraph.topics), profile(whole)], -1)
        guide = self.drop(nn.Dense(self.spec.hidden_size, name="topics")(topics))
        guided = paragraph._replace(keys=paragraph.keys + 0.3 * guide)
        return KeyedAttentionContext(self.spec, name="attention")(guided)
