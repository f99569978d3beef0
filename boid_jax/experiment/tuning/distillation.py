"""Labels pairs with a tuned backbone's predictions, for a smaller one to learn from."""

from collections.abc import Sequence

import jax
import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.data.batches import Batch
from boid_jax.decode.features import PairFeaturiser
from boid_jax.experiment.tuning.batches import PairBatches
from boid_jax.experiment.tuning.sampling import PairSampler
from boid_jax.models import model
from boid_jax.models.encoders.pair_classifier import PairLabels
from boid_jax.runtime import jit_cache
from boid_jax.store.saved import SavedModel

_TEACHER_WEIGHT = 0.8  # The true labels have the rest.


class DistilledBatches:
    """A `BatchSource` whose targets mix the true labels with a teacher's probabilities."""

    def __init__(self, batches: PairBatches, teacher: SavedModel, sampler: PairSampler) -> None:
        """`sampler` draws from the same paragraphs as `batches`, under the teacher's tokenizer."""
        self._batches, self._sampler, self._spec = batches, sampler, teacher.spec
        self._params = jax.device_put(teacher.params)
        self._featuriser = PairFeaturiser(teacher.spec, self._params)
        self.steps_per_epoch = batches.steps_per_epoch

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return some rows of a step's global batch."""
        batch, seeds = self._batches.with_seeds(step, rows)
        (features,) = self._featuriser.features([[self._sampler.draw(s).tokens for s in seeds]])
        filled = batch.targets.relations.any(-1)  # [row, slot]
        by_slot = np.zeros((*filled.shape, features.shape[-1]), np.float32)
        by_slot[filled] = features
        predicted = jax.device_get(jit_cache.run(_probabilities, self._spec, self._params, by_slot))

        def mixed(true: np.ndarray, teachers: np.ndarray) -> np.ndarray:
            known = filled[..., None] & (true >= 0)
            return np.where(known, true + _TEACHER_WEIGHT * (teachers - true), true)

        return batch._replace(targets=jax.tree.map(mixed, batch.targets, predicted))


def _probabilities(spec: ModelSpec, params: model.Params, features: jax.Array) -> PairLabels:
    logits = model.classify_pairs(spec, params, features)
    return PairLabels(jax.nn.softmax(logits.relations), jax.nn.sigmoid(logits.ends))
