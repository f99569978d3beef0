"""What a model learns from: shuffled paragraphs, or pairs of sentences."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.features import make_featuriser
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.tuning import task as tuning
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.train import jobs

log = logging.getLogger(__name__)


class TrainingTask(NamedTuple):
    """All that differs between the kinds of training.

    Attributes:
        mix: Joins the corpora of a mixture, with the paragraphs that the model is to see.
        make_job: Returns the job of a stage, given the model, the corpus, and the weights that do
            not train.
    """

    mix: mixture.Mix
    make_job: Callable[[Stage, ModelSpec, Corpus, Params], jobs.Job]


def task_of(spec: ModelSpec) -> TrainingTask:
    """Return the task that a model trains on, which its sentence encoder decides."""
    if parts.trains_on_pairs(spec):
        return TrainingTask(tuning.mix, tuning.make_job)
    return TrainingTask(mixture.mix, _ordering_job)


def _ordering_job(stage: Stage, spec: ModelSpec, corpus: Corpus, frozen: Params) -> jobs.Job:
    """Return the batches and the validation with which a model learns to order paragraphs.

    `frozen` has the weights that do not train. A frozen backbone among them computes the features
    of sentence pairs.
    """
    config = stage.config
    job = jobs.on_paragraphs(
        spec,
        train_spec(config),
        decode_spec(config),
        corpus.train,
        corpus.validation,
        make_featuriser(spec, frozen).with_cache(DiskCache()),
        noise=config.data.noise,
        validation_seed=config.seed,
        tokens_only=config.data.unread,
    )
    assert isinstance(job.batches, Batches | PackedBatches)
    log.info(
        "%d steps an epoch; batch shapes: %d, with %.0f%% padding",
        job.batches.steps_per_epoch,
        len(job.batches.shapes),
        100 * job.batches.padding,
    )
    return job
