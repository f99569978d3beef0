"""BOID: a forward and a backward decoder that read each other's history (Bai et al. 2023)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.dtypes import promote_dtype
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.nn.additive import additive
from boid_jax.nn.layers import masked_softmax, matrix, sinusoids
from boid_jax.nn.pointer import Decoder, Pointer, Pointing
from boid_jax.search import Direction, History, Position, Scores
from boid_jax.search.meshes import take


class Coupling(nn.Module):
    """Eqs. 7 to 18 of Bai et al., around any two decoders that have a query.

    Each direction points with a gated mix of its own state h and a memory m of the other's states.
    The mix never goes back into the state, so the decoders need not be RNNs.

    Attributes:
        pointer: The pointer that both directions share. Its `dtype` and `param_dtype` hold for the
            coupling too.
        masked: Whether a direction reads only the other's steps for places that it has yet to
            reach. Then the other's true history never shows it the answer.

    Examples:
        Two decoders whose state is simply the item that they placed last:

        >>> import jax
        >>> import jax.numpy as jnp
        >>> from boid_jax.nn import Coupling, Decoder
        >>> from boid_jax.search import Orders, Task
        >>> items, mask = jax.random.normal(jax.random.key(0), (4, 8)), jnp.ones(4, bool)
        >>> last = Decoder(items.mean(0), lambda state, placed: items[placed], lambda state: state)
        >>> directions, _ = Coupling().init_with_output(jax.random.key(1), last, last, items, mask)
        >>> Orders(directions, Task(4, mask.sum())).top_k(2).orders.shape
        (2, 4)
    """

    pointer: Pointer = Pointer()
    masked: bool = False

    @nn.compact
    def __call__(
        self,
        forward: Decoder,
        backward: Decoder,
        items: Float[Array, "n d"],
        mask: Bool[Array, " n"],
        keys: Float[Array, "n d"] | None = None,
    ) -> list[Direction]:
        """Couple two decoders.

        Args:
            forward: The decoder that places the first item first.
            backward: The one that places the last item first.
            items: The items' vectors, `[n, d]`: the s of eq. 15.
            mask: Which rows are real items, `[n]`. They come first.
            keys: What the pointer points at, `[n, d]`. By default, the items.

        Returns:
            The two directions, for `Orders`.
        """
        size, param_dtype = items.shape[-1], self.pointer.param_dtype
        items, w4, w5, wm, gate, gate_bias = promote_dtype(
            items,
            matrix(self, "w4", size, size, dtype=param_dtype),
            matrix(self, "w5", size, size, dtype=param_dtype),
            matrix(self, "wm", size, dtype=param_dtype),
            matrix(self, "gate", 2 * size, dtype=param_dtype),
            self.param("gate_bias", nn.initializers.zeros, (), param_dtype),
            dtype=self.pointer.dtype,
        )
        own_gate, partner_gate = jnp.split(gate, 2)

        # The place that each step fills: i forward, and L - i + 1 backward.
        steps = jnp.arange(len(mask))
        mirrored = jnp.maximum(mask.sum() - 1 - steps, 0)
        t = sinusoids(steps, size).astype(items.dtype)
        items_w4, t_w4, t_w5 = items @ w4, t @ w4, t @ w5
        visible = jnp.minimum(steps, mirrored) if self.masked else steps

        def couple(decoder: Decoder, own: Int[Array, " n"], other: Int[Array, " n"]) -> Direction:
            pointing = self.pointer.pointing(decoder, items if keys is None else keys)
            attention = _HistoryAttention(
                items_w4, take(t_w4, other), take(t_w5, own), w5, wm, visible
            )
            coupled = _Coupled(pointing, attention, own_gate, partner_gate, gate_bias)
            trace, score = Partial(_Coupled.trace, coupled), Partial(_Coupled.score, coupled)
            return pointing.direction(trace, score)

        return [couple(forward, steps, mirrored), couple(backward, mirrored, steps)]


class _HistoryAttention(NamedTuple):
    """One direction's attention over the other's steps."""

    items: Float[Array, "n d"]  # W4 s
    other_places: Float[Array, "n d"]  # W4 t, for each of the other's steps
    own_places: Float[Array, "n d"]  # W5 t, for each of its own
    w5: Float[Array, "d d"]
    wm: Float[Array, " d"]
    visible: Int[Array, " n"]  # how many of the other's steps each of its own may read

    def weights(
        self, hidden: Float[Array, " d"], step: Int[Array, ""], placed: Int[Array, "partners steps"]
    ) -> Float[Array, "partners steps"]:
        """Eqs. 14, 15, 17 and 18, given the item that each partner placed at each step."""
        partners, known = placed.shape
        steps, places = jnp.arange(known), self.other_places[:known]
        query = (hidden @ self.w5 + self.own_places[step])[None]
        if partners > len(self.items):
            # An energy depends on the partner only through (item, step): make a table.
            keys = (self.items[:, None] + places).reshape(-1, len(self.wm))
            energies = take(additive(query, keys, self.wm, shared=True)[0], placed * known + steps)
        else:
            keys = (take(self.items, placed) + places).reshape(-1, len(self.wm))
            energies = additive(query, keys, self.wm, shared=partners > 1)[0].reshape(placed.shape)
        return masked_softmax(energies, steps < self.visible[step])


class _Trace(NamedTuple):
    """What the history keeps of a state h: its products with W2 and with the gate's weights.

    Both are linear, so a weighted sum of these products equals the product of the sum.
    """

    query: Float[Array, "... d"]
    gate: Float[Array, "..."]


class _Coupled(NamedTuple):
    """One direction under BOID."""

    pointing: Pointing
    attention: _HistoryAttention
    own_gate: Float[Array, " d"]
    partner_gate: Float[Array, " d"]
    gate_bias: Float[Array, ""]

    def trace(self, state: PyTree) -> _Trace:
        """Return what the other direction reads of a state."""
        hidden = self.pointing.hidden(state)
        return _Trace(hidden @ self.pointing.w2, hidden @ self.partner_gate)

    def score(self, state: PyTree, position: Position, history: History | None) -> Scores:
        """Score the candidates against each partner."""
        hidden = self.pointing.hidden(state)
        if history is None:
            weights = jnp.zeros((1, 0), hidden.dtype)
            past = _Trace(jnp.zeros((1, 0, len(hidden)), hidden.dtype), weights)
        else:
            weights = self.attention.weights(hidden, position.step, history.sentences)
            past = history.traces
        # The memory m of eqs. 13 and 16 is `weights` times the past.
        remembered = jnp.einsum("pj,pj->p", weights, past.gate)
        gate = nn.sigmoid(hidden @ self.own_gate + remembered + self.gate_bias)  # Eqs. 8 and 11
        gate = jax.lax.optimization_barrier(gate)
        memory = jnp.einsum("pj,pjd->pd", gate[:, None] * weights, past.query)
        queries = (1 - gate[:, None]) * self.trace(state).query + memory  # Eqs. 7 and 10
        return Scores(self.pointing.logits(state, position, queries), gate)
