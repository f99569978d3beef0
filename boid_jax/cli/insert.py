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
    """Print the file with the sentence in its best place, or with `--json` every place's chance."""
    with reading.opened(flags.file) as (stream, name):
        document = documents.load(stream, name, reading.options_of(flags))
    paragraphs = []
    sentences = []
    labels = []
    for paragraph in splicing.paragraphs_of(document):
        paragraphs.append(paragraph)
        sentences += paragraph.sentences
        labels += paragraph.labels
        where = f"{name}, up to line {paragraph.line}, with the new sentence"
        limits.check_length(len(sentences) + 1, where)

    with running.load_orderer(flags) as orderer, running.logged_warnings():
        insertion = orderer.insert(sentences, flags.sentence)
    if flags.json:
        labels.insert(insertion.place, "")  # The new sentence has no label.
        print(json_line(dataclasses.asdict(insertion) | {"labels": labels}))
    else:
        _print_text(splicing.text_with(document, paragraphs, insertion.place, flags.sentence))


def _print_text(text: str) -> None:
    """Print a text exactly, in UTF-8. On a terminal, show control characters as escapes."""
    if sys.stdout.isatty():
        for line in re.split(r"\r\n?|\n", text.rstrip("\r\n")):
            print(printable(line))
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
