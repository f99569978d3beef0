"""Sentence encoders over word vectors: eq. 2 of Bai et al., and section 2.3 of Gong et al.

Each is called as `(words, sizes)`, and returns a vector for each sentence. `sizes` counts each
sentence's words, and is 0 for padding. `words` is either `[sentences, longest, embedding]`, or
`[words, embedding]` with the sentences end to end, which wastes less.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.nn.layers import masked_mean
from boid_jax.nn.recurrence import make_lstm


def _flatten_words(
    words: Float[Array, "... embedding"], sizes: Int[Array, " sentences"]
) -> tuple[
    Float[Array, "words embedding"], Int[Array, " sentences"], Bool[Array, "sentences words"]
]:
    """Put the word vectors of all sentences in one sequence. Any padding stays in it.

    Args:
        words: Either padded, `[sentences, longest, embedding]`, or in one sequence already.
        sizes: The number of words in each sentence.

    Returns:
        The sequence, the index in it of each sentence's first word, and whether each sentence holds
        each word.
    """
    is_padded = words.ndim == 3
    if is_padded:
        longest = words.shape[1]
        starts = jnp.arange(len(sizes)) * longest
    else:
        starts = sizes.cumsum() - sizes
    words = words.reshape(-1, words.shape[-1])
    # How far each word lies past each sentence's start, [sentence, word].
    offsets = jnp.arange(len(words)) - starts[:, None]
    in_sentence = (offsets >= 0) & (offsets < sizes[:, None])
    return words, starts, in_sentence


class Cbow(nn.Module):
    """Eq. 8 of Gong et al.: a sentence is the mean of its word vectors."""

    def __call__(
        self, words: Float[Array, "... embedding"], sizes: Int[Array, " sentences"]
    ) -> Float[Array, "sentences embedding"]:
        """Return the mean of each sentence's word vectors.

        Args:
            words: `[sentences, longest, embedding]`, or `[words, embedding]` with the sentences end
                to end.
            sizes: The number of words in each sentence.
        """
        words, _, in_sentence = _flatten_words(words, sizes)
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
        self, words: Float[Array, "... embedding"], sizes: Int[Array, " sentences"]
    ) -> Float[Array, "sentences filters"]:
        """Return for each sentence the tanh of each filter's highest response in it.

        Args:
            words: `[sentences, longest, embedding]`, or `[words, embedding]` with the sentences end
                to end.
            sizes: The number of words in each sentence.
        """
        words, _, in_sentence = _flatten_words(words, sizes)  # in_sentence is [sentence, word].
        count = len(sizes)
        # Each word's sentence. The padding counts as one more sentence, after the last.
        sentence_of_word = jnp.where(in_sentence.any(0), in_sentence.argmax(0), count)

        # The widest window that starts at each word. A narrower filter reads its beginning.
        # `indices[word, i]` is the index of the i-th word of that word's window.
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
        self, words: Float[Array, "... embedding"], sizes: Int[Array, " sentences"]
    ) -> Float[Array, "sentences state"]:
        """Return the LSTM's final state for each sentence.

        Args:
            words: `[sentences, longest, embedding]`, or `[words, embedding]` with the sentences end
                to end.
            sizes: The number of words in each sentence.
        """
        vectors, _ = self.with_states(words, sizes)
        return vectors

    @nn.compact
    def with_states(
        self, words: Float[Array, "... embedding"], sizes: Int[Array, " sentences"]
    ) -> tuple[Float[Array, "sentences state"], Float[Array, "words state"]]:
        """Return the final state of each sentence, and the state at each word of all the sentences.

        The arguments are those of `__call__`.
        """
        words, firsts, _ = _flatten_words(words, sizes)
        lasts = firsts + sizes - 1
        is_real = sizes > 0

        def run(
            direction: str, begins: Int[Array, " sentences"], ends: Int[Array, " sentences"]
        ) -> tuple[Array, Array]:
            """Run one LSTM over all the words, starting afresh where each sentence begins.

            Returns:
                The state where each sentence ends, and the state at every word.
            """
            lstm = make_lstm(self, f"{direction}_", words.shape[-1], self.features)
            word_begins_sentence = jnp.arange(len(words))[:, None] == begins  # [word, sentence]
            restart = (word_begins_sentence & is_real).any(1)
            reverse = direction == "backward"
            states = lstm(words, restart, reverse)
            return jnp.where(is_real[:, None], states[ends], 0), states

        results = [run("forward", firsts, lasts)]
        if self.bidirectional:
            results.append(run("backward", lasts, firsts))
        vectors, states = zip(*results, strict=True)
        return jnp.concatenate(vectors, -1), jnp.concatenate(states, -1)
