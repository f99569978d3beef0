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

from boid_jax.models.backbones.bert import at_every_depth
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
        for_next: Each sentence as the context of the next sentence.
        for_previous: Each sentence as the context of the sentence before.
        log_likelihoods: Each sentence's mean log probability per word, given a context for each.
    """

    paragraph: Encoded
    for_next: Float[Array, "n d"]
    for_previous: Float[Array, "n d"]
    log_likelihoods: Callable[[Float[Array, "n d"]], Float[Array, " n"]]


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

        A pair (a, b) scores (log p(b|a) - log p(b)) / |b| + (log p(a|b) - log p(a)) / |a|, where
        |a| counts a's words.
        """
        paragraph, for_next, for_previous, log_likelihoods = self._generator(tokens, perturbation)

        def all_given(context: Float[Array, " d"]) -> Float[Array, " n"]:
            """Return each sentence's log likelihood per word, given one and the same context."""
            return log_likelihoods(jnp.broadcast_to(context, for_previous.shape))

        # Each sentence is a context twice: for the sentence after it, and for the one before it.
        no_context = jnp.zeros_like(for_previous[:1])
        contexts = jnp.concatenate([for_next, for_previous, no_context])
        table = jax.lax.map(all_given, contexts)  # [context, generated sentence]
        with_context, without_context = table[:-1], table[-1]
        gains = with_context - without_context
        b_given_a, a_given_b = jnp.split(gains, 2)  # [a, b] and [b, a]
        return paragraph._replace(follows=b_given_a + a_given_b.T)

    def own_loss(self, tokens: Tokens, order: Int[Array, " n"]) -> Float[Array, ""]:
        """Return the loss of generating each sentence from no context, and from each neighbour."""
        paragraph, for_next, for_previous, log_likelihoods = self._generator(tokens)
        mask = paragraph.mask
        positions = jnp.argsort(order)  # each sentence's true position
        no_context = jnp.zeros_like(for_previous)
        total = log_likelihoods(no_context) @ mask  # a sum over the real sentences

        # A sentence is generated from the context that its predecessor gives for the next sentence,
        # and then from the one that its successor gives for the previous sentence.
        from_predecessor = (for_next, positions - 1)
        from_successor = (for_previous, positions + 1)
        for contexts, neighbour_positions in (from_predecessor, from_successor):
            has_neighbour = mask & (neighbour_positions >= 0) & (neighbour_positions < mask.sum())
            neighbours = order[neighbour_positions]
            total += log_likelihoods(contexts[neighbours]) @ has_neighbour
        return -total / jnp.maximum(mask.sum(), 1)

    @nn.compact
    def _generator(self, tokens: Tokens, perturbation: Array | float = 0.0) -> _Generator:
        """Encode the sentences, and create the LSTM that generates one from a context vector.

        Each sentence gives two contexts: one for the sentence after it, and one for that before.
        """
        spec = self.spec
        size = spec.encoder_size
        paragraph = super().__call__(tokens, perturbation)
        both_contexts = nn.Dense(2 * size, name="hints")(paragraph.sentences)
        for_next, for_previous = jnp.split(both_contexts, 2, -1)
        lstm = self.lstm("writer_", spec.embedding_size + size, size)
        to_word_vector = self.matrix("output", size, spec.embedding_size)
        # The encoder's word vectors are also the generator's inputs, and its output weights.
        embeddings: Array = self.get_variable("params", "words")  # [vocabulary, e]
        bias = self.param("word_bias", nn.initializers.zeros, (spec.vocab_size,))

        is_first_word = jnp.arange(len(tokens.ids)) == tokens.starts[tokens.owners]
        previous_words = jnp.roll(embeddings[tokens.ids], shift=1, axis=0)
        previous_words = self.drop(jnp.where(is_first_word[:, None], 0, previous_words))
        # Dropout is drawn here, as `log_likelihoods` may run in a scan, where Flax has no keys.
        dropout_mask = self.drop(jnp.ones((len(tokens.ids), size)))

        def log_likelihoods(contexts: Float[Array, "n d"]) -> Float[Array, " n"]:
            """Return each sentence's mean log probability per word, given a context for each."""
            inputs = jnp.concatenate([previous_words, contexts[tokens.owners]], -1)
            states = dropout_mask * lstm(inputs, is_first_word)
            predicted = states @ to_word_vector  # [token, e]
            # This is a log softmax over the vocabulary, taken only at each token's true word.
            true_logits = (predicted * embeddings[tokens.ids]).sum(-1) + bias[tokens.ids]
            all_logits = predicted @ embeddings.T + bias  # [token, vocabulary]
            log_probs = true_logits - jax.nn.logsumexp(all_logits, -1)
            return masked_mean(log_probs[:, None], tokens.members)[:, 0]

        return _Generator(paragraph, for_next, for_previous, log_likelihoods)


class SlmEncoder(BertEncoder):
    """SLM: a language model over sentence vectors, which predicts each next sentence's vector.

    It is a Universal Transformer: one block that runs `spec.layers` times.
    """

    gives = ("follows",)
    needs = ("pretrained", "heads", "no_stop")
    costs_by_token = True

    @nn.compact
    def __call__(self, tokens: Tokens, perturbation: Float[Array, "w h"] | float = 0.0) -> Encoded:
        """Encode a paragraph, and predict from each sentence the vector of the next.

        `follows[a, b]` is the cosine between a's prediction and b's vector.
        """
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
        """Return a contrastive loss, in which each truly adjacent pair must beat the wrong pairs.

        A pair (a, b) is wrong if b does not come right after a in `order`.
        """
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
        cls, sep = self.cls_and_sep(bert)
        # `layout` says where each sentence lies once it has its [CLS] and [SEP]. Its ids only give
        # the row's length.
        longer_ids = jnp.pad(tokens.ids, (0, 2 * len(tokens.sizes)))
        is_real_sentence = tokens.sizes > 0
        special_token_counts = 2 * is_real_sentence
        layout = Tokens(longer_ids, sizes=tokens.sizes + special_token_counts)
        sentence_of_token = layout.owners
        indices = jnp.arange(len(layout.ids))
        positions = indices - layout.starts[sentence_of_token]

        # A word has moved right by two tokens for each earlier sentence, and by its own [CLS].
        original_indices = indices - 2 * sentence_of_token - 1
        words = (bert.embed(tokens.ids) + perturbation)[original_indices]
        words = jnp.where(positions[:, None] == 0, cls, words)
        is_last = positions == layout.sizes[sentence_of_token] - 1
        words = jnp.where(is_last[:, None], sep, words)

        within_sentences = mask_bias(sentence_of_token[:, None] == sentence_of_token)
        segments = jnp.zeros_like(sentence_of_token)
        states = bert(words, positions, segments, at_every_depth(within_sentences))
        return masked_mean(states, layout.members)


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
        """Return each sentence's expected number of words from each topic, plus the prior.

        This is LDA's variational E-step, with a fixed table of each word's likelihood by topic.
        """
        topic_count = self.spec.topics
        shape = (self.spec.vocab_size, topic_count)
        table = self.param("topic_words", nn.initializers.uniform(1), shape)
        word_likelihoods = jax.lax.stop_gradient(table)[tokens.ids]
        in_sentence = tokens.members.astype(float)  # [sentence, word]
        prior = 1 / topic_count

        def refine(topics: Float[Array, "n topics"], _: None) -> tuple[Array, None]:
            # exp(digamma) is exp E[log p(topic | sentence)], up to a factor that cancels below.
            topic_weights = in_sentence.T @ jnp.exp(digamma(topics))  # of each word's sentence
            shares = word_likelihoods * topic_weights  # how each word is divided among the topics
            shares /= jnp.maximum(shares.sum(-1, keepdims=True), 1e-30)
            return prior + in_sentence @ shares, None

        uniform = jnp.ones((len(in_sentence), topic_count))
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
        """Add each sentence's topics and its paragraph's to its key, and run self-attention."""
        topics = paragraph.topics
        assert topics is not None
        paragraph_topics = jnp.broadcast_to(paragraph.mask @ topics, topics.shape)
        profiles = jnp.concatenate([topic_profile(topics), topic_profile(paragraph_topics)], -1)
        guide = self.drop(nn.Dense(self.spec.hidden_size, name="topics")(profiles))
        guided = paragraph._replace(keys=paragraph.keys + TOPIC_SCALE * guide)
        return KeyedAttentionContext(self.spec, name="attention")(guided)
