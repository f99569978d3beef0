"""`boid coherence`: a score for each paragraph or row of a file."""

import math
from argparse import ArgumentParser, Namespace

from boid_jax.cli import reading, running
from boid_jax.terminal import json_line, printable


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each text")


def run(flags: Namespace) -> None:
    """Print each text's coherence and id. A text of under two sentences has no coherence."""
    texts = reading.read(flags.file, flags, keep_blank=True)
    truncated = 0
    unreadable = 0
    unjudged = 0
    with running.load_orderer(flags) as orderer:
        for text, report in running.with_results(orderer, orderer.check_batch, texts, "scoring"):
            judged = not math.isnan(report.coherence)
            truncated += report.truncated
            unreadable += report.unreadable
            if not judged:
                unjudged += 1
            if flags.json:
                row = {
                    "id": text.id,
                    "line": text.line,
                    "coherence": report.coherence if judged else None,
                    "truncated": report.truncated,
                    "unreadable": report.unreadable,
                }
                print(json_line(row))
            else:
                print(f"{report.coherence:.4f}\t{printable(str(text.id))}")
    running.warn_of_input(truncated, unreadable, unjudged)
