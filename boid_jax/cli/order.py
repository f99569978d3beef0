"""`boid order`. JAX is imported only once the input has proved readable."""

import functools
import itertools
import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from boid_jax.cli import reading, running
from boid_jax.orderer.results import Alternative, Result
from boid_jax.terminal import json_line, printable
from boid_jax.text.paragraph import Paragraph

log = logging.getLogger(__name__)


def _pair(text: str) -> tuple[int, int]:
    first, comma, second = text.partition(",")
    if not (comma and first.strip().isdigit() and second.strip().isdigit()):
        raise ArgumentTypeError(f"expected two indices, such as 1,2, and found {text!r}")
    return int(first), int(second)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser, searches=True, reranks=True)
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
    truncated = unreadable = left_out = 0
    separator = ""
    with running.orderer(flags) as orderer:
        options = {key: getattr(flags, key) for key in ("first", "last", "before", "alternatives")}
        job = functools.partial(orderer.order_batch, **options)
        label = "ordering (for abstracts, --fast is quicker)"
        rest = itertools.chain(first_chunk, chunks)
        for paragraph, result in running.each(orderer, job, rest, label):
            if flags.json:
                print(_json_line(paragraph, result, flags.alternatives > 0))
            else:
                written = paragraph.written
                print(separator + "\n".join(printable(written[i]) for i in result.indices))
                separator = "\n"
            truncated, unreadable = truncated + result.truncated, unreadable + result.unreadable
            left_out += len(result.left_out)
    running.warn(truncated, unreadable)
    if left_out and not flags.json:
        log.warning(
            "warning: the model left out %d sentence(s) as intruders; --json lists them", left_out
        )


def _json_line(paragraph: Paragraph, result: Result, alternatives: bool) -> str:
    row = {"id": paragraph.id, **_fields(paragraph, result)}
    row |= {"truncated": result.truncated, "unreadable": result.unreadable}
    if alternatives:
        row["alternatives"] = [_fields(paragraph, other) for other in result.alternatives]
    if result.left_out:
        row["left_out"] = result.left_out
    return json_line(row)


def _fields(paragraph: Paragraph, order: Result | Alternative) -> dict[str, object]:
    row: dict[str, object] = {
        "indices": order.indices,
        "sentences": order.sentences,
        "confidence": order.confidence,
    }
    if paragraph.prefixes:
        row["labels"] = [paragraph.labels[index] for index in order.indices]
    return row
