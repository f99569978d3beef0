"""The decoders that a config can name: first those with a pointer, and then those without.

Each makes its projections of the sentences once, and returns pure step functions as a `Decoder`.
A model with two directions calls one decoder twice. Weights named after the direction are that
direction's own, and the rest are shared.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from boid_jax.models.base import Part
from boid_jax.models.encoders.baselines import TOPIC_SCALE, topic_profile
from boid_jax.models.records import Encoded
from boid_jax.nn import Decoder, Reading
from boid_jax.nn.biases import with_pair_logits
from boid_jax.nn.layers import attend, distinct_pairs, mask_bias, sinusoids
from boid_jax.nn.recurrence import lstm_cell
from boid_jax.search import Position
from boid_jax.search.meshes import take

_NOT_YET = -1  # stands for a placed sentence, at a step before there is one
_PLACE_SCALE = 0.3  # of the position embeddings in TGCM's input
_TOPIC_QUERY_SCALE = 0.5  # of TGCM's standardised output
_MAX_PREDECESSOR_LOGIT = 30  # keeps an exponential, and sums of it, finite


class LstmState(NamedTuple):
    """An LSTM decoder's state.

    `recurrent` is `hidden` times the recurrent weights. It is computed a step ahead, so that all of
    a hypothesis's children in a beam share it.
    """

    hidden: Float[Array, " d"]
    cell: Float[Array, " d"]
    recurrent: Float[Array, " 4*d"]


class LstmDecoder(Part):
    """An LSTM that reads each placed sentence: eqs. 4 and 9 of Bai et al., eq. 7 of Gong et al.

    Its hidden state starts as the paragraph's vector, and its first input is the zero vector.
    """

    gives = ("pointer",)
    needs = ("start",)

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return an LSTM that starts from the paragraph's vector and reads each placed sentence."""
        assert paragraph.start is not None
        size = self.spec.hidden_size
        bias_init = nn.initializers.normal(1.0) if self.spec.start_apart else nn.initializers.zeros
        bias = self.param(f"{direction}_bias", bias_init, (4 * size,))
        inputs = paragraph.sentences @ self.matrix(f"{direction}_input", size, 4 * size) + bias
        recurrent = self.matrix(f"{direction}_recurrent", size, 4 * size)

        def update(gates: Float[Array, " 4*d"], cell: Float[Array, " d"]) -> LstmState:
            hidden, cell = lstm_cell(gates, cell)
            # The next step's recurrent term is computed now, so all children in a beam share it.
            return LstmState(hidden, cell, hidden @ recurrent)

        def advance(state: LstmState, placed: Int[Array, ""]) -> LstmState:
            return update(state.recurrent + take(inputs, placed), state.cell)

        # The first step's input is zero, so its projection is the bias alone.
        start = update(paragraph.start @ recurrent + bias, jnp.zeros(size))
        return Decoder(start, advance, query=lambda state: state.hidden)


class _RelationalState(NamedTuple):
    """The LSTM's state, and the two sentences that were placed most recently."""

    lstm: LstmState
    last: Int[Array, ""]
    second_last: Int[Array, ""]


class RelationalDecoder(Part):
    """BERSON's decoder: an LSTM pointer, whose key for a candidate includes its relations."""

    gives = ("pointer",)
    needs = ("start", "relations", "pairs")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return an LSTM decoder that adds each candidate's relations to the candidate's key.

        They are its relations to the two sentences placed last, and its mean relations, both ways,
        to the sentences that are still unplaced.
        """
        assert paragraph.relations is not None and paragraph.pairs is not None
        lstm = LstmDecoder(self.spec, name="lstm")(paragraph, direction)
        size = self.spec.hidden_size
        length = paragraph.mask.sum()
        # The projection is linear, so it is applied to the relations once, ahead of the sums.
        projected = nn.Dense(4 * size, use_bias=False, name="relations")(paragraph.relations)
        from_last, from_second_last, outgoing, incoming = jnp.split(projected, 4, axis=-1)
        # Training may encode only a sample of the pairs. This scales their sum up to all the pairs.
        sample_weight = length * (length - 1) / jnp.maximum(paragraph.pairs.sum(), 1)
        both_ways = outgoing.swapaxes(0, 1) + incoming  # [unplaced sentence, candidate, d]
        # The mean divides by the paragraph's length, however few sentences are still unplaced.
        from_unplaced = both_ways * sample_weight / jnp.maximum(length, 1)

        def advance(state: _RelationalState, placed: Int[Array, ""]) -> _RelationalState:
            lstm_state = lstm.advance(state.lstm, placed)
            return _RelationalState(lstm_state, last=placed, second_last=state.last)

        def read(state: _RelationalState, position: Position) -> Reading:
            is_unplaced = position.unplaced.astype(from_unplaced.dtype)
            keys = jnp.tensordot(is_unplaced, from_unplaced, axes=1)  # [candidate, d]
            # Until enough sentences have been placed, these indices are `_NOT_YET`, which is -1.
            keys += jnp.where(state.last >= 0, from_last[state.last], 0)
            keys += jnp.where(state.second_last >= 0, from_second_last[state.second_last], 0)
            return Reading(keys=take(keys, position.candidates))

        not_yet = jnp.int32(_NOT_YET)
        start = _RelationalState(lstm.start, not_yet, not_yet)
        return Decoder(start, advance, query=lambda state: state.lstm.hidden, read=read)


class PairedDecoder(Part):
    """An LSTM pointer that also uses the encoder's scores for pairs of sentences."""

    gives = ("pointer",)
    needs = ("start", "before", "follows", "pairs")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return an LSTM decoder with two more terms in each candidate's logit.

        One is `follows[last placed, candidate]`. The other is the weighted log probability that the
        candidate comes before all the other unplaced sentences.
        """
        follows, before, pairs = paragraph.follows, paragraph.before, paragraph.pairs
        assert follows is not None and before is not None and pairs is not None
        lstm = LstmDecoder(self.spec, name="lstm")(paragraph, direction)
        weight = self.param(f"{direction}_weight", nn.initializers.constant(0.5), ())
        log_before = weight * jnp.where(pairs, nn.log_sigmoid(before), 0)

        def read(_: LstmState, position: Position) -> Reading:
            bias = log_before @ position.unplaced.astype(log_before.dtype)
            return Reading(bias=take(bias, position.candidates))

        return with_pair_logits(lstm._replace(read=read), follows)


class _TopicState(NamedTuple):
    """The state of `TopicDecoder`."""

    hidden: Float[Array, " d"]
    cache: Float[Array, "n 2*d"]  # the keys and values of the steps so far
    placed_topics: Float[Array, " topics"]  # summed over the placed sentences
    step: Int[Array, ""]


class TopicDecoder(Part):
    """A reconstruction of the decoder of TGCM (Oh et al. 2019): one transformer block."""

    gives = ("pointer",)
    needs = ("start", "topics", "heads")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return a decoder that runs one transformer block at each step, guided by topics.

        The block attends to the steps so far, and then to the encoder's sentences. A candidate's
        bias is the match between its topics and those of the sentences placed so far.
        """
        assert paragraph.topics is not None and paragraph.start is not None
        spec, topics = self.spec, paragraph.topics
        size = spec.hidden_size
        count = len(topics)

        def weights(name: str, rows: int, columns: int) -> Float[Array, "rows columns"]:
            return self.matrix(f"{direction}_{name}", rows, columns)

        from_topics = weights("topics", spec.topics, size)
        to_query_key_value = weights("self", size, 3 * size)
        self_output = weights("self_output", size, size)
        to_encoder_query = weights("query", size, size)
        mlp_input = weights("inner", size, size)
        mlp_output = weights("outer", size, size)
        memory = paragraph.keys @ weights("memory", size, 2 * size)
        encoder_keys, encoder_values = jnp.split(memory, 2, axis=-1)
        topic_weights = self.param("match", nn.initializers.ones, (spec.topics,))
        candidate_topics = topic_profile(topics) * topic_weights
        step_embeddings = _PLACE_SCALE * sinusoids(jnp.arange(count), size)

        def run_block(
            x: Float[Array, " d"],
            cache: Float[Array, "n 2*d"],
            placed_topics: Float[Array, " topics"],
            step: Int[Array, ""],
        ) -> _TopicState:
            """Run the block on one step's input. `cache` has the earlier steps' keys and values."""
            guide = TOPIC_SCALE * topic_profile(placed_topics) @ from_topics
            x = x + guide + step_embeddings[step]
            x = x[None]  # [1, d], because `attend` takes a sequence of queries

            # Attend to the steps so far, including this one.
            projected = nn.standardize(x) @ to_query_key_value
            query, key_and_value = jnp.split(projected, [size], axis=-1)
            cache = cache.at[step].set(key_and_value[0])
            keys, values = jnp.split(cache, 2, axis=-1)
            causal = mask_bias(jnp.arange(count) <= step)
            x += attend(query, keys, values, causal, spec.heads) @ self_output

            # Attend to the encoder's sentences.
            query = nn.standardize(x) @ to_encoder_query
            x += attend(query, encoder_keys, encoder_values, mask_bias(paragraph.mask), spec.heads)

            x += nn.relu(nn.standardize(x) @ mlp_input) @ mlp_output
            hidden = _TOPIC_QUERY_SCALE * nn.standardize(x[0])
            return _TopicState(hidden, cache, placed_topics, step)

        def advance(state: _TopicState, placed: Int[Array, ""]) -> _TopicState:
            placed_topics = state.placed_topics + take(topics, placed)
            sentence = take(paragraph.keys, placed)
            return run_block(sentence, state.cache, placed_topics, state.step + 1)

        def read(state: _TopicState, position: Position) -> Reading:
            matches = candidate_topics @ topic_profile(state.placed_topics)
            return Reading(bias=take(matches, position.candidates))

        empty_cache = jnp.zeros((count, 2 * size))
        start = run_block(paragraph.start, empty_cache, jnp.zeros(spec.topics), jnp.int32(0))
        return Decoder(start, advance, query=lambda state: state.hidden, read=read)


class SummedDecoder(Part):
    """A decoder with no pointer, which adds up scores of sentence pairs."""

    gives = ()
    needs = ("relations", "before", "no_stop")

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return a decoder that sums pair scores, and remembers only the sentence placed last.

        A candidate's logit has four terms:

        - how well the candidate follows the sentence placed last;
        - the log probability that it comes before all the other unplaced sentences;
        - the log probability that none of those sentences is the one right before it;
        - the mean, over those sentences, of a free score, whose meaning is left to training.
        """
        assert paragraph.relations is not None and paragraph.before is not None
        count = len(paragraph.mask)
        scores = nn.Dense(4, name=f"{direction}_pairs")(paragraph.relations)
        # Each is indexed [i, j]. `adjacency` says how well sentence j comes right after sentence i.
        adjacency, before_bias, predecessor_bias, free_scores = jnp.moveaxis(scores, -1, 0)
        as_first = nn.Dense(1, name=f"{direction}_first")(paragraph.keys)[:, 0]
        # `follows` is [last placed, candidate], with an extra row for when nothing is placed yet.
        follows = jnp.concatenate([adjacency, as_first[None]])
        nothing_placed = count  # the index of that row

        log_before = nn.log_sigmoid(paragraph.before + before_bias)
        predecessor_odds = jnp.exp(
            jnp.minimum(adjacency + predecessor_bias, _MAX_PREDECESSOR_LOGIT)
        )
        # Three tables of [unplaced sentence, candidate], which each step sums over the unplaced.
        # Their diagonals are zero, so that a candidate's sums leave out the candidate itself.
        tables = jnp.stack([log_before.T, predecessor_odds, free_scores])
        off_diagonal = 1 - jnp.eye(count)
        tables *= off_diagonal
        damping = self.param(f"{direction}_damping", nn.initializers.constant(0.5), ())

        def read(last: Int[Array, ""], position: Position) -> Reading:
            is_unplaced = position.unplaced.astype(tables.dtype)
            log_before_all, odds_sum, free_sum = is_unplaced @ tables  # each is [candidate]
            other_count = jnp.maximum(position.unplaced.sum() - 1, 1)
            bias = (
                follows[last]
                # The learned `damping` chooses between the sum (at 0) and the mean (at 1).
                + log_before_all / other_count**damping
                # If "no unplaced predecessor" has odds of 1, its probability is 1 / (1 + odds_sum).
                - jnp.log1p(odds_sum)
                + free_sum / other_count
            )
            return Reading(bias=take(bias, position.candidates))

        return Decoder(jnp.int32(nothing_placed), _remember_last, read=read)


class AdjacentDecoder(Part):
    """The decoder of Seq2Seq and SLM, under which an order scores the sum over its adjacent pairs.

    Every first sentence scores alike, so a beam as wide as the paragraph tries each start.
    """

    gives = ()
    needs = ("follows", "no_stop")

    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return a decoder under which an order scores the sum of `follows` over adjacent pairs.

        Its state is the index of the sentence placed last.
        """
        assert paragraph.follows is not None
        count = len(paragraph.mask)
        pairs = distinct_pairs(paragraph.mask)
        # Subtracting the best pair's score keeps all scores below 0, like log probabilities.
        best = jnp.where(pairs, paragraph.follows, -jnp.inf).max()
        scores = jnp.where(pairs, paragraph.follows - best, 0)
        # `follows` is [last placed, candidate], with an extra row for when nothing is placed yet.
        follows = jnp.concatenate([scores, jnp.zeros((1, count))])
        nothing_placed = count  # the index of that row

        def read(last: Int[Array, ""], position: Position) -> Reading:
            # The last pair is scored a step early, so that the beam is pruned by complete scores.
            # With two sentences left, a candidate also earns its pair with the other one, and the
            # final step then earns nothing.
            unplaced_count = position.unplaced.sum()
            two_are_left = unplaced_count == 2
            with_other_unplaced = scores @ position.unplaced  # The diagonal of `scores` is zero.
            last_pair = two_are_left * with_other_unplaced
            bias = jnp.where(unplaced_count > 1, follows[last] + last_pair, 0)
            return Reading(bias=take(bias, position.candidates))

        return Decoder(jnp.int32(nothing_placed), _remember_last, read=read, normalised=False)


class PairwiseDecoder(Part):
    """Classifies which sentence of each pair comes first, and scores an order by all its pairs."""

    gives = ()
    needs = ("no_stop",)

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Classify which sentence of each pair comes first, and score orders by all the pairs."""
        size = self.spec.hidden_size
        first, second = jnp.split(nn.Dense(2 * size, name="pair")(paragraph.keys), 2, axis=-1)
        logits = jnp.tanh(first[:, None] + second) @ self.matrix("classifier", size)
        before = logits - logits.T if direction == "forward" else logits.T - logits
        return _sum_over_pairs(before, known=~jnp.eye(len(before), dtype=bool))


class JudgedDecoder(Part):
    """SIM's decoder, which has no weights: the encoder has judged the pairs."""

    gives = ()
    needs = ("before", "pairs", "no_stop")

    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return a decoder that scores an order by the encoder's logits for all its pairs.

        If the encoder judged both (i, j) and (j, i), the two logits are averaged.
        """
        assert paragraph.before is not None and paragraph.pairs is not None
        was_judged = paragraph.pairs.astype(float)
        logits = paragraph.before * was_judged
        times_judged = was_judged + was_judged.T
        before = (logits - logits.T) / jnp.maximum(times_judged, 1)
        return _sum_over_pairs(before, known=times_judged > 0)


class RankingDecoder(Part):
    """BERT4SO's decoder: a score per sentence. The loss is ListMLE, and greedy search sorts."""

    gives = ()

    @nn.compact
    def __call__(self, paragraph: Encoded, direction: str) -> Decoder:
        """Return a decoder with no state, in which each sentence has one logit for all steps."""
        inner = jnp.tanh(nn.Dense(self.spec.hidden_size, name="inner")(paragraph.keys))
        scores = inner @ self.matrix(f"{direction}_score", self.spec.hidden_size)

        def read(_: tuple, position: Position) -> Reading:
            return Reading(bias=take(scores, position.candidates))

        return Decoder((), _remember_nothing, read=read)


def _sum_over_pairs(before: Float[Array, "n n"], known: Bool[Array, "n n"]) -> Decoder:
    """Return a decoder under which an order scores the sum of its pairs' log probabilities.

    Placing a sentence earns the log probability that it precedes each unplaced sentence.

    Args:
        before: The logit that sentence i comes before sentence j.
        known: Which pairs count.
    """
    log_probs = jnp.where(known, nn.log_sigmoid(before), 0)

    def read(_: tuple, position: Position) -> Reading:
        return Reading(bias=take(log_probs @ position.unplaced, position.candidates))

    return Decoder((), _remember_nothing, read=read, normalised=False)


def _remember_last(_: Int[Array, ""], placed: Int[Array, ""]) -> Int[Array, ""]:
    """Advance a decoder whose whole state is the index of the sentence that it placed last."""
    return placed


def _remember_nothing(state: tuple, _: Int[Array, ""]) -> tuple:
    """Advance a decoder that has no state."""
    return state
