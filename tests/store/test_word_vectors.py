import numpy as np
import pytest

from boid_jax.errors import UserError
from boid_jax.store import bert_files, pretrained
from boid_jax.store.pretrained import find
from boid_jax.store.word_vectors import load_word_vectors


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "word2vec"])
def test_word_vectors_from_a_text_file(header, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}Cat 9 9\ncat 1 2 \nnew york 5 6\nDog 3 4\n")
    found = load_word_vectors(str(path), ["[PAD]", "[UNK]", "dog", "cat", "eel"], 2)
    assert {index: vector.tolist() for index, vector in found.items()} == {2: [3, 4], 3: [1, 2]}
    with pytest.raises(UserError, match="have 2 entries"):
        load_word_vectors(str(path), ["cat"], 3)
    path.write_text("cat 1 2\ndog 3\n")
    with pytest.raises(UserError, match="line 2: expected a word and 2 numbers"):
        load_word_vectors(str(path), ["cat"], 2)


def test_a_word_that_is_cut_within_a_character_costs_no_other_its_vector(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_bytes("café 1 2\n".encode() + "ёж".encode()[:3] + " 5 6\nдом 3 4\n".encode())
    found = load_word_vectors(str(path), ["café", "дом", "ё"], 2)
    assert {index: vector.tolist() for index, vector in found.items()} == {0: [1, 2], 1: [3, 4]}


def test_word_vectors_from_an_embedding_table(tiny_bert):
    words, table = (
        ["[PAD]", "[UNK]", "cat", "zebra", "dog"],
        bert_files.load_bert(find(str(tiny_bert)), 0)["words"],
    )
    found = load_word_vectors(str(tiny_bert), words, 16)
    assert set(found) == {2, 4}
    np.testing.assert_array_equal(
        found[2], table[pretrained.load_tokenizer(find(str(tiny_bert))).vocabulary.index("cat")]
    )
    assert load_word_vectors(str(tiny_bert), words, 5)[2].shape == (5,)
