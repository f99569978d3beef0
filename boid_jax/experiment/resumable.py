"""Training in a stage's folder: it takes up the newest checkpoint, and saves one on a signal."""

import functools
import logging

import jax

from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.data.pair_batches import PairBatches
from boid_jax.data.pair_sampling import PairSampler, paragraph_weights
from boid_jax.errors import UserError
from boid_jax.experiment.allocator import release_freed_memory
from boid_jax.experiment.checkpoints import Checkpoints
from boid_jax.experiment.signals import Signals
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.start import first_weights
from boid_jax.experiment.tensorboard import TensorBoard
from boid_jax.experiment.workdir import record_config
from boid_jax.inference.saved import SavedModel
from boid_jax.inference.store import stored_reader
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.weights import inventory
from boid_jax.training import hosts, loop
from boid_jax.training.callbacks import Progress
from boid_jax.training.evaluation import Decoded, Validation

log = logging.getLogger(__name__)


def train(
    stage: Stage, spec: ModelSpec, corpus: Corpus, saved: SavedModel | None
) -> tuple[Params, list[Decoded]]:
    """The best weights, and their results on the validation split."""
    folder, config, recorded = stage
    settings, noise = train_spec(config), config.data.noise
    checkpoints, signals = Checkpoints(folder / "checkpoints"), Signals()
    begin = functools.partial(loop.first_snapshot, spec, settings)
    start = checkpoints.resume(jax.eval_shape(begin, inventory(spec).shapes)) or begin(
        hosts.on_primary(lambda: first_weights(config, spec, corpus, saved))
    )
    hosts.on_primary(lambda: record_config(folder, recorded, corpus.summary))
    batches: loop.BatchSource
    if parts.trains_on_pairs(spec):
        assert spec.bert is not None
        shares = {name: float(count or 0) for name, count in mixture.shares(config.data).items()}
        weights = paragraph_weights(corpus.train, corpus.origins["train"], shares)
        sampler = PairSampler(corpus.train, weights, corpus.tokenizer)
        reader, batches = None, PairBatches(sampler, spec.bert, config.seed, config.tune.steps)
    else:
        reader = stored_reader(spec, start.frozen)
        attach = reader.attach if reader and not config.data.unread else None
        if reader and jax.process_count() == 1:  # Several hosts read their own rows as they come.
            reader.read_ahead([corpus.validation, corpus.train] if attach else [corpus.validation])
        batches = Batches.for_training(corpus.train, spec, settings, noise, attach)
        log.info(
            "%d steps an epoch; batch shapes: %d, with %.0f%% padding",
            batches.steps_per_epoch,
            len(batches.shapes),
            100 * batches.padding,
        )
    release_freed_memory()
    validation = Validation(
        spec, decode_spec(config), corpus.validation, config.seed, noise, reader
    )
    starts = [start]
    del start  # Training gets the only reference, and frees what the devices have copied.

    def validate(weights: Params) -> float:
        release_freed_memory()
        return validation(weights)

    board = TensorBoard(folder / "tensorboard", validation.criterion)
    callbacks = [Progress(criterion=validation.criterion), checkpoints, board, signals]
    try:
        best = loop.train(spec, settings, starts.pop(), batches, validate, callbacks)
    except loop.Diverged as error:
        kept = f"The checkpoint of step {checkpoints.step} is intact"
        raise UserError(f"{error}. {kept if checkpoints.step else 'Nothing was saved'}") from None
    if number := signals.caught():
        log.info("stopped at step %d and saved; the same command resumes", checkpoints.step)
        raise SystemExit(128 + number)
    return best, validation.decoded(best)
