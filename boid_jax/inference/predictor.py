"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import collections
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import choice, programs, shapes, workers
from boid_jax.inference.choice import Candidate, Order
from boid_jax.inference.encoding import Encoder, TokenisedParagraph
from boid_jax.inference.readings import PairReader, Wanted, reader_for
from boid_jax.inference.shapes import SearchShape
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.models.weights import for_search
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced

_ORDERS_A_CALL = 8
_PAIRS_A_JOB = 8192  # which bounds the memory of a job's encoded paragraphs
_SLOW_JOB = 32  # paragraphs for a backbone, since an interrupt waits for the jobs that have begun
_BATCHED_FROM = 128  # paragraphs
_MANY = 10**6


class Prediction(NamedTuple):
    candidates: list[Candidate]  # best first
    by_direction: list[Order]  # the best of each beam
    gates: Float[np.ndarray, "directions n"] | None = None  # by step, along the best order


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Holds no state of its own, so threads may share it.

    Attributes:
        reader: What `readings.reader_for` gives for this model; if None, one is made at each call.
        by_content: Whether to encode the sentences in an order of their own. Narrow numbers need
            that, since their rounding would let the input's order show in the result.
    """

    spec: ModelSpec
    params: Params
    decode: DecodeSpec
    reader: PairReader | None = None
    by_content: bool = False

    def predict(
        self,
        paragraphs: Sequence[TokenisedParagraph],
        precedes: Sequence[Bool[np.ndarray, "n n"] | None] | None = None,
        gates: bool = False,
    ) -> list[Prediction]:
        """`precedes` says for each paragraph whether sentence i must come before sentence j."""
        counts = collections.Counter(shapes.close_size(len(each)) for each in paragraphs)
        groups, encode = collections.defaultdict(list), self.encoder(len(paragraphs))
        for row, paragraph in enumerate(paragraphs):
            count = counts[shapes.close_size(len(paragraph))]
            groups[shapes.for_search(self.spec, self.decode, len(paragraph), count)].append(row)

        def run(job: tuple[SearchShape, list[int]]) -> Iterable[tuple[int, Prediction]]:
            shape, rows = job
            asked = [precedes[row] for row in rows] if precedes else []
            rules = self._rules(asked, shape.sentences)
            texts = [paragraphs[row] for row in rows]
            outline = encode.outline(texts[0], shape.sentences, shape.batch)
            encoding = workers.start(lambda: encode(texts, shape.sentences), "encoding")
            # Asked for now, the search compiles while the encoder compiles and runs.
            blank = None if rules is None else rules[[0] * shape.batch]
            programs.search.version(self._settings(shape), self._decoder_params, (outline, blank))
            encoded, lengths = encoding.result(), list(map(len, texts))
            return zip(rows, self._decoded(shape, encoded, lengths, rules, gates), strict=True)

        jobs = []
        for shape, rows in groups.items():
            rows.sort(key=lambda row: sum(map(len, paragraphs[row])))
            most = min(_PAIRS_A_JOB // shape.sentences**2, _SLOW_JOB if self.spec.bert else _MANY)
            chunk = shape.batch * max(1, most // shape.batch)
            jobs += [(shape, rows[i : i + chunk]) for i in range(0, len(rows), chunk)]
        results = dict(itertools.chain.from_iterable(workers.each(run, jobs, "paragraphs")))
        return [results[row] for row in range(len(paragraphs))]

    def log_probability(self, paragraph: TokenisedParagraph, order: Order) -> float:
        """The log of the mean probability that the directions give to an order."""
        return float(self.log_probabilities(self.encoded(paragraph), [order])[0])

    def encoded(self, paragraph: TokenisedParagraph, wanted: Wanted = None) -> Encoded:
        found = self.encoder(1)([paragraph], shapes.loose_size(len(paragraph)), [wanted])
        return jax.tree.map(operator.itemgetter(0), found)

    def log_probabilities(
        self, paragraph: Encoded, orders: Sequence[Order]
    ) -> Float[np.ndarray, " orders"]:
        """As `log_probability`, for any number of orders and with one program."""
        groups = [orders[i : i + _ORDERS_A_CALL] for i in range(0, len(orders), _ORDERS_A_CALL)]
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(groups), *x.shape)), paragraph)
        steps = self._follow(copies, groups, _ORDERS_A_CALL).log_probs
        totals = np.concatenate(steps.sum(-1, dtype=float))[: len(orders)]
        return np.logaddexp.reduce(totals, 1) - np.log(totals.shape[1])

    def warm_up(self, max_sentences: int, batches: bool, constraints: bool) -> None:
        """Compile what paragraphs up to a length need. Their pairs repeat, so few are read."""
        predictor = dataclasses.replace(self, reader=self.reader and self.reader.with_store({}))
        texts, searches = {}, {}

        def text(length: int, tokens: int) -> TokenisedParagraph:
            return np.array_split(np.zeros(tokens, np.int32), length)

        counts = [1, _MANY] if batches else [1]
        for length, count in itertools.product(range(2, max_sentences + 1), counts):
            for tokens in (length, *range(length * self.spec.max_tokens, length, -8)):
                case = count, length, tokens
                texts[shapes.for_encoder(self.spec, length, tokens, count > 1)] = case
            searches[shapes.for_search(self.spec, self.decode, length, count)] = length
        for count, length, tokens in texts.values():
            predictor.encoder(count)([text(length, tokens)], length)
        for shape, length in searches.items():
            encoded = predictor.encoder(1)([text(length, length)], shape.sentences)
            for asked in [None, np.eye(length, k=1, dtype=bool)][: 1 + constraints]:
                rules = self._rules([asked], shape.sentences)
                predictor._decoded(shape, encoded, [length], rules, gates=False)
            predictor.log_probability(text(length, length), tuple(range(length)))

    def search(
        self,
        shape: SearchShape,
        paragraphs: Encoded,
        precedes: Bool[np.ndarray, "batch n n"] | None = None,
    ) -> NBest:
        """The beams, [paragraph, direction, k, n], of paragraphs that are padded to `shape`."""
        program = functools.partial(programs.search, self._settings(shape), self._decoder_params)
        return workers.in_batches(program, (paragraphs, precedes), shape.batch)

    def _settings(self, shape: SearchShape) -> tuple[ModelSpec, DecodeSpec, bool]:
        return self.spec, self.decode, shape.compact

    @functools.cached_property
    def _decoder_params(self) -> Params:
        return for_search(self.params)

    def encoder(self, count: int) -> Encoder:
        reader = self.reader or reader_for(self.spec, self.params)
        return Encoder(self.spec, self.params, reader, self.by_content, count >= _BATCHED_FROM)

    def _decoded(
        self,
        shape: SearchShape,
        encoded: Encoded,
        lengths: list[int],
        rules: Bool[np.ndarray, "batch n n"] | None,
        gates: bool,
    ) -> list[Prediction]:
        found = self.search(shape, encoded, rules)
        beams = [
            [choice.live(o, s, length, self.spec.stop) for o, s in zip(*ways, strict=True)]
            for *ways, length in zip(*found, lengths, strict=True)
        ]
        ranked, steps = self._rank(beams, lengths, encoded), [None] * len(lengths)
        if gates:
            along = self._follow(encoded, [[c[0].order] for c in ranked], 1, shape.batch).gates
            steps = [each[0, :, :length] for each, length in zip(along, lengths, strict=True)]
        firsts = [[beam[0].order for beam in each] for each in beams]
        return list(map(Prediction, ranked, firsts, steps))

    def _rules(
        self, precedes: Sequence[Bool[np.ndarray, "n n"] | None], size: int
    ) -> Bool[np.ndarray, "batch slots slots"] | None:
        if all(matrix is None for matrix in precedes):
            return None
        first = int(self.spec.stop)
        rules = np.zeros((len(precedes), size + first, size + first), bool)
        for padded, matrix in zip(rules, precedes, strict=True):
            if matrix is not None:
                padded[first : first + len(matrix), first : first + len(matrix)] = matrix
        if self.spec.stop:  # A sentence that is bound by a constraint is never left out.
            rules[:, :, 0] = rules.any(1) | rules.any(2)
        return rules

    def _follow(
        self, encoded: Encoded, orders: Sequence[Sequence[Order]], width: int, batch: int = 1
    ) -> Forced:
        """[paragraph, order, direction, step]. Each list of orders is padded to `width`."""
        size = encoded.mask.shape[1] - self.spec.stop
        slots = [
            [choice.to_slots(order, size, self.spec.stop) for order in each] for each in orders
        ]
        padded = np.array([each + each[:1] * (width - len(each)) for each in slots], np.int32)
        program = functools.partial(programs.follow, self.spec, self._decoder_params)
        return workers.in_batches(program, (encoded, padded), batch)

    def _rank(
        self, beams: list[list[list[Candidate]]], lengths: list[int], encoded: Encoded
    ) -> list[list[Candidate]]:
        if self.decode.search in self.spec.directions:
            way = self.spec.directions.index(self.decode.search)
            beams = [[each[way]] for each in beams]
        if self.decode.rerank == "expected_tau":
            return list(map(choice.by_expected_tau, beams, lengths))
        merged = list(map(choice.merge, beams))
        if self.decode.rerank == "none":
            return merged
        orders = [[candidate.order for candidate in each] for each in merged]
        width = min(self.decode.beam_size * len(beams[0]), math.factorial(encoded.mask.shape[1]))
        scores = self._follow(encoded, orders, width).log_probs.sum(-1).mean(-1).tolist()
        return [
            choice.merge([list(map(Candidate, *pair))]) for pair in zip(orders, scores, strict=True)
        ]
