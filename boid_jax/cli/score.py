"""`boid score`: score one system's orders, or compare two systems."""

import json
import logging
from argparse import ArgumentParser, Namespace
from typing import Any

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
    """Read a system's orders from a run's folder, a file of predictions, or a file of answers.

    Args:
        file: The folder or the file.
        key: The solutions that `boid shuffle` wrote. With a key, a file holds answers.

    Returns:
        The orders, and counts to add to their scores. Only answers have a count: "completed" says
        how many answers had to be mended, since they did not name each sentence exactly once.
    """
    path = files.resolve(file)
    if path.is_dir():
        return read_run(path), {}
    with reading.opened(file) as (stream, name):
        if key is None:
            return read_predictions(stream, name), {}
        with reading.opened(key) as (key_stream, key_name):
            solutions = answers.read_key(key_stream, key_name)
            predictions, completed = answers.read_answers(stream, name, solutions)
        return predictions, {"completed": completed}


def run(flags: Namespace) -> None:
    """Print one system's scores, or two systems' scores and a paired test of their difference."""
    predictions_by_name = {}
    scores = []  # for each system
    for side, file in (("first", flags.file), ("second", flags.other)):
        if file:
            predictions, answer_counts = read(file, flags.key)
            predictions_by_name[f"{file} ({side})"] = predictions
            scores.append(metrics.score(list(predictions.values())) | answer_counts)
    # This gives a list for each system, and checks that both have the same paragraphs.
    outcomes_by_system = paired(predictions_by_name)
    read_count = len(outcomes_by_system[0])
    first_scores = scores[0]
    if skipped := read_count - first_scores["paragraphs"]:
        log.warning("warning: left out %d paragraph(s) of fewer than two sentences", skipped)
    if not flags.other:
        print(json.dumps(first_scores) if flags.json else _describe(first_scores))
        return

    first_outcomes, second_outcomes = outcomes_by_system
    # `compare` takes a list of runs for each system, and here each system has a single run.
    comparison = metrics.compare([first_outcomes], [second_outcomes])
    if flags.json:
        print(json.dumps({"first": first_scores, "second": scores[1], "comparison": comparison}))
        return
    for name, system_scores in zip(predictions_by_name, scores, strict=True):
        print(f"{printable(name)}: {_describe(system_scores)}")
    print("second minus first, by a paired bootstrap:")
    for metric, label in metrics.LABELS.items():
        gain = metrics.show_gain(metric, comparison)
        print(f"  {label} {gain}  p = {comparison[metric]['p']:.3f}")


def _describe(scores: dict[str, Any]) -> str:
    """Return a system's scores as a line of text, with any count of completed answers."""
    line = metrics.describe(scores)
    if "completed" in scores:
        line += f"  {scores['completed']:,} completed in the order shown"
    return line
