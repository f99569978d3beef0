"""Which columns are read and how rows are grouped, in CSV, JSON Lines, Excel and Parquet."""

import csv
import io
import json
import logging
import zipfile

import openpyxl
import pyarrow
import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import MAX_LINE, ReadOptions
from boid_jax.text.reader import read_paragraphs
from tests.text.support import A, B, a, b, paragraphs, parquet, read, rezipped, saved, xlsx

S = A + B
DOCS = [1, 1, 1, 2, 2]


def grid(table):
    return [list(table), *map(list, zip(*table.values(), strict=True))]


def as_csv(table):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(grid(table))
    return buffer.getvalue()


def as_jsonl(table):
    names, *rows = grid(table)
    return "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)


WRITERS = {
    "x.csv": as_csv,
    "x.jsonl": as_jsonl,
    "x.xlsx": lambda table: xlsx(Sheet=grid(table)),
    "x.parquet": lambda table: parquet(**table),
}
CELLS = {"sentence1": [A[0], B[0]], "sentence2": [A[1], B[1]], "sentence3": [A[2], None]}
CLEAR = {
    "long name": {"Story": [a, b], "How many minutes did it take to write?": [5, 7]},
    "instruction as a name": {"Please tell us who you are.": ["Jo", "Al"], "Text": [a, b]},
    "scores": {"s1": [0.5, 0.1], "s2": [0.7, 0.2], "text": [a, b]},
    "spreadsheet error": {"s1": ["#DIV/0!", "1"], "s2": ["2", "#NAME?"], "text": [a, b]},
    "scores named sentence": {"abstract": [a, b], "sentence_1": [1, 0], "sentence_2": [0, 1]},
    "sentiments": {"sent1": ["very good", "bad"], "sent2": ["good", "bad"], "body": [a, b]},
    "scores beside sentences": {"s1": [1, 2], "s2": [3, 4], **CELLS},
    "title beside sentences": {"story": ["What a kiln!", "The fox"], **CELLS},
    "title as text": {"text": ["The kiln", "The fox"], "body": [a, b]},
    "title as story": {"story": ["The kiln", "The fox"], "content": [a, b]},
    "number as paragraph": {"paragraph": [1, 2], "story": [a, b]},
    "same text twice": {"text": [a, b], **CELLS},
    "speaker": {"doc_id": DOCS, "speaker_id": [0, 0, 1, 0, 1], "sentence": S},
    "annotator first": {"AnnotatorID": list("xxyyy"), "storyid": DOCS, "sentence": S},
    "valid": {"doc_id": DOCS, "valid": [True, True, False, True, True], "sentence": S},
    "type": {"doc": DOCS, "doc_type": list("aabbb"), "paid": [0, 0, 1, 1, 0], "sentence": S},
    "own id": {"essay_id": DOCS, "position": [1, 2, 3, 1, 2], "sentence": S},
    "camel case": {"reviewId": DOCS, "text": S},
    "nested ids": {"doc_id": [9] * 5, "para_id": DOCS, "sent_id": [1, 2, 3, 1, 2], "text": S},
    "sentence with context": {"id": DOCS, "sentence": S, "context": [a, a, a, b, b]},
    "paragraphs of one document": {"doc_id": [1, 1], "text": [a, b]},
    "paragraphs named sentence": {"id": [1, 2], "sentence": [a, b]},
}
# Each table, the flag that its error names, and the value that settles it.
DOUBTFUL = {
    "two texts": ({"abstract": [b, b], "body": [a, b]}, "field", "body"),
    "title": ({"story": ["The kiln", "The fox"], "narrative": [a, b]}, "field", "narrative"),
    "headline": ({"text": ["Why fire?", "Who came?"], "tale": [a, b]}, "field", "tale"),
    "only scores": ({"s1": [1, 2], "s2": [3, 4], "review": [a, b]}, "field", "review"),
    "text or cells": ({"text": [b, b], **CELLS}, "field", "sentence1,sentence2,sentence3"),
    "two ids": ({"doc_id": DOCS, "turn_id": [0, 0, 1, 2, 2], "sentence": S}, "group_by", "doc_id"),
    "no id": ({"valid": DOCS, "sentence": S}, "group_by", "valid"),
    "only speakers": ({"speaker_id": DOCS, "sentence": S}, "group_by", "Speaker ID"),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("case", CLEAR)
def test_the_text_and_its_groups_are_found(case, name):
    assert read(WRITERS[name](CLEAR[case]), name) == [A, B]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_names_the_flag_that_settles_it(case, name):
    table, option, value = DOUBTFUL[case]
    with pytest.raises(UserError, match=f"{name}, line 1: .*--{option.replace('_', '-')} "):
        read(WRITERS[name](table), name)
    assert read(WRITERS[name](table), name, **{option: value}) == [A, B]


@pytest.mark.parametrize("name", WRITERS)
def test_group_by(name):
    content = WRITERS[name]({"book": list("xxxxy"), "page": DOCS, "text": S})
    found = paragraphs(content, name, group_by="book,page")
    assert [(p.id, p.sentences) for p in found] == [("x/1", A), ("x/2", B[:1]), ("y/2", B[1:])]
    assert read(content, name, group_by="none") == [S]
    assert read(content, name, group_by="row") == [[sentence] for sentence in S]
    with pytest.raises(UserError, match="book, page, text, none is named 'line'; set --group-by"):
        read(content, name, group_by="line")


def test_one_row_of_two_sentences_does_not_silently_undo_the_grouping():
    content = as_csv({"doc_id": [1, 1, 1, 2], "text": [*A, b]})
    with pytest.raises(UserError, match="'doc_id' may group"):
        read(content, "x.csv")
    assert read(content, "x.csv", group_by="doc_id") == [A, [b]]


@pytest.mark.parametrize("name", WRITERS)
def test_the_choice_is_logged_in_one_line(name, caplog):
    caplog.set_level(logging.INFO, "boid_jax")
    read(WRITERS[name]({"doc_id": DOCS, "sentence": S}), name)
    read(WRITERS[name]({"id": [1], "Text": [a]}), name)
    assert [(record.levelname, record.message) for record in caplog.records] == [
        (
            "INFO",
            f"{name}: text from 'sentence', a sentence a row, grouped by 'doc_id': 2 paragraphs",
        ),
        ("INFO", f"{name}: text from 'Text', a paragraph a row: 1 paragraph"),
    ]


def test_nothing_is_logged_where_nothing_was_chosen(caplog):
    caplog.set_level(logging.INFO, "boid_jax")
    assert read(json.dumps([A, B]), "x.json") == [A, B]
    assert not caplog.messages


def test_a_header_of_questions(caplog):
    times = ["2024/03/01 10:00", "2024/03/02 11:30"]
    assert read(as_csv({"Time": times, "What happened on your holiday?": [a, b]}), "x.csv") == [
        A,
        B,
    ]
    assert "took line 1 for a header" in caplog.text


def test_a_table_with_no_text():
    assert read("Name,Story,How many minutes did it take to write?", "x.csv") == []
    with pytest.raises(UserError, match="'s1', 's2' holds no text"):
        read("id,s1,s2\n" + "1,0.5,0.7\n" * 300, "x.csv")


@pytest.mark.parametrize("labels", [("story", "news"), ("s1", "s2"), ("text", "text")])
def test_a_label_beside_the_text_is_not_a_header(labels):
    assert read(f"{labels[0]}\t{a}\n{labels[1]}\t{b}", "x.tsv") == [A, B]


def test_a_table_without_a_header():
    rows = [f"{doc}\t{turn}\t{text}" for doc, turn, text in zip(DOCS, "aabaa", S, strict=True)]
    with pytest.raises(UserError, match="'id', 'id 2' may group"):
        read("\n".join(rows), "x.tsv")
    assert read("\n".join(rows), "x.tsv", group_by="id") == [A, B]
    titled = f"The kiln\t{a}\nThe fox\t{b}"
    with pytest.raises(UserError, match="line 1: .*--field"):
        read(titled, "x.tsv")
    assert read(titled, "x.tsv", header="no", field="column 2") == [A, B]


def test_each_record_is_a_paragraph_whichever_field_it_fills():
    records = [{"sentences": None, "text": a}, {"sentences": B, "text": None}, {"text": ""}]
    assert read(json.dumps(records), "x.json") == [A, B, []]
    assert read(as_jsonl({"id": [1, 2], "text": B}), "x.jsonl") == [B[:1], B[1:]]
    assert read(as_jsonl({"sentence": [A, B]}), "x.jsonl") == [A, B]


def test_a_record_comes_out_before_the_broken_line_below_it():
    content = json.dumps({"id": 1, "text": a}) + "\n{"
    found = read_paragraphs(io.BytesIO(content.encode()), "x.jsonl", ReadOptions())
    assert next(found).sentences == A
    with pytest.raises(UserError, match="line 2: broken JSON"):
        next(found)


def test_excel_escapes_are_decoded():
    text = "_x000D_\n".join(A).replace("’", "_x2019_")
    assert read(xlsx(Sheet=[["text"], [text], ["Type _x005F_x000D_ here."]]), "x.xlsx") == [
        A,
        ["Type _x000D_ here."],
    ]


def test_a_strict_workbook():
    def strict(xml):
        old, new = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
        for part in ("spreadsheetml", "officeDocument"):
            xml = xml.replace(f"{old}/{part}/2006", f"{new}/{part}")
        return xml

    content = rezipped(xlsx(Sheet=[["id", "text"], [1, a], [2, b]]), strict)
    assert b"purl.oclc.org" in zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    assert [(p.id, p.sentences) for p in paragraphs(content, "x.xlsx")] == [("1", A), ("2", B)]


def test_hidden_sheets_rows_and_columns_are_not_read(caplog):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append([None, "doc", "text", "sentence"])
    for doc, sentence in [*zip(DOCS, S, strict=True), (2, "This row is filtered out.")]:
        sheet.append([None, doc, "An old draft.", sentence])
    sheet.column_dimensions.group("B", "C", hidden=True)
    sheet.row_dimensions[7].hidden = True
    book.copy_worksheet(sheet).sheet_state = "hidden"
    book.create_sheet("Empty")
    assert read(saved(book.save), "x.xlsx") == [A, B]
    assert caplog.messages == ["warning: x.xlsx: skipped the hidden rows and columns of 'Sheet'"]


def test_parquet_columns_that_are_not_used_do_no_harm():
    nanoseconds = pyarrow.array([1, 2], pyarrow.timestamp("ns"))
    unused = {
        "seen": nanoseconds,
        "visits": pyarrow.array([[1], [2]], pyarrow.list_(pyarrow.timestamp("ns", "UTC"))),
        "took": pyarrow.array([1, 2], pyarrow.duration("ns")),
        "image": [{"bytes": b"\xff" * 3 * MAX_LINE}, None],
        "page": ["x" * 3 * MAX_LINE, ""],
        "source": ["y" * 2_000_000, ""],
        "content": [b"\xff\xd8", b"\xff"],
        "due": pyarrow.array([10**8, 1], pyarrow.date32()),
        "dues": pyarrow.array([[10**8], []], pyarrow.list_(pyarrow.date32())),
        "image.bytes": [1, 2],
        "vector": [[0.5], [0.25]],
    }
    assert read(parquet(**unused, text=[a, b]), "x.parquet") == [A, B]


def test_parquet_text_stored_as_bytes():
    titles = ["The kiln", "The fox"]
    assert read(parquet(title=titles, text=[a.encode(), b.encode()]), "x.parquet") == [A, B]
    assert read(parquet(sentences=[[s.encode() for s in A]]), "x.parquet") == [A]
    with pytest.raises(UserError, match="line 2: invalid UTF-8"):
        read(parquet(title=titles, text=[b.encode(), a.encode("cp1252")]), "x.parquet")
    with pytest.raises(UserError, match="line 1: the sentences must be a text"):
        read(parquet(title=titles, text=[{"en": a}, {"en": b}]), "x.parquet")
