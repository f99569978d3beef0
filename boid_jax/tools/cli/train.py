"""`boid train`."""

import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.scoring import metrics
from boid_jax.tools.cli import reading, running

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
    from boid_jax.orderer import Orderer, pipeline_of
    from boid_jax.train.adaptation import adapt_in

    pipeline = pipeline_of(Orderer.load(flags.model, fast=flags.fast))
    folder = files.resolve(flags.output)
    with running.logged_warnings():
        adapted = adapt_in(folder, pipeline, paragraphs, validation, flags.epochs, flags.seed)
    log.info("saved the model in %s", folder)
    print(f"before: {metrics.describe(adapted.before)}")
    print(f"after:  {metrics.describe(adapted.after)}")
