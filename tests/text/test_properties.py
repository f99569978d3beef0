"""Seeded: no word is lost, and any bytes give paragraphs or the user's error."""

import contextlib
import csv
import html
import io
import json
import os
import random
import re
import textwrap

import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import FORMATS
from boid_jax.text.reader import read_string
from tests.text.support import A, B, a, docx, paragraphs, parquet, read_one, xlsx
from tests.text.test_documents import HTML, MARKDOWN
from tests.text.test_reader import LAYOUTS

ROUNDS = int(os.environ.get("BOID_JAX_FUZZ", "1"))  # More, for a longer search.
WORDS = (
    *("kiln", "glaze", "Renée", "text", "id", "sentence", "e.g.", "Dr.", "U.S.", "3.5", "1999"),
    *("so,", "and;", '"no"', "it's", "(sic)", "$5", "x|y", "a&b", "雨", "well-known", "A", "I"),
)


def table(rows, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def blocks(write, gap="\n\n"):
    return lambda found: gap.join(map(write, found))


def wrap(sentences):
    return textwrap.fill(" ".join(sentences), 40, break_on_hyphens=False)


WRITERS = {
    "lines.txt": blocks("\n".join),
    "paragraphs.txt": blocks(" ".join, "\n"),
    "wrapped.txt": blocks(wrap),
    "list.txt": blocks(lambda each: "\n".join(map("({}) {}".format, "abcdefgh", each))),
    "x.md": blocks(lambda each: textwrap.indent(wrap(each), "> ")),
    "x.html": blocks(lambda each: f"<p>{html.escape(wrap(each))}</p>"),
    "x.jsonl": blocks(lambda each: json.dumps({"text": wrap(each)}), "\n"),
    "x.json": json.dumps,
    "cells.csv": lambda found: table([["text"], *([wrap(each)] for each in found)], ","),
    "columns.csv": lambda found: table(found, ";"),
    "columns.tsv": lambda found: table(found, "\t"),
    "x.xlsx": lambda found: xlsx(Sheet=found),
    "x.docx": lambda found: docx(*map(" ".join, found)),
    "x.parquet": lambda found: parquet(text=list(map(wrap, found))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_word_comes_back(name):
    rng = random.Random(0)

    def sentence():
        words = rng.choices(WORDS, k=rng.randint(3, 12))
        return " ".join(["The", *words, "end"]) + rng.choice([".", ".", ".", "?", "!", ""])

    rounds = ROUNDS * (3 if name.endswith("x") else 60)
    doubts = 0
    for _ in range(rounds):
        written = [[sentence() for _ in range(rng.randint(2, 5))] for _ in range(rng.randint(1, 4))]
        try:
            found = paragraphs(WRITERS[name](written), name)
        except UserError as error:
            assert name.endswith(".txt") and "--format" in str(error), written
            doubts += 1
            continue
        text = "".join(sentence for paragraph in found for sentence in paragraph.sentences)
        assert "".join(text.split()) == "".join("".join(map("".join, written)).split())
    assert doubts <= rounds / 5


STARTS = (
    *(
        "A.",
        "B.",
        "C.",
        "J.",
        "K.",
        "P.",
        "Q.",
        "R.",
        "a)",
        "b)",
        "(i)",
        "(ii)",
        "[1]",
        "[2]",
        "1.",
    ),
    *(
        "2.",
        "3.",
        "1",
        "2",
        "1.1",
        "1.2",
        "A:",
        "B:",
        "S1:",
        "Step 2:",
        "-",
        "•",
        "- A.",
        "#",
        "##",
        "①",
    ),
)


@pytest.mark.parametrize("name", ["a string", "x.txt", "x.jsonl", "x.json", "x.html"])
def test_no_word_is_lost_whatever_is_taken_for_a_label(name):
    rng = random.Random(0)
    for _ in range(600 * ROUNDS):
        first = rng.randrange(len(STARTS))
        starts = rng.choices(STARTS[first : first + rng.choice([3, 9])], k=rng.randint(1, 5))
        rests = rng.choices([*A, "coli grew.", "Lee won", "Is it far?", ""], k=len(starts))
        items = [f"{start} {rest}".strip() for start, rest in zip(starts, rests, strict=True)]
        text = rng.choice([" ", "\n", "\n\n"]).join(items)
        if name == "a string":
            found = [read_string(text)]
        elif name == "x.txt":
            found = paragraphs(text, format=rng.choice(["lines", "paragraphs", "prose", "list"]))
        else:
            forms = {"x.jsonl": json.dumps({"text": text}), "x.json": json.dumps(items)}
            found = paragraphs(forms.get(name, f"<p>{text}"), name)
        written = " ".join(item for paragraph in found for item in paragraph.written)
        assert re.findall(r"[\w#]+", written) == re.findall(r"[\w#]+", text), text


PIECES = (
    *"\"',;\t|\n\r []{}:<>#*-$`\\.é。\x00\x1b\x85\u2028\ufeff²",
    *("\n\n", "null", "1e999", "1. ", "(a) ", "- ", "\\ud800", "<eos>", "```", "<![", "<li>", "[]"),
    *("</ol>", "<td>", "&#", "sep=", '"sentence"', '"sentences":', '"text":', "id,", "-\n", "{}"),
)


def mutated(rng, data, pieces):
    for _ in range(rng.randint(1, 4)):
        at, span = rng.randint(0, len(data)), rng.choice([0, 0, 1, 5, 40])
        data = data[:at] + rng.choice([*pieces, data[at // 2 : at]]) + data[at + span :]
    return data


def check(content, name, **options):
    with contextlib.suppress(UserError):
        for paragraph in paragraphs(content, name, **options):
            assert len(paragraph.lines) == len(paragraph.sentences)
            assert len(paragraph.prefixes) in (0, len(paragraph.sentences))
            assert all(sentence.strip().encode() for sentence in paragraph.sentences)


def test_damaged_text_raises_only_the_users_error():
    rng = random.Random(0)
    samples = [*LAYOUTS.items(), ("x.md", MARKDOWN), ("x.html", HTML)]
    for _ in range(1500 * ROUNDS):
        name, text = rng.choice(samples)
        text = mutated(rng, text if rng.random() < 0.8 else "", PIECES)
        check(text, name, format=rng.choice(["auto"] * 20 + list(FORMATS[:-3])))
        kept = re.findall(r"glaze|hens", "".join(read_one(text)))
        assert len(kept) >= len(re.findall(r"glaze|hens", text))


def test_any_json_raises_only_the_users_error():
    rng = random.Random(0)
    keys = ["id", "text", "sentence", "sentences", "s1", "data", "columns", "description"]

    def value(depth):
        kind, size = rng.randrange(3) if depth else 0, rng.randrange(3)
        if kind == 1:
            return [value(depth - 1) for _ in range(size)]
        if kind == 2:
            return {rng.choice(keys): value(depth - 1) for _ in range(size + 1)}
        return rng.choice([a, A[0], "", "text", None, 1, 0.5, True])

    for _ in range(1500 * ROUNDS):
        check(json.dumps(value(3)), "x.json")


def test_damaged_binary_files_raise_only_the_users_error():
    rng = random.Random(0)
    samples = {"x.docx": docx(a), "x.xlsx": xlsx(S=[A, B]), "x.parquet": parquet(sentences=[A, B])}
    for name, data in [*samples.items()] * 10 * ROUNDS:
        at = rng.randrange(len(data))
        check(data[:at] + rng.randbytes(2) + data[at + 2 :], name)
        check(data[:at], name)
