"""The pointer of Vinyals et al., which turns any decoder's state into scores for the items."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from flax.typing import Dtype
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PyTree

from boid_jax.nn.additive import additive
from boid_jax.nn.layers import matrix
from boid_jax.search import Direction, History, Position, Scores
from boid_jax.search.meshes import take


class Reading(NamedTuple):
    """What a decoder adds to the pointer's scoring of the candidates, at one step.

    Attributes:
        keys: Added to each candidate's projected key, `[candidates, d]`, if not None.
        bias: Added to each candidate's logit, `[candidates]`, if not None. `-inf` forbids
            the candidate.
    """

    keys: Float[Array, "candidates d"] | None = None
    bias: Float[Array, " candidates"] | None = None


class Decoder(NamedTuple):
    """A decoder bound to one set of items: eq. 4 of Bai et al. as pure functions.

    The functions run inside `lax.scan`, so they must not call Flax modules.

    Attributes:
        start: The state before the first choice: any tree of arrays.
        advance: `advance(state, placed)` is the next state, with the same shapes, once the
            item with the index `placed` is placed.
        query: `query(state)` is the hidden vector h, `[d]`, that the pointer compares with each
            item. A decoder without one has no pointer, so BOID cannot wrap it.
        read: `read(state, position)` is a `Reading` for `position.candidates`. With no `query`,
            its `bias` is the whole logit.
        normalised: Whether the logits go through a softmax over the unplaced items. If False,
            an order scores the plain sum of its logits.
    """

    start: PyTree
    advance: Callable[[PyTree, Int[Array, ""]], PyTree]
    query: Callable[[PyTree], Float[Array, " d"]] | None = None
    read: Callable[[PyTree, Position], Reading] = lambda state, position: Reading()
    normalised: bool = True


class Pointing(NamedTuple):
    """A decoder with the pointer's weights. The keys have been multiplied by W1 already."""

    decoder: Decoder
    keys: Float[Array, "n d"]
    w2: Float[Array, "d d"]
    g: Float[Array, " d"]

    def hidden(self, state: PyTree) -> Float[Array, " d"]:
        """Return the hidden vector h of a decoder's state, in the pointer's type."""
        assert self.decoder.query is not None
        return self.decoder.query(state).astype(self.w2.dtype)

    def logits(
        self, state: PyTree, position: Position, queries: Float[Array, "q d"]
    ) -> Float[Array, "q candidates"]:
        """Return g · tanh(key + query) for each query and candidate: eq. 5 of Bai et al.

        The queries have been multiplied by W2 already. The decoder may add terms of its own, from
        its `state`, to the keys and to the logits.
        """
        reading = self.decoder.read(state, position)
        keys = take(self.keys, position.candidates)
        if reading.keys is not None:
            keys = keys + reading.keys
        logits = additive(queries, keys, self.g, shared=len(queries) > 1)
        return logits if reading.bias is None else logits + reading.bias

    def score(self, state: PyTree, position: Position, _: History | None) -> Scores:
        """Score the candidates by the decoder's own hidden vector, ignoring the other direction."""
        query = self.hidden(state) @ self.w2
        return Scores(self.logits(state, position, query[None]))

    def direction(self, trace: Callable | None, score: Callable) -> Direction:
        """Return the decoder as a `Direction` for the searches, with this `trace` and `score`."""
        decoder = self.decoder
        slots = jnp.arange(len(self.keys))
        all_true = slots >= 0
        first_position = Position(step=jnp.int32(0), candidates=slots, unplaced=all_true)
        # Only a bias can make a logit `-inf`. One trial step shows if the decoder gives a bias.
        finite = decoder.read(decoder.start, first_position).bias is None
        return Direction(decoder.start, decoder.advance, trace, score, decoder.normalised, finite)


class Pointer(nn.Module):
    """Scores each item s by g · tanh(W1 s + W2 h): eq. 5 of Bai et al. and of Gong et al.

    Call one `Pointer` for both directions, and they share its weights.

    Attributes:
        gain: How large W2 starts, against the usual. While the tanh is linear, two directions
            pull W1 and g opposite ways and neither learns; a gain of 4 sets them apart.
        dtype: The type in which it computes. By default, that of the keys and the weights
            together. The softmax over its logits is in float32 at least.
        param_dtype: The type of its weights.
    """

    gain: float = 1.0
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32

    def __call__(self, decoder: Decoder, keys: Float[Array, "n d"]) -> Direction:
        """Make a decoder point at the items, with no interaction.

        Args:
            decoder: The decoder. One with no `query` scores by its `read` alone.
            keys: The vectors that it points at, `[n, d]`.

        Returns:
            A direction for `Orders`.
        """
        if decoder.query is None:
            score = Partial(_by_bias, decoder)
            return Direction(
                decoder.start,
                decoder.advance,
                trace=None,
                score=score,
                normalised=decoder.normalised,
            )
        pointing = self.pointing(decoder, keys)
        return pointing.direction(trace=None, score=Partial(Pointing.score, pointing))

    @nn.compact
    def pointing(self, decoder: Decoder, keys: Float[Array, "n d"]) -> Pointing:
        """Create the pointer's weights, and return them with the decoder and the projected keys."""
        size = keys.shape[-1]
        if decoder.query is None:
            raise ValueError("BOID changes a pointer's query, and this decoder has no query")
        if (shape := decoder.query(decoder.start).shape) != (size,):
            raise ValueError(
                f"the cell's output has shape {shape}, and the items are {size} wide; give the "
                f"cell {size} features, or project the items to its width"
            )
        w1 = matrix(self, "w1", size, size, dtype=self.param_dtype)
        w2 = matrix(self, "w2", size, size, gain=self.gain, dtype=self.param_dtype)
        g = matrix(self, "g", size, dtype=self.param_dtype)
        keys, w1, w2, g = promote_dtype(keys, w1, w2, g, dtype=self.dtype)
        return Pointing(decoder, keys @ w1, w2, g)


def _by_bias(decoder: Decoder, state: PyTree, position: Position, _: History | None) -> Scores:
    """Score the candidates of a decoder that has no pointer: its bias is the whole logit."""
    bias = decoder.read(state, position).bias
    if bias is None:
        raise ValueError("a decoder with no query must give a bias, from its `read`")
    return Scores(bias[None])
