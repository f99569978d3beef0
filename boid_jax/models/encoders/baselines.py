"""A reconstruction of Seq2Seq (Li and Jurafsky 2017), with its mutual-information score."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.special import digamma
from jaxtyping import Array, Float, Int

from boid_jax.models.base import Part
from boid_jax.models.encoders.bert import BertEncoder
from boid_jax.models.encoders.paragraph import KeyedAttentionContext
from boid_jax.models.encoders.words import Lstm
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn import SelfAttention
from boid_jax.nn.layers import mask_bias, masked_mean


class _Generator(NamedTuple):
    """A paragraph, and the LSTM that generates its sentences from context vectors.

    Attributes:
        paragraph: The encoded sentences.
        onward: Each sentence as the context of the next one.
        back: Each sentence as the context of the one before.
        likelihoods: Each sentence's mean log probability per word, given a context for each.
    """

    paragraph: Encoded
    onward: Float[Array, "n d"]
    back: Float[Array, "n d"]
    likelihoods: Callable[[Float[Array, "n d"]], Float[Array, " n"]]


class Seq2SeqEncoder(Lstm):
    """An LSTM generates a sentence from a neighbour's vector, or from zeros as a language model."""

    gives = ("follows",)
    needs = ("no_stop",)
    costs_by_token = False

    def __call__(  # type: ignore[override]
        self, tokens: Tokens, perturbation: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """A pair (a, b) scores log p(b|a) / |b| + log p(a|b) / |a|, less the language model's."""
        paragraph, onward, back, likelihoods = self._generator(tokens, perturbation)
        contexts = jnp.concatenate([onward, back, jnp.zeros_like(back[:1])])
        table = jax.lax.map(lambda x: likelihoods(jnp.broadcast_to(x, back.shape)), contexts)
        after, before = jnp.split(table[:-1] - table[-1], 2)
        return paragraph._replace(follows=after + before.T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        paragraph, onward, back, likelihoods = self._generator(tokens)
        places, mask = jnp.argsort(order), paragraph.mask
        total = likelihoods(jnp.zeros_like(back)) @ mask
        for contexts, neighbours in ((onward, places - 1), (back, places + 1)):
            exists = mask & (neighbours >= 0) & (neighbours < mask.sum())
            total += likelihoods(contexts[order[neighbours]]) @ exists
        return -total / jnp.maximum(mask.sum(), 1)

    @nn.compact
    def _generator(self, tokens: Tokens, perturbation: Array | float = 0.0) -> _Generator:
        spec, paragraph = self.spec, super().__call__(tokens, perturbation)
        table: Array = self.get_variable("params", "words")
        size = spec.encoder_size
        onward, back = jnp.split(nn.Dense(2 * size, name="hints")(paragraph.sentences), 2, -1)
        lstm = self.lstm("writer_", spec.embedding_size + size, size)
        output = self.matrix("output", size, spec.embedding_size)
        bias = self.param("word_bias", nn.initializers.zeros, (spec.vocab_size,))
        opens = jnp.arange(len(tokens.ids)) == tokens.starts[tokens.owners]
        previous = self.drop(jnp.where(opens[:, None], 0, jnp.roll(table[tokens.ids], 1, 0)))
        kept = self.drop(jnp.ones((len(opens), size)))

        def likelihoods(contexts: Float[Array, "n d"]) -> Float[Array, " n"]:
            states = kept * lstm(jnp.concatenate([previous, contexts[tokens.owners]], -1), opens)
            vectors = states @ output
            chosen = (vectors * table[tokens.ids]).sum(-1) + bias[tokens.ids]
            log_probs = chosen - jax.nn.logsumexp(vectors @ table.T + bias, -1)
            return masked_mean(log_probs[:, None], tokens.members)[:, 0]

        return _Generator(paragraph, onward, back, likelihoods)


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
