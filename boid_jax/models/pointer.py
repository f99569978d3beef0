"""The pointer that all decoders share, and BOID's coupling of two of them (Bai et al.)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from boid_jax.models.additive import additive
from boid_jax.models.layers import Part, masked_softmax, sinusoids, take
from boid_jax.models.records import Decoder, Encoded
from boid_jax.search.protocol import Direction, History, Position, Scores


class Pointer(NamedTuple):
    """Eq. 5: u = g · tanh(W1 s + W2 q), with what the decoder adds to the keys and to u."""

    keys: Float[Array, "n d"]  # W1 s
    w2: Float[Array, "d d"]
    g: Float[Array, " d"]

    def logits(
        self, decoder: Decoder, state: PyTree, position: Position, queries: Float[Array, "q d"]
    ) -> Float[Array, "q candidates"]:
        """Score the candidates for each query. The queries have been multiplied by W2 already."""
        reading, keys = decoder.read(state, position), take(self.keys, position.candidates)
        keys = keys if reading.keys is None else keys + reading.keys
        logits = additive(queries, keys, self.g, shared=len(queries) > 1)
        return logits if reading.bias is None else logits + reading.bias


class PointerWeights(Part):
    """Holds W1, W2 and g, and projects a paragraph's keys once."""

    @nn.compact
    def __call__(self, paragraph: Encoded) -> Pointer:
        size = self.spec.hidden_size
        keys = paragraph.keys @ self.matrix("w1", size, size)
        # Where tanh is linear, the two directions pull W1 and g opposite ways, and neither learns.
        w2 = self.matrix("w2", size, size, gain=4.0 if self.spec.start_apart else 1.0)
        return Pointer(keys, w2, self.matrix("g", size))


def alone(decoder: Decoder, pointer: Pointer | None) -> Direction:
    """Make a direction from a decoder that does not interact with the other direction."""

    def score(state: PyTree, position: Position, _: History | None) -> Scores:
        if pointer is None or decoder.query is None:
            bias = decoder.read(state, position).bias
            assert bias is not None
            return Scores(bias[None])
        queries = (decoder.query(state) @ pointer.w2)[None]
        return Scores(pointer.logits(decoder, state, position, queries))

    return Direction(decoder.start, decoder.advance, None, score, decoder.normalised)


class Trace(NamedTuple):
    """What the history keeps of a state h: its products with W2 and with the gate's weights.

    Both are linear, so a weighted sum of these products equals the product of the sum.
    """

    query: Float[Array, "... d"]
    gate: Float[Array, "..."]


class Interaction(Part):
    """BOID (eqs. 7 to 18) around any pointer decoder. Only the pointer's query changes."""

    @nn.compact
    def __call__(
        self, decoder: Decoder, pointer: Pointer, paragraph: Encoded, direction: str
    ) -> Direction:
        size, hidden_of = self.spec.hidden_size, decoder.query
        assert hidden_of is not None
        w4, w5 = self.matrix("w4", size, size), self.matrix("w5", size, size)
        wm = self.matrix("wm", size)
        own_gate, partner_gate = jnp.split(self.matrix("gate", 2 * size), 2)
        gate_bias = self.param("gate_bias", nn.initializers.zeros, ())

        # The place in the paragraph that each step fills: i forward, and L - i + 1 backward.
        steps = jnp.arange(len(paragraph.mask))
        mirrored = jnp.maximum(paragraph.mask.sum() - 1 - steps, 0)
        own, other = (steps, mirrored) if direction == "forward" else (mirrored, steps)
        t = sinusoids(steps, size)
        sentences = paragraph.sentences @ w4
        own_places = (t @ w5)[own]
        other_places = (t @ w4)[other]

        def trace(state: PyTree) -> Trace:
            hidden = hidden_of(state)
            return Trace(hidden @ pointer.w2, hidden @ partner_gate)

        def attention(hidden: Array, step: Array, placed: Array) -> Float[Array, "partners steps"]:
            """Eqs. 14, 15, 17 and 18."""
            partners, known = placed.shape
            asked = hidden @ w5 + own_places[step]
            if partners > len(sentences):
                # An energy depends on the partner only through (sentence, step): make a table.
                keys = (sentences[:, None] + other_places[:known]).reshape(-1, size)
                table = additive(asked[None], keys, wm, shared=True)[0]
                energies = take(table, placed * known + steps[:known])
            else:
                keys = (take(sentences, placed) + other_places[:known]).reshape(-1, size)
                energies = additive(asked[None], keys, wm, shared=partners > 1).reshape(
                    partners, known
                )
            if self.spec.partner == "masked":  # From there on, the partner has met this place.
                step = jnp.minimum(step, mirrored[step])
            return masked_softmax(energies, steps[:known] < step)

        def score(state: PyTree, position: Position, history: History | None) -> Scores:
            hidden = hidden_of(state)
            if history is None:
                weights, past = jnp.zeros((1, 0)), Trace(jnp.zeros((1, 0, size)), jnp.zeros((1, 0)))
            else:
                weights, past = attention(hidden, position.step, history.sentences), history.traces
            # The memory m of eqs. 13 and 16 is `weights` times the past.
            remembered = jnp.einsum("pj,pj->p", weights, past.gate)
            gate = nn.sigmoid(hidden @ own_gate + remembered + gate_bias)  # Eqs. 8 and 11
            gate = jax.lax.optimization_barrier(gate)
            memory = jnp.einsum("pj,pjd->pd", gate[:, None] * weights, past.query)
            queries = (1 - gate[:, None]) * trace(state).query + memory  # Eqs. 7 and 10
            return Scores(pointer.logits(decoder, state, position, queries), gate)

        return Direction(decoder.start, decoder.advance, trace, score, decoder.normalised)
