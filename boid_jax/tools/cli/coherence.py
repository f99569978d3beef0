"""`boid coherence`: a score for each paragraph or row of a file."""

import logging
import math
from argparse import ArgumentParser, Namespace

from boid_jax.text.terminal import json_line, printable
from boid_jax.tools.cli import reading, running

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each text")


def run(flags: Namespace) -> None:
    chunks = reading.chunks(reading.read(flags.file, flags, keep_blank=True))
    unjudged = unreadable = 0
    with running.orderer(flags) as orderer:
        for text, report in running.each(orderer, orderer.check_batch, chunks, "scoring"):
            judged = not math.isnan(report.coherence)
            unjudged += not judged
            unreadable += report.unreadable
            if flags.json:
                coherence = report.coherence if judged else None
                print(json_line({"id": text.id, "line": text.line, "coherence": coherence}))
            else:
                print(f"{report.coherence:.4f}\t{printable(str(text.id))}")
    running.warn(0, unreadable, unjudged)
