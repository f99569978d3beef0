"""Decoders. Each makes its projections of the sentences once, and returns pure step functions.

A model with two directions calls one decoder twice. Weights named after the direction are that
direction's own, and the rest are shared.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.base import Part
from boid_jax.models.encoders.baselines import profile
from boid_jax.models.records import Encoded
from boid_jax.nn import Decoder, Reading
from boid_jax.nn.biases import with_pair_logits
from boid_jax.nn.layers import attend, mask_bias, sinusoids
from boid_jax.nn.recurrence import lstm_cell
from boid_jax.search import Position
from boid_jax.search.meshes import take


class LstmState(NamedTuple):
    hidden: Float[Array, " d"]
    cell: Float[Array, " d"]
    recurrent: Float[Array, " 4*d"]  # made ahead, so that a hypothesis's children share it


class LstmDecoder(Part):
    """Eqs. 4 and 9 of Bai et al., and eq. 7 of Gong et al. The first input is the zero vector."""

    gives = ("pointer",)
    needs = ("start",)

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.start is not None
        size = self.spec.hidden_size
        first = nn.initializers.normal(1.0) if self.spec.start_apart else nn.initializers.zeros
        bias = self.param(f"{direction}_bias", first, (4 * size,))
        inputs = paragraph.sentences @ self.matrix(f"{direction}_input", size, 4 * size) + bias
        recurrent = self.matrix(f"{direction}_recurrent", size, 4 * size)

        def update(gates: Float[Array, " 4*d"], cell: Float[Array, " d"]) -> LstmState:
            hidden, cell = lstm_cell(gates, cell)
            return LstmState(hidden, cell, hidden @ recurrent)

        return Decoder(
            start=update(paragraph.start @ recurrent + bias, jnp.zeros(size)),
            advance=lambda state, placed: update(
                state.recurrent + take(inputs, placed), state.cell
            ),
            query=lambda state: state.hidden,
        )


class RelationalDecoder(Part):
    """BERSON's decoder: an LSTM. A candidate's key includes its relations to other sentences."""

    gives = ("pointer",)
    needs = ("start", "relations", "pairs")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.relations is not None and paragraph.pairs is not None
        lstm = LstmDecoder(self.spec, name="lstm")(paragraph, direction)
        size, length = self.spec.hidden_size, paragraph.mask.sum()
        # The projection is linear, so it is applied to the relations once, ahead of the sums.
        projected = nn.Dense(4 * size, use_bias=False, name="relations")(paragraph.relations)
        last, second_last, outgoing, incoming = jnp.split(projected, 4, axis=-1)
        # Where training samples the pairs, a sum over the sample stands for the sum over all.
        sampled = length * (length - 1) / jnp.maximum(paragraph.pairs.sum(), 1)
        future = (outgoing.swapaxes(0, 1) + incoming) * sampled / jnp.maximum(length, 1)

        def advance(state: tuple, placed: Int[Array, ""]) -> tuple:
            inner, latest, _ = state
            return lstm.advance(inner, placed), placed, latest

        def read(state: tuple, position: Position) -> Reading:
            keys = jnp.tensordot(position.unplaced.astype(future.dtype), future, 1)
            for table, placed in zip((last, second_last), state[1:], strict=True):
                keys += jnp.where(placed >= 0, table[placed], 0)
            return Reading(keys=take(keys, position.candidates))

        nothing = jnp.int32(-1)
        return Decoder((lstm.start, nothing, nothing), advance, lambda state: state[0].hidden, read)


class PairedDecoder(Part):
    """An LSTM pointer, with two more terms in a candidate's logit.

    They say how well it follows the sentence placed last, and how likely it is to come before all
    the others that are unplaced.
    """

    gives = ("pointer",)
    needs = ("start", "before", "follows", "pairs")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        follows, before, pairs = paragraph.follows, paragraph.before, paragraph.pairs
        assert follows is not None and before is not None and pairs is not None
        lstm = LstmDecoder(self.spec, name="lstm")(paragraph, direction)
        weight = self.param(f"{direction}_weight", nn.initializers.constant(0.5), ())
        ahead = weight * jnp.where(pairs, nn.log_sigmoid(before), 0)

        def read(_: LstmState, position: Position) -> Reading:
            bias = ahead @ position.unplaced.astype(ahead.dtype)
            return Reading(bias=take(bias, position.candidates))

        return with_pair_logits(lstm._replace(read=read), follows)


class _State(NamedTuple):
    hidden: Float[Array, " d"]
    cache: Float[Array, "n 2*d"]  # the keys and values of the steps so far
    prefix: Float[Array, " topics"]
    step: Int[Array, ""]


class TopicDecoder(Part):
    """One block of causal self-attention over the placed sentences, and attention to the encoder.

    The match between the prefix's topics and a candidate's is the pointer's bias.
    """

    gives = ("pointer",)
    needs = ("start", "topics", "heads")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.topics is not None and paragraph.start is not None
        size, heads, topics = self.spec.hidden_size, self.spec.heads, paragraph.topics
        count = len(topics)

        def own(name: str, rows: int, columns: int) -> Array:
            return self.matrix(f"{direction}_{name}", rows, columns)

        from_topics, attention = own("topics", self.spec.topics, size), own("self", size, 3 * size)
        attended, asking = own("self_output", size, size), own("query", size, size)
        inner, outer = own("inner", size, size), own("outer", size, size)
        memory = jnp.split(paragraph.keys @ own("memory", size, 2 * size), 2, axis=-1)
        match = profile(topics) * self.param("match", nn.initializers.ones, (self.spec.topics,))
        places = 0.3 * sinusoids(jnp.arange(count), size)

        def update(x: Float[Array, " d"], cache: Array, prefix: Array, step: Array) -> _State:
            x = (x + 0.3 * profile(prefix) @ from_topics + places[step])[None]
            query, entry = jnp.split(nn.standardize(x) @ attention, [size], axis=-1)
            cache = cache.at[step].set(entry[0])
            keys, values = jnp.split(cache, 2, axis=-1)
            x += attend(query, keys, values, mask_bias(jnp.arange(count) <= step), heads) @ attended
            x += attend(
                nn.standardize(x) @ asking, memory[0], memory[1], mask_bias(paragraph.mask), heads
            )
            x += nn.relu(nn.standardize(x) @ inner) @ outer
            return _State(0.5 * nn.standardize(x[0]), cache, prefix, step)

        def advance(state: _State, placed: Int[Array, ""]) -> _State:
            prefix = state.prefix + take(topics, placed)
            return update(take(paragraph.keys, placed), state.cache, prefix, state.step + 1)

        def read(state: _State, position: Position) -> Reading:
            return Reading(bias=take(match @ profile(state.prefix), position.candidates))

        empty = jnp.zeros((count, 2 * size)), jnp.zeros(self.spec.topics), jnp.int32(0)
        return Decoder(update(paragraph.start, *empty), advance, lambda state: state.hidden, read)


class SummedDecoder(Part):
    """Scores a candidate by how well it follows the last sentence and precedes the unplaced ones.

    A candidate scores less if it would follow an unplaced sentence well.
    """

    gives = ()
    needs = ("relations", "before", "no_stop")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.relations is not None and paragraph.before is not None
        scores = nn.Dense(4, name=f"{direction}_pairs")(paragraph.relations)
        adjacency, lead_bias, rival_bias, drifts = jnp.moveaxis(scores, -1, 0)
        opens = nn.Dense(1, name=f"{direction}_first")(paragraph.keys)[:, 0]
        follows = jnp.concatenate([adjacency, opens[None]])  # The last row is for the first step.
        leads = nn.log_sigmoid(paragraph.before + lead_bias)
        rivals = jnp.exp(jnp.minimum(adjacency + rival_bias, 30))
        # Three tables of [unplaced sentence, candidate], which each step sums over the unplaced.
        tables = jnp.stack([leads.T, rivals, drifts]) * (1 - jnp.eye(len(scores)))
        damping = self.param(f"{direction}_damping", nn.initializers.constant(0.5), ())

        def read(last: Int[Array, ""], position: Position) -> Reading:
            lead, rival, drift = position.unplaced.astype(tables.dtype) @ tables
            left = jnp.maximum(position.unplaced.sum() - 1, 1)
            bias = follows[last] + lead / left**damping - jnp.log1p(rival) + drift / left
            return Reading(bias=take(bias, position.candidates))

        return Decoder(jnp.int32(len(scores)), lambda _, placed: placed, read=read)


class AdjacentDecoder(Part):
    """Every first sentence scores alike, so a beam as wide as the paragraph tries each start."""

    gives = ()
    needs = ("follows", "no_stop")

    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.follows is not None
        count, mask = len(paragraph.mask), paragraph.mask
        pairs = mask[:, None] & mask & ~jnp.eye(count, dtype=bool)
        # Subtracting the best pair's score keeps all scores below 0, like log probabilities.
        best = jnp.where(pairs, paragraph.follows, -jnp.inf).max()
        scores = jnp.where(pairs, paragraph.follows - best, 0)
        after = jnp.concatenate([scores, jnp.zeros((1, count))])

        def read(last: Int[Array, ""], position: Position) -> Reading:
            # The last pair is scored a step early, so that the beam is pruned by complete scores.
            left = position.unplaced.sum()
            last_pair = (left == 2) * (scores @ position.unplaced)
            bias = jnp.where(left > 1, after[last] + last_pair, 0)
            return Reading(bias=take(bias, position.candidates))

        return Decoder(jnp.int32(count), lambda _, placed: placed, read=read, normalised=False)


class PairwiseDecoder(Part):
    """Placing a sentence earns the log probability that it precedes each one that is unplaced."""

    gives = ()
    needs = ("no_stop",)

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        size = self.spec.hidden_size
        first, second = jnp.split(nn.Dense(2 * size, name="pair")(paragraph.keys), 2, axis=-1)
        logits = jnp.tanh(first[:, None] + second) @ self.matrix("classifier", size)
        before = logits - logits.T if direction == "forward" else logits.T - logits
        return _by_pairs(before, ~jnp.eye(len(before), dtype=bool))


class JudgedDecoder(Part):
    """SIM's decoder: the pairwise one, on the encoder's logits averaged over (i, j) and (j, i)."""

    gives = ()
    needs = ("before", "pairs", "no_stop")

    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        assert paragraph.before is not None and paragraph.pairs is not None
        known = paragraph.pairs.astype(float)
        logits, counts = paragraph.before * known, known + known.T
        return _by_pairs((logits - logits.T) / jnp.maximum(counts, 1), counts > 0)


def _by_pairs(before: Float[Array, "n n"], known: Bool[Array, "n n"]) -> Decoder:
    log_probs = jnp.where(known, nn.log_sigmoid(before), 0)

    def read(_: tuple, position: Position) -> Reading:
        return Reading(bias=take(log_probs @ position.unplaced, position.candidates))

    return Decoder((), lambda state, _: state, read=read, normalised=False)


class RankingDecoder(Part):
    """BERT4SO's decoder: a score per sentence. The loss is ListMLE, and greedy search sorts."""

    gives = ()

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        inner = jnp.tanh(nn.Dense(self.spec.hidden_size, name="inner")(paragraph.keys))
        scores = inner @ self.matrix(f"{direction}_score", self.spec.hidden_size)
        return Decoder(
            start=(),
            advance=lambda state, _: state,
            read=lambda _, position: Reading(bias=take(scores, position.candidates)),
        )
