import json
import shutil

import numpy as np
import pytest
from flax import traverse_util

from boid_jax.errors import UserError
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.bert import Bert
from boid_jax.persistence import pretrained

SIZES = {"num_hidden_layers": 3, "num_attention_heads": 2, "hidden_size": 16}
TINY = {
    "bert": {"intermediate_size": 24},
    "albert": {"intermediate_size": 24, "embedding_size": 6},
    "roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "xlm-roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "distilbert": {"hidden_dim": 24},
    "mpnet": {"intermediate_size": 24},
}


def ours(name, ids, segments, real):
    shape, _ = pretrained.describe_bert(name)
    weights = pretrained.load_bert(name, shape.layers)
    return Bert(shape, len(weights["words"])).apply(
        {"params": traverse_util.unflatten_dict(weights, sep="/")},
        weights["words"][ids],
        np.arange(len(ids)),
        segments,
        lambda _: np.where(real, 0.0, -1e9),
    )[real]


def random_model(family, folder, tiny_bert):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=29, **SIZES, **TINY[family])
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    shutil.copy(tiny_bert / "tokenizer.json", folder)
    return model


@pytest.mark.reference
@pytest.mark.parametrize("family", TINY)
def test_each_family_matches_transformers(family, tiny_bert, tmp_path):
    import torch

    model = random_model(family, tmp_path, tiny_bert)
    ids, real = np.random.default_rng(0).integers(4, 29, 150), np.arange(150) < 140
    segments = (np.arange(150) > 60) * (family in ("bert", "albert")) * 1
    given = {"input_ids": ids, "attention_mask": real * 1}
    given |= {"token_type_ids": segments} if segments.any() else {}
    expected = model(**{k: torch.tensor(v)[None] for k, v in given.items()}).last_hidden_state[0]
    found = ours(str(tmp_path), ids, segments, real)
    np.testing.assert_allclose(found, expected[real], atol=1e-4, rtol=0)


@pytest.mark.reference
def test_pairs_that_share_a_row_are_read_as_transformers_reads_each(tiny_bert, tmp_path):
    import torch

    model, rng = random_model("albert", tmp_path, tiny_bert), np.random.default_rng(0)
    shape, _ = pretrained.describe_bert(str(tmp_path))
    params = traverse_util.unflatten_dict(pretrained.load_bert(str(tmp_path), 3), sep="/")
    pairs = [tuple(rng.integers(4, 29, rng.integers(1, 9)) for _ in "ab") for _ in range(5)]
    rows, places = cross_encoder.pack(pairs, shape)
    row = cross_encoder.PackedRow(*(x[0] for x in rows))
    found = Bert(shape, 29).apply({"params": params}, row, method=cross_encoder.pair_features)
    for (a, b), place in zip(pairs, places, strict=True):
        ids = torch.tensor([[shape.cls_id, *a, shape.sep_id, *b, shape.sep_id]])
        segments = (torch.arange(ids.shape[1]) > len(a) + 1).long()[None]
        read = model(ids, token_type_ids=segments, output_hidden_states=True)
        below = read.hidden_states[-2][0]
        first, second = below[1 : len(a) + 1], below[len(a) + 2 : -1]
        views = [read.pooler_output[0], read.last_hidden_state[0, 0], first.mean(0), second.mean(0)]
        np.testing.assert_allclose(
            found[place], torch.cat([*views, first[0], second[0]]), atol=1e-4
        )


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "albert/albert-base-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilbert-base-uncased",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_published_models_and_their_tokenizers_match_transformers(name):
    transformers = pytest.importorskip("transformers")
    text = "Ordering sentences isn't trivial: Zoë's decoder reads $x^2$ both ways."
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        text, padding="max_length", max_length=40, return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(name).eval()(**inputs).last_hidden_state[0]
    ids, real = inputs["input_ids"][0].numpy(), inputs["attention_mask"][0].numpy() > 0
    shape, tokenizer = pretrained.describe_bert(name)
    assert [shape.cls_id, *tokenizer.encode([text])[0], shape.sep_id] == ids[real].tolist()
    found = ours(name, ids, np.zeros(40, int), real)
    np.testing.assert_allclose(found, expected.detach()[real], atol=1e-4, rtol=0)


def test_missing_or_foreign_models_get_a_clear_error(tiny_bert, tmp_path):
    with pytest.raises(UserError, match="no such file or folder"):
        pretrained.describe_bert(str(tmp_path / "absent"))
    with pytest.raises(UserError, match="has no config.json"):
        pretrained.describe_bert(str(tmp_path))
    with pytest.raises(UserError, match="not a whole BERT"):
        pretrained.load_bert(str(tiny_bert), layers=3)
    other = shutil.copytree(tiny_bert, tmp_path / "other")
    for config, cause in [
        ({"model_type": "gpt2"}, "architecture is 'gpt2'"),
        ({"model_type": "albert", "num_hidden_groups": 2}, "num_hidden_groups is 2"),
    ]:
        (other / "config.json").write_text(json.dumps(config))
        with pytest.raises(UserError, match=cause):
            pretrained.describe_bert(str(other))
