import gzip
import io
import itertools
import json
import textwrap

import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs

A = ["The kiln cooled overnight.", "By dawn, the glaze had cracked.", "Renée’s bowl survived."]
B = ["A fox crossed the yard.", "The hens were quiet."]
a, b = " ".join(A), " ".join(B)


def read(content, name="input.txt", **options):
    data = content.encode() if isinstance(content, str) else content
    return [p.sentences for p in read_paragraphs(io.BytesIO(data), name, ReadOptions(**options))]


def rows(*cells, delimiter=","):
    return "\n".join(
        delimiter.join(f'"{c}"' if delimiter in c else c for c in row) for row in cells
    )


LAYOUTS = {
    "lines.txt": "\n".join([*A, "", *B]),
    "paragraphs.txt": f"{a}\n{b}\n",
    "prose.txt": f"\n{a}\n\n\n{b}",
    "wrapped.txt": f"{textwrap.fill(a, 33)}\n\n{textwrap.fill(b, 33)}",
    "headings.md": f"# Pottery\n{a}\n\n## Farm\n\n{b}",
    "numbers.txt": "\n".join(f"{i}) {s}\n" for each in (A, B) for i, s in enumerate(each, 1)),
    "bullets.md": "\n\n".join(
        "\n".join(textwrap.fill(f"* {s}", 22) for s in each) for each in (A, B)
    ),
    "eos.tsv": " <eos> ".join(A) + " \n" + " <eos> ".join(B),
    "chen.txt": "\n".join(["1501.00001", "cs.CL stat.ML", *A, "", "hep-th/9901001", "hep-th", *B]),
    "bare.tsv": rows(A, B, delimiter="\t"),
    "bare.csv": rows(A, B),
    "bare_with_ids.csv": rows(["1", *A], ["2", *B], delimiter=";"),
    "columns.csv": rows(
        ["StoryID", "Sentence 1", "Sentence 2", "Sentence 3"], ["x", *A], ["y", *B, ""]
    ),
    "titled.csv": rows(
        ["My export"], [], ["No", "ABSTRACT"], ["1", a], ["", ""], ["2", b], delimiter="|"
    ),
    "declared.csv": "sep=;\n" + rows(["id", "text"], ["1", a], ["2", b], delimiter=";"),
    "unnamed.csv": rows(["key", "blurb"], ["1", a], ["2", b]),
    "long.csv": rows(["id", "sentence"], *(["1", s] for s in A), *(["2", s] for s in B)),
    "cell_with_breaks.csv": f'text\n"{textwrap.fill(a, 33)}"\n"{b}"',
    "fenced.csv": "```csv\n" + rows(["id", "text"], ["1", a], ["note", ""], ["2", b]) + "\n```",
    "table_on_stdin": rows(["id", "text"], ["1", a], ["2", b]),
    "records.jsonl": json.dumps({"Sentences": A}) + "\n\n" + json.dumps({"abstract": b}),
    "records_on_stdin": json.dumps({"text": a}) + "\n" + json.dumps(B),
    "mirror.json": "\n".join(json.dumps(["1", {"description": [text]}]) for text in (a, b)),
    "nested.json": json.dumps([A, B], indent=1),
    "wrapper.json": json.dumps({"data": [{"text": a}, {"sentences": B}]}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_in_every_encoding_and_line_end(name):
    encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
    for encoding, end in itertools.product(encodings, ["\n", "\r\n", "\r"]):
        data = LAYOUTS[name].replace("\n", end).encode(encoding)
        assert read(data, name) == read(gzip.compress(data), f"{name}.gz") == [A, B], (
            encoding,
            end,
        )


def test_text_that_is_split_is_never_split_again():
    sentences = ["Wait. Then go.", "A <eos> is text here.", "So is <b>this</b>.", "And this."]
    assert read(json.dumps({"sentences": sentences})) == [sentences]
    assert read("\n".join(sentences)) == [sentences]
    assert read("\t".join(sentences), "x.tsv", format="table") == [sentences]


def test_lines_without_full_stops_are_sentences():
    steps = ["Whisk the eggs until they are pale", "Fold in the sugar", "Chill it for an hour."]
    assert read("\n".join(steps)) == [steps]


def test_quotes_are_literal_where_they_do_not_parse():
    text = '"Run," she said.\t"He said ""no"" twice."\n'
    text += '"Never closed.\tThe end.\nA new row.\tIts end."\n'
    assert read(text, "x.tsv") == [
        ['"Run," she said.', 'He said "no" twice.'],
        ['"Never closed.', "The end."],
        ["A new row.", 'Its end."'],
    ]


def test_flags_override_each_guess():
    assert read(f"{a}\n{b}", format="lines") == [[a, b]]
    assert read("雨だ。傘だ。".encode("shift_jis"), encoding="shift_jis") == [["雨だ。", "傘だ。"]]
    assert read(json.dumps({"text": a, "summary": b}), field="summary") == [B]
    assert read(f"one~two\n{a}~{b}", delimiter="~", field="two") == [B]
    assert read("Mix\tBake\nIt rose.\tIt fell.", "x.tsv", header="no")[0] == ["Mix", "Bake"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.jsonl", '{"text": "Fine."}\n\n{"text": ', "x.jsonl, line 3: broken JSON"),
        ("x.json", '\n[\n"Fine.",\n]', "x.json, line 4: broken JSON"),
        ("x.jsonl", '{"title": "T"}', "line 1: no field named sentences.*--field"),
        ("x.jsonl", '{"sentences": ["Fine.", 3]}', "line 1: the sentences must be"),
        ("x.txt", f"{a}\n{B[0]}", "line 1: .*--format"),
        ("x.csv", f"name,blurb\nA title,{b}", "line 1: cannot tell which.*--field"),
        ("x.csv", f"id,text\n1,{a}", "line 2: more cells than"),
        ("x.txt", "Привет, мир.".encode("cp1251"), "line 1: neither UTF-8.*--encoding"),
        ("x.txt", "é.\n".encode() + "é.".encode("cp1252"), "line 2: not UTF-8"),
        ("x.pdf", b"%PDF-1.4", "x.pdf: this is not a text file"),
        ("x.gz", gzip.compress(a.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_bad_input_names_the_file_line_and_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_reading_streams():
    class Endless(io.RawIOBase):
        def readinto(self, buffer):
            line = f"{b}\n".encode()
            buffer[: len(line)] = line
            return len(line)

    paragraphs = read_paragraphs(Endless(), "pipe", ReadOptions())
    assert [p.sentences for p in itertools.islice(paragraphs, 1000)] == [B] * 1000
