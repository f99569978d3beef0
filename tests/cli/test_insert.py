"""`boid insert` prints the document as it was. The model is a stub that names the place."""

import contextlib
import json
import sys

import pytest

from boid_jax import Insertion
from boid_jax.cli import running
from tests.text.support import docx

NEW = "A fox came."


@pytest.fixture
def insert(boid, tmp_path, monkeypatch):
    def run(name, content, place, sentence=NEW):
        class Model:
            def insert(self, sentences, new):
                return Insertion(place, [], [], 1.0)

        monkeypatch.setattr(running, "load_orderer", lambda _: contextlib.nullcontext(Model()))
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status, out, err = boid("insert", tmp_path / name, "--sentence", sentence)
        assert (status, err) == (0, "")
        return out

    return run


# «...» is what must be added, and the number is the place.
CASES = [
    ("x.md", 1, "# Hens\n\nThe hens slept.« {}» They woke.\n\n```sh\necho The hens slept.\n```\n"),
    ("x.md", 0, "---\ntitle: The hens slept.\n---\n# The hens\n\n«{} »**The hens** slept. Up.\n"),
    ("x.md", 1, "See [the `hen\nhouse`](hens.md 'The hens. They woke.').« {}» They woke.\n"),
    ("x.md", 1, "*Read [this one.](a.md)*[^1]« {}» They woke.\n\n[^1]: A note.\n"),
    ("x.md", 2, "Hens &amp; ducks slept. They woke.« {}»\n\n# Dogs\n\nDogs slept. They woke.\n"),
    ("x.md", 2, "Hens slept. Run this:\n\n```\nwake\n```\n\n«{} »They woke. We ate.\n"),
    ("x.md", 1, "Hens live at <https://example.org>« {}»\n\nThey woke. We ate.\n"),
    ("x.md", 1, "> [!NOTE]\n> Hens slept.«\n> {}»\n> They woke.\n"),
    ("x.md", 1, '=== "Hens"\n\n    Hens slept.« {}» They woke.\n'),
    ("x.md", 1, "- Hens slept.«\n- {}»\n- They woke.\n"),
    ("x.md", 0, "1. «{}\n1. »Hens slept.\n2. They woke.\n"),
    ("x.md", 2, "Hens slept. They woke.« {}»\n\nHens slept. They woke.\n"),
    ("x.txt", 1, "# Hens\nHens slept.«\n{}»\nThey woke.\n"),
    ("x.txt", 1, "Hens slept.«\n\n{}»\n\nThey woke.\n"),
    ("x.txt", 2, "Hens slept . <eos> They woke .« <eos> {}»\n"),
    ("x.txt", 1, "鶏が寝た。«{}»朝が来た。\n"),
    ("x.html", 1, "<p>&ldquo;Hens slept.&rdquo;« {}» They woke.</p>\n"),
    ("x.txt", 0, "# Hens\n\n«{} »Hens slept. They woke.\n"),
    ("x.md", 2, "Up.\n\n```\n" + "They = woke . x\n" * 99 + "```\n\nThey all woke.« {}»\n"),
    ("x.txt", 0, "«{}\n»"),
    ("x.html", 1, '<h1>Hens</h1><p>Hens <a href="a b">slept.</a>« {}» They woke.</p><p>Up.</p>\n'),
]


@pytest.mark.parametrize(("name", "place", "marked"), CASES)
def test_only_the_sentence_is_added(insert, name, place, marked):
    head, rest = marked.split("«")
    added, tail = rest.split("»")
    assert insert(name, head + tail, place) == head + added.format(NEW) + tail


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_every_other_character_is_kept(insert, end):
    head = f"\ufeff# \x1b[2J\r\n\nHens slept.{end}"
    tail = f"\fThey\xa0woke\x85up.  {end}We ate."
    assert insert("x.txt", head + tail, 1) == f"{head}{NEW}{end}{tail}"


def test_text_stays_text(insert, monkeypatch):
    assert insert("x.html", "<p>Up. We ate.</p>", 2, "A <b>.") == "<p>Up. We ate. A &lt;b&gt;.</p>"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in insert("x.md", "# \x1b[2J\n\nHens slept. They woke.", 0, "\x1b[2J.")


def test_a_format_with_no_source_gives_a_sentence_a_line(insert):
    expected = f"Hens slept.\n{NEW}\nThey woke.\n\nWe ate.\n"
    assert insert("x.docx", docx("Hens slept. They woke.", "We ate."), 1) == expected
    assert insert("x.json", json.dumps([["Hens slept.", "They woke."], ["We ate."]]), 1) == expected
    labelled = json.dumps([["A. Hens slept.", "B. They woke."]])
    assert insert("x.json", labelled, 1) == f"A. Hens slept.\n{NEW}\nB. They woke.\n"
