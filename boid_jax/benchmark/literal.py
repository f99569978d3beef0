"""A baseline: a direct JAX translation of BOID's equations, with each sentence projected once.

The numbers of the equations, and the weights' names, are those of Bai et al.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.benchmark.workload import Implementation, TimedDecoder, through_buckets
from boid_jax.decode import buckets
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.nn.layers import masked_softmax, sinusoids
from boid_jax.nn.recurrence import lstm_cell
from boid_jax.runtime import jit_cache
from boid_jax.search import NBest
from boid_jax.search.protocol import DEAD, Task, reverse_order

_OPPOSITE = {"forward": "backward", "backward": "forward"}
_HYPOTHESIS_PAIRS_IN_A_BATCH = 64


class _LiteralBeam(NamedTuple):
    """One direction's k partial orders, each with its LSTM's state and all its earlier outputs."""

    scores: Float[Array, " k"]
    orders: Int[Array, "k n"]
    placed: Bool[Array, "k n"]
    hidden: Float[Array, "k d"]
    cell: Float[Array, "k d"]
    history: Float[Array, "k n d"]


_BothBeams = tuple[_LiteralBeam, _LiteralBeam]


def _search(beam_size: int, params: Params, paragraph: Encoded) -> NBest:
    """Return one paragraph's best order, by a forward and a backward beam search run side by side.

    Each hypothesis attends to each "partner", which is a hypothesis of the other direction. So a
    step scores `beam_size**2` pairs. The weights and equations are named as in Bai et al.:

        attention           keys    query   output
        over the sentences  "w1"    "w2"    "g"
        over a partner      "w4"    "w5"    "wm"
    """
    w = {path.split("/")[-1]: value for path, value in params.items()}
    padded_length, width = paragraph.sentences.shape
    length = paragraph.mask.sum()
    steps = jnp.arange(padded_length)
    pointer_keys = paragraph.keys @ w["w1"]
    sentence_keys = paragraph.sentences @ w["w4"]
    lstm_inputs = {
        direction: paragraph.sentences @ w[f"{direction}_input"] for direction in _OPPOSITE
    }
    # Each step has the embedding of the position that it fills in the paragraph.
    embeddings = sinusoids(steps, width)
    backward_positions = jnp.maximum(length - 1 - steps, 0)
    positions = {"forward": embeddings, "backward": embeddings[backward_positions]}
    position_keys = {direction: positions[direction] @ w["w4"] for direction in _OPPOSITE}

    def extend(
        direction: str, beam: _LiteralBeam, partners: _LiteralBeam, step: Int[Array, ""]
    ) -> _LiteralBeam:
        """Add a sentence to one direction's beam. `partners` is the other direction's beam."""
        # The first step reads zeros, and each later step the sentence placed before it.
        lstm_input = jnp.where(step > 0, lstm_inputs[direction][beam.orders[:, step - 1]], 0)
        gates = lstm_input + beam.hidden @ w[f"{direction}_recurrent"] + w[f"{direction}_bias"]
        hidden, cell = lstm_cell(gates, beam.cell)

        def next_log_probs(
            state: Float[Array, " d"],
            placed: Bool[Array, " n"],
            partner_order: Int[Array, " n"],
            partner_history: Float[Array, "n d"],
        ) -> Float[Array, " n"]:
            """Score each sentence as the next of one hypothesis, which reads one partner."""
            query = (state + positions[direction][step]) @ w["w5"]
            keys = sentence_keys[partner_order] + position_keys[_OPPOSITE[direction]]
            energies = jnp.tanh(keys + query) @ w["wm"]  # Eq. 15
            memory = masked_softmax(energies, steps < step) @ partner_history  # Eqs. 13 and 14
            gate_input = jnp.concatenate([state, memory])
            gate = jax.nn.sigmoid(gate_input @ w["gate"] + w["gate_bias"])  # Eq. 8
            mixed = (1 - gate) * state + gate * memory
            logits = jnp.tanh(pointer_keys + mixed @ w["w2"]) @ w["g"]  # Eq. 7
            return jax.nn.log_softmax(jnp.where(placed | ~paragraph.mask, DEAD, logits))

        for_each_partner = jax.vmap(next_log_probs, (None, None, 0, 0))
        for_each_pair = jax.vmap(for_each_partner, (0, 0, None, None))
        log_probs = for_each_pair(hidden, beam.placed, partners.orders, partners.history)
        # `log_probs` is [hypothesis, partner, sentence]. The probabilities are averaged over the
        # partners, each weighted by its share of the probability in its own beam.
        partner_weights = jax.nn.log_softmax(partners.scores)[:, None]
        step_scores = jax.nn.logsumexp(log_probs + partner_weights, axis=1)
        # Once all real sentences are placed, step i may only choose the padding at index i.
        padding_scores = jnp.where(steps == step, 0, DEAD)
        step_scores = jnp.where(step < length, step_scores, padding_scores)
        totals = jnp.maximum(beam.scores[:, None] + step_scores, DEAD)
        scores, chosen = jax.lax.top_k(totals.ravel(), beam_size)
        # `chosen` indexes the flattened grid of [hypothesis, sentence].
        parents, sentences = jnp.divmod(chosen, padded_length)
        return _LiteralBeam(
            scores=scores,
            orders=beam.orders[parents].at[:, step].set(sentences),
            placed=beam.placed[parents] | (steps == sentences[:, None]),
            hidden=hidden[parents],
            cell=cell[parents],
            history=beam.history.at[:, step].set(hidden)[parents],
        )

    def extend_both(beams: _BothBeams, step: Int[Array, ""]) -> tuple[_BothBeams, None]:
        forward, backward = beams
        longer_forward = extend("forward", forward, backward, step)
        longer_backward = extend("backward", backward, forward, step)
        return (longer_forward, longer_backward), None

    assert paragraph.start is not None
    # There is only one empty order, so all hypotheses but the first start with the score `DEAD`.
    empty = _LiteralBeam(
        scores=jnp.full(beam_size, DEAD).at[0].set(0),
        orders=jnp.zeros((beam_size, padded_length), jnp.int32),
        placed=jnp.zeros((beam_size, padded_length), bool),
        hidden=jnp.tile(paragraph.start, (beam_size, 1)),
        cell=jnp.zeros((beam_size, width)),
        history=jnp.zeros((beam_size, padded_length, width)),
    )
    (forward, backward), _ = jax.lax.scan(extend_both, (empty, empty), steps)
    # Each beam's best hypothesis is its first. A backward order starts at the paragraph's end.
    task = Task(padded_length, length)
    orders = jnp.stack([forward.orders[0], reverse_order(backward.orders[0], task)])
    scores = jnp.stack([forward.scores[0], backward.scores[0]])
    best = scores.argmax(keepdims=True)  # Eq. 22
    return NBest(orders[best], scores[best])


def _search_batch(beam_size: int, params: Params, paragraphs: Encoded) -> NBest:
    return jax.vmap(functools.partial(_search, beam_size, params))(paragraphs)


def literal_batch_size(beam_size: int) -> int:
    """Return how many paragraphs the direct translation searches at once.

    A paragraph has `beam_size**2` pairs of a forward and a backward hypothesis.
    """
    return max(1, _HYPOTHESIS_PAIRS_IN_A_BATCH // beam_size**2)


def literal(decoder: TimedDecoder, beam_size: int, batched: bool) -> Implementation:
    """Return the baseline search that translates BOID's equations directly into JAX.

    It pads, compiles and uses threads as our own search does, so that only the algorithm differs.
    """
    batch_size = literal_batch_size(beam_size) if batched else 1

    def bucket_of(length: int) -> buckets.Bucket:
        return buckets.Bucket(buckets.fine_size(length), batch_size, compact=True)

    def search(paragraphs: Encoded, bucket: buckets.Bucket) -> NBest:
        found = jit_cache.run(_search_batch, beam_size, decoder.params, paragraphs)
        return jax.tree.map(np.asarray, found)

    return through_buckets(decoder.spec, search, bucket_of)
