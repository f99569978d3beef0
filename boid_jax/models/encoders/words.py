"""Sentence encoders that look up word vectors, and pool them with a module of `boid_jax.nn`."""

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

_UNKNOWN = 1


def over_rows(method: Callable[..., Any], **axes: Any) -> Callable[..., Any]:
    """Map an encoder's method over a batch's rows, which share the weights, as `jax.vmap` would."""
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
        """Forget the parent's `pools_apart` if the subclass reads sentences in its own way."""
        if {"pool", "__call__"} & vars(cls).keys() and "pools_apart" not in vars(cls):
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
            assert isinstance(tokens, Tokens)  # It compares words across sentences.
            vectors += Relatedness(spec, name="relatedness")(words, tokens)
        return Encoded(vectors, keys=vectors, mask=pooled.mask, relations=pooled.relations)

    @nn.compact
    def look_up(
        self, ids: Int[Array, "*w"], nudge: Float[Array, "*w e"] | float = 0.0
    ) -> Float[Array, "*w e"]:
        """Return the vectors of some tokens. In training, both kinds of dropout are applied."""
        spec = self.spec
        if self.training and spec.word_dropout:
            lost = jax.random.bernoulli(self.make_rng("dropout"), spec.word_dropout, ids.shape)
            ids = jnp.where(lost, _UNKNOWN, ids)
        table = self.param(
            "words", nn.initializers.normal(0.3), (spec.vocab_size, spec.embedding_size)
        )
        return self.drop(table[ids] + nudge)

    @nn.compact
    def read(self, words: Float[Array, "w e"], tokens: Tokens) -> Pooled:
        """Pool the sentences of a paragraph, or of a packed row."""
        return Pooled(self.pool(words, tokens), tokens.sizes > 0)

    def read_packed(self, words: Float[Array, "w rows e"], packed: PackedTokens) -> Pooled:
        """Return the pooled sentences of each paragraph of a batch, along a new first axis."""
        read_rows = over_rows(type(self).read, in_axes=(1, 0))
        return packed.gather(read_rows(self, words, packed.rows))

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Turn word vectors into sentence vectors.

        Args:
            words: A vector for each token, `[w, e]`.
            tokens: The paragraph, which says where each sentence lies.

        Returns:
            A vector of any size for each sentence, `[n, size]`. It must be finite for padding too.
        """
        raise NotImplementedError


class Cbow(WordEncoder):
    """The mean of the word vectors."""

    pools_apart = True

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n e"]:
        """Average each sentence's words."""
        return self.adopt(sentences.Cbow())(words, tokens.sizes)


class Cnn(WordEncoder):
    """`spec.encoder_size` filters of each width."""

    pools_apart = True

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Convolve, and take each filter's maximum over the sentence."""
        return self.adopt(sentences.Cnn(self.spec.encoder_size))(words, tokens.sizes)


class Lstm(WordEncoder):
    """An LSTM of `spec.encoder_size` units."""

    pools_apart = True
    bidirectional: ClassVar[bool] = False

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Run the LSTM over each sentence."""
        lstm = sentences.Lstm(self.spec.encoder_size, self.bidirectional)
        return self.adopt(lstm)(words, tokens.sizes)


class BiLstm(Lstm):
    """ATTNet's encoder: an LSTM each way."""

    bidirectional = True


_VIEWS = 2  # ways to weigh the words
_GAIN = 4.0  # Cosines differ by tenths, and the sentence vectors that they join by more.


def _unit(x: Float[Array, "... e"]) -> Float[Array, "... e"]:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-6)


class Relatedness(Part):
    """Cosines of words and of topics, against the paragraph's mean. The words' weights learn."""

    @nn.compact
    def __call__(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n d"]:
        """Return a vector for each sentence, from the vectors of the words."""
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
