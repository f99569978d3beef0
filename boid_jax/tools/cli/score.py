"""`boid score`."""

import json
import logging
from argparse import ArgumentParser, Namespace

from boid_jax.scoring import metrics
from boid_jax.scoring.predictions import paired, read_predictions
from boid_jax.tools.cli import reading

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", help='JSON Lines of {"id": ..., "order": [...]}; [0, 1, 2] is perfect'
    )
    parser.add_argument("other", nargs="?", help="a second file, for a paired test")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(flags: Namespace) -> None:
    runs = {}
    for label, file in (("first", flags.file), ("second", flags.other)):
        if file:
            with reading.opened(file) as (stream, name):
                runs[f"{name} ({label})"] = read_predictions(stream, name)
    outcomes = paired(runs)
    scores = [metrics.score(each) for each in outcomes]
    if skipped := len(outcomes[0]) - scores[0]["paragraphs"]:
        log.warning("warning: left out %d paragraph(s) of fewer than two sentences", skipped)
    if not flags.other:
        print(json.dumps(scores[0]) if flags.json else metrics.describe(scores[0]))
        return
    gaps = metrics.compare(outcomes[:1], outcomes[1:])
    if flags.json:
        print(json.dumps({"first": scores[0], "second": scores[1], "comparison": gaps}))
        return
    for name, each in zip(runs, scores, strict=True):
        print(f"{name}: {metrics.describe(each)}")
    print("second minus first, by a paired bootstrap:")
    for name, label in metrics.LABELS.items():
        gap = gaps[name]
        print(
            f"  {label} {metrics.show(name, gap['difference'], gap['interval'], '+')}  p "
            f"= {gap['p']:.3f}"
        )
