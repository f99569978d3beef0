"""Tokenised paragraphs in, ranked orders out. Evaluation and `Orderer` both come through here."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import choice, programs
from boid_jax.inference.choice import Candidate, Order
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, Tokens, pack
from boid_jax.models.weights import for_search
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced

TokenisedParagraph = Sequence[Int[np.ndarray, " tokens"]]


class Prediction(NamedTuple):
    candidates: list[Candidate]  # best first
    by_direction: list[Order]  # the best of each beam
    gates: Float[np.ndarray, "directions n"] | None = None  # by step, along the best order


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Holds no state of its own, so threads may share it.

    Attributes:
        batched: False to run paragraphs one at a time, which is quicker for a few.
    """

    spec: ModelSpec
    params: Params
    decode: DecodeSpec
    batched: bool = True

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
        ((_, size, encoded),) = self._encoded([paragraph])
        totals = self._follow(encoded, [[order]], size).log_probs[0, 0].sum(-1)
        return float(np.logaddexp.reduce(totals) - np.log(len(totals)))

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
        self, paragraphs: Sequence[TokenisedParagraph]
    ) -> Iterator[tuple[list[int], int, Encoded]]:
        """Groups of one bucket, a bounded number at a time: their indices, size and encoding."""
        groups = collections.defaultdict(list)
        for row, paragraph in enumerate(paragraphs):
            groups[programs.bucket(len(paragraph))].append(row)
        for size, members in sorted(groups.items()):
            members.sort(key=lambda row: sum(map(len, paragraphs[row])))
            shapes = programs.encoder_shapes(self.spec, size)
            encode = functools.partial(self._encode, size, shapes.widths)
            batch = shapes.batch_size if self.batched else 1
            chunk = self._search_batch(size) * max(1, 16_384 // size**2 // self._search_batch(size))
            for start in range(0, len(members), chunk):
                rows = members[start : start + chunk]
                tokens = pack(
                    [paragraphs[row] for row in rows], shapes.sentences, shapes.widths[-1]
                )
                yield rows, size, programs.in_batches(encode, tokens, batch)

    def _encode(self, size: int, widths: list[int], tokens: Tokens) -> Encoded:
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
