"""Training batches of packed sentence pairs, which are a pure function of (seed, step)."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from boid_jax.config.spec import BertShape
from boid_jax.data.batches import Batch
from boid_jax.experiment.tuning.sampling import LabelledPair, PairSampler
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.encoders.pair_classifier import PairLabels, Relation

_MISSES = 2  # how many pairs may fail to fit before a row counts as full


@dataclasses.dataclass(frozen=True)
class PairBatches:
    """A `BatchSource` in which each row of a batch packs about three pairs.

    Attributes:
        sampler: Draws the pairs.
        shape: The backbone's, for its special tokens.
        seed: Decides every draw.
        steps_per_epoch: The length of the run, since the pairs never run out.
    """

    sampler: PairSampler
    shape: BertShape
    seed: int
    steps_per_epoch: int

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return some rows of a step's global batch."""
        return self.with_seeds(step, rows)[0]

    def with_seeds(self, step: int, rows: Sequence[int]) -> tuple[Batch, list[int]]:
        """Return the same, and the seed that drew each of its pairs, row by row."""
        drawn = [self._fill_row(step, row) for row in rows]
        packed = [
            cross_encoder.pack_row([pair.tokens for pair in each.values()], self.shape)
            for each in drawn
        ]
        relations = np.zeros((len(rows), cross_encoder.SLOTS, len(Relation)), np.float32)
        ends = np.full((len(rows), cross_encoder.SLOTS, 4), -1, np.float32)
        for row, pairs in enumerate(drawn):
            for slot, pair in enumerate(pairs.values()):
                relations[row, slot, pair.relation] = 1
                ends[row, slot] = *pair.a.ends, *pair.b.ends
        inputs = jax.tree.map(lambda *each: np.stack(each), *packed)
        real = np.ones(len(rows), bool)
        batch = Batch(inputs, PairLabels(relations, ends), np.array(rows, np.int32), real)
        return batch, [seed for pairs in drawn for seed in pairs]

    def _fill_row(self, step: int, row: int) -> dict[int, LabelledPair]:
        """The pairs of one row, by the seeds that drew them."""
        seeds = np.random.default_rng([self.seed, step, row]).integers(
            2**63, size=cross_encoder.SLOTS
        )
        pairs, room, misses = {}, cross_encoder.WIDTH, 0
        for seed in seeds.tolist():
            pair = self.sampler.draw(seed)
            size = cross_encoder.packed_size(pair.tokens, self.shape)
            if size <= room:
                pairs[seed] = pair
                room -= size
            elif (misses := misses + 1) > _MISSES:
                break
        return pairs
