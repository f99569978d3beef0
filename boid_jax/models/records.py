"""The records that pass from the batch to the encoders, and from them to the decoders."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.search.protocol import Position


class Tokens(NamedTuple):
    """A paragraph's sentences end to end, so that a short sentence needs no padding of its own.

    Real sentences come first and have at least one token; padding sentences have none.
    """

    ids: Int[Array, " w"]
    sizes: Int[Array, " n"]

    @property
    def starts(self) -> Int[Array, " n"]:
        return jnp.cumsum(self.sizes) - self.sizes

    @property
    def members(self) -> Bool[Array, "n w"]:
        """Whether each token belongs to each sentence."""
        offset = jnp.arange(len(self.ids)) - self.starts[:, None]
        return (offset >= 0) & (offset < self.sizes[:, None])

    @property
    def owners(self) -> Int[Array, " w"]:
        """Each token's sentence; n for padding."""
        return (jnp.arange(len(self.ids)) >= jnp.cumsum(self.sizes)[:, None]).sum(0)


class ReadTokens(NamedTuple):
    """`Tokens`, and what a frozen backbone read of some pairs. The pair (0, 0) is padding."""

    ids: Int[Array, " w"]
    sizes: Int[Array, " n"]
    pairs: Int[Array, "p 2"]
    readings: Float[Array, "p features"]


def pack(
    paragraphs: Sequence[Sequence[Int[np.ndarray, " tokens"]]], sentences: int, tokens: int
) -> Tokens:
    """A batch of `Tokens`, padded to the given numbers of sentences and tokens."""
    ids = np.zeros((len(paragraphs), tokens), np.int32)
    sizes = np.zeros((len(paragraphs), sentences), np.int32)
    for row, paragraph in enumerate(paragraphs):
        if paragraph:
            sizes[row, : len(paragraph)] = [len(sentence) for sentence in paragraph]
            ids[row, : sizes[row].sum()] = np.concatenate(paragraph)
    return Tokens(ids, sizes)  # type: ignore[arg-type]


class Encoded(NamedTuple):
    """All that a decoder may know of a paragraph. The sentence encoder starts it, and the
    paragraph encoder adds `start` and may replace `keys`.

    Attributes:
        sentences: The decoder's inputs, and the s of Bai et al.'s eq. 15.
        keys: What the pointer compares its query with, before W1.
        before: The logit that sentence i comes before sentence j.
        relations: A vector for each ordered pair, zero on the diagonal.
        pairs: The pairs for which those two were computed.
        topics: Each sentence's expected number of words from each topic.
        intruders: The log odds that a sentence does not belong, against all of them belonging.
        follows: How well sentence j would come right after sentence i.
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
        return [name for name, value in self._asdict().items() if value is not None]

    def along_sentences(self, change: Callable[[Array, int], Array]) -> "Encoded":
        """Change each array that runs over sentences, given how many of its axes do."""
        axes = {"sentences": 1, "keys": 1, "mask": 1, "topics": 1, "intruders": 1}
        axes |= {"before": 2, "relations": 2, "pairs": 2, "follows": 2}
        present = {name: x for name in axes if (x := getattr(self, name)) is not None}
        return self._replace(**{name: change(x, axes[name]) for name, x in present.items()})

    def reversed(self) -> "Encoded":
        """The same paragraph for the backward decoder, to which "before" means "after"."""
        return self.along_sentences(lambda x, axes: x.swapaxes(0, 1) if axes == 2 else x)


class Reading(NamedTuple):
    """What a decoder adds, at one step, to the candidates' keys and to their logits."""

    keys: Float[Array, "candidates d"] | None = None
    bias: Float[Array, " candidates"] | None = None


class Decoder(NamedTuple):
    """A decoder bound to one paragraph: eq. 4 of Bai et al. as pure functions.

    Attributes:
        query: The h of a state. A decoder without one has no pointer, and scores by bias alone.
        normalised: False if the biases are log probabilities already.
    """

    start: PyTree
    advance: Callable[[PyTree, Int[Array, ""]], PyTree]
    query: Callable[[PyTree], Float[Array, " d"]] | None = None
    read: Callable[[PyTree, Position], Reading] = lambda state, position: Reading()
    normalised: bool = True
