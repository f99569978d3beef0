"""`boid insert`. The file is one text, and the sentence goes into it once."""

import dataclasses
from argparse import ArgumentParser, Namespace

from boid_jax.cli import reading, running
from boid_jax.config import limits
from boid_jax.text.terminal import json_line, printable


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser)
    parser.add_argument("--sentence", required=True, metavar="TEXT", help="the sentence to place")
    parser.add_argument("--json", action="store_true", help="print the chance of every place")


def run(flags: Namespace) -> None:
    paragraphs: list[list[str]] = []
    count = 1
    for paragraph in reading.read(flags.file, flags):
        paragraphs.append(paragraph.sentences)
        count += len(paragraph.sentences)
        where = f"{reading.name_of(flags.file)}, up to line {paragraph.line}, with the new sentence"
        limits.check_length(count, where)
    with running.orderer(flags) as orderer, running.logged_warnings():
        found = orderer.insert([s for each in paragraphs for s in each], flags.sentence)
    if flags.json:
        print(json_line(dataclasses.asdict(found)))
        return
    # At the break between two paragraphs, the sentence ends the first.
    place, paragraphs = found.place, paragraphs or [[]]
    for sentences in paragraphs:
        if place <= len(sentences):
            sentences.insert(place, flags.sentence)
            break
        place -= len(sentences)
    print("\n\n".join("\n".join(map(printable, sentences)) for sentences in paragraphs))
