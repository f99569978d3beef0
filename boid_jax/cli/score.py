"""`boid score`."""

import json
import logging
from argparse import ArgumentParser, Namespace

from boid_jax import files
from boid_jax.cli import reading
from boid_jax.scoring import answers, metrics
from boid_jax.scoring.predictions import Predictions, paired, read_predictions, read_run
from boid_jax.terminal import printable

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a run's folder or predictions; with --key, a file of answers")
    parser.add_argument("other", nargs="?", help="a second one, for a paired test")
    parser.add_argument("--key", metavar="FILE", help="from boid shuffle")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def read(file: str, key: str | None) -> tuple[Predictions, dict[str, int]]:
    """A system's orders and, if they are answers, how many of them were `completed`."""
    if files.resolve(file).is_dir():
        return read_run(files.resolve(file)), {}
    with reading.opened(file) as (stream, name):
        if key is None:
            return read_predictions(stream, name), {}
        with reading.opened(key) as key_file:
            found, completed = answers.read_answers(stream, name, answers.read_key(*key_file))
        return found, {"completed": completed}


def _describe(scores: dict) -> str:
    if "completed" not in scores:
        return metrics.describe(scores)
    return f"{metrics.describe(scores)}  {scores['completed']:,} completed in the order shown"


def run(flags: Namespace) -> None:
    sides = {"first": flags.file, "second": flags.other}
    systems = {f"{file} ({side})": read(file, flags.key) for side, file in sides.items() if file}
    outcomes = paired({name: found for name, (found, _) in systems.items()})
    scores = [metrics.score(list(found.values())) | counts for found, counts in systems.values()]
    if skipped := len(outcomes[0]) - scores[0]["paragraphs"]:
        log.warning("warning: left out %d paragraph(s) of fewer than two sentences", skipped)
    if not flags.other:
        print(json.dumps(scores[0]) if flags.json else _describe(scores[0]))
        return
    gaps = metrics.compare(outcomes[:1], outcomes[1:])
    if flags.json:
        print(json.dumps({"first": scores[0], "second": scores[1], "comparison": gaps}))
        return
    for name, each in zip(systems, scores, strict=True):
        print(f"{printable(name)}: {_describe(each)}")
    print("second minus first, by a paired bootstrap:")
    for name, label in metrics.LABELS.items():
        print(f"  {label} {metrics.show_gain(name, gaps)}  p = {gaps[name]['p']:.3f}")
