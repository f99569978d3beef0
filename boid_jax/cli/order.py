"""`boid order`. JAX is imported only once the input has proved readable."""

import dataclasses
import itertools
import logging
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from tqdm import tqdm

from boid_jax.cli import reading
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.terminal import json_line, printable

if TYPE_CHECKING:
    from boid_jax.orderer import Result

log = logging.getLogger(__name__)


def _pair(text: str) -> tuple[int, int]:
    first, comma, second = text.partition(",")
    if not (comma and first.strip().isdigit() and second.strip().isdigit()):
        raise ArgumentTypeError(f"expected two indices, such as 1,2, and found {text!r}")
    return int(first), int(second)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each paragraph")
    parser.add_argument(
        "--alternatives", type=int, default=0, metavar="N", help="next-best orders, in the JSON"
    )
    parser.add_argument(
        "--first", type=int, metavar="I", help="the sentence that must come first, from 0"
    )
    parser.add_argument("--last", type=int, metavar="I", help="the sentence that must come last")
    parser.add_argument(
        "--before", type=_pair, action="append", metavar="I,J", help="I must come before J"
    )


def run(flags: Namespace) -> None:
    chunks = reading.chunks(reading.paragraphs(flags, flags.first, flags.last, flags.before))
    first_chunk = list(itertools.islice(chunks, 1))
    from boid_jax.inference import traces
    from boid_jax.orderer import InputWarning, Orderer, input_warnings

    orderer = Orderer.load(flags.model, beam_size=flags.beam_size)
    truncated = unreadable = left_out = 0
    separator = ""
    with (
        traces.kept(),
        warnings.catch_warnings(),
        tqdm(unit=" paragraphs", disable=None, delay=1, leave=False) as bar,
    ):
        warnings.simplefilter("ignore", InputWarning)  # They are summed, and shown once.
        for chunk in itertools.chain(first_chunk, chunks):
            results = orderer.order_batch(
                [paragraph.sentences for paragraph in chunk],
                first=flags.first,
                last=flags.last,
                before=flags.before,
                alternatives=flags.alternatives,
            )
            bar.clear()
            for paragraph, result in zip(chunk, results, strict=True):
                if flags.json:
                    print(_json_line(paragraph, result, flags.alternatives > 0))
                else:
                    print(separator + "\n".join(map(printable, result.sentences)))
                    separator = "\n"
                truncated, unreadable = truncated + result.truncated, unreadable + result.unreadable
                left_out += len(result.left_out)
            sys.stdout.flush()
            bar.update(len(chunk))
    for message in input_warnings(truncated, unreadable):
        log.warning("warning: %s", message)
    if left_out and not flags.json:
        log.warning(
            "warning: the model left out %d sentence(s) as intruders; --json lists them", left_out
        )


def _json_line(paragraph: Paragraph, result: "Result", alternatives: bool) -> str:
    row: dict[str, object] = {
        "id": paragraph.id,
        "indices": result.indices,
        "sentences": result.sentences,
        "confidence": result.confidence,
    }
    if paragraph.labels:
        row["labels"] = [paragraph.labels[index] for index in result.indices]
    if alternatives:
        row["alternatives"] = [dataclasses.asdict(other) for other in result.alternatives]
    if result.left_out:
        row["left_out"] = result.left_out
    return json_line(row)
