"""Sentence encoders over word vectors: eq. 2 of Bai et al., section 2.3 of Gong et al."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from boid_jax.models.encoders.relatedness import Relatedness
from boid_jax.models.layers import Part, masked_mean
from boid_jax.models.records import Encoded, Tokens

_UNKNOWN = 1


class WordEncoder(Part):
    """A sentence encoder that looks up word vectors. A subclass defines how to `pool` them.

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

    @nn.compact
    def __call__(self, tokens: Tokens, nudge: Float[Array, "w e"] | float = 0.0) -> Encoded:
        """Encode one paragraph.

        Args:
            tokens: The paragraph.
            nudge: A perturbation of the word vectors, `[w, e]`, by which saliency differentiates.

        Returns:
            The sentence vectors, as both `sentences` and `keys`, and their mask.
        """
        spec, ids = self.spec, tokens.ids
        if self.training and spec.word_dropout:
            lost = jax.random.bernoulli(self.make_rng("dropout"), spec.word_dropout, ids.shape)
            ids = jnp.where(lost, _UNKNOWN, ids)
        table = self.param(
            "words", nn.initializers.normal(0.3), (spec.vocab_size, spec.embedding_size)
        )
        words = self.drop(table[ids] + nudge)
        vectors = self.drop(self.pool(words, tokens))
        if vectors.shape[-1] != spec.hidden_size:
            vectors = nn.Dense(spec.hidden_size, name="resize")(vectors)
        if spec.relatedness:
            vectors += Relatedness(spec, name="relatedness")(words, tokens)
        return Encoded(sentences=vectors, keys=vectors, mask=tokens.sizes > 0)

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
    """Eq. 8 of Gong et al.: the mean of the word vectors."""

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n e"]:
        """Average each sentence's words."""
        return masked_mean(words, tokens.members)


class Cnn(WordEncoder):
    """Eqs. 9 and 10 of Gong et al. A window that runs past its sentence's end reads zeros."""

    widths: tuple[int, ...] = (3, 4, 5)

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Convolve, and take each filter's maximum over the sentence."""
        owners, count = tokens.owners, len(tokens.sizes)
        places = jnp.arange(len(words))[:, None] + jnp.arange(max(self.widths))
        inside = (owners[places] == owners[:, None]) & (places < len(words))
        windows = jnp.where(inside[..., None], words[places], 0)
        maps = [
            nn.Dense(self.spec.encoder_size, name=f"filter_{width}")(
                windows[:, :width].reshape(len(words), -1)
            )
            for width in self.widths
        ]
        peaks = jax.ops.segment_max(jnp.concatenate(maps, -1), owners, count + 1)[:count]
        return jnp.tanh(jnp.where(tokens.sizes[:, None] > 0, peaks, 0))


class Lstm(WordEncoder):
    """Eqs. 11 to 14 of Gong et al.: the state at a sentence's last word."""

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Run the LSTM over each sentence."""
        return self.final_states(words, tokens, "forward")

    def final_states(
        self, words: Float[Array, "w e"], tokens: Tokens, direction: str
    ) -> Float[Array, "n size"]:
        """Run an LSTM over each sentence in one direction, and return its last state."""
        size, reverse = self.spec.encoder_size, direction == "backward"
        begin, end = tokens.starts, tokens.starts + tokens.sizes - 1
        if reverse:
            begin, end = end, begin
        restart = ((jnp.arange(len(words))[:, None] == begin) & (tokens.sizes > 0)).any(1)
        states = self.lstm(f"{direction}_", words.shape[-1], size)(words, restart, reverse)
        return jnp.where(tokens.sizes[:, None] > 0, states[end], 0)


class BiLstm(Lstm):
    """ATTNet's encoder: the final states of both directions."""

    def pool(self, words: Float[Array, "w e"], tokens: Tokens) -> Float[Array, "n size"]:
        """Run an LSTM each way over each sentence."""
        states = [self.final_states(words, tokens, way) for way in ("forward", "backward")]
        return jnp.concatenate(states, -1)
