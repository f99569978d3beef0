"""A corpus that brings its own sentence vectors."""

import io
import json
import pickle

import numpy as np
import pyarrow.parquet
import pytest

from boid_jax.config import make_config
from boid_jax.data.selection import Selection
from boid_jax.data.sources import find_source
from boid_jax.text import vectors
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.preprocessing import Preprocessor
from tests.support import write_jsonl

GOOD = {"sentences": ["One.", "Two."], "vectors": [[1, 2], [3, 4]]}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("splitter", [1, 2])
def test_vectors_arrive_bit_for_bit_and_in_the_splits_of_their_text(suffix, splitter, tmp_path):
    tables = np.random.default_rng(0).normal(size=(60, 2, 5)).astype(np.float32)
    rows = [
        {"sentences": [f"Day {i}.", "Night."], "vectors": x.tolist()} for i, x in enumerate(tables)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    write_jsonl(tmp_path / "a.jsonl", rows)
    found, plain = (
        list(find_source("custom", str(tmp_path / f"a.{suffix}"), options, splitter).examples())
        for options in (ReadOptions(field="vectors"), ReadOptions())
    )
    assert [(split, e.id) for split, e in found] == [(split, e.id) for split, e in plain]
    bits = [vectors.VectorTokenizer(5).encode(example.sentences) for _, example in found]
    np.testing.assert_array_equal(np.array(bits, np.int32).view(np.float32), tables)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"sentences": ["One."]}, "expected a list of `sentences`, and their `vectors`"),
        (GOOD | {"sentences": ["One.", 2]}, "a list of strings"),
        (GOOD | {"vectors": [[1, 2]]}, r"2 sentences, and vectors of shape \(1, 2\)"),
        (GOOD | {"vectors": [[1, 2], [3]]}, "all of one size"),
        (GOOD | {"vectors": [[1, 2], [3, None]]}, "missing, NaN or infinite"),
        (GOOD | {"vectors": [[1], [3]]}, "1 entries, and others 2"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    stream = io.BytesIO(f"{json.dumps(GOOD)}\n{json.dumps(row)}\n".encode())
    with pytest.raises(ValueError, match=f"a.jsonl, line 2: .*{cause}"):
        list(vectors.read_passages(stream, "a.jsonl"))


def embedded_corpus(tmp_path, rows):
    write_jsonl(tmp_path / "train.jsonl", rows)
    write_jsonl(tmp_path / "validation.jsonl", [GOOD])
    write_jsonl(tmp_path / "test.jsonl", [GOOD])
    return find_source("custom", str(tmp_path), ReadOptions(field="vectors"))


def test_each_sentence_keeps_its_vector_through_labels_blanks_ligatures_and_the_cache(tmp_path):
    rows = [
        {"sentences": ["A. The ﬁrst.", " ", "B. Café."], "vectors": [[1, 2], [3, 4], [5, 6]]},
        {"sentences": ["Same.", "Same.", "Other."], "vectors": [[7, 8], [9, 10], [11, 12]]},
    ]
    examples = list(embedded_corpus(tmp_path, rows).read("train"))
    assert examples[0].sentences == ["The ﬁrst.", "Café."]
    preprocessor = Preprocessor(vectors.VectorTokenizer(2), max_tokens=2)
    bits = [np.array(preprocessor.tokenise(example.sentences)) for example in examples]
    assert [each.view(np.float32).tolist() for each in bits] == [
        [[1, 2], [5, 6]],
        [[7, 8], [9, 10], [11, 12]],
    ]


def test_a_copy_of_a_held_out_text_is_dropped_although_its_vectors_differ(tmp_path):
    copy = GOOD | {"vectors": [[1.001, 2], [3.001, 4]]}
    other = GOOD | {"sentences": ["Three.", "Four."]}
    source = embedded_corpus(tmp_path, [copy, other])
    selection = Selection(source, [], [], make_config("custom", "").data, train=True)
    assert [example.sentences for example in selection.examples("train")] == [["Three.", "Four."]]


def test_a_sentence_reads_as_its_text_and_keeps_its_vector_when_pickled():
    table = np.array([[1, 2]], np.float32)
    sentences = vectors.with_vectors(["It rained."], table)
    table[:] = 0  # The caller's array may be used again.
    (restored,) = pickle.loads(pickle.dumps(sentences))
    assert restored == "It rained."
    assert restored.vector.tolist() == [1, 2]
