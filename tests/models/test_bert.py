import json
import shutil

import numpy as np
import pytest
from flax import traverse_util

from boid_jax.errors import UserError
from boid_jax.models.backbones.bert import Bert
from boid_jax.training import pretrained


def assert_matches(reference, name, ids, segments, length):
    """Compare the states of the first `length` tokens. The rest are padding."""
    import torch

    mask = np.arange(len(ids)) < length
    inputs = {"input_ids": ids, "token_type_ids": segments, "attention_mask": mask.astype(int)}
    with torch.no_grad():
        expected = reference.eval()(**{k: torch.tensor(x)[None] for k, x in inputs.items()})
    shape, tokenizer = pretrained.describe_bert(name)
    weights = pretrained.load_bert(name, shape.layers)
    found = Bert(shape, len(tokenizer.vocabulary)).apply(
        {"params": traverse_util.unflatten_dict(weights, sep="/")},
        weights["words"][ids],
        np.arange(len(ids)),
        segments,
        lambda _: np.where(mask, 0.0, -1e9),
    )
    np.testing.assert_allclose(
        found[:length], expected.last_hidden_state[0, :length].numpy(), atol=1e-4, rtol=0
    )


@pytest.mark.reference
def test_a_tiny_bert_matches_transformers(tiny_bert):
    import transformers

    words = len(pretrained.load_tokenizer(str(tiny_bert)).vocabulary)
    reference = transformers.BertModel.from_pretrained(tiny_bert, vocab_size=words)
    ids = np.random.default_rng(0).integers(0, words, 12)
    assert_matches(reference, str(tiny_bert), ids, np.arange(12) // 6, 9)


@pytest.mark.hub
@pytest.mark.reference
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"]
)
def test_bert_matches_transformers(name):
    import transformers

    pair = "Ordering sentences isn't trivial.", "Zoë's decoder reads $x^2$ both ways."
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        *pair, padding="max_length", max_length=40
    )
    shape, tokenizer = pretrained.describe_bert(name)
    first, second = tokenizer.encode(pair)
    ids = [shape.cls_id, *first, shape.sep_id, *second, shape.sep_id]
    assert ids == inputs["input_ids"][: len(ids)]
    padded, segments = np.array(inputs["input_ids"]), np.array(inputs["token_type_ids"])
    assert_matches(transformers.AutoModel.from_pretrained(name), name, padded, segments, len(ids))


def test_missing_or_foreign_models_get_a_clear_error(tiny_bert, tmp_path):
    with pytest.raises(UserError, match="no such file or folder"):
        pretrained.describe_bert(str(tmp_path / "absent"))
    with pytest.raises(UserError, match="has no config.json"):
        pretrained.describe_bert(str(tmp_path))
    with pytest.raises(UserError, match="not a whole BERT"):
        pretrained.load_bert(str(tiny_bert), layers=3)
    other = shutil.copytree(tiny_bert, tmp_path / "other")
    (other / "config.json").write_text(json.dumps({"model_type": "roberta"}))
    with pytest.raises(UserError, match="architecture is 'roberta'"):
        pretrained.describe_bert(str(other))


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "word2vec"])
def test_word_vectors_from_a_text_file(header, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}Cat 9 9\ncat 1 2 \nnew york 5 6\nDog 3 4\n")
    found = pretrained.load_word_vectors(str(path), ["[PAD]", "[UNK]", "dog", "cat", "eel"], 2)
    assert {index: vector.tolist() for index, vector in found.items()} == {2: [3, 4], 3: [1, 2]}
    with pytest.raises(UserError, match="have 2 entries"):
        pretrained.load_word_vectors(str(path), ["cat"], 3)
    path.write_text("cat 1 2\ndog 3\n")
    with pytest.raises(UserError, match="line 2: expected a word and 2 numbers"):
        pretrained.load_word_vectors(str(path), ["cat"], 2)


def test_word_vectors_from_an_embedding_table(tiny_bert):
    words, table = (
        ["[PAD]", "[UNK]", "cat", "zebra", "dog"],
        pretrained.load_bert(str(tiny_bert), 0)["words"],
    )
    found = pretrained.load_word_vectors(str(tiny_bert), words, 16)
    assert set(found) == {2, 4}
    np.testing.assert_array_equal(
        found[2], table[pretrained.load_tokenizer(str(tiny_bert)).vocabulary.index("cat")]
    )
    assert pretrained.load_word_vectors(str(tiny_bert), words, 5)[2].shape == (5,)
