"""`boid evaluate`."""

from argparse import ArgumentParser, Namespace

from boid_jax.cli import reading, running
from boid_jax.scoring import metrics
from boid_jax.terminal import json_line


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser, searches=True, reranks=True)
    parser.add_argument("--json", action="store_true", help="print every score, as one object")


def run(flags: Namespace) -> None:
    paragraphs = reading.examples(flags.file, flags)
    with running.orderer(flags) as orderer, running.logged_warnings():
        scores = orderer.evaluate(paragraphs)
    print(json_line(scores) if flags.json else metrics.describe(scores))
