"""Tables that state the order of their sentences."""

import io
import json

import pytest

from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs, read_passages

A, B, C = TRUE = ["First we cooked.", "Then we ate.", "At last we slept."]
SHOWN = [C, A, B]


def read(text, name, true_order=True):
    found = read_paragraphs(io.BytesIO(text.encode()), name, ReadOptions(), true_order=true_order)
    return [paragraph.sentences for paragraph in found]


def rows(column, values):
    lines = [f"a,{value},{sentence}" for value, sentence in zip(values, SHOWN, strict=True)]
    return "\n".join([f"doc_id,{column},sentence", *lines])


def record(**fields):
    return json.dumps({"sentences": SHOWN} | fields) + "\n"


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("position", [3, 1, 2]),
        ("Sentence Order", [100, 9, 20]),
        ("sent_idx", ["2.0", "0.0", "1.0"]),
        ("sentence_id", ["s13", "s11", "s12"]),
        ("position", ["3.0E+00", "1.0E+00", "2.0E+00"]),
        ("order", ["third", "first", "second"]),
    ],
)
def test_rows_are_put_in_their_stated_order(column, values):
    assert read(rows(column, values), "t.csv") == [TRUE]


def test_training_sorts_and_ordering_keeps_the_rows_as_they_are():
    table = rows("position", [3, 1, 2])
    [passage] = read_passages(io.BytesIO(table.encode()), "t.csv", ReadOptions())
    assert [line.text for line in passage.lines] == TRUE
    assert read(table, "t.csv", true_order=False) == [SHOWN]


@pytest.mark.parametrize(
    ("column", "values"),
    [("sentence_id", [907, 15, 333]), ("position", ["left", "top", "left"]), ("label", [2, 0, 1])],
)
def test_other_columns_leave_the_rows_alone(column, values):
    assert read(rows(column, values), "t.csv") == [SHOWN]


@pytest.mark.parametrize("values", [[2, 1, 1], [3, "", 1], ["n/a", 1, 2]])
def test_incomplete_positions_are_refused(values):
    with pytest.raises(UserError, match="t.csv, line 2: the column 'position' must give each"):
        read(rows("position", values), "t.csv")


@pytest.mark.parametrize(
    "fields", [{"positions": [2, 0, 1]}, {"indices": [1, 2, 0]}, {"indices": "2 3 1"}]
)
def test_a_list_whose_name_says_how_to_read_it(fields):
    assert read(record(**fields), "t.jsonl") == [TRUE]


@pytest.mark.parametrize("positions", [[None, 0, 1], [1, 0], [1, 0, 0]])
def test_a_list_that_does_not_fit_the_sentences_is_refused(positions):
    with pytest.raises(UserError, match="line 1: 'positions' must hold one number for each"):
        read(record(positions=positions), "t.jsonl")


def test_numbered_columns_of_indices():
    header = "s1,s2,s3,s4,indices_1,indices_2,indices_3,indices_4"
    assert read(f"{header}\n{C},{A},{B},,1,2,0,", "t.csv") == [TRUE]


@pytest.mark.parametrize("fields", [{"order": [1, 2, 0]}, {"answer": "BCA"}, {"label": "2,3,1"}])
def test_a_list_that_can_be_read_in_two_ways_is_refused(fields):
    with pytest.raises(UserError, match="t.jsonl, line 1: .* can be read in two ways"):
        read(record(**fields), "t.jsonl")


@pytest.mark.parametrize(
    "text",
    [
        record(order=[0, 1, 2]),
        record(labels=[0, 0, 1]) + record(labels=[1, 2, 0]),
        record(shuffled_sentences=TRUE, order=[1, 2, 0]),
        record(indices=[1, 2, 0], confidence=0.5),
        record(answer="It was 3 or 2."),
    ],
)
def test_lists_that_reorder_nothing(text):
    assert read(text, "t.jsonl")[-1] == SHOWN
