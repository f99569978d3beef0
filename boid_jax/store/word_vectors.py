"""Pretrained word vectors, from a text file or from a model's embedding table."""

import os
import re

import numpy as np
from jaxtyping import Float

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.store.pretrained import find, load_tensors, load_tokenizer
from boid_jax.text.lines import Text

_EMBEDDING_TABLE = re.compile(r"(word_embeddings|wte|embed_tokens)\.weight$")
_REDUCED_SPREAD = 0.3  # the standard deviation of the entries of vectors that PCA has reduced
_FIRST_WORD_ID = 2  # A learned vocabulary starts with the padding and the unknown word.


def load_word_vectors(
    source: str, vocabulary: list[str], size: int
) -> dict[int, Float[np.ndarray, " size"]]:
    """Return a pretrained vector for each word of a vocabulary that has one, by the word's id.

    Args:
        source: A GloVe or word2vec text file, or a pretrained model with a table of embeddings.
        vocabulary: The words, in the order of their ids.
        size: The width of the result. Wider vectors are reduced by PCA.

    Raises:
        UserError: If no word has a vector, or the vectors are narrower than `size`.
    """
    path = files.resolve(source)
    if path.exists() and not path.is_dir():
        found = _from_text(path, vocabulary)
    else:
        found = _from_table(source, vocabulary)
    if not found:
        raise UserError(f"{source}: it has a vector for none of the corpus's words")

    vectors = np.stack(list(found.values()))
    width = vectors.shape[1]
    if width < size:
        raise UserError(
            f"{source}: its vectors have {width} entries; set model.embedding_size to that"
        )
    if width > size:
        vectors = _reduce(vectors, size)
    return dict(zip(found, vectors, strict=True))


def _reduce(
    vectors: Float[np.ndarray, "words width"], size: int
) -> Float[np.ndarray, "words size"]:
    """Project vectors on their `size` principal components, and scale them to a fixed spread."""
    centred = vectors - vectors.mean(0)
    _, components = np.linalg.eigh(centred.T @ centred)  # in ascending order of variance
    reduced = centred @ components[:, -size:]
    reduced *= _REDUCED_SPREAD / max(reduced.std(), 1e-12)
    return reduced


def _from_text(path: os.PathLike[str], vocabulary: list[str]) -> dict[int, np.ndarray]:
    """Read the vocabulary's vectors from a file in which each line has a word and its numbers.

    The vocabulary is in lower case. A word takes the vector of another spelling, such as "Paris",
    only if the file has none in lower case.
    """
    ids = {word: index for index, word in enumerate(vocabulary)}
    found: dict[int, np.ndarray] = {}
    # The first line's vector sets the width. Later lines cannot, since a word may hold spaces.
    width = 0

    def malformed(line_number: int) -> UserError:
        count = width or "some"
        return UserError(f"{path}, line {line_number}: expected a word and {count} numbers")

    with files.resolve(path).open("rb") as stream:
        # Decoding is lenient because word2vec may cut a long word in the middle of a character.
        for line_number, text in Text(stream, str(path)).lines(lenient=True):
            fields = text.rstrip().split(" ")
            is_two_integers = len(fields) == 2 and "".join(fields).isdigit()
            is_word2vec_header = line_number == 1 and is_two_integers
            if is_word2vec_header or not text.strip():
                continue
            if not width:
                width = len(fields) - 1
            word = " ".join(fields[:-width])
            if not word:
                raise malformed(line_number)
            index = ids.get(word.lower())
            if index is None:
                continue
            if word.islower() or index not in found:
                try:
                    found[index] = np.array(fields[-width:], np.float32)
                except ValueError as error:
                    raise malformed(line_number) from error
    return found


def _from_table(model: str, vocabulary: list[str]) -> dict[int, np.ndarray]:
    """Return for each word the mean of its pieces' embeddings in a pretrained model.

    A word with a piece that the model does not know gets no vector.
    """
    repository = find(model)
    tensors = load_tensors(repository)
    tables = [tensor for name, tensor in tensors.items() if _EMBEDDING_TABLE.search(name)]
    if not tables:
        raise UserError(f"{model}: found no table of word embeddings in it")
    tokenizer = load_tokenizer(repository)
    # Byte-level BPE takes a word for a whole word only if a space comes before it.
    pieces_by_word = tokenizer.encode([f" {word}" for word in vocabulary])
    return {
        index: tables[0][pieces].mean(0)
        for index, pieces in enumerate(pieces_by_word)
        if index >= _FIRST_WORD_ID and tokenizer.unknown not in pieces
    }
