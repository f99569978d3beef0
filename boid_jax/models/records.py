"""The records that pass from the batch to the encoders, and from them to the decoders.

In the shapes, n is the number of sentence slots, w the number of tokens and d the hidden size.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

# How many leading axes over the sentences each field of `Encoded` has. `start` has none.
_SENTENCE_AXES = {
    "sentences": 1,
    "keys": 1,
    "mask": 1,
    "topics": 1,
    "intruders": 1,
    "before": 2,
    "relations": 2,
    "pairs": 2,
    "follows": 2,
}


class Tokens(NamedTuple):
    """A paragraph's sentences end to end, so that a short sentence needs no padding of its own.

    Attributes:
        ids: The token ids, `[w]`, with padding at the end.
        sizes: The number of tokens in each sentence, `[n]`. Real sentences come first and have at
            least one; padding sentences have none.
    """

    ids: Int[Array, " w"]
    sizes: Int[Array, " n"]

    @property
    def starts(self) -> Int[Array, " n"]:
        """The index of each sentence's first token, `[n]`."""
        return jnp.cumsum(self.sizes) - self.sizes

    @property
    def members(self) -> Bool[Array, "n w"]:
        """Whether each sentence holds each token, `[n, w]`."""
        offset = jnp.arange(len(self.ids)) - self.starts[:, None]
        return (offset >= 0) & (offset < self.sizes[:, None])

    @property
    def owners(self) -> Int[Array, " w"]:
        """The index of each token's sentence, `[w]`. It is n for padding."""
        ends = jnp.cumsum(self.sizes)
        has_ended = jnp.arange(len(self.ids)) >= ends[:, None]  # [sentence, token]
        return has_ended.sum(0)


class TokensWithPairs(NamedTuple):
    """`Tokens`, and a cross-encoder's features for some pairs of the sentences.

    Attributes:
        ids: As in `Tokens`.
        sizes: As in `Tokens`.
        pairs: The two sentences of each pair, `[p, 2]`. The pair (0, 0) is padding.
        features: Each pair's features, `[p, features]`.
    """

    ids: Int[Array, " w"]
    sizes: Int[Array, " n"]
    pairs: Int[Array, "p 2"]
    features: Float[Array, "p features"]


class PackedTokens(NamedTuple):
    """A batch whose sentences lie in a few rows of equal width, mixed across paragraphs.

    Attributes:
        rows: Each row as if it were a paragraph: ids `[rows, w]` and sizes `[rows, slots]`.
        numbers: Each token's index in the corpus, `[rows, w]`. It seeds the token's dropout, so
            that dropout does not depend on where the token lies.
        places: Where each paragraph's sentences are, `[batch, n]`, as `row * slots + slot`. For
            padding it is past the last row.
    """

    rows: Tokens
    numbers: Int[Array, "rows w"]
    places: Int[Array, "batch n"]

    @property
    def owners(self) -> Int[Array, "rows w"]:
        """The number of each token's sentence, or `batch * n` for a padding token.

        Sentence i of paragraph p has the number `p * n + i`.
        """
        padding = self.places.size
        # `places` maps each sentence's number to its slot in the rows, and this inverts that map.
        # A padding sentence's place is out of range, so it is dropped.
        sentence_numbers = jnp.arange(self.places.size)
        sentence_in_slot = jnp.full(self.rows.sizes.size, padding)
        places = self.places.ravel()
        sentence_in_slot = sentence_in_slot.at[places].set(sentence_numbers, mode="drop")
        sentence_in_slot = sentence_in_slot.reshape(self.rows.sizes.shape)  # [row, slot]

        slot_of_token = jax.vmap(lambda row: row.owners)(self.rows)  # [row, token]
        # A padding token's slot is out of range too, so that token gets the fill value.
        return jnp.take_along_axis(
            sentence_in_slot, slot_of_token, axis=1, mode="fill", fill_value=padding
        )

    def gather(self, by_row: PyTree[Array, "rows slots ..."]) -> PyTree[Array, "batch n ..."]:
        """Rearrange arrays over the rows' sentences into arrays over the paragraphs' sentences.

        The padding gets zeros.
        """

        def take(x: Array) -> Array:
            sentences = x.reshape(-1, *x.shape[2:])
            return jnp.take(sentences, self.places, axis=0, mode="fill", fill_value=0)

        return jax.tree.map(take, by_row)

    def paragraphs(self) -> list[list[Int[np.ndarray, " tokens"]]]:
        """Unpack one device's batch on the host, and return each paragraph's sentences."""
        sentences = []  # one for each slot of each row, so that `self.places` indexes this list
        for ids, sizes in zip(np.asarray(self.rows.ids), np.asarray(self.rows.sizes), strict=True):
            *row_sentences, _padding = np.split(ids, sizes.cumsum())
            sentences += row_sentences
        paragraphs = []
        for places in self.places.tolist():
            # A place past the last row marks padding, which is left out.
            paragraphs.append([sentences[place] for place in places if place < len(sentences)])
        return paragraphs


class Pooled(NamedTuple):
    """What is known of some sentences once their words have been read.

    Attributes:
        vectors: What `WordEncoder.pool` gave, `[n, size]`.
        mask: Whether each slot holds a real sentence, `[n]`.
        topics: As in `Encoded`.
        relations: As in `Encoded`, if the encoder relates the sentences by their words.
    """

    vectors: Float[Array, "n size"]
    mask: Bool[Array, " n"]
    topics: Float[Array, "n topics"] | None = None
    relations: Float[Array, "n n r"] | None = None


def pack(
    paragraphs: Sequence[Sequence[Int[np.ndarray, " tokens"]]], sentences: int, tokens: int
) -> Tokens:
    """Return a batch of `Tokens`, padded to the given numbers of sentences and tokens."""
    ids = np.zeros((len(paragraphs), tokens), np.int32)
    sizes = np.zeros((len(paragraphs), sentences), np.int32)
    for row, paragraph in enumerate(paragraphs):
        if paragraph:
            sizes[row, : len(paragraph)] = [len(sentence) for sentence in paragraph]
            ids[row, : sizes[row].sum()] = np.concatenate(paragraph)
    return Tokens(ids, sizes)  # type: ignore[arg-type]


class Encoded(NamedTuple):
    """All that a decoder may know of a paragraph.

    The sentence encoder creates it. The paragraph encoder adds `start`, and may replace `keys`.
    The fields after `mask` are None unless an encoder fills them in.

    Attributes:
        sentences: The decoder's inputs, `[n, d]`: the s of eq. 15 of Bai et al.
        keys: What the pointer compares its query with, `[n, d]`, before the projection W1.
        mask: Whether each slot holds a real sentence, `[n]`.
        start: The paragraph's vector, `[d]`, from which the decoder starts.
        before: The logit that sentence i comes before sentence j, `[n, n]`.
        relations: A vector for each ordered pair, `[n, n, r]`, which is zero on the diagonal.
        pairs: The pairs for which `before` and `relations` were computed, `[n, n]`.
        topics: Each sentence's expected number of words from each topic, `[n, topics]`.
        intruders: The log odds that each sentence does not belong, against all belonging, `[n]`.
        follows: How well sentence j would come right after sentence i, `[n, n]`.
    """

    sentences: Float[Array, "n d"]
    keys: Float[Array, "n d"]
    mask: Bool[Array, " n"]
    start: Float[Array, " d"] | None = None
    before: Float[Array, "n n"] | None = None
    relations: Float[Array, "n n r"] | None = None
    pairs: Bool[Array, "n n"] | None = None
    topics: Float[Array, "n topics"] | None = None
    intruders: Float[Array, " n"] | None = None
    follows: Float[Array, "n n"] | None = None

    @property
    def filled(self) -> list[str]:
        """The names of the fields that are not None."""
        return [name for name, value in self._asdict().items() if value is not None]

    def along_sentences(self, change: Callable[[Array, int], Array]) -> "Encoded":
        """Apply a function to each field that has an axis over the sentences.

        Args:
            change: Takes a field's array and its number of such axes, 1 or 2, which lead.

        Returns:
            A copy with those fields replaced by the function's results.
        """
        changed = {}
        for name, axes in _SENTENCE_AXES.items():
            field = getattr(self, name)
            if field is not None:
                changed[name] = change(field, axes)
        return self._replace(**changed)

    def reversed(self) -> "Encoded":
        """Return the paragraph as the backward decoder sees it, with every pair transposed."""
        return self.along_sentences(lambda x, axes: x.swapaxes(0, 1) if axes == 2 else x)
