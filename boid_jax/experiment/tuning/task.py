"""What a backbone is tuned on: its paragraphs of a mixture, and the job that draws their pairs."""

from ml_collections import ConfigDict

from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.corpus import Corpus
from boid_jax.data.documents import is_reserved
from boid_jax.decode.evaluation import Validation
from boid_jax.errors import UserError
from boid_jax.experiment import tokens
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.tuning.batches import DistilledBatches, PairBatches
from boid_jax.experiment.tuning.sampling import PairSampler
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.store.saved import load_model
from boid_jax.train.jobs import BatchSource, Job


def mix(corpora: dict[str, Corpus], data: ConfigDict, spec: ModelSpec) -> Corpus:
    """Join a mixture's corpora into the one corpus that a backbone is tuned on.

    A tenth of the documents is reserved for the later stages, and is left out. `spec` is not used;
    the other functions that mix corpora need it.
    """
    pool = mixture.Mixture(corpora, data)
    train = {
        name: split.where(lambda paragraph_id: not is_reserved(paragraph_id))
        for name, split in pool.trainable.items()
    }
    # Validation is costly while the backbone trains. So if the config holds out whole sources, they
    # alone are validated on, without each corpus's own validation split.
    return pool.join(train, with_held_out_splits=not pool.held_out_sources)


def make_job(stage: Stage, spec: ModelSpec, corpus: Corpus, frozen: Params) -> Job:
    """Return the job of classifying pairs of a corpus's sentences.

    The backbone changes, so each validation computes its features anew, and `frozen` is not used.
    """
    assert spec.bert is not None
    config = stage.config
    sampler = PairSampler(corpus, mixture.shares(config.data))
    pairs = PairBatches(sampler, spec.bert, config.seed, config.tune.steps)
    batches: BatchSource = _distilled(pairs, stage) if config.tune.teacher else pairs
    validation = Validation(spec, decode_spec(config), corpus.validation, config.seed)
    return Job(spec, train_spec(config), batches, validation)


def _distilled(batches: PairBatches, stage: Stage) -> DistilledBatches:
    """Return the same batches, with targets that follow the model of `tune.teacher`."""
    config = stage.config
    teacher = load_model(config.tune.teacher)
    if not parts.trains_on_pairs(teacher.spec):
        raise UserError(f"tune.teacher: {config.tune.teacher} is not the `tune` folder of a run")
    teachers_corpus = tokens.open_corpus(
        config, stage.folder / "teacher", teacher.spec, teacher.tokenizer, mix
    )
    teachers_sampler = PairSampler(teachers_corpus, mixture.shares(config.data))
    return DistilledBatches(batches, teacher, teachers_sampler)
