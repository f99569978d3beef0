"""`boid train`: `Orderer.fit` with a folder around it, so that an interrupted run resumes."""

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
    parser.add_argument("--validation", metavar="FILE", help="by default, some of FILE is held out")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, default=0)


def run(flags: Namespace) -> None:
    paragraphs = reading.examples(flags.file, flags)
    validation = reading.examples(flags.validation, flags) if flags.validation else None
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
        first = unfinished.first_model(folder, command)
        orderer = Orderer.load(first) if first else Orderer.load(flags.model, fast=flags.fast)
        model = orderer.model
        run, lesson = unfinished.begin_or_resume(folder, command, model)
        job = adapting.job_of(model, lesson, orderer.predictor.featuriser.with_cache(DiskCache()))
        training = ResumableTraining(run, job.spec, job.settings, lambda: model.params)
        adapted = adapting.conclude(model, job, training.run(job))
        write_model(folder, adapted.model)
        (folder / unfinished.NAME).rmtree()
    log.info("saved the model in %s", folder)
    print(f"before: {metrics.describe(adapted.before)}")
    print(f"after:  {metrics.describe(adapted.after)}")
