import gzip
import itertools
import json
import textwrap

import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs
from tests.text.support import A, B, Endless, a, b, paragraphs, read


def rows(*cells, delimiter=","):
    return "\n".join(
        delimiter.join(f'"{c}"' if delimiter in c else c for c in row) for row in cells
    )


GROUPED = [["d1", s] for s in A] + [["d2", s] for s in B]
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
    "by_column.json": json.dumps({"id": [1, 2], "text": [a, b]}),
    "text_wins.jsonl": "\n".join(json.dumps({"sentence": "No.", "text": t}) for t in (a, b)),
    "by_index.json": json.dumps({"text": {"0": a, "1": b}}),
    "split.json": json.dumps({"columns": ["text"], "index": [0, 1], "data": [[a], [b]]}),
    "lists_by_column.json": json.dumps({"sentences": [A, B]}),
    "sentence_rows.jsonl": "\n".join(json.dumps({"doc": d, "sentence": s}) for d, s in GROUPED),
    "grouped.csv": rows(["Document ID", "text"], *GROUPED),
    "numbered_rows.csv": rows(
        ["paragraph", "sentence_id", "sentence"], *([d, "1", s] for d, s in GROUPED)
    ),
    "merged_cells.csv": rows(
        ["story", "sentence"], *([d * (s in (A[0], B[0])), s] for d, s in GROUPED)
    ),
    "bare_grouped.tsv": rows(*GROUPED, delimiter="\t"),
    "titles_beside.csv": rows(["story", "content"], ["The kiln", a], ["The fox", b]),
    "one_column.csv": f"text\n{a}\n{b}",
    "bare_column.csv": f"{a}\n{b}",
    "pandas.csv": rows(["", "sentences"], ["0", repr(A)], ["1", repr(B)]),
    "numpy.tsv": "sentences\n" + "\n".join(f"[{' '.join(map(repr, s))}]" for s in (A, B)),
    "questions.txt": "\n".join(" ".join(map("({}) {}".format, "abc", s)) for s in (A, B)),
    "page.html": f"<title>Notes</title>\n<p>{a}\n<p>{b}",
    "page_on_stdin": f"<!DOCTYPE html>\n<p>{a}</p><p>{b}</p>",
    "markdown_on_stdin": f"# Notes\n\n{a}\n\n```\nx = 1\n```\n\n{b}",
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


def test_a_stray_quote_in_tsv_does_not_hold_up_the_rows_below():
    stream = Endless(b'"Go on.\tStop.\n', "\t".join(B).encode() + b"\n")
    found = read_paragraphs(stream, "x.tsv", ReadOptions())
    assert [p.sentences for p in itertools.islice(found, 2)] == [['"Go on.', "Stop."], B]


@pytest.mark.parametrize(
    "steps",
    [
        ["1999", "we sold the boat", "we bought a van"],
        ["Wash the crab", "Body, claws and legs", "Boil it"],
        ["Mix the flour", "Boil the water", "Pour it over."],
        ["# of cups varies.", "Ask the cook."],
    ],
)
def test_plain_lines_are_not_taken_for_another_layout(steps):
    assert read("\n".join(steps)) == [steps]


def test_a_line_that_starts_with_a_hash_is_kept():
    assert read(f"# Pottery\n{a}\n\n## Farm\n{b}") == [["# Pottery"], A, ["## Farm"], B]
    assert read("We counted the\n# of pots that were\nfired. It was low.") == [
        ["We counted the # of pots that were fired.", "It was low."]
    ]


def test_a_title_is_not_joined_to_the_first_sentence():
    assert read(f"Pottery\n{textwrap.fill(a, 33)}") == read(f"Pottery\n{a}") == [["Pottery"], A]


@pytest.mark.parametrize("header", ["id,sentence", "No,Text"])
def test_ids_that_never_repeat_number_the_sentences(header):
    assert read(rows(header.split(","), *zip("123", A, strict=True)), "x.csv") == [A]


def test_a_cell_may_span_any_number_of_lines():
    cell = "\n".join([textwrap.fill(b, 12)] * 200)
    assert read(f'id,text\n1,"{cell}"\n2,"{a}"', "x.csv") == [B * 200, A]


def test_what_is_skipped_or_guessed_is_told(caplog):
    assert read(f"id,text\n1,{b}\n{B[0]}", "x.csv") == [B]
    assert read(f"Heat it\n{b}", "x.csv") == [B]
    for text, encoding in [("Поезд ушёл на рассвете.", "cp1251"), ("It cost £5.", "cp1252")]:
        assert read(text.encode(encoding)) == [[text]]
    told = ["line 3: skipped", "line 1 for a header", "as Windows-1251", "as Windows-1252"]
    assert all(part in message for part, message in zip(told, caplog.messages, strict=True))


@pytest.mark.parametrize(("control", "encoding"), [("\x7f", "utf-8"), ("", "cp1252")])
def test_the_first_accent_may_come_late(control, encoding):
    text = json.dumps({"sentences": B, "notes": "x" * 10**6}) + f'\n["{control}", "{A[2]}"]'
    assert read(text.encode(encoding), "x.jsonl")[1][-1] == A[2]


def test_ascii_with_control_codes_goes_on_as_utf8(caplog):
    assert read("It is \x1b[1mbold\x1b[0m.\nSo is\x7f this.")[0][1] == "So is\x7f this."
    assert read(f"{B[0]}\x7f\n" * 300)[0][0] == f"{B[0]}\x7f"
    assert not caplog.messages


def test_each_sentence_has_its_line():
    text = (
        "\n\nThe kiln cooled over-\nnight. By dawn, the glaze\nhad cracked.\nRenée’s bowl survived."
    )
    (found,) = paragraphs(text)
    assert (found.sentences, found.line, found.lines) == (A, 3, [3, 4, 6])
    assert paragraphs("1. Go\non.\n\n2. Stop.")[0].lines == [1, 4]


def test_flags_override_each_guess():
    assert read(f"{a}\n{b}", format="lines") == [[a, b]]
    assert read("雨だ。傘だ。".encode("shift_jis"), encoding="shift_jis") == [["雨だ。", "傘だ。"]]
    assert read(json.dumps({"text": a, "summary": b}), field="summary") == [B]
    assert read(f"one~two\n{a}~{b}", delimiter="~", field="two") == [B]
    assert read(f"<p>{b}", "x.srt", format="html") == [B]
    assert len(read("Am 2. Tag regnete es. Es war kalt.", language="de-AT")[0]) == 2
    assert read("Mix\tBake\nIt rose.\tIt fell.", "x.tsv", header="no")[0] == ["Mix", "Bake"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.jsonl", '{"text": "Fine."}\n\n{"text": ', "x.jsonl, line 3: broken JSON"),
        ("x.json", '\n[\n"Fine.",\n]', "x.json, line 4: broken JSON"),
        ("x.jsonl", '{"title": "T"}', "line 1: .*none is named sentences.*--field"),
        ("x.jsonl", '{"sentences": ["Fine.", 3]}', "line 1: the sentences must be"),
        ("x.txt", f"{a}\n{B[0]}", "line 1: .*--format"),
        ("x.txt", "It rained all\nday.\n" + f"{B[0]}\n" * 9, "line 1: .*breaks off.*--format"),
        ("x.csv", f"name,blurb\nA title,{b}", "line 1: .*cannot tell which.*--field"),
        ("x.csv", f"id,text\n1,{a}", "line 2: more cells than"),
        ("x.csv", f'id,text\n1,"{a}\n2,{b}', "line 2: a quoted cell is not closed"),
        ("x.csv", "id,sentence\n1,Go.\n1,Go.\n2,Go.\n1,Go.", "line 5: the rows of '1' are not"),
        ("x.csv", "id,text\n1,\n2,", "the column 'text' holds no text"),
        ("x.csv", "id\n1\n2", "line 1: of the columns id, cannot tell"),
        ("x.csv", "dish,sentence\nx,Go.\nx,Go.\ny,Go.", "line 1: .*'dish' may group"),
        ("x.txt", "é.\né".encode()[:-1], "line 2: this is not utf-8.*--encoding"),
        ("x.txt", "Fine.\nA \x00 byte.", "line 2: a NUL byte"),
        ("x.PDF", b"%PDF-1.4", "x.PDF: the format .pdf is not read"),
        ("stdin", b"%PDF-1.4", "not a text file but application/pdf"),
        ("stdin", "{\\rtf1 Fine.}", "the format .rtf is not read"),
        ("stdin", "1\n00:00:01,000 --> 00:00:02,000\nHello.", "the format .srt is not read"),
        ("x.gz", gzip.compress(a.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_bad_input_names_the_file_line_and_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_reading_streams():
    stream = Endless(b"", f"{b}\n".encode())
    found = read_paragraphs(stream, "pipe", ReadOptions())
    assert [p.sentences for p in itertools.islice(found, 5000)] == [B] * 5000
    assert stream.given < 10**6
