"""Makes a stage's training job from its config and its corpus."""

import logging

from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.data.pair_batches import PairBatches
from boid_jax.data.pair_sampling import PairSampler
from boid_jax.errors import UserError
from boid_jax.inference.feature_cache import DiskCache
from boid_jax.inference.features import make_featuriser
from boid_jax.inference.saved import load_model
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.train import jobs
from boid_jax.train.distillation import DistilledBatches
from boid_jax.train.evaluation import Validation
from boid_jax.train.stages import Stage
from boid_jax.train.tokens import open_corpus

log = logging.getLogger(__name__)


def make_job(stage: Stage, spec: ModelSpec, corpus: Corpus, frozen: Params) -> jobs.Job:
    """Return the job of a stage. `frozen` are the weights that do not train."""
    config = stage.config
    if parts.trains_on_pairs(spec):
        return _on_pairs(stage, spec, corpus)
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
    assert isinstance(job.batches, Batches)
    log.info(
        "%d steps an epoch; batch shapes: %d, with %.0f%% padding",
        job.batches.steps_per_epoch,
        len(job.batches.shapes),
        100 * job.batches.padding,
    )
    return job


def _on_pairs(stage: Stage, spec: ModelSpec, corpus: Corpus) -> jobs.Job:
    """The backbone changes, so each validation computes its features anew."""
    assert spec.bert is not None
    config, shares = stage.config, mixture.shares(stage.config.data)
    batches = PairBatches(PairSampler(corpus, shares), spec.bert, config.seed, config.tune.steps)
    validation = Validation(spec, decode_spec(config), corpus.validation, config.seed)
    job = jobs.Job(spec, train_spec(config), batches, validation)
    if not config.tune.teacher:
        return job
    teacher = load_model(config.tune.teacher)
    if not parts.trains_on_pairs(teacher.spec):
        raise UserError(f"tune.teacher: {config.tune.teacher} is not the `tune` folder of a run")
    teachers_corpus = open_corpus(config, stage.folder / "teacher", teacher.spec, teacher.tokenizer)
    sampler = PairSampler(teachers_corpus, shares)
    return job._replace(batches=DistilledBatches(batches, teacher, sampler))
