import gzip
import json
import zipfile

import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import MAX_PARAGRAPH, ReadOptions
from boid_jax.text.reader import read_paragraphs, read_string
from tests.text.support import B, Endless, parquet, read, saved

SENTENCE = b"It rained" + b" on and on" * 50 + b"."


@pytest.mark.parametrize(
    ("name", "start", "piece", "message", "megabytes"),
    [
        ("x.txt", b"", b"word ", "line 1: the line .* 10,000,000", 10),
        ("x.jsonl", b'["Fine."]\n["', b"word ", "line 2: the line", 10),
        ("x.txt", b"", SENTENCE + b"\n", "line 1: the paragraph .* 1,000,000", 1),
        ("x.txt", b"", b"- " + SENTENCE + b"\n\n", "line 1: the paragraph", 1),
        ("x.csv", b'id,text\n1,"', SENTENCE + b"\n", "line 2: the row", 10),
        ("x.csv", b"id,sentence\n", b"1," + SENTENCE + b"\n", "line 2: the paragraph", 1),
        ("x.md", b"", b"word ", "limit of 10 MB", 10),
        ("x.html", b"", b"word ", "limit of 20 MB", 20),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reading_stops_at_a_limit(name, start, piece, message, megabytes):
    stream = Endless(start, piece)
    with pytest.raises(UserError, match=message):
        list(read_paragraphs(stream, name, ReadOptions()))
    assert stream.given < (megabytes + 1) * 10**6


def unpacks_to(megabytes):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("word/document.xml", bytes(megabytes * 10**6))

    return saved(write)


LONG = "x" * (MAX_PARAGRAPH + 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.gz", lambda: gzip.compress(b"x" * 10**6) * 5000, "the line"),
        ("x.csv", lambda: f"id,text\n1,{LONG}", "line 2: the paragraph"),
        ("x.json", lambda: json.dumps({"text": LONG}), "the paragraph"),
        ("x.json", lambda: json.dumps({"text": LONG * 21}), "a text"),
        ("x.md", lambda: LONG, "the paragraph"),
        ("x.html", lambda: LONG, "the paragraph"),
        ("x.parquet", lambda: parquet(text=[LONG * 11]), "the row"),
        ("x.docx", lambda: unpacks_to(21), "unpacked"),
        ("x.json", lambda: "[" * 10**4, "nested"),
        ("x.jsonl", lambda: "[" * 150 + "]" * 150, "nested"),
        ("x.md", lambda: ">" * 150 + " Deep.", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit(name, content, message):
    with pytest.raises(UserError, match=f"{message}.* past the limit"):
        read(content(), name)


def test_only_size_limits_a_paragraph():
    assert read(" ".join(B * 500)) == [B * 500]
    with pytest.raises(UserError, match="past the limit"):
        read_string(LONG)
