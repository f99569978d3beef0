"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.config import values
from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.decode import buckets, device_steps, precision, ranking
from boid_jax.decode.buckets import Bucket
from boid_jax.decode.constraints import pad_precedence
from boid_jax.decode.feature_cache import FeatureCache
from boid_jax.decode.features import Featuriser, WantedPairs, make_featuriser
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Candidate, Order
from boid_jax.errors import UserError
from boid_jax.models import pairs
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.models.weights import for_search
from boid_jax.runtime import jit_cache
from boid_jax.runtime.threads import parallel_map
from boid_jax.search import NBest
from boid_jax.store.saved import SavedModel
from boid_jax.text.preprocessing import Sentence

_ORDERS_PER_CALL = 8
_PARAGRAPHS_PER_CALL_WITH_LANGUAGE_MODEL = 4
_WARM_UP_TOKEN_STEP = 8  # No two of the encoder's shapes are closer than this.

OrdersOfEach = Sequence[Sequence[Order]]
"""Any number of orders of each paragraph of a batch."""


class EncodedBatch(NamedTuple):
    """Some paragraphs, and their encoding on the device, whose spare rows are padding."""

    queries: Sequence[Query]
    encoded: Encoded


class Prediction(NamedTuple):
    """The orders that the search found for one paragraph.

    Attributes:
        candidates: All of them, the answer first.
        by_direction: The best of each direction's beam.
        gates: BOID's gate at each step of the answer, if it was asked for.
    """

    candidates: list[Candidate]
    by_direction: list[Order]
    gates: Float[np.ndarray, "directions n"] | None = None


class Predictor:
    """A model on the device, with its search settings. Threads may share it.

    Attributes:
        language_model: If set, it gives a second opinion on the orders that `predict` finds, and
            every query needs its text.
    """

    def __init__(
        self,
        spec: ModelSpec,
        params: Params,
        decode: DecodeSpec,
        featuriser: Featuriser | None = None,
        dtype: str | None = None,
    ) -> None:
        """Convert the weights, and copy them to the default device.

        Args:
            spec: The model's settings.
            params: Its weights, in float32.
            decode: The search's settings.
            featuriser: By default, the model's own, with no cache.
            dtype: The encoder's precision. By default, the fastest that a new model allows.
        """
        dtype = dtype or precision.fastest(spec)
        self.spec = dataclasses.replace(spec, dtype=dtype)
        self.decode = decode
        self.params = jax.device_put(precision.convert(params, dtype))
        self.featuriser = featuriser or make_featuriser(self.spec, self.params, dtype)
        self.language_model: LanguageModel | None = None
        # In low precision, rounding would let the input's order affect the result.
        self.canonical_order = dtype != "float32" and spec.bert is not None

    @classmethod
    def of(
        cls, model: SavedModel, dtype: str | None = None, cache: FeatureCache | None = None
    ) -> "Predictor":
        """Put a saved model on the device.

        Args:
            model: The model.
            dtype: The encoder's precision. By default, the fastest that the model allows.
            cache: Where to keep pair features, if anywhere.

        Raises:
            UserError: If the model cannot run in `dtype`.
        """
        if dtype is None:
            dtype = precision.fastest(model.spec, model.min_dtype)
        else:
            values.check("dtype", dtype)
        if dtype == "int8" and not model.spec.bert:
            raise UserError("dtype is 'int8', which only a model with a pretrained encoder can use")
        predictor = cls(model.spec, model.params, model.decode, dtype=dtype)
        if cache is not None:
            predictor.featuriser = predictor.featuriser.with_cache(cache)
        return predictor

    def on_device(self, device: Any) -> "Predictor":
        """Return a copy whose weights are on another of JAX's devices."""
        moved = copy.copy(self)
        moved.params = jax.device_put(self.params, device)
        return moved

    @property
    def paragraphs_per_call(self) -> int:
        """How many paragraphs to pass at a time, to show progress now and then."""
        if self.language_model:
            return _PARAGRAPHS_PER_CALL_WITH_LANGUAGE_MODEL
        return self.featuriser.paragraphs_per_call

    def predict(
        self, queries: Sequence[Query], decode: DecodeSpec | None = None, gates: bool = False
    ) -> list[Prediction]:
        """Order paragraphs: bucket them, and then encode, search and rank each chunk.

        Args:
            queries: The paragraphs. One of fewer than two sentences keeps its order.
            decode: The search's settings. By default, the predictor's own.
            gates: Whether to fill in each prediction's `gates`.
        """
        decode = decode or self.decode
        paragraphs = [query.tokens for query in queries]
        as_given = [Candidate(tuple(range(len(paragraph))), 0.0) for paragraph in paragraphs]
        predictions = [Prediction([candidate], by_direction=[]) for candidate in as_given]

        def predict_chunk(chunk: tuple[Bucket, list[int]]) -> None:
            bucket, rows = chunk
            found = []
            for batch in self.encode([queries[row] for row in rows], bucket):
                ordered = self._order(batch, decode, bucket.compact)
                found += self._with_gates(batch, ordered) if gates else ordered
            for row, prediction in zip(rows, found, strict=True):
                predictions[row] = prediction

        parallel_map(predict_chunk, list(buckets.plan(self.spec, decode, paragraphs)))
        return predictions

    def _order(self, batch: EncodedBatch, decode: DecodeSpec, compact: bool) -> list[Prediction]:
        """Search for each paragraph's likeliest orders, score them, and rank them."""
        queries, encoded = batch
        stop = self.spec.stop
        precedes = pad_precedence([query.precedes for query in queries], encoded.mask.shape, stop)
        merged, beams = self.search(encoded, precedes, compact, decode)

        # `merged` is (orders, scores), and has rows of padding beyond those of the queries.
        found = [
            ranking.live(orders, scores, len(query.tokens), stop)
            for query, orders, scores in zip(queries, *merged, strict=False)
        ]
        found = self._rescored(batch, found, decode)

        predictions = []
        for row, (query, candidates) in enumerate(zip(queries, found, strict=True)):
            beam_of_direction = [
                ranking.live(orders, scores, len(query.tokens), stop)
                for orders, scores in zip(beams.orders[row], beams.scores[row], strict=True)
            ]
            voters = None
            if self.language_model:
                candidates = self.language_model.rescore(query.texts, candidates)
            elif decode.rerank == "expected_tau":
                voters = beam_of_direction[device_steps.used_beams(self.spec, decode)]
            as_bytes = [tokens.tobytes() for tokens in query.tokens]
            # Equal sentences are told by their text, or by their tokens if the query has no text.
            ranked = ranking.rank(candidates, query.texts or as_bytes, voters)
            predictions.append(Prediction(ranked, [beam[0].order for beam in beam_of_direction]))
        return predictions

    def search(
        self,
        encoded: Encoded,
        precedes: Bool[np.ndarray, "batch n n"] | None,
        compact: bool,
        decode: DecodeSpec | None = None,
    ) -> tuple[NBest, NBest]:
        """Return the merged beams of a batch, and each direction's own, as NumPy arrays."""
        settings = self.spec, decode or self.decode, compact
        precedes = None if precedes is None else jax.device_put(precedes)
        weights = for_search(self.params)
        found = jit_cache.run(device_steps.search, settings, weights, encoded, precedes)
        # `jax.device_get` holds the GIL for longer, while other threads wait to start a search.
        return jax.tree.map(np.asarray, found)

    def _rescored(
        self, batch: EncodedBatch, found: list[list[Candidate]], decode: DecodeSpec
    ) -> list[list[Candidate]]:
        """Give candidates both directions' mean score, in the paragraphs where `decode` asks."""
        is_rescored = [ranking.is_rescored(candidates, decode.rerank) for candidates in found]
        if not any(is_rescored):
            return found
        slots = batch.encoded.mask.shape[1]
        # The merged beams can hold no more orders than this, so one call scores them all.
        most_orders = min(decode.beam_size * len(self.spec.directions), math.factorial(slots))
        orders = [[candidate.order for candidate in candidates] for candidates in found]
        scores = self._log_probs(batch, orders, "mean", most_orders)
        return [
            list(map(Candidate, orders[row], scores[row])) if is_rescored[row] else found[row]
            for row in range(len(found))
        ]

    def _with_gates(self, batch: EncodedBatch, predictions: list[Prediction]) -> list[Prediction]:
        """Add BOID's gates along each prediction's answer."""
        answers = [[prediction.candidates[0].order] for prediction in predictions]
        padded = self._pad(answers, batch.encoded, width=1)
        weights = for_search(self.params)
        gates = jit_cache.run(device_steps.gates, self.spec, weights, batch.encoded, padded)
        gates = jax.device_get(gates)
        return [
            prediction._replace(gates=gates[row, :, : len(batch.queries[row].tokens)])
            for row, prediction in enumerate(predictions)
        ]

    def log_probs(self, paragraph: EncodedBatch, orders: Sequence[Order]) -> list[float]:
        """Return the model's own log probability of some orders of a paragraph.

        Args:
            paragraph: What `encode_one` returns.
            orders: Any number of orders of its sentences.
        """
        return self._log_probs(paragraph, [orders], "mixture", _ORDERS_PER_CALL)[0]

    def _log_probs(
        self, batch: EncodedBatch, orders: OrdersOfEach, combine: str, width: int
    ) -> list[list[float]]:
        """Run `Orders.log_prob` with `combine`, on `width` of each paragraph's orders at a time."""
        settings = self.spec, combine
        weights = for_search(self.params)
        columns = []
        for start in range(0, max(map(len, orders)), width):
            next_orders = [own[start : start + width] for own in orders]
            padded = self._pad(next_orders, batch.encoded, width)
            scores = jit_cache.run(device_steps.log_probs, settings, weights, batch.encoded, padded)
            columns.append(scores)
        table = np.concatenate(jax.device_get(columns), axis=1)
        return [table[row, : len(own)].tolist() for row, own in enumerate(orders)]

    def _pad(
        self, orders: OrdersOfEach, encoded: Encoded, width: int
    ) -> Int[Array, "batch width n"]:
        """Put up to `width` orders of each paragraph on the device. The identity fills the rest."""
        rows, slots = encoded.mask.shape
        sentence_slots = slots - int(self.spec.stop)
        padded = np.tile(np.arange(slots, dtype=np.int32), (rows, width, 1))
        for row, own in enumerate(orders):
            for column, order in enumerate(own):
                padded[row, column] = ranking.to_slots(order, sentence_slots, self.spec.stop)
        return jax.device_put(padded)

    def encode_one(self, query: Query) -> EncodedBatch:
        """Encode one paragraph, for `log_probs`."""
        bucket = Bucket(buckets.coarse_size(len(query.tokens)), batch=1, compact=True)
        return self.encode([query], bucket)[0]

    def encode(self, queries: Sequence[Query], bucket: Bucket) -> list[EncodedBatch]:
        """Encode at most one chunk of paragraphs, as batches in the shape that the search takes."""
        encodings = [
            self._encode(queries[start : start + bucket.encoder_batch], bucket)
            for start in range(0, len(queries), bucket.encoder_batch)
        ]
        if bucket.encoder_batch != bucket.batch:
            encodings = _regroup(encodings, bucket)
        # After regrouping there may be spare batches, which hold no query and are dropped.
        starts = range(0, len(queries), bucket.batch)
        return [
            EncodedBatch(queries[start : start + bucket.batch], encoded)
            for start, encoded in zip(starts, encodings, strict=False)
        ]

    def _encode(self, queries: Sequence[Query], bucket: Bucket) -> Encoded:
        """Run the encoder once, and give each paragraph the bucket's number of slots.

        The encoder may read the sentences in their canonical order. They are then put back.
        """
        rows = bucket.encoder_batch
        first = int(self.spec.stop)  # The sentences start after any stop action's slot 0.
        paragraphs: list[list[Sentence]] = [[] for _ in range(rows)]
        wanted: list[WantedPairs] = [None] * rows
        # For each slot of the search, this will hold the encoder's slot with the same sentence.
        slots = np.tile(np.arange(first + bucket.sentences, dtype=np.int32), (rows, 1))
        for row, query in enumerate(queries):
            length = len(query.tokens)
            order = pairs.canonical_order(query.tokens) if self.canonical_order else range(length)
            paragraphs[row] = [query.tokens[index] for index in order]
            if query.wanted is not None:
                wanted[row] = query.wanted[np.ix_(order, order)]
            slots[row, first : first + length] = first + np.argsort(order)

        most_sentences = max(map(len, paragraphs))
        most_tokens = max(sum(map(len, sentences)) for sentences in paragraphs)
        shape = buckets.encoder_shape(self.spec, most_sentences, most_tokens)
        inputs = jax.device_put(self.featuriser(paragraphs, *shape, wanted))
        encoded = jit_cache.run(device_steps.encode, self.spec, self.params, inputs)
        return jit_cache.run(device_steps.select_slots, None, encoded, jax.device_put(slots))

    def warm_up(self, max_sentences: int, batches: bool, constraints: bool) -> None:
        """Compile what paragraphs up to a length need, by ordering a dummy one of each shape.

        Args:
            max_sentences: The length.
            batches: Whether to compile the buckets of very many paragraphs, too.
            constraints: Whether to compile the search under constraints, too.
        """
        self.featuriser.warm_up()
        # The dummies' pairs are nearly all alike, so a cache saves encoding them.
        cached = copy.copy(self)
        cached.featuriser = self.featuriser.with_cache({})
        cached.language_model = None

        for bucket, paragraph in self._dummies(max_sentences, batches):
            queries = [Query(paragraph)]
            if constraints:  # Any will do. These put each sentence before the next.
                queries.append(Query(paragraph, precedes=np.eye(len(paragraph), k=1, dtype=bool)))
            for query in queries:
                (batch,) = cached.encode([query], bucket)
                cached._order(batch, self.decode, bucket.compact)
            if bucket.batch == 1:  # Scoring given orders takes one paragraph at a time.
                as_given = tuple(range(len(paragraph)))
                cached.log_probs(cached.encode_one(Query(paragraph)), [as_given])

    def _dummies(
        self, max_sentences: int, batches: bool
    ) -> Iterable[tuple[Bucket, list[Sentence]]]:
        """Return a bucket and a paragraph of zeros for each shape up to `max_sentences`."""
        call_sizes = [1, math.inf] if batches else [1]  # in paragraphs
        dummies = {}  # Only one is kept for each bucket and shape of the encoder.
        for length, count in itertools.product(range(2, max_sentences + 1), call_sizes):
            bucket = buckets.choose(self.spec, self.decode, length, count, count)
            most_tokens = length * self.spec.max_tokens
            # Try the fewest tokens, one in each sentence, and then step down from the most.
            for tokens in (length, *range(most_tokens, length, -_WARM_UP_TOKEN_STEP)):
                shape = buckets.encoder_shape(self.spec, length, tokens)
                dummies[bucket, shape] = bucket, np.array_split(np.zeros(tokens, np.int32), length)
        return dummies.values()


def _regroup(encodings: list[Encoded], bucket: Bucket) -> list[Encoded]:
    """Join the encoder's batches of one chunk, and cut them into the search's batches.

    A chunk that is not full repeats its last batch, so that every chunk has the same shape. The
    result ends with one piece more, which has any rows beyond the chunk and is of no use.
    """
    missing = math.ceil(bucket.chunk / bucket.encoder_batch) - len(encodings)
    full = encodings + [encodings[-1]] * missing
    joined = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *full)

    ends = list(range(bucket.batch, bucket.chunk + 1, bucket.batch))
    arrays, structure = jax.tree.flatten(joined)
    pieces_of_array = [jnp.split(array, ends) for array in arrays]
    return [jax.tree.unflatten(structure, pieces) for pieces in zip(*pieces_of_array, strict=True)]
