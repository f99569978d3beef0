"""Sentences that bring their own vectors, from any embedding model.

An `EmbeddedSentence` is a `str` that also has a vector, so it goes wherever a sentence's text goes.

`VectorTokenizer` makes one token of each entry of that vector: the float32's bits, read as an
int32. The `vectors` encoder reads the bits as floats again. So batches hold vectors just as they
hold text.
"""

import json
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


class EmbeddedSentence(str):
    """A sentence's text, which prints and compares as any string does, and its `vector`."""

    vector: Float[np.ndarray, " size"]


def with_vectors(sentences: Sequence[str], vectors: ArrayLike) -> list[str]:
    """Make the paragraph that a model with the `vectors` encoder takes.

    Args:
        sentences: The paragraph's text.
        vectors: A vector for each sentence, `[n, size]`.

    Returns:
        A string for each sentence, which has its text and carries its vector. A string that is
        derived from it, as by `strip` or by way of JSON, has no vector.

    Raises:
        ValueError: Unless there is one vector of finite numbers for each sentence, all of one size.
    """
    if isinstance(sentences, str) or not all(isinstance(text, str) for text in sentences):
        raise UserError("the sentences must be a list of strings")
    try:
        table = np.array(vectors, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise UserError("the vectors must be lists of numbers, all of one size") from None
    has_a_vector_each = table.ndim == 2 and len(table) == len(sentences) and table.size > 0
    if len(sentences) > 0 and not has_a_vector_each:
        raise UserError(f"there are {len(sentences)} sentences, and vectors of shape {table.shape}")
    if not np.isfinite(table).all():
        raise UserError("a vector holds a number that is missing, NaN or infinite")
    embedded: list[str] = []
    for index, text in enumerate(sentences):
        sentence = EmbeddedSentence(text)
        sentence.vector = table[index]
        embedded.append(sentence)
    return embedded


def vectors_of(sentences: Sequence[str]) -> list[Float[np.ndarray, " size"]]:
    """Return the vectors that `with_vectors` gave some sentences. Plain text has none."""
    return [sentence.vector for sentence in sentences if isinstance(sentence, EmbeddedSentence)]


class VectorTokenizer:
    """Turns what `with_vectors` made into the bits of its vectors, and refuses plain text."""

    unknown = 1

    def __init__(self, size: int) -> None:
        """Expect vectors of `size` entries. The vocabulary exists only to fit `Tokenizer`."""
        self.size = size
        self.vocabulary = ["[PAD]", "[UNK]"]

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return each sentence's vector as tokens: the bits of each float32, read as an int32."""
        return [self._bits(sentence) for sentence in sentences]

    def _bits(self, sentence: str) -> list[int]:
        """Return a sentence's vector, with each float32's bits read as an int32."""
        if not isinstance(sentence, EmbeddedSentence):
            raise UserError(
                "this model reads sentence vectors, and no plain text; in Python, pass it "
                "boid_jax.text.vectors.with_vectors(sentences, vectors)"
            )
        bits = sentence.vector.view(np.int32)
        if len(bits) != self.size:
            raise UserError(
                f"a vector has {len(bits)} entries, and model.embedding_size is {self.size}"
            )
        return bits.tolist()

    def to_json(self) -> str:
        return json.dumps({FIELD: self.size})


def read_passages(stream: IO[bytes], name: str) -> Iterator[Passage]:
    """Yield a paragraph of `EmbeddedSentence`s for each row of JSON Lines or Parquet.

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
    """Return a row's sentences that are not blank, with their vectors. `where` names the row."""
    has_sentences = isinstance(row, dict) and isinstance(row.get("sentences"), list)
    if not has_sentences or FIELD not in row:
        raise UserError(f"{where}: expected a list of `sentences`, and their `{FIELD}`")
    try:
        sentences = with_vectors(row["sentences"], row[FIELD])
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
    return [sentence for sentence in sentences if sentence.strip()]
