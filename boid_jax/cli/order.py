"""`boid order`: print the sentences of each paragraph in their likeliest order."""

import functools
import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

from boid_jax.cli import reading, running
from boid_jax.terminal import json_line, printable
from boid_jax.text.paragraph import Paragraph

if TYPE_CHECKING:
    from boid_jax.orderer import Alternative, Result

log = logging.getLogger(__name__)


def _parse_pair(text: str) -> tuple[int, int]:
    """Parse a value of `--before`, such as "1,2"."""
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
        "--before", type=_parse_pair, action="append", metavar="I,J", help="I must come before J"
    )


def run(flags: Namespace) -> None:
    """Order and print each paragraph of the file, and then warn of any problems with the input."""
    paragraphs = reading.to_order(flags, flags.first, flags.last, flags.before)
    paragraphs = reading.read_ahead(paragraphs)  # A bad file is refused before JAX is imported.
    truncated = 0
    unreadable = 0
    left_out = 0
    with running.load_orderer(flags) as orderer:
        order_batch = functools.partial(
            orderer.order_batch,
            first=flags.first,
            last=flags.last,
            before=flags.before,
            alternatives=flags.alternatives,
        )
        label = "ordering (for abstracts, --fast is quicker)"
        results = running.with_results(orderer, order_batch, paragraphs, label)
        for index, (paragraph, result) in enumerate(results):
            if flags.json:
                print(_as_json(paragraph, result, with_alternatives=flags.alternatives > 0))
            else:
                if index > 0:
                    print()
                print(_as_text(paragraph, result))
            truncated += result.truncated
            unreadable += result.unreadable
            left_out += len(result.left_out)
    running.warn_of_input(truncated, unreadable)
    if left_out and not flags.json:
        log.warning(
            "warning: the model left out %d sentence(s) as intruders; --json lists them", left_out
        )


def _as_text(paragraph: Paragraph, result: "Result") -> str:
    """Return the ordered sentences, each on a line of its own and with its label."""
    sentences = paragraph.written
    return "\n".join(printable(sentences[index]) for index in result.indices)


def _as_json(paragraph: Paragraph, result: "Result", with_alternatives: bool) -> str:
    """Return the line that `--json` prints for a paragraph."""
    row = {
        "id": paragraph.id,
        **_order_fields(paragraph, result),
        "truncated": result.truncated,
        "unreadable": result.unreadable,
    }
    if with_alternatives:
        row["alternatives"] = [_order_fields(paragraph, other) for other in result.alternatives]
    if result.left_out:
        row["left_out"] = result.left_out
    return json_line(row)


def _order_fields(paragraph: Paragraph, order: "Result | Alternative") -> dict[str, object]:
    """Return the JSON fields of one order. There are `labels` only if the paragraph has some."""
    fields: dict[str, object] = {
        "indices": order.indices,
        "sentences": order.sentences,
        "confidence": order.confidence,
    }
    if paragraph.prefixes:
        fields["labels"] = [paragraph.labels[index] for index in order.indices]
    return fields
