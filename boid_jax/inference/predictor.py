"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import copy
import itertools
import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import buckets, device_steps, jit_cache, ranking
from boid_jax.inference.buckets import Bucket
from boid_jax.inference.constraints import Precedence, pad_precedence
from boid_jax.inference.features import Featuriser, WantedPairs, make_featuriser
from boid_jax.inference.ranking import Candidate, Order
from boid_jax.inference.threads import in_background, parallel_map
from boid_jax.models import pairs
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.models.weights import for_search
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced
from boid_jax.text.preprocessing import Sentence

_ORDERS_PER_CALL = 8


class Prediction(NamedTuple):
    """The orders that the search found for one paragraph.

    Attributes:
        candidates: All of them, best first.
        by_direction: The best of each direction's beam.
        gates: BOID's gate at each step of the best order, if it was asked for.
    """

    candidates: list[Candidate]
    by_direction: list[Order]
    gates: Float[np.ndarray, "directions n"] | None = None


class Predictor:
    """A model on the device, with its search settings. Threads may share it."""

    def __init__(
        self,
        spec: ModelSpec,
        params: Params,
        decode: DecodeSpec,
        featuriser: Featuriser | None = None,
        canonical_order: bool = False,
        rescore_guesses: bool = False,
    ) -> None:
        """Copy the weights to the default device.

        Args:
            spec: The model's settings.
            params: Its weights.
            decode: The search's settings.
            featuriser: By default, the model's own, with no cache.
            canonical_order: Whether to sort the sentences by their tokens before encoding them. In
                low precision, rounding would otherwise let the input's order affect the result.
            rescore_guesses: Whether both directions rescore the orders of a long list, if none of
                them has a real chance of being right.
        """
        self.spec, self.decode = spec, decode
        self.canonical_order, self.rescore_guesses = canonical_order, rescore_guesses
        self.params = jax.device_put(params)
        self.featuriser = featuriser or make_featuriser(spec, self.params)
        self._used = threading.Event()  # Copies share it.

    def replace(self, **changes: object) -> "Predictor":
        """Return a copy in which some attributes differ."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def predict(
        self,
        paragraphs: Sequence[Sequence[Sentence]],
        constraints: Sequence[Precedence] | None = None,
        gates: bool = False,
    ) -> list[Prediction]:
        """Bucket the paragraphs, and order each chunk of them.

        Args:
            paragraphs: The tokenised sentences of each paragraph.
            constraints: For each paragraph, which sentences must precede which.
            gates: Whether to fill in `Prediction.gates`.
        """
        rules = constraints or [None] * len(paragraphs)
        predictions = [Prediction([Candidate(tuple(range(len(p))), 0.0)], []) for p in paragraphs]

        def predict_chunk(chunk: tuple[Bucket, list[int]]) -> None:
            bucket, rows = chunk
            own = [paragraphs[row] for row in rows], [rules[row] for row in rows]
            for row, prediction in zip(rows, self._predict(bucket, *own, gates), strict=True):
                predictions[row] = prediction

        chunks = list(buckets.plan(self.spec, self.decode, paragraphs))
        if len(paragraphs) == len(chunks) == 1 and rules[0] is None and not self._used.is_set():
            self._compile_ahead(chunks[0][0], paragraphs[0])
        self._used.set()
        parallel_map(predict_chunk, chunks)
        return predictions

    def _compile_ahead(self, bucket: Bucket, paragraph: Sequence[Sentence]) -> None:
        """Compile the later steps while the first ones run, which shortens a first answer."""
        shape = buckets.encoder_shape(self.spec, len(paragraph), sum(map(len, paragraph)))
        blank = self.featuriser([[]], *shape)
        encoded = jit_cache.compile_ahead(device_steps.encode, self.spec, self.params, blank)

        def compile_search() -> None:
            slots = np.zeros((1, self.spec.stop + bucket.sentences), np.int32)
            padded = jit_cache.compile_ahead(device_steps.select_slots, None, encoded, slots)
            settings, weights = (self.spec, self.decode, bucket.compact), for_search(self.params)
            jit_cache.compile_ahead(device_steps.search, settings, weights, padded, None)

        in_background(compile_search)

    def _predict(
        self,
        bucket: Bucket,
        paragraphs: Sequence[Sequence[Sentence]],
        constraints: Sequence[Precedence],
        gates: bool = False,
    ) -> list[Prediction]:
        """Featurise and encode, search, and rank. `Encoded` never leaves the device."""
        predictions, batches = [], self.encode(paragraphs, bucket)
        for encoded, start in zip(batches, range(0, len(paragraphs), bucket.batch), strict=False):
            rows = slice(start, start + bucket.batch)
            lengths = list(map(len, paragraphs[rows]))
            precedes = pad_precedence(constraints[rows], encoded.mask.shape, self.spec.stop)
            n_best = self.search(encoded, precedes, bucket.compact)
            predictions += self._rank(n_best, lengths, encoded, gates)
        return predictions

    def encode(
        self,
        paragraphs: Sequence[Sequence[Sentence]],
        bucket: Bucket,
        wanted: Sequence[WantedPairs] = (),
    ) -> list[Encoded]:
        """Encode at most one chunk of paragraphs, as batches in the bucket's shape."""
        size, batches = bucket.encoder_batch, []
        for start in range(0, len(paragraphs), size):
            rows = slice(start, start + size)
            batches.append(self._encode_batch(paragraphs[rows], wanted[rows], bucket))
        if size == bucket.batch:
            return batches
        batches += batches[-1:] * (math.ceil(bucket.chunk / size) - len(batches))
        return jit_cache.run(device_steps.rebatch, bucket.batch, batches)

    def _encode_batch(
        self,
        paragraphs: Sequence[Sequence[Sentence]],
        wanted: Sequence[WantedPairs],
        bucket: Bucket,
    ) -> Encoded:
        stop = int(self.spec.stop)
        texts: list[list[Sentence]] = [[] for _ in range(bucket.encoder_batch)]
        preferred: list[WantedPairs] = [None] * len(texts)
        slots = np.tile(np.arange(stop + bucket.sentences, dtype=np.int32), (len(texts), 1))
        for row, (sentences, own) in enumerate(itertools.zip_longest(paragraphs, wanted)):
            order = list(range(len(sentences)))
            if self.canonical_order:
                order = pairs.canonical_order(sentences)
            texts[row] = [sentences[i] for i in order]
            preferred[row] = None if own is None else own[np.ix_(order, order)]
            slots[row, stop : stop + len(order)] = stop + np.argsort(order)

        most_tokens = max(sum(map(len, sentences)) for sentences in paragraphs)
        shape = buckets.encoder_shape(self.spec, max(map(len, paragraphs)), most_tokens)
        inputs = jax.device_put(self.featuriser(texts, *shape, preferred))
        encoded = jit_cache.run(device_steps.encode, self.spec, self.params, inputs)
        return jit_cache.run(device_steps.select_slots, None, encoded, jax.device_put(slots))

    def search(
        self, encoded: Encoded, precedes: Bool[np.ndarray, "batch n n"] | None, compact: bool
    ) -> NBest:
        """Return the beams of a batch, `[batch, direction, k, n]`, as NumPy arrays."""
        settings = self.spec, self.decode, compact
        arrays = for_search(self.params), encoded, jax.device_put(precedes)
        return jax.device_get(jit_cache.run(device_steps.search, settings, *arrays))

    def _rank(
        self, n_best: NBest, lengths: list[int], encoded: Encoded, gates: bool
    ) -> list[Prediction]:
        spec, decode = self.spec, self.decode
        beams = [
            [ranking.live(*beam, length, spec.stop) for beam in zip(orders, scores, strict=True)]
            for orders, scores, length in zip(*n_best, lengths, strict=False)
        ]
        used = beams
        if decode.search in spec.directions:
            used = [[each[spec.directions.index(decode.search)]] for each in beams]
        if decode.rerank == "expected_tau":
            ranked = list(map(ranking.by_expected_tau, used, lengths))
        else:
            ranked = list(map(ranking.merge, used))
        to_rescore = [
            row
            for row, candidates in enumerate(ranked)
            if decode.rerank == "rescore" or (self.rescore_guesses and ranking.is_guess(candidates))
        ]
        if to_rescore:
            rescored = self._rescore(ranked, encoded, decode.beam_size * len(used[0]))
            for row in to_rescore:
                ranked[row] = rescored[row]

        predictions = [
            Prediction(candidates, [beam[0].order for beam in own])
            for candidates, own in zip(ranked, beams, strict=True)
        ]
        if gates:
            steps = self._teacher_force(encoded, [[each[0].order] for each in ranked], 1)
            for row, length in enumerate(lengths):
                own_gates = np.asarray(steps.gates[row, 0, :, :length])
                predictions[row] = predictions[row]._replace(gates=own_gates)
        return predictions

    def _rescore(
        self, ranked: list[list[Candidate]], encoded: Encoded, most: int
    ) -> list[list[Candidate]]:
        """Rank each paragraph's candidates by their mean log probability over the directions."""
        orders = [[candidate.order for candidate in each] for each in ranked]
        width = min(most, math.factorial(encoded.mask.shape[1]))
        scores = self._teacher_force(encoded, orders, width).log_probs.sum(-1).mean(-1).tolist()
        return [
            ranking.merge([list(map(Candidate, own, own_scores))])
            for own, own_scores in zip(orders, scores, strict=False)
        ]

    def _teacher_force(
        self, encoded: Encoded, orders: Sequence[Sequence[Order]], width: int
    ) -> Forced:
        """Score up to `width` orders of each paragraph: `[batch, width, direction, step]`."""
        batch, slots = encoded.mask.shape
        padded = np.tile(np.arange(slots, dtype=np.int32), (batch, width, 1))
        for row, own in enumerate(orders):
            for column, order in enumerate(own):
                padded[row, column] = ranking.to_slots(
                    order, slots - self.spec.stop, self.spec.stop
                )
        arrays = for_search(self.params), encoded, jax.device_put(padded)
        return jax.device_get(jit_cache.run(device_steps.teacher_force, self.spec, *arrays))

    def encode_one(self, paragraph: Sequence[Sentence], wanted: WantedPairs = None) -> Encoded:
        """Encode one paragraph, as a batch of one."""
        bucket = Bucket(buckets.coarse_size(len(paragraph)), batch=1, compact=True)
        return self.encode([paragraph], bucket, [wanted])[0]

    def log_probabilities(
        self, paragraph: Encoded, orders: Sequence[Order]
    ) -> Float[np.ndarray, " orders"]:
        """Return the log of the mean probability that the directions give to each order.

        Args:
            paragraph: What `encode_one` returned.
            orders: Any number of orders of its sentences.
        """
        totals = []
        for start in range(0, len(orders), _ORDERS_PER_CALL):
            group = orders[start : start + _ORDERS_PER_CALL]
            steps = self._teacher_force(paragraph, [group], _ORDERS_PER_CALL)
            totals += list(steps.log_probs[0, : len(group)].sum(-1, dtype=float))
        return np.logaddexp.reduce(totals, 1) - np.log(len(self.spec.directions))

    def warm_up(self, max_sentences: int, batches: bool, constraints: bool) -> None:
        """Compile what paragraphs up to a length need, by running a dummy one of each shape."""
        self._used.set()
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
            predictor._predict(bucket, [paragraph], [None])
            if constraints:
                predictor._predict(bucket, [paragraph], [np.eye(len(paragraph), k=1, dtype=bool)])
            if bucket.batch == 1:
                identity = tuple(range(len(paragraph)))
                predictor.log_probabilities(predictor.encode_one(paragraph), [identity])
