"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import collections
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import choice, programs
from boid_jax.inference.choice import Candidate, Order
from boid_jax.inference.readings import PairReader, Wanted, reader_for
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, ReadTokens, Tokens, pack
from boid_jax.models.weights import for_search
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced

TokenisedParagraph = Sequence[Int[np.ndarray, " tokens"]]
_ORDERS_A_CALL = 8


class Prediction(NamedTuple):
    candidates: list[Candidate]  # best first
    by_direction: list[Order]  # the best of each beam
    gates: Float[np.ndarray, "directions n"] | None = None  # by step, along the best order


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Holds no state of its own, so threads may share it.

    Attributes:
        batched: False to run paragraphs one at a time, which is quicker for a few.
        reader: What `readings.reader_for` gives for this model; if None, one is made at each call.
    """

    spec: ModelSpec
    params: Params
    decode: DecodeSpec
    batched: bool = True
    reader: PairReader | None = None

    def predict(
        self,
        paragraphs: Sequence[TokenisedParagraph],
        precedes: Sequence[Bool[np.ndarray, "n n"] | None] | None = None,
        gates: bool = False,
    ) -> list[Prediction]:
        """`precedes` says for each paragraph whether sentence i must come before sentence j."""
        results: dict[int, Prediction] = {}
        for rows, size, encoded in self._encoded(paragraphs):
            lengths = [len(paragraphs[row]) for row in rows]
            rules = self._rules([precedes[row] for row in rows], size) if precedes else None
            found = self.search(encoded, rules)
            beams = [
                [
                    choice.live(o, s, length, self.spec.stop)
                    for o, s in zip(orders, scores, strict=True)
                ]
                for orders, scores, length in zip(found.orders, found.scores, lengths, strict=True)
            ]
            ranked = self._rank(beams, lengths, encoded, size)
            along = (
                self._follow(encoded, [[c[0].order] for c in ranked], size).gates if gates else None
            )
            for i, row in enumerate(rows):
                steps = None if along is None else np.asarray(along[i, 0, :, : lengths[i]])
                results[row] = Prediction(ranked[i], [beam[0].order for beam in beams[i]], steps)
        return [results[row] for row in range(len(paragraphs))]

    def log_probability(self, paragraph: TokenisedParagraph, order: Order) -> float:
        """The log of the mean probability that the directions give to an order."""
        ((_, encoded),) = self.encoded([paragraph])
        return float(self.log_probabilities(encoded, [order])[0])

    def encoded(
        self, paragraphs: Sequence[TokenisedParagraph], wanted: Sequence[Wanted] | None = None
    ) -> Iterator[tuple[int, Encoded]]:
        """Each paragraph's index and encoding, in no set order."""
        for rows, _, encoded in self._encoded(paragraphs, wanted):
            for place, row in enumerate(rows):
                yield row, jax.tree.map(operator.itemgetter(place), encoded)

    def log_probabilities(
        self, paragraph: Encoded, orders: Sequence[Order]
    ) -> Float[np.ndarray, " orders"]:
        """As `log_probability`, for any number of orders and with one program."""
        groups = [orders[i : i + _ORDERS_A_CALL] for i in range(0, len(orders), _ORDERS_A_CALL)]
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(groups), *x.shape)), paragraph)
        size, single = (
            len(paragraph.mask) - self.spec.stop,
            dataclasses.replace(self, batched=False),
        )
        steps = single._follow(copies, groups, size, _ORDERS_A_CALL).log_probs
        totals = np.concatenate(steps.sum(-1, dtype=float))[: len(orders)]
        return np.logaddexp.reduce(totals, 1) - np.log(totals.shape[1])

    def warm_up(self, max_sentences: int, constraints: bool) -> None:
        """Compile what paragraphs up to a length need. Their pairs repeat, so few are read."""
        reader = reader_for(self.spec, self.params, store={})
        predictor = dataclasses.replace(self, reader=reader)
        for size in sorted({programs.bucket(count) for count in range(2, max_sentences + 1)}):
            for width in programs.encoder_shapes(self.spec, size).widths:
                predictor.predict([np.array_split(np.zeros(max(width, size), np.int32), size)])
            short = [np.zeros(1, np.int32)] * size
            if not self.batched:
                predictor.log_probability(short, tuple(range(size)))
            if constraints:
                predictor.predict([short], [np.eye(size, k=1, dtype=bool)])

    def search(
        self, paragraphs: Encoded, precedes: Bool[np.ndarray, "batch n n"] | None = None
    ) -> NBest:
        """The beams, [paragraph, direction, k, n], of encoded paragraphs that share a bucket."""
        decode, weights = self.decode, self._decoder_params
        settings = self.spec, decode.beam_size, decode.reduction, decode.search == "hard"
        batch = self._search_batch(paragraphs.mask.shape[1])
        return programs.in_batches(
            lambda inputs: programs.search(*settings, weights, *inputs),
            (paragraphs, precedes),
            batch,
        )

    @functools.cached_property
    def _decoder_params(self) -> Params:
        return for_search(self.params)

    def _search_batch(self, size: int) -> int:
        return programs.search_batch_size(self.spec, self.decode, size) if self.batched else 1

    def _encoded(
        self, paragraphs: Sequence[TokenisedParagraph], wanted: Sequence[Wanted] | None = None
    ) -> Iterator[tuple[list[int], int, Encoded]]:
        """Groups of one bucket, a bounded number at a time: their indices, size and encoding."""
        groups, reader = collections.defaultdict(list), self.reader
        reader = reader or reader_for(self.spec, self.params)
        for row, paragraph in enumerate(paragraphs):
            groups[programs.bucket(len(paragraph))].append(row)
        for size, members in sorted(groups.items()):
            members.sort(key=lambda row: sum(map(len, paragraphs[row])))
            shapes = programs.encoder_shapes(self.spec, size)
            encode = functools.partial(self._encode, size, shapes.widths)
            batch = shapes.batch_size if self.batched else 1
            room = 16_384 // (shapes.sentences if reader else size) ** 2
            chunk = self._search_batch(size) * max(1, room // self._search_batch(size))
            for start in range(0, len(members), chunk):
                rows = members[start : start + chunk]
                texts = [paragraphs[row] for row in rows]
                tokens = pack(texts, shapes.sentences, shapes.widths[-1])
                asked = wanted and [wanted[row] for row in rows]
                inputs = reader.attach(tokens, texts, asked) if reader else tokens
                yield rows, size, programs.in_batches(encode, inputs, batch)

    def _encode(self, size: int, widths: list[int], tokens: Tokens | ReadTokens) -> Encoded:
        width = next(width for width in widths if width >= tokens.sizes.sum(1).max())
        found = programs.encode(self.spec, self.params, tokens._replace(ids=tokens.ids[:, :width]))
        slots = size + self.spec.stop
        return jax.device_get(found).along_sentences(
            lambda x, axes: x[(slice(None), *[slice(slots)] * axes)]
        )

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
        self, encoded: Encoded, orders: Sequence[Sequence[Order]], size: int, width: int = 1
    ) -> Forced:
        """[paragraph, order, direction, step]. Each list of orders is padded to `width`."""
        slots = [
            [choice.to_slots(order, size, self.spec.stop) for order in each] for each in orders
        ]
        padded = np.array([each + each[:1] * (width - len(each)) for each in slots], np.int32)
        batch = max(1, 256 // (width * size)) if self.batched else 1
        return programs.in_batches(
            lambda inputs: programs.follow(self.spec, self._decoder_params, *inputs),
            (encoded, padded),
            batch,
        )

    def _rank(
        self, beams: list[list[list[Candidate]]], lengths: list[int], encoded: Encoded, size: int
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
        width = min(self.decode.beam_size * len(beams[0]), math.factorial(size + self.spec.stop))
        scores = self._follow(encoded, orders, size, width).log_probs.sum(-1).mean(-1).tolist()
        return [
            choice.merge([list(map(Candidate, *pair))]) for pair in zip(orders, scores, strict=True)
        ]
