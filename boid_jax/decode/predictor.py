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
from boid_jax.decode.features import Featuriser, PreferredPairs, make_featuriser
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
        # In low precision, rounding would let the input's order affect the result. So the encoder
        # is then given the sentences in a canonical order, sorted by a hash of their tokens.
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
        """Search for each paragraph's likeliest orders, score them, and rank them.

        A `compact` search compiles faster and runs more slowly.
        """
        queries, encoded = batch
        stop = self.spec.stop
        precedes = pad_precedence([query.precedes for query in queries], encoded.mask.shape, stop)
        merged, beams = self.search(encoded, precedes, compact, decode)

        # The batch may have more rows than there are queries. Those are padding.
        found = [
            ranking.live(orders, scores, len(query.tokens), stop)
            for query, orders, scores in zip(queries, merged.orders, merged.scores, strict=False)
        ]
        found = self._rescored(batch, found, decode)

        predictions = []
        for row, (query, candidates) in enumerate(zip(queries, found, strict=True)):
            beam_of_direction = [
                ranking.live(orders, scores, len(query.tokens), stop)
                for orders, scores in zip(beams.orders[row], beams.scores[row], strict=True)
            ]
            ranked = self._rank(query, candidates, beam_of_direction, decode)
            best_of_direction = [beam[0].order for beam in beam_of_direction]
            predictions.append(Prediction(ranked, best_of_direction))
        return predictions

    def _rank(
        self,
        query: Query,
        candidates: list[Candidate],
        beam_of_direction: list[list[Candidate]],
        decode: DecodeSpec,
    ) -> list[Candidate]:
        """Sort one paragraph's candidate orders from best to worst.

        They are sorted by score, with the language model's opinion blended in if there is one.
        Without one, `decode` may ask to sort them by their agreement with the directions' beams.
        """
        voting_beams = None
        if self.language_model:
            candidates = self.language_model.rescore(query.texts, candidates)
        elif decode.rerank == "expected_tau":
            voting_beams = beam_of_direction[device_steps.used_beams(self.spec, decode)]
        # Ranking looks for equal sentences. If a query has no text, its tokens are compared.
        as_bytes = [tokens.tobytes() for tokens in query.tokens]
        return ranking.rank(candidates, query.texts or as_bytes, voting_beams)

    def search(
        self,
        encoded: Encoded,
        precedes: Bool[np.ndarray, "batch n n"] | None,
        compact: bool,
        decode: DecodeSpec | None = None,
    ) -> tuple[NBest, NBest]:
        """Run the beam search on a batch, in each of the model's decoding directions.

        Args:
            encoded: The paragraphs.
            precedes: Whether sentence i must come before sentence j, if there are constraints.
            compact: Whether the search is one scan, which compiles faster and runs more slowly.
            decode: The search's settings. By default, the predictor's own.

        Returns:
            The directions' beams merged into one, and each direction's own, as NumPy arrays.
        """
        settings = self.spec, decode or self.decode, compact
        precedes = None if precedes is None else jax.device_put(precedes)
        weights = for_search(self.params)
        found = jit_cache.run(device_steps.search, settings, weights, encoded, precedes)
        # `jax.device_get` would hold the GIL for longer, and so delay other threads' searches.
        return jax.tree.map(np.asarray, found)

    def _rescored(
        self, batch: EncodedBatch, found: list[list[Candidate]], decode: DecodeSpec
    ) -> list[list[Candidate]]:
        """Score the `found` orders again, by the mean of the forward and the backward decoder.

        `decode.rerank` says for which paragraphs. The others' orders are returned as they are.
        """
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
        """Return the predictions with `gates` filled in, for each step of their best order."""
        answers = [[prediction.candidates[0].order] for prediction in predictions]
        padded = self._pad(answers, batch.encoded, width=1)
        weights = for_search(self.params)
        gates = jit_cache.run(device_steps.gates, self.spec, weights, batch.encoded, padded)
        gates = jax.device_get(gates)  # [paragraph, direction, step], with padded steps last
        with_gates = []
        for row, prediction in enumerate(predictions):
            steps = len(batch.queries[row].tokens)  # one for each sentence
            with_gates.append(prediction._replace(gates=gates[row, :, :steps]))
        return with_gates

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
        """Return the log probability of each order of each paragraph.

        Args:
            batch: The encoded paragraphs.
            orders: For each paragraph, any number of its orders.
            combine: How the two decoding directions' scores become one, such as "mean".
            width: How many orders of each paragraph are scored in one call.
        """
        settings = self.spec, combine
        weights = for_search(self.params)
        scores_of_call = []
        for start in range(0, max(map(len, orders)), width):
            next_orders = [row_orders[start : start + width] for row_orders in orders]
            padded = self._pad(next_orders, batch.encoded, width)
            scores = jit_cache.run(device_steps.log_probs, settings, weights, batch.encoded, padded)
            scores_of_call.append(scores)
        table = np.concatenate(jax.device_get(scores_of_call), axis=1)
        return [table[row, : len(row_orders)].tolist() for row, row_orders in enumerate(orders)]

    def _pad(
        self, orders: OrdersOfEach, encoded: Encoded, width: int
    ) -> Int[Array, "batch width n"]:
        """Stack each paragraph's orders on the device, as permutations of `encoded`'s slots.

        A paragraph with fewer than `width` orders is padded with the identity permutation.
        """
        rows, slots = encoded.mask.shape
        sentence_slots = slots - 1 if self.spec.stop else slots  # A stop action takes one slot.
        padded = np.tile(np.arange(slots, dtype=np.int32), (rows, width, 1))
        for row, row_orders in enumerate(orders):
            for column, order in enumerate(row_orders):
                padded[row, column] = ranking.to_slots(order, sentence_slots, self.spec.stop)
        return jax.device_put(padded)

    def encode_one(self, query: Query) -> EncodedBatch:
        """Encode one paragraph, for `log_probs`."""
        bucket = Bucket(buckets.coarse_size(len(query.tokens)), batch=1, compact=True)
        return self.encode([query], bucket)[0]

    def encode(self, queries: Sequence[Query], bucket: Bucket) -> list[EncodedBatch]:
        """Encode up to `bucket.chunk` paragraphs, and return them in batches for the search.

        The encoder takes `bucket.encoder_batch` paragraphs a call, and the search `bucket.batch`.
        """
        encodings = [
            self._encode(queries[start : start + bucket.encoder_batch], bucket)
            for start in range(0, len(queries), bucket.encoder_batch)
        ]
        if bucket.encoder_batch != bucket.batch:
            encodings = _regroup(encodings, bucket)
        # Regrouping may add batches that are all padding. They come last, so `zip` drops them.
        starts = range(0, len(queries), bucket.batch)
        return [
            EncodedBatch(queries[start : start + bucket.batch], encoded)
            for start, encoded in zip(starts, encodings, strict=False)
        ]

    def _encode(self, queries: Sequence[Query], bucket: Bucket) -> Encoded:
        """Encode one batch of paragraphs, each padded to `bucket.sentences` sentences.

        With `canonical_order`, the encoder reads each paragraph's sentences sorted by a hash, so
        that their given order cannot affect it. The result has them in the given order again.
        """
        rows = bucket.encoder_batch
        first_slot = 1 if self.spec.stop else 0  # If the model has a stop action, that is slot 0.
        paragraphs: list[list[Sentence]] = [[] for _ in range(rows)]
        preferred_pairs: list[PreferredPairs] = [None] * rows
        # Slot i of the result will be taken from slot `source_slots[row, i]` of the encoding.
        source_slots = np.tile(np.arange(first_slot + bucket.sentences, dtype=np.int32), (rows, 1))
        for row, query in enumerate(queries):
            length = len(query.tokens)
            order = pairs.canonical_order(query.tokens) if self.canonical_order else range(length)
            paragraphs[row] = [query.tokens[index] for index in order]
            if query.preferred_pairs is not None:
                preferred_pairs[row] = query.preferred_pairs[np.ix_(order, order)]
            sentence_slots = slice(first_slot, first_slot + length)
            encoded_place_of_sentence = np.argsort(order)  # the inverse of `order`
            source_slots[row, sentence_slots] = first_slot + encoded_place_of_sentence

        most_sentences = max(map(len, paragraphs))
        most_tokens = max(sum(map(len, sentences)) for sentences in paragraphs)
        shape = buckets.encoder_shape(self.spec, most_sentences, most_tokens)
        inputs = jax.device_put(self.featuriser(paragraphs, *shape, preferred_pairs))
        encoded = jit_cache.run(device_steps.encode, self.spec, self.params, inputs)
        no_settings = None
        slots_on_device = jax.device_put(source_slots)
        return jit_cache.run(device_steps.select_slots, no_settings, encoded, slots_on_device)

    def warm_up(self, max_sentences: int, batches: bool, constraints: bool) -> None:
        """Compile ahead of time, by ordering a dummy paragraph of each padded shape.

        Args:
            max_sentences: The longest paragraph to prepare for.
            batches: Whether to compile the shapes that large batches use, too.
            constraints: Whether to compile the search under constraints, too.
        """
        self.featuriser.warm_up()
        # The dummies' pairs of sentences are nearly all alike, so a cache saves encoding them.
        cached = copy.copy(self)
        cached.featuriser = self.featuriser.with_cache({})
        cached.language_model = None  # Its shapes depend on the text, so it compiles on use.

        for bucket, paragraph in self._dummies(max_sentences, batches):
            queries = [Query(paragraph)]
            if constraints:
                each_before_next = np.eye(len(paragraph), k=1, dtype=bool)
                queries.append(Query(paragraph, precedes=each_before_next))
            for query in queries:
                (batch,) = cached.encode([query], bucket)
                cached._order(batch, self.decode, bucket.compact)
            if bucket.batch == 1:  # Scoring given orders takes one paragraph at a time.
                as_given = tuple(range(len(paragraph)))
                cached.log_probs(cached.encode_one(Query(paragraph)), [as_given])

    def _dummies(
        self, max_sentences: int, batches: bool
    ) -> Iterable[tuple[Bucket, list[Sentence]]]:
        """Return a dummy paragraph, with its bucket, for each distinct shape that gets compiled.

        This covers paragraphs of up to `max_sentences` that are ordered alone, and with `batches`,
        also those that are ordered among very many.
        """
        paragraph_counts = [1, math.inf] if batches else [1]
        dummy_of_shape = {}
        for length, count in itertools.product(range(2, max_sentences + 1), paragraph_counts):
            bucket = buckets.choose(self.spec, self.decode, length, count=count, total=count)
            fewest_tokens = length  # one in each sentence
            most_tokens = length * self.spec.max_tokens
            # Both ends are tried, and the step is small enough to miss no shape between them.
            down_from_most = range(most_tokens, fewest_tokens, -_WARM_UP_TOKEN_STEP)
            for tokens in (fewest_tokens, *down_from_most):
                encoder_shape = buckets.encoder_shape(self.spec, length, tokens)
                paragraph = np.array_split(np.zeros(tokens, np.int32), length)
                dummy_of_shape[bucket, encoder_shape] = bucket, paragraph
        return dummy_of_shape.values()


def _regroup(encodings: list[Encoded], bucket: Bucket) -> list[Encoded]:
    """Turn batches of `bucket.encoder_batch` paragraphs into batches of `bucket.batch`.

    There are at most `bucket.chunk` paragraphs. The input is padded to at least that many, by
    repeating its last batch, so that only one shape is compiled. The result may therefore end with
    batches that are all padding, which the caller should drop.
    """
    batches_in_chunk = math.ceil(bucket.chunk / bucket.encoder_batch)
    padding = [encodings[-1]] * (batches_in_chunk - len(encodings))
    joined = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *encodings, *padding)

    batch_ends = list(range(bucket.batch, bucket.chunk + 1, bucket.batch))
    leaves, structure = jax.tree.flatten(joined)
    batches_of_leaf = [jnp.split(leaf, batch_ends) for leaf in leaves]
    leaves_of_batch = zip(*batches_of_leaf, strict=True)
    return [jax.tree.unflatten(structure, batch_leaves) for batch_leaves in leaves_of_batch]
