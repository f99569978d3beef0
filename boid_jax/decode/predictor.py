"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.decode import buckets, device_steps, precision, ranking
from boid_jax.decode.buckets import Bucket
from boid_jax.decode.constraints import Precedence, pad_precedence
from boid_jax.decode.features import Featuriser, WantedPairs, make_featuriser
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.ranking import Candidate, Order
from boid_jax.models import pairs
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.models.weights import for_search
from boid_jax.runtime import jit_cache
from boid_jax.runtime.threads import parallel_map
from boid_jax.search import NBest
from boid_jax.text.preprocessing import Sentence

_ORDERS_PER_CALL = 8


class Query(NamedTuple):
    """A paragraph to order or to score.

    Attributes:
        tokens: Each sentence's tokens.
        texts: Each sentence's text, which a prepared corpus no longer has.
        precedes: Which sentences must come before which.
        wanted: The pairs to encode first, if there are too many to encode them all.
    """

    tokens: Sequence[Sentence]
    texts: Sequence[str] | None = None
    precedes: Precedence = None
    wanted: WantedPairs = None


class Batch(NamedTuple):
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
    """A model on the device, with its search settings. Threads may share it."""

    language_model: LanguageModel | None = None
    """If set, it gives a second opinion in `score`, and every query needs its `texts`."""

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
        self.spec, self.decode = dataclasses.replace(spec, dtype=dtype), decode
        self.params = jax.device_put(precision.convert(params, dtype))
        self.featuriser = featuriser or make_featuriser(self.spec, self.params, dtype)
        # In low precision, rounding would let the input's order affect the result.
        self.canonical_order = dtype != "float32" and spec.bert is not None

    def replace(self, **changes: object) -> "Predictor":
        """Return a copy in which some attributes differ."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @property
    def paragraphs_per_call(self) -> int:
        """How many paragraphs to pass at a time, to show progress now and then."""
        return 4 if self.language_model else self.featuriser.paragraphs_per_call

    def predict(self, queries: Sequence[Query], gates: bool = False) -> list[Prediction]:
        """Bucket the paragraphs, and order each chunk of them. `gates` fills in that field."""
        paragraphs = [query.tokens for query in queries]
        predictions = [Prediction([Candidate(tuple(range(len(p))), 0.0)], []) for p in paragraphs]

        def predict_chunk(chunk: tuple[Bucket, list[int]]) -> None:
            bucket, rows = chunk
            batches = self.encode([queries[row] for row in rows], bucket)
            found = (each for batch in batches for each in self._order(batch, bucket, gates))
            for row, prediction in zip(rows, found, strict=True):
                predictions[row] = prediction

        parallel_map(predict_chunk, list(buckets.plan(self.spec, self.decode, paragraphs)))
        return predictions

    def _order(self, batch: Batch, bucket: Bucket, gates: bool = False) -> list[Prediction]:
        """Search, score what was found, and rank it."""
        queries, encoded, stop = *batch, self.spec.stop
        precedes = pad_precedence([query.precedes for query in queries], encoded.mask.shape, stop)
        merged, beams = self.search(encoded, precedes, bucket.compact)
        found = [
            ranking.live(orders, scores, len(query.tokens), stop)
            for orders, scores, query in zip(*merged, queries, strict=False)
        ]
        orders = [[candidate.order for candidate in each] for each in found]

        predictions = []
        for row, scores in enumerate(self.score(batch, orders, found)):
            tokens, texts = queries[row][:2]
            own_beams = [
                ranking.live(*beam, len(tokens), stop)
                for beam in zip(beams.orders[row], beams.scores[row], strict=True)
            ]
            voters = own_beams[device_steps.used_beams(self.spec, self.decode)]
            votes = self.decode.rerank == "expected_tau" and not self.language_model
            candidates = ranking.rank(
                list(map(Candidate, orders[row], scores)),
                texts or [sentence.tobytes() for sentence in tokens],
                voters if votes else None,
            )
            predictions.append(Prediction(candidates, [beam[0].order for beam in own_beams]))
        if gates:
            answers = self._pad([[each.candidates[0].order] for each in predictions], encoded, 1)
            values = jit_cache.run(device_steps.gates, self.spec, self._decoder, encoded, answers)
            predictions = [
                each._replace(gates=own[:, : len(query.tokens)])
                for each, own, query in zip(
                    predictions, jax.device_get(values), queries, strict=False
                )
            ]
        return predictions

    def score(
        self,
        batch: Batch,
        orders: Sequence[Sequence[Order]],
        found: Sequence[Sequence[Candidate]] | None = None,
    ) -> list[list[float]]:
        """Return the log score of each paragraph's candidate orders. Every job asks here.

        Args:
            batch: The paragraphs.
            orders: Any number of orders of each.
            found: The same orders with the search's scores, if it found them. Those scores stand
                unless `decode.rerank` asks for rescoring. Other orders get their log probability.
        """
        scores = self._own_scores(batch, orders, found)
        if not self.language_model:
            return scores
        return [
            self.language_model.rescore(query.texts or [], own, first)
            for query, own, first in zip(batch.queries, orders, scores, strict=True)
        ]

    def _own_scores(
        self,
        batch: Batch,
        orders: Sequence[Sequence[Order]],
        found: Sequence[Sequence[Candidate]] | None,
    ) -> list[list[float]]:
        if found is None:
            return self._log_probs(batch, orders, "mixture", _ORDERS_PER_CALL)
        scores = [[candidate.score for candidate in each] for each in found]
        again = [ranking.is_rescored(each, self.decode.rerank) for each in found]
        if not any(again):
            return scores
        most = self.decode.beam_size * len(self.spec.directions)
        width = min(most, math.factorial(batch.encoded.mask.shape[1]))
        rescored = self._log_probs(batch, orders, "mean", width)
        return [new if use else old for use, new, old in zip(again, rescored, scores, strict=True)]

    def _log_probs(
        self, batch: Batch, orders: Sequence[Sequence[Order]], combine: str, width: int
    ) -> list[list[float]]:
        """Run `Orders.log_prob` on so many of each paragraph's orders at a time."""
        columns = []
        for start in range(0, max(map(len, orders)), width):
            padded = self._pad([own[start : start + width] for own in orders], batch.encoded, width)
            arrays = self._decoder, batch.encoded, padded
            columns.append(jit_cache.run(device_steps.log_probs, (self.spec, combine), *arrays))
        table = np.concatenate(jax.device_get(columns), 1).tolist()
        return [row[: len(own)] for row, own in zip(table, orders, strict=False)]

    def _pad(
        self, orders: Sequence[Sequence[Order]], encoded: Encoded, width: int
    ) -> Int[Array, "batch width n"]:
        (batch, slots), stop = encoded.mask.shape, self.spec.stop
        padded = np.tile(np.arange(slots, dtype=np.int32), (batch, width, 1))
        for row, own in enumerate(orders):
            for column, order in enumerate(own):
                padded[row, column] = ranking.to_slots(order, slots - stop, stop)
        return jax.device_put(padded)

    @property
    def _decoder(self) -> Params:
        return for_search(self.params)

    def search(
        self, encoded: Encoded, precedes: Bool[np.ndarray, "batch n n"] | None, compact: bool
    ) -> tuple[NBest, NBest]:
        """Return what `device_steps.search` finds for a batch, as NumPy arrays."""
        settings = self.spec, self.decode, compact
        precedes = None if precedes is None else jax.device_put(precedes)
        found = jit_cache.run(device_steps.search, settings, self._decoder, encoded, precedes)
        # `jax.device_get` holds the GIL for longer, while other threads wait to start a search.
        return jax.tree.map(np.asarray, found)

    def encode_one(self, query: Query) -> Batch:
        """Encode one paragraph, for `score`."""
        bucket = Bucket(buckets.coarse_size(len(query.tokens)), batch=1, compact=True)
        return self.encode([query], bucket)[0]

    def encode(self, queries: Sequence[Query], bucket: Bucket) -> list[Batch]:
        """Encode at most one chunk of paragraphs, as batches in the shape that the search takes."""
        size = bucket.encoder_batch
        parts = [self._encode(queries[i : i + size], bucket) for i in range(0, len(queries), size)]
        starts = range(0, len(queries), bucket.batch)
        if size != bucket.batch:
            parts += parts[-1:] * (math.ceil(bucket.chunk / size) - len(parts))
            cuts = list(range(bucket.batch, bucket.chunk + 1, bucket.batch))
            fields, structure = jax.tree.flatten(
                jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
            )
            pieces = zip(*(jnp.split(field, cuts) for field in fields), strict=True)
            parts = [jax.tree.unflatten(structure, piece) for piece in pieces]
        return [
            Batch(queries[i : i + bucket.batch], x) for i, x in zip(starts, parts, strict=False)
        ]

    def _encode(self, queries: Sequence[Query], bucket: Bucket) -> Encoded:
        """Run the encoder once, and give each paragraph the bucket's number of slots."""
        stop = int(self.spec.stop)
        paragraphs: list[list[Sentence]] = [[] for _ in range(bucket.encoder_batch)]
        preferred: list[WantedPairs] = [None] * len(paragraphs)
        slots = np.tile(np.arange(stop + bucket.sentences, dtype=np.int32), (len(paragraphs), 1))
        for row, (tokens, _, _, wanted) in enumerate(queries):
            order = pairs.canonical_order(tokens) if self.canonical_order else range(len(tokens))
            paragraphs[row] = [tokens[i] for i in order]
            preferred[row] = None if wanted is None else wanted[np.ix_(order, order)]
            slots[row, stop : stop + len(order)] = stop + np.argsort(order)

        most_tokens = max(sum(map(len, sentences)) for sentences in paragraphs)
        shape = buckets.encoder_shape(self.spec, max(map(len, paragraphs)), most_tokens)
        inputs = jax.device_put(self.featuriser(paragraphs, *shape, preferred))
        encoded = jit_cache.run(device_steps.encode, self.spec, self.params, inputs)
        return jit_cache.run(device_steps.select_slots, None, encoded, jax.device_put(slots))

    def warm_up(self, max_sentences: int, batches: bool, constraints: bool) -> None:
        """Compile what paragraphs up to a length need, by running a dummy one of each shape."""
        self.featuriser.warm_up()
        predictor = self.replace(featuriser=self.featuriser.with_cache({}))
        counts = [1, math.inf] if batches else [1]
        dummies = {}
        for length, count in itertools.product(range(2, max_sentences + 1), counts):
            bucket = buckets.choose(self.spec, self.decode, length, count, count)
            for tokens in (length, *range(length * self.spec.max_tokens, length, -8)):
                shape = buckets.encoder_shape(self.spec, length, tokens)
                dummies[bucket, shape] = np.array_split(np.zeros(tokens, np.int32), length)
        for (bucket, _), paragraph in dummies.items():
            chain = np.eye(len(paragraph), k=1, dtype=bool)
            for precedes in [None, chain] if constraints else [None]:
                (batch,) = predictor.encode([Query(paragraph, precedes=precedes)], bucket)
                predictor._order(batch, bucket)
            if bucket.batch == 1:
                identity = tuple(range(len(paragraph)))
                predictor.score(predictor.encode_one(Query(paragraph)), [[identity]])
