"""Training batches of packed sentence pairs, which are a pure function of (seed, step).

Their targets are the true labels, or mostly a tuned backbone's predictions for a smaller one.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from boid_jax.config.spec import BertShape, ModelSpec
from boid_jax.data.batches import Batch
from boid_jax.decode.features import PairFeaturiser
from boid_jax.experiment.tuning.sampling import UNKNOWN, LabelledPair, PairSampler
from boid_jax.models import model
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.encoders.pair_classifier import PairLabels, Relation
from boid_jax.runtime import jit_cache
from boid_jax.store.saved import SavedModel

_MAX_MISSES = 2  # how many pairs may fail to fit before a row counts as full
_ENDS = 4  # whether each of a pair's two segments opens its paragraph, and whether it closes it
_TEACHER_WEIGHT = 0.8  # The true labels have the rest.


@dataclasses.dataclass(frozen=True)
class PairBatches:
    """A `BatchSource` in which each row of a batch packs about three pairs.

    Attributes:
        sampler: Draws the pairs.
        shape: The backbone's shape, which names its special tokens.
        seed: Decides every draw.
        steps_per_epoch: The length of the run, since the pairs never run out.
    """

    sampler: PairSampler
    shape: BertShape
    seed: int
    steps_per_epoch: int

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return some rows of a step's global batch."""
        batch, _ = self.with_seeds(step, rows)
        return batch

    def with_seeds(self, step: int, rows: Sequence[int]) -> tuple[Batch, list[int]]:
        """Return some rows of a step's global batch, and the seed that drew each pair in them.

        A row packs several sentence pairs, each in a slot. A pair's labels are its relation, as a
        one-hot vector, and its ends: whether each side opens, and whether it closes, a paragraph.
        """
        relations = np.zeros((len(rows), cross_encoder.SLOTS, len(Relation)), np.float32)
        ends = np.full((len(rows), cross_encoder.SLOTS, _ENDS), UNKNOWN, np.float32)
        packed_rows = []
        seeds: list[int] = []
        for local_row, global_row in enumerate(rows):
            pair_by_seed = self._fill_row(step, global_row)
            seeds += pair_by_seed.keys()
            tokens = [pair.tokens for pair in pair_by_seed.values()]
            packed_rows.append(cross_encoder.pack_row(tokens, self.shape))
            for slot, pair in enumerate(pair_by_seed.values()):
                relations[local_row, slot, pair.relation] = 1
                ends[local_row, slot] = (*pair.a.ends, *pair.b.ends)

        inputs = jax.tree.map(lambda *field_of_each_row: np.stack(field_of_each_row), *packed_rows)
        is_real = np.ones(len(rows), bool)  # No row is padding.
        batch = Batch(inputs, PairLabels(relations, ends), np.array(rows, np.int32), is_real)
        return batch, seeds

    def _fill_row(self, step: int, row: int) -> dict[int, LabelledPair]:
        """Draw pairs until a row is full, and return them by the seeds that drew them."""
        rng = np.random.default_rng([self.seed, step, row])
        seeds = rng.integers(2**63, size=cross_encoder.SLOTS)
        pairs = {}
        room = cross_encoder.WIDTH  # in tokens
        misses = 0
        for seed in seeds.tolist():
            pair = self.sampler.draw(seed)
            size = cross_encoder.packed_size(pair.tokens, self.shape)
            if size <= room:
                pairs[seed] = pair
                room -= size
            else:
                misses += 1
                if misses > _MAX_MISSES:
                    break
        return pairs


class DistilledBatches:
    """A `BatchSource` whose targets mix the true labels with a teacher's probabilities."""

    def __init__(self, batches: PairBatches, teacher: SavedModel, sampler: PairSampler) -> None:
        """Put the teacher on the device.

        Args:
            batches: The pairs in the student's tokens, with their true labels.
            teacher: The model of another run's tuning stage.
            sampler: Draws from the same paragraphs as `batches`, in the teacher's tokens.
        """
        self._batches = batches
        self._sampler = sampler
        self._spec = teacher.spec
        self._params = jax.device_put(teacher.params)
        self._featuriser = PairFeaturiser(teacher.spec, self._params)
        self.steps_per_epoch = batches.steps_per_epoch

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return some rows of a step's global batch, with the teacher's predictions blended in."""
        batch, seeds = self._batches.with_seeds(step, rows)
        # The same seeds draw the same sentence pairs again, in the teacher's tokens.
        teachers_pairs = [self._sampler.draw(seed).tokens for seed in seeds]
        (features,) = self._featuriser.features(groups=[teachers_pairs])  # [pair, feature]

        # A row has several slots for pairs, and an empty slot has no relation.
        has_pair = batch.targets.relations.any(-1)  # [row, slot]
        by_slot = np.zeros((*has_pair.shape, features.shape[-1]), np.float32)
        by_slot[has_pair] = features  # The seeds list the pairs row by row, as the mask does.
        predicted = jax.device_get(jit_cache.run(_probabilities, self._spec, self._params, by_slot))

        def blend(true: np.ndarray, teachers: np.ndarray) -> np.ndarray:
            is_known = has_pair[..., None] & (true != UNKNOWN)
            towards_teacher = true + _TEACHER_WEIGHT * (teachers - true)
            return np.where(is_known, towards_teacher, true)

        return batch._replace(targets=jax.tree.map(blend, batch.targets, predicted))


def _probabilities(
    spec: ModelSpec, params: model.Params, features: Float[Array, "rows slots features"]
) -> PairLabels:
    """Return a pair classifier's probability of each label, given its backbone's features."""
    logits = model.classify_pairs(spec, params, features)
    return PairLabels(jax.nn.softmax(logits.relations), jax.nn.sigmoid(logits.ends))
