"""A corpus that brings its own sentence vectors."""

import io
import json

import numpy as np
import pyarrow.parquet
import pytest

from boid_jax.data.sources import find_source
from boid_jax.text import vectors
from boid_jax.text.paragraph import ReadOptions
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
