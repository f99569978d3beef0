"""Sentence encoders that look up word vectors, and pool them with a module of `boid_jax.nn`.

Any of them can add `Relatedness`, which tells each sentence what it shares with its paragraph.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from boid_jax.models.base import Part
from boid_jax.models.records import Encoded, PackedTokens, Pooled, Tokens
from boid_jax.nn import sentences
from boid_jax.nn.layers import masked_mean, masked_softmax

_UNKNOWN = 1  # the id of the unknown word

# These belong to `Relatedness`.
_VIEWS = 2  # ways to weigh the words
_HIDDEN_SIZE = 32  # of the hidden layer that weighs a word
_LOG_LENGTH_DIVISOR = 4  # brings a sentence's log length to the size of a cosine
_GAIN = 4.0  # Cosines differ by tenths, and the sentence vectors that they join by more.


def over_rows(method: Callable[..., Any], **axes: Any) -> Callable[..., Any]:
    """Return an encoder's method, vmapped over a batch's rows with the same weights for all."""
    return nn.vmap(method, variable_axes={"params": None}, split_rngs={}, **axes)


class WordEncoder(Part):
    """A sentence encoder that looks up word vectors. A subclass defines how to `pool` them.

    Attributes:
        pools_apart: Whether `pool` makes each sentence's vector from that sentence alone, with no
            dropout and no loss of its own. Training then packs the sentences of many paragraphs
            into a few rows, and calls `pool` on each row, which is much faster.

    Examples:
        Represent each sentence by its first word:

        >>> import jax.numpy as jnp
        >>> from boid_jax.models import WordEncoder
        >>> class FirstWord(WordEncoder):
        ...     def pool(self, words, tokens):
        ...         return jnp.where(tokens.sizes[:, None] > 0, words[tokens.starts], 0)
    """

    gives: ClassVar[tuple[str, ...] | None] = ()
    costs_by_token = True
    pools_apart: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """Reset `pools_apart` to False if a subclass encodes in its own way and does not set it.

        The parent's promise that each sentence is encoded alone may not hold for the new method.
        """
        defined = vars(cls)
        reads_its_own_way = "pool" in defined or "__call__" in defined
        if reads_its_own_way and "pools_apart" not in defined:
            cls.pools_apart = False
        super().__init_subclass__(**options)

    @nn.compact
    def __call__(
        self, tokens: Tokens | Pooled, nudge: Float[Array, "w e"] | float = 0.0
    ) -> Encoded:
        """Encode one paragraph.

        Args:
            tokens: The paragraph. In training, its sentences may have been pooled already.
            nudge: A perturbation of the word vectors, `[w, e]`, by which saliency differentiates.

        Returns:
            The sentence vectors, as both `sentences` and `keys`, and their mask.
        """
        spec = self.spec
        if isinstance(tokens, Pooled):
            pooled = tokens
        else:
            words = self.look_up(tokens.ids, nudge)
            pooled = self.read(words, tokens)
        vectors = self.drop(pooled.vectors)
        if vectors.shape[-1] != spec.hidden_size:
            vectors = nn.Dense(spec.hidden_size, name="resize")(vectors)
        if spec.relatedness:
            assert isinstance(tokens, Tokens)  # `Relatedness` needs the words themselves.
            vectors += Relatedness(spec, name="relatedness")(words, tokens)
        return Encoded(vectors, keys=vectors, mask=pooled.mask, relations=pooled.relations)

    @nn.compact
    def look_up(
        self, ids: Int[Array, "*w"], nudge: Float[Array, "*w e"] | float = 0.0
    ) -> Float[Array, "*w e"]:
        """Return the vectors of some tokens, plus `nudge`.

        In training, some words become the unknown word, and dropout is applied to the vectors.
        """
        spec = self.spec
        if self.training and spec.word_dropout:
            key = self.make_rng("dropout")
            is_dropped = jax.random.bernoulli(key, spec.word_dropout, ids.shape)
            ids = jnp.where(is_dropped, _UNKNOWN, ids)
        shape = (spec.vocab_size, spec.embedding_size)
        table = self.param("words", nn.initializers.normal(0.3), shape)
        return self.drop(table[ids] + nudge)

    @nn.compact
    def read(self, words: Float[Array, "w e"], tokens: Tokens) -> Pooled:
        """Return a vector for each sentence of a paragraph or a packed row, and their mask."""
        return Pooled(self.pool(words, tokens), tokens.sizes > 0)

    def read_packed(self, words: Float[Array, "w rows e"], packed: PackedTokens) -> Pooled:
        """Do what `read` does, for a batch whose sentences are packed into shared rows.

        Each row is read alone, and the sentences are then regrouped by paragraph. Each array of the
        result has a first axis over the paragraphs.
        """
        read_rows = over_rows(type(self).read, in_axes=(1, 0))
        pooled_by_row = read_rows(self, words, packed.rows)
        return packed.gather(pooled_by_row)

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Turn word vectors into sentence vectors.

        Args:
            words: A vector for each token, `[w, e]`.
            tokens: The paragraph, which says where each sentence lies.

        Returns:
            A vector of any size for each sentence, `[n, size]`. It must be finite for padding too.
        """
        raise NotImplementedError


class CbowEncoder(WordEncoder):
    """The mean of the word vectors."""

    pools_apart = True

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n e"]:
        """Average each sentence's words."""
        return self.adopt(sentences.Cbow())(words, tokens.sizes)


class CnnEncoder(WordEncoder):
    """A convolution over the words, with `spec.encoder_size` filters of each width."""

    pools_apart = True

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Convolve, and take each filter's maximum over the sentence."""
        return self.adopt(sentences.Cnn(self.spec.encoder_size))(words, tokens.sizes)


class LstmEncoder(WordEncoder):
    """An LSTM of `spec.encoder_size` units."""

    pools_apart = True
    bidirectional: ClassVar[bool] = False

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Run the LSTM over each sentence."""
        lstm = sentences.Lstm(self.spec.encoder_size, self.bidirectional)
        return self.adopt(lstm)(words, tokens.sizes)


class BiLstmEncoder(LstmEncoder):
    """ATTNet's encoder: an LSTM each way."""

    bidirectional = True


def _normalise(x: Float[Array, "... e"]) -> Float[Array, "... e"]:
    """Scale each vector to length 1. A vector of zeros stays zero."""
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-6)


class Relatedness(Part):
    """Measures how much each sentence's words have in common with the rest of its paragraph.

    An LSTM that reads one sentence at a time is slow to learn this, and it gives an intruder away.
    """

    @nn.compact
    def __call__(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n d"]:
        """Return a vector for each sentence, from how near its words are to the others' words."""
        in_sentence, sentence_of_word = tokens.members, tokens.owners
        # Each view is a learned way to weigh a sentence's words.
        hidden = nn.relu(nn.Dense(_HIDDEN_SIZE, name="traits")(words))
        logits = nn.Dense(_VIEWS, name="weights")(hidden)
        logits_by_view = logits.T[:, None]  # [view, 1, word]
        weights = masked_softmax(logits_by_view, in_sentence)  # [view, sentence, word]

        # How near are a sentence's words to their closest words in other sentences?
        in_different_sentences = sentence_of_word[:, None] != sentence_of_word  # [word, word]
        is_real_word = in_sentence.any(0)
        is_elsewhere = in_different_sentences & is_real_word
        word_cosines = _normalise(words) @ _normalise(words).T
        closest = jnp.where(is_elsewhere, word_cosines, 0).max(1)
        word_match = weights @ closest**2  # [view, sentence]

        # How near is a sentence's mean word to that of the other sentences?
        means = _normalise(weights @ words)  # [view, sentence, e]
        sum_over_sentences = means.sum(1, keepdims=True)
        mean_of_others = _normalise(sum_over_sentences - means)
        mean_match = (means * mean_of_others).sum(-1)  # [view, sentence]

        matches = jnp.concatenate([word_match, mean_match]).T  # [sentence, 2 * views]
        above_average = matches - masked_mean(matches, tokens.sizes > 0)
        length = jnp.log1p(tokens.sizes)[:, None] / _LOG_LENGTH_DIVISOR
        features = jnp.concatenate([matches, above_average, length], -1)
        return nn.Dense(self.spec.hidden_size, name="vectors")(_GAIN * features)
