"""`boid train`: adapt a model as `Orderer.fit` does, with checkpoints, so that a run can resume."""

import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.cli import reading, running
from boid_jax.errors import UserError
from boid_jax.scoring import metrics

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the new model")
    running.add_model_flags(parser, "--from")
    parser.add_argument(
        "--validation",
        metavar="FILE",
        help="paragraphs to validate on (default: a share of the training text)",
    )
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, default=0)


def run(flags: Namespace) -> None:
    """Adapt a model, save it in `--output`, and print its validation scores before and after."""
    paragraphs = reading.in_true_order(flags.file, flags)
    validation = reading.in_true_order(flags.validation, flags) if flags.validation else None
    from boid_jax.decode.feature_cache import DiskCache
    from boid_jax.orderer import Orderer, adapting, unfinished
    from boid_jax.store.locking import locked
    from boid_jax.store.saved import write_model
    from boid_jax.train.resuming import ResumableTraining

    folder = files.resolve(flags.output)
    files.check_folder(folder, "model", own=unfinished.NAME)
    with locked(folder), running.logged_warnings():
        if (folder / "model.json").exists():
            raise UserError(f"{folder} holds a model already; choose another --output")
        command = unfinished.Command(
            flags.model, flags.fast, flags.epochs, flags.seed, paragraphs, validation
        )
        # An interrupted run has kept a copy of the model that it began with.
        if kept_copy := unfinished.first_model(folder, command):
            orderer = Orderer.load(kept_copy)
        else:
            orderer = Orderer.load(flags.model, fast=flags.fast)
        model = orderer.model

        # A lesson is the settings of training, with the tokens to train and to validate on.
        checkpoint_folder, lesson = unfinished.begin_or_resume(folder, command, model)
        featuriser = orderer.predictor.featuriser.with_cache(DiskCache())
        job = adapting.job_of(model, lesson, featuriser)
        training = ResumableTraining(
            checkpoint_folder, job.spec, job.settings, lambda: model.params
        )
        weights = training.run(job)

        adapted = adapting.conclude(model, job, weights)
        write_model(folder, adapted.model)
        (folder / unfinished.NAME).rmtree()  # the checkpoints, and all else kept for resuming
    log.info("saved the model in %s", folder)
    print(f"before: {metrics.describe(adapted.before)}")
    print(f"after:  {metrics.describe(adapted.after)}")
