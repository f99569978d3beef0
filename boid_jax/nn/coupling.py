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

        # Step i fills place i of the order going forward, and the mirrored place going backward.
        steps = jnp.arange(len(mask))
        mirrored = jnp.maximum(mask.sum() - 1 - steps, 0)
        t = sinusoids(steps, size).astype(items.dtype)  # the embedding of each place
        items_w4, t_w4, t_w5 = items @ w4, t @ w4, t @ w5
        # How many of the other direction's steps each step may read.
        visible = jnp.minimum(steps, mirrored) if self.masked else steps

        def couple(
            decoder: Decoder, own_places: Int[Array, " n"], other_places: Int[Array, " n"]
        ) -> Direction:
            """Make one direction, given the place that it and the other fill at each step."""
            pointing = self.pointer.pointing(decoder, items if keys is None else keys)
            attention = _HistoryAttention(
                items_w4, take(t_w4, other_places), take(t_w5, own_places), w5, wm, visible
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
        """Return this step's attention over each partner's steps: eqs. 14, 15, 17 and 18.

        A partner is one of the other direction's hypotheses, and `placed` holds the item that it
        placed at each step. `hidden` is this direction's own state.
        """
        partners, step_count = placed.shape
        width = len(self.wm)
        steps = jnp.arange(step_count)
        # A key is an item's vector plus the embedding of the place in the order that it filled.
        place_embeddings = self.other_places[:step_count]  # [step, d]
        query = (hidden @ self.w5 + self.own_places[step])[None]  # a batch of one, [1, d]
        if partners > len(self.items):
            # An energy depends only on (item, step). With more partners than items, it is cheaper
            # to score each such pair once, and to look the partners' energies up.
            keys = self.items[:, None] + place_embeddings  # [item, step, d]
            flat_keys = keys.reshape(-1, width)
            flat_energies = additive(query, flat_keys, self.wm, shared=True)[0]
            flat_indices = placed * step_count + steps  # of (item, step), for each partner's steps
            energies = take(flat_energies, flat_indices)
        else:
            keys = take(self.items, placed) + place_embeddings  # [partner, step, d]
            flat_keys = keys.reshape(-1, width)
            flat_energies = additive(query, flat_keys, self.wm, shared=partners > 1)[0]
            energies = flat_energies.reshape(partners, step_count)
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
        """Return what the other direction reads of a state: its terms in the query and the gate."""
        hidden = self.pointing.hidden(state)
        return _Trace(hidden @ self.pointing.w2, hidden @ self.partner_gate)

    def score(self, state: PyTree, position: Position, history: History | None) -> Scores:
        """Score the candidates once for each partner, a hypothesis of the other direction.

        The pointer's query is a gated mix of this direction's hidden vector and a memory, which is
        the attention-weighted sum of the partner's past hidden vectors.
        """
        hidden = self.pointing.hidden(state)
        if history is None:  # This stands in for one partner that has taken no steps.
            no_scalars = jnp.zeros((1, 0), hidden.dtype)  # [partner, step]
            no_vectors = jnp.zeros((1, 0, len(hidden)), hidden.dtype)  # [partner, step, d]
            weights = no_scalars
            past = _Trace(query=no_vectors, gate=no_scalars)
        else:
            weights = self.attention.weights(hidden, position.step, history.sentences)
            past = history.traces
        # The memory m of eqs. 13 and 16 is never formed: `past` holds the hidden vectors already
        # projected for the gate and for the query. The axes are p for partner and j for step.
        memory_term = jnp.einsum("pj,pj->p", weights, past.gate)
        gate = nn.sigmoid(hidden @ self.own_gate + memory_term + self.gate_bias)  # Eqs. 8 and 11
        gate = jax.lax.optimization_barrier(gate)
        gated_memory = jnp.einsum("pj,pjd->pd", gate[:, None] * weights, past.query)
        queries = (1 - gate[:, None]) * self.trace(state).query + gated_memory  # Eqs. 7 and 10
        return Scores(self.pointing.logits(state, position, queries), gate)
