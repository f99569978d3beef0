"""`boid insert`: print a file with a new sentence in its place. The whole file is one text."""

import dataclasses
import re
import sys
from argparse import ArgumentParser, Namespace

from boid_jax.cli import reading, running
from boid_jax.config import limits
from boid_jax.lint import documents, splicing
from boid_jax.terminal import json_line, printable


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    running.add_flags(parser, reranks=True)
    parser.add_argument("--sentence", required=True, metavar="TEXT", help="the sentence to place")
    parser.add_argument("--json", action="store_true", help="print the chance of every place")


def run(flags: Namespace) -> None:
    with reading.opened(flags.file) as (stream, name):
        document = documents.load(stream, name, reading.options_of(flags))
    paragraphs, sentences, labels = [], [], []
    for paragraph in splicing.paragraphs_of(document):
        paragraphs.append(paragraph)
        sentences += paragraph.sentences
        labels += paragraph.labels
        where = f"{name}, up to line {paragraph.line}, with the new sentence"
        limits.check_length(len(sentences) + 1, where)
    with running.orderer(flags) as orderer, running.logged_warnings():
        found = orderer.insert(sentences, flags.sentence)
    if flags.json:
        labels.insert(found.place, "")
        print(json_line(dataclasses.asdict(found) | {"labels": labels}))
        return
    text = splicing.text_with(document, paragraphs, found.place, flags.sentence)
    if sys.stdout.isatty():
        print(*map(printable, re.split(r"\r\n?|\n", text.rstrip("\r\n"))), sep="\n")
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
