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
    """Lay the words of all sentences in one row, whether they come padded or end to end.

    Returns:
        The row, the index of each sentence's first word, and whether each sentence holds each word.
    """
    is_padded = words.ndim == 3
    if is_padded:
        longest = words.shape[1]
        starts = jnp.arange(len(sizes)) * longest
    else:
        starts = sizes.cumsum() - sizes
    words = words.reshape(-1, words.shape[-1])
    offsets = jnp.arange(len(words)) - starts[:, None]
    in_sentence = (offsets >= 0) & (offsets < sizes[:, None])
    return words, starts, in_sentence


class Cbow(nn.Module):
    """Eq. 8 of Gong et al.: a sentence is the mean of its word vectors."""

    def __call__(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> Float[Array, "n e"]:
        """Encode words `[n, longest, e]`, or `[w, e]` end to end, in sentences of these sizes."""
        words, _, in_sentence = _in_one_row(words, sizes)
        return masked_mean(words, in_sentence)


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
        words, _, in_sentence = _in_one_row(words, sizes)
        count = len(sizes)
        # Each word's sentence. The padding counts as one more sentence, after the last.
        sentence_of_word = jnp.where(in_sentence.any(0), in_sentence.argmax(0), count)

        # The widest window that starts at each word. A narrower filter reads its beginning.
        indices = jnp.arange(len(words))[:, None] + jnp.arange(max(self.widths))
        in_same_sentence = sentence_of_word[indices] == sentence_of_word[:, None]
        in_same_sentence &= indices < len(words)
        windows = jnp.where(in_same_sentence[..., None], words[indices], 0)
        responses = []
        for width in self.widths:
            window = windows[:, :width].reshape(len(words), -1)
            responses.append(nn.Dense(self.features, name=f"filter_{width}")(window))

        all_responses = jnp.concatenate(responses, -1)
        peaks = jax.ops.segment_max(all_responses, sentence_of_word, count + 1)[:count]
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
        vectors, _ = self.with_states(words, sizes)
        return vectors

    @nn.compact
    def with_states(
        self, words: Float[Array, "... e"], sizes: Int[Array, " n"]
    ) -> tuple[Float[Array, "n d"], Float[Array, "w d"]]:
        """Return the sentences' vectors, and the state at each word, with the words in one row."""
        words, firsts, _ = _in_one_row(words, sizes)
        lasts = firsts + sizes - 1
        is_real = sizes > 0

        def run(way: str, begins: Int[Array, " n"], ends: Int[Array, " n"]) -> tuple[Array, Array]:
            """Run one LSTM along the whole row, starting afresh where each sentence begins.

            Returns:
                The state where each sentence ends, and the state at every word.
            """
            lstm = make_lstm(self, f"{way}_", words.shape[-1], self.features)
            begins_sentence = (jnp.arange(len(words))[:, None] == begins) & is_real
            states = lstm(words, begins_sentence.any(1), way == "backward")
            return jnp.where(is_real[:, None], states[ends], 0), states

        results = [run("forward", firsts, lasts)]
        if self.bidirectional:
            results.append(run("backward", lasts, firsts))
        vectors, states = zip(*results, strict=True)
        return jnp.concatenate(vectors, -1), jnp.concatenate(states, -1)
