"""`boid evaluate`: score a model on paragraphs that are in their true order."""

from argparse import ArgumentParser, Namespace

from boid_jax.cli import reading, running
from boid_jax.scoring import metrics
from boid_jax.terminal import json_line


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser, searches=True, reranks=True)
    parser.add_argument("--json", action="store_true", help="print every score, as one object")


def run(flags: Namespace) -> None:
    """Shuffle the file's paragraphs, have the model order them, and print its scores."""
    paragraphs = reading.in_true_order(flags.file, flags)
    with running.load_orderer(flags) as orderer, running.logged_warnings():
        scores = orderer.evaluate(paragraphs)
    print(json_line(scores) if flags.json else metrics.describe(scores))
