"""Sentence encoders over word vectors: eq. 2 of Bai et al., and section 2.3 of Gong et al.

Each is called as `(words, sizes)`, and returns a vector for each of n sentences. `sizes`, `[n]`,
counts their words, and is 0 for padding. `words` is either `[n, longest, e]`, or `[w, e]` with the
sentences end to end, which wastes less.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.nn.layers import masked_mean
from boid_jax.nn.recurrence import make_lstm


def _in_one_row(
    words: Float[Array, "... e"], sizes: Int[Array, " n"]
) -> tuple[Float[Array, "w e"], Int[Array, " n"], Bool[Array, "n w"]]:
    """Return the words in one row, where each sentence starts in it, and which words it holds."""
    starts = jnp.arange(len(sizes)) * words.shape[1] if words.ndim == 3 else sizes.cumsum() - sizes
    words = words.reshape(-1, words.shape[-1])
    offsets = jnp.arange(len(words)) - starts[:, None]
    return words, starts, (offsets >= 0) & (offsets < sizes[:, None])


class Cbow(nn.Module):
    """Eq. 8 of Gong et al.: a sentence is the mean of its word vectors."""

    def __call__(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> Float[Array, "n e"]:
        """Encode words `[n, longest, e]`, or `[w, e]` end to end, in sentences of these sizes."""
        words, _, members = _in_one_row(words, sizes)
        return masked_mean(words, members)


class Cnn(nn.Module):
    """Eqs. 9 and 10 of Gong et al.: each filter's maximum over the sentence.

    A window that runs past its sentence's end reads zeros.

    Attributes:
        features: The number of filters of each width.
        widths: The numbers of words in a window.
    """

    features: int
    widths: tuple[int, ...] = (3, 4, 5)

    @nn.compact
    def __call__(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> Float[Array, "n d"]:
        """Encode words `[n, longest, e]`, or `[w, e]` end to end, in sentences of these sizes."""
        words, _, members = _in_one_row(words, sizes)
        count = len(sizes)
        owners = jnp.where(members.any(0), members.argmax(0), count)
        places = jnp.arange(len(words))[:, None] + jnp.arange(max(self.widths))
        inside = (owners[places] == owners[:, None]) & (places < len(words))
        windows = jnp.where(inside[..., None], words[places], 0)
        maps = [
            nn.Dense(self.features, name=f"filter_{width}")(
                windows[:, :width].reshape(len(words), -1)
            )
            for width in self.widths
        ]
        peaks = jax.ops.segment_max(jnp.concatenate(maps, -1), owners, count + 1)[:count]
        return jnp.tanh(jnp.where(sizes[:, None] > 0, peaks, 0))


class Lstm(nn.Module):
    """Eqs. 11 to 14 of Gong et al.: an LSTM's state at the sentence's last word.

    Attributes:
        features: The size of the state.
        bidirectional: Whether to append the last state of a second LSTM, which reads backward.
            That is ATTNet's encoder.
    """

    features: int
    bidirectional: bool = False

    def __call__(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> Float[Array, "n d"]:
        """Encode words `[n, longest, e]`, or `[w, e]` end to end, in sentences of these sizes."""
        return self.with_states(words, sizes)[0]

    @nn.compact
    def with_states(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "w d"]]:
        """Return the sentences' vectors, and the state at each word of the words in one row."""
        words, firsts, _ = _in_one_row(words, sizes)
        lasts, real = firsts + sizes - 1, sizes > 0
        ways = {"forward": (firsts, lasts), "backward": (lasts, firsts)}
        ends, states = [], []
        for way in ways if self.bidirectional else ["forward"]:
            begin, end = ways[way]
            lstm = make_lstm(self, f"{way}_", words.shape[-1], self.features)
            restart = ((jnp.arange(len(words))[:, None] == begin) & real).any(1)
            states.append(lstm(words, restart, way == "backward"))
            ends.append(jnp.where(real[:, None], states[-1][end], 0))
        return jnp.concatenate(ends, -1), jnp.concatenate(states, -1)
