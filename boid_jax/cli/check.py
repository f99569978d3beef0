"""`boid check`: a linter for the order of sentences."""

import dataclasses
import itertools
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import NamedTuple

from boid_jax.cli import reading, running
from boid_jax.errors import UserError
from boid_jax.inference.results import Report
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.terminal import json_line, printable

THRESHOLD = 0.85
_WINDOW = 12  # sentences


class Finding(NamedTuple):
    line: int
    kind: str
    confidence: float
    message: str


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="standard input by default")
    running.add_flags(parser)
    reading.add_reading_flags(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line for each finding")
    parser.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="P",
        help="how sure the model must be of a finding (default: %(default)s)",
    )


def run(flags: Namespace) -> None:
    if not 0 <= flags.threshold <= 1:
        raise UserError(f"--threshold is {flags.threshold}, and must be from 0 to 1")
    # Every file is read first, so that a bad one is refused before minutes of work.
    pieces = [
        piece._replace(id=reading.name_of(file))
        for file in flags.files or ["-"]
        for paragraph in reading.read(file, flags)
        for piece in windows(paragraph)
    ]
    found = unreadable = 0
    with running.orderer(flags) as orderer:
        orderer.check([])  # A model that cannot check says so, even of an empty file.
        for piece, report in running.each(orderer, orderer.check_batch, iter([pieces]), "checking"):
            unreadable += report.unreadable
            if finding := judge(piece, report, flags.threshold):
                found += 1
                row = {"file": piece.id, **finding._asdict(), "sentences": piece.sentences}
                plain = printable(f"{piece.id}:{finding.line}: {finding.message}")
                print(json_line(row | dataclasses.asdict(report)) if flags.json else plain)
    running.warn(0, unreadable)
    if found:
        sys.exit(1)


def windows(paragraph: Paragraph) -> Iterator[Paragraph]:
    """A long paragraph in even pieces. Each starts with the last sentence of the one before."""
    joints = len(paragraph.sentences) - 1
    count, lines = -(-joints // (_WINDOW - 1)), paragraph.lines or [paragraph.line] * (joints + 1)
    for start, end in itertools.pairwise(joints * i // max(count, 1) for i in range(count + 1)):
        part = slice(start, end + 1)
        yield Paragraph(paragraph.sentences[part], lines[start], lines=lines[part])


def judge(piece: Paragraph, report: Report, threshold: float) -> Finding | None:
    """At most one finding, since one fault makes the rest of a paragraph look odd too."""
    if report.unreadable:
        return None

    def quoted(index: int) -> str:
        text = " ".join(piece.sentences[index].split())
        short = textwrap.shorten(text, 50, placeholder="...")
        return f'"{text[:47] + "..." if short == "..." else short}"'

    chance = max(report.intruders)
    if chance > threshold:
        index = report.intruders.index(chance)
        return Finding(
            piece.lines[index], "intruder", chance, f"{quoted(index)} may not belong here"
        )
    for move in report.moves[:1]:
        if move.confidence > threshold:
            side = "before" if move.place < move.sentence else "after"
            message = f"{quoted(move.sentence)} may belong {side} {quoted(move.place)}"
            return Finding(piece.lines[move.sentence], "move", move.confidence, message)
    if 1 - report.coherence > threshold:
        message = f"the sentences from {quoted(0)} may be out of order, or unrelated"
        return Finding(piece.line, "incoherent", 1 - report.coherence, message)
    return None
