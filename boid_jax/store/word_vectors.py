"""Pretrained word vectors, from a text file or from a model's embedding table."""

import os
import re

import numpy as np
from jaxtyping import Float

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.store.pretrained import find, load_tensors, load_tokenizer
from boid_jax.text.lines import Text


def load_word_vectors(
    source: str, vocabulary: list[str], size: int
) -> dict[int, Float[np.ndarray, " size"]]:
    """Vectors by word id, from a GloVe or word2vec text file or from a model's embedding table.

    Wider vectors are reduced to `size` by PCA.
    """
    path = files.resolve(source)
    found = (
        _from_text(path, vocabulary)
        if path.exists() and not path.is_dir()
        else _from_table(source, vocabulary)
    )
    if not found:
        raise UserError(f"{source}: it has a vector for none of the corpus's words")
    vectors = np.stack(list(found.values()))
    if vectors.shape[1] < size:
        raise UserError(
            f"{source}: its vectors have {vectors.shape[1]} entries; set "
            "model.embedding_size to that"
        )
    if vectors.shape[1] > size:
        vectors -= vectors.mean(0)
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -size:]
        vectors *= 0.3 / max(vectors.std(), 1e-12)
    return dict(zip(found, vectors, strict=True))


def _from_text(path: os.PathLike[str], vocabulary: list[str]) -> dict[int, np.ndarray]:
    ids, found, width = {word: index for index, word in enumerate(vocabulary)}, {}, 0
    with files.resolve(path).open("rb") as stream:
        # word2vec cuts a long word at a number of bytes, even within a character.
        for number, text in Text(stream, str(path)).lines(lenient=True):
            fields = text.rstrip().split(" ")
            if not text.strip() or (number == 1 and len(fields) == 2 and "".join(fields).isdigit()):
                continue  # word2vec's header
            width = width or len(fields) - 1
            word = " ".join(fields[:-width])
            try:
                if not word:
                    raise ValueError
                index = ids.get(word.lower())
                if index is not None and (word.islower() or index not in found):
                    found[index] = np.array(fields[-width:], np.float32)
            except ValueError as error:
                raise UserError(
                    f"{path}, line {number}: expected a word and {width or 'some'} numbers"
                ) from error
    return found


def _from_table(model: str, vocabulary: list[str]) -> dict[int, np.ndarray]:
    """A word's vector is the mean of its pieces'."""
    source = find(model)
    tables = [
        t
        for name, t in load_tensors(source).items()
        if re.search(r"(word_embeddings|wte|embed_tokens)\.weight$", name)
    ]
    if not tables:
        raise UserError(f"{model}: found no table of word embeddings in it")
    tokenizer = load_tokenizer(source)
    # A byte-level vocabulary spells a whole word with the space before it.
    pieces = enumerate(tokenizer.encode([f" {word}" for word in vocabulary]))
    return {
        index: tables[0][ids].mean(0)
        for index, ids in pieces
        if index > 1 and tokenizer.unknown not in ids
    }
