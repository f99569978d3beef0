"""The encoders of three baselines, each reconstructed from its paper's outline.

They are Seq2Seq (Li and Jurafsky 2017), SLM (Golestani et al. 2021) and TGCM (Oh et al. 2019).
"""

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
from boid_jax.models.encoders.words import LstmEncoder
from boid_jax.models.records import Encoded, Tokens
from boid_jax.nn import SelfAttention
from boid_jax.nn.layers import mask_bias, masked_mean

TOPIC_SCALE = 0.3
"""The weight of the topics' vector, where TGCM adds it to a sentence's."""
_SHARPNESS = 10.0  # of SLM's softmax over cosines


class _Generator(NamedTuple):
    """A paragraph, and the LSTM that generates its sentences from context vectors.

    Attributes:
        paragraph: The encoded sentences.
        onward: Each sentence as the context of the next sentence.
        back: Each sentence as the context of the sentence before.
        likelihoods: Each sentence's mean log probability per word, given a context for each.
    """

    paragraph: Encoded
    onward: Float[Array, "n d"]
    back: Float[Array, "n d"]
    likelihoods: Callable[[Float[Array, "n d"]], Float[Array, " n"]]


class Seq2SeqEncoder(LstmEncoder):
    """Seq2Seq: an LSTM generates a sentence from a neighbour's vector.

    From a vector of zeros, the same LSTM is a plain language model.
    """

    gives = ("follows",)
    needs = ("no_stop",)
    costs_by_token = False

    def __call__(  # type: ignore[override]
        self, tokens: Tokens, perturbation: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """Encode a paragraph, and score each pair of its sentences by mutual information.

        A pair (a, b) scores log p(b|a) / |b| + log p(a|b) / |a|, less the language model's terms.
        """
        paragraph, onward, back, likelihoods = self._generator(tokens, perturbation)

        def likelihoods_given(context: Float[Array, " d"]) -> Float[Array, " n"]:
            return likelihoods(jnp.broadcast_to(context, back.shape))

        no_context = jnp.zeros_like(back[:1])
        table = jax.lax.map(likelihoods_given, jnp.concatenate([onward, back, no_context]))
        gains = table[:-1] - table[-1]  # [context, generated sentence], over the language model
        as_next, as_previous = jnp.split(gains, 2)
        return paragraph._replace(follows=as_next + as_previous.T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        """Return the loss of generating each sentence from no context, and from each neighbour."""
        paragraph, onward, back, likelihoods = self._generator(tokens)
        mask = paragraph.mask
        positions = jnp.argsort(order)  # each sentence's true position
        total = likelihoods(jnp.zeros_like(back)) @ mask
        # A sentence is generated from its predecessor's `onward`, and from its successor's `back`.
        for contexts, neighbour_positions in ((onward, positions - 1), (back, positions + 1)):
            has_neighbour = mask & (neighbour_positions >= 0) & (neighbour_positions < mask.sum())
            neighbours = order[neighbour_positions]
            total += likelihoods(contexts[neighbours]) @ has_neighbour
        return -total / jnp.maximum(mask.sum(), 1)

    @nn.compact
    def _generator(self, tokens: Tokens, perturbation: Array | float = 0.0) -> _Generator:
        """Encode the sentences, and create the LSTM that generates them."""
        spec = self.spec
        size = spec.encoder_size
        paragraph = super().__call__(tokens, perturbation)
        onward, back = jnp.split(nn.Dense(2 * size, name="hints")(paragraph.sentences), 2, -1)
        lstm = self.lstm("writer_", spec.embedding_size + size, size)
        output = self.matrix("output", size, spec.embedding_size)
        # The encoder's word vectors are also the generator's inputs, and its output weights.
        table: Array = self.get_variable("params", "words")
        bias = self.param("word_bias", nn.initializers.zeros, (spec.vocab_size,))

        is_first_word = jnp.arange(len(tokens.ids)) == tokens.starts[tokens.owners]
        previous_words = jnp.roll(table[tokens.ids], 1, 0)
        previous_words = self.drop(jnp.where(is_first_word[:, None], 0, previous_words))
        # The mask is drawn here, since `likelihoods` may run in a scan, where Flax gives no keys.
        dropout_mask = self.drop(jnp.ones((len(tokens.ids), size)))

        def likelihoods(contexts: Float[Array, "n d"]) -> Float[Array, " n"]:
            inputs = jnp.concatenate([previous_words, contexts[tokens.owners]], -1)
            states = dropout_mask * lstm(inputs, is_first_word)
            predicted = states @ output
            true_logits = (predicted * table[tokens.ids]).sum(-1) + bias[tokens.ids]
            log_probs = true_logits - jax.nn.logsumexp(predicted @ table.T + bias, -1)
            return masked_mean(log_probs[:, None], tokens.members)[:, 0]

        return _Generator(paragraph, onward, back, likelihoods)


class SlmEncoder(BertEncoder):
    """SLM: a language model over sentence vectors, which predicts each next sentence's vector.

    It is a Universal Transformer: one block that runs `spec.layers` times.
    """

    gives = ("follows",)
    needs = ("pretrained", "heads", "no_stop")
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        """Encode a paragraph. A pair (a, b) scores the cosine of b with what a predicts."""
        spec = self.spec
        mask = tokens.sizes > 0
        vectors = self.sentence_bert(tokens, perturbation)
        x = nn.Dense(spec.hidden_size, name="resize")(self.drop(nn.standardize(vectors)))
        block = SelfAttention(1, spec.heads, spec.dropout, name="block")
        for _ in range(spec.layers):
            x = block(x, mask)
        predicted = nn.Dense(vectors.shape[-1], name="next")(x)
        return Encoded(x, x, mask, follows=_unit_rows(predicted) @ _unit_rows(vectors).T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        """Return the mean cross-entropy of picking each adjacent pair from the non-adjacent."""
        paragraph = self(tokens)
        assert paragraph.follows is not None
        mask = paragraph.mask
        # Rows and columns are in the true order, so the adjacent pairs lie just above the diagonal.
        logits = _SHARPNESS * paragraph.follows[order][:, order]
        places = jnp.arange(len(mask))
        gaps = places - places[:, None]
        is_wrong_pair = mask[:, None] & mask & (gaps != 0) & (gaps != 1)
        wrong_pairs_logit = nn.logsumexp(logits + mask_bias(is_wrong_pair))  # one for them all
        # This is -log softmax of each adjacent pair, among itself and all the wrong pairs.
        losses = nn.softplus(wrong_pairs_logit - jnp.diagonal(logits, 1))
        return jnp.where(mask[1:], losses, 0).sum() / jnp.maximum(mask.sum() - 1, 1)

    @nn.compact
    def sentence_bert(self, tokens: Tokens, perturbation: Array | float) -> Float[Array, "n h"]:
        """Return Sentence-BERT's vectors: the mean of the states of `[CLS] sentence [SEP]`.

        All sentences go through BERT in one row, and each attends only to itself.
        """
        bert = self.make_bert()
        cls, sep = self.markers(bert)
        # The layout in which each real sentence is two tokens longer. Only its sizes are used.
        room_for_markers = jnp.pad(tokens.ids, (0, 2 * len(tokens.sizes)))
        marked = Tokens(room_for_markers, tokens.sizes + 2 * (tokens.sizes > 0))
        owners = marked.owners
        places = jnp.arange(len(marked.ids))
        positions = places - marked.starts[owners]

        # Ahead of a word are two markers for each earlier sentence, and its own [CLS].
        unmarked_places = places - 2 * owners - 1
        words = (bert.embed(tokens.ids) + perturbation)[unmarked_places]
        words = jnp.where(positions[:, None] == 0, cls, words)
        is_last = positions == marked.sizes[owners] - 1
        words = jnp.where(is_last[:, None], sep, words)

        within_sentences = mask_bias(owners[:, None] == owners)
        segments = jnp.zeros_like(owners)
        states = bert(words, positions, segments, lambda _: within_sentences)
        return masked_mean(states, marked.members)


def _unit_rows(x: Float[Array, "n h"]) -> Float[Array, "n h"]:
    """Scale each row to length 1. A row of zeros stays zero."""
    return x / jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class Topics(Part):
    """LDA's variational E-step, with a topic model that is fitted before training and then fixed.

    `topic_words` is exp E[log p(word | topic)]; its rows are zero for stop words.
    """

    fixed = True

    iterations: int = 20

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "n topics"]:
        """Return each sentence's expected number of words from each topic, plus the prior's."""
        topic_count = self.spec.topics
        shape = (self.spec.vocab_size, topic_count)
        table = self.param("topic_words", nn.initializers.uniform(1), shape)
        word_likelihoods = jax.lax.stop_gradient(table)[tokens.ids]
        members = tokens.members.astype(float)
        prior = 1 / topic_count

        def refine(topics: Float[Array, "n topics"], _: None) -> tuple[Array, None]:
            # Each word is shared out among the topics, by its own likelihood and its sentence's.
            # exp(digamma) is exp E[log p(topic | sentence)], up to a factor that then cancels.
            shares = word_likelihoods * (members.T @ jnp.exp(digamma(topics)))
            shares /= jnp.maximum(shares.sum(-1, keepdims=True), 1e-30)
            return prior + members @ shares, None

        uniform = jnp.ones((len(members), topic_count))
        topics, _ = jax.lax.scan(refine, uniform, length=self.iterations)
        return topics


def topic_profile(topics: Float[Array, "... topics"]) -> Float[Array, "... topics"]:
    """Turn word counts by topic into a unit vector: the square root of each topic's share.

    The dot product of two profiles is the Bhattacharyya overlap of their topics.
    """
    smoothed = topics + 1e-6
    return jnp.sqrt(smoothed / smoothed.sum(-1, keepdims=True))


class TopicContext(Part):
    """TGCM's paragraph encoder: self-attention, guided by the sentences' and paragraph's topics."""

    gives = ("start",)
    needs = ("topics", "heads")

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Encoded:
        assert paragraph.topics is not None
        whole = jnp.broadcast_to(paragraph.mask @ paragraph.topics, paragraph.topics.shape)
        profiles = jnp.concatenate([topic_profile(paragraph.topics), topic_profile(whole)], -1)
        guide = self.drop(nn.Dense(self.spec.hidden_size, name="topics")(profiles))
        guided = paragraph._replace(keys=paragraph.keys + TOPIC_SCALE * guide)
        return KeyedAttentionContext(self.spec, name="attention")(guided)
