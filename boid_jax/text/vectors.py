"""Sentences that bring their own vectors, from any embedding model.

The readers, the cache and `Orderer` all take a sentence to be a string. So a vector is written at
the end of its sentence's string, as the hex digits of its float32 entries between two brackets:

    with_vectors(["It rained."], [[1.0, 2.0]]) == ["It rained. ⟦0000803f00000040⟧"]

Such a string can be copied, shuffled or stored as JSON, and keeps its exact vector. Only this file
knows the notation: `with_vectors` writes it, `without_vector` removes it, and `VectorTokenizer`
reads it.

That tokenizer makes one token of each entry, namely the float32's bits read as an int32, and the
`vectors` encoder reads the bits as floats again. So batches hold vectors just as they hold text.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from boid_jax.errors import UserError
from boid_jax.text.formats.binary import parquet_records
from boid_jax.text.formats.records import json_lines
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import Line, Passage

FIELD = "vectors"
_ATTACHED = re.compile(r" ⟦((?:[0-9a-f]{8})+)⟧$")  # eight hex digits for each float32
_FLOAT32 = "<f4"  # little-endian on every machine
_INT32 = "<i4"


def with_vectors(sentences: Sequence[str], vectors: ArrayLike) -> list[str]:
    """Make the paragraph that a model with the `vectors` encoder takes.

    Args:
        sentences: The paragraph's text.
        vectors: A vector for each sentence, `[n, size]`.

    Returns:
        A string for each sentence, which holds its text and its vector.

    Raises:
        ValueError: Unless there is one vector of finite numbers for each sentence, all of one size.
    """
    if isinstance(sentences, str) or not all(isinstance(text, str) for text in sentences):
        raise UserError("the sentences must be a list of strings")
    try:
        table = np.asarray(vectors, _FLOAT32)
    except (TypeError, ValueError, OverflowError):
        raise UserError("the vectors must be lists of numbers, all of one size") from None
    has_a_vector_each = table.ndim == 2 and len(table) == len(sentences) and table.size > 0
    if len(sentences) > 0 and not has_a_vector_each:
        raise UserError(f"there are {len(sentences)} sentences, and vectors of shape {table.shape}")
    if not np.isfinite(table).all():
        raise UserError("a vector holds a number that is missing, NaN or infinite")
    return [_attach(table[index], text) for index, text in enumerate(sentences)]


def _attach(vector: Float[np.ndarray, " size"], text: str) -> str:
    """Return a sentence's text with the hex digits of its float32 vector at the end."""
    return f"{text} ⟦{vector.tobytes().hex()}⟧"


def without_vector(sentence: str) -> str:
    """Return a sentence's own text, without any vector that `with_vectors` attached."""
    return _ATTACHED.sub("", sentence)


class VectorTokenizer:
    """Turns what `with_vectors` made into the bits of its vectors, and refuses plain text."""

    unknown = 1

    def __init__(self, size: int) -> None:
        """Expect vectors of `size` entries. The vocabulary is never used to encode."""
        self.size = size
        self.vocabulary = ["[PAD]", "[UNK]"]

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return for each sentence a token for each entry of its vector."""
        return [self._bits(sentence) for sentence in sentences]

    def _bits(self, sentence: str) -> list[int]:
        """Return the vector at a sentence's end, with each float32's bits read as an int32."""
        attached = _ATTACHED.search(sentence)
        if not attached:
            raise UserError(
                "this model reads sentence vectors, and no plain text; in Python, pass it "
                "boid_jax.text.vectors.with_vectors(sentences, vectors)"
            )
        bits = np.frombuffer(bytes.fromhex(attached[1]), _INT32)
        if len(bits) != self.size:
            raise UserError(
                f"a vector has {len(bits)} entries, and model.embedding_size is {self.size}"
            )
        return bits.tolist()

    def to_json(self) -> str:
        return json.dumps({FIELD: self.size})


def read_passages(stream: IO[bytes], name: str) -> Iterator[Passage]:
    """Yield a paragraph, with its vectors attached, for each row of JSON Lines or Parquet.

    A row has `sentences`, `vectors`, and maybe an `id`. `name` is the file's name.
    """
    if name.lower().endswith(".parquet"):
        rows = parquet_records(stream, name, ("id", "sentences", FIELD))
    else:
        rows = json_lines(read_lines(stream, name), name)
    first_size = 0
    for line, row in rows:
        where = f"{name}, line {line}"
        sentences = _sentences_of(row, where)
        if not sentences:
            continue
        size = len(row[FIELD][0])
        first_size = first_size or size
        if size != first_size:
            raise UserError(f"{where}: its vectors have {size} entries, and others {first_size}")
        identity = None if row.get("id") is None else str(row["id"])
        yield Passage("sentences", [Line(line, text) for text in sentences], identity)


def _sentences_of(row: Any, where: str) -> list[str]:
    """Return a row's sentences with their vectors attached. `where` names the row in messages."""
    has_sentences = isinstance(row, dict) and isinstance(row.get("sentences"), list)
    if not has_sentences or FIELD not in row:
        raise UserError(f"{where}: expected a list of `sentences`, and their `{FIELD}`")
    try:
        return with_vectors(row["sentences"], row[FIELD])
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
