"""`boid insert`: print a file with a new sentence in its place. The whole file is one text."""

import dataclasses
from argparse import ArgumentParser, Namespace

from boid_jax.config import limits
from boid_jax.text.terminal import json_line, printable
from boid_jax.tools.cli import reading, running
from boid_jax.tools.linting import documents, splicing


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser)
    parser.add_argument("--sentence", required=True, metavar="TEXT", help="the sentence to place")
    parser.add_argument("--json", action="store_true", help="print the chance of every place")


def run(flags: Namespace) -> None:
    with reading.opened(flags.file) as (stream, name):
        document = documents.load(stream, name, reading.options_of(flags))
    paragraphs, sentences = [], []
    for paragraph in document.paragraphs():
        paragraphs.append(paragraph)
        sentences += paragraph.sentences
        where = f"{name}, up to line {paragraph.line}, with the new sentence"
        limits.check_length(len(sentences) + 1, where)
    with running.orderer(flags) as orderer, running.logged_warnings():
        found = orderer.insert(sentences, flags.sentence)
    if flags.json:
        print(json_line(dataclasses.asdict(found)))
        return
    for line in splicing.lines_with(document, paragraphs, found.place, flags.sentence):
        print(printable(line), end=document.line_end)
