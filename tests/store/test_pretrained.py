import json
import re
import shutil

import numpy as np
import pytest
from flax import traverse_util

from boid_jax.config import make_config
from boid_jax.errors import UserError
from boid_jax.experiment import start
from boid_jax.experiment.workdir import environment
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.bert import Bert
from boid_jax.store import bert_files, pretrained
from boid_jax.store.pretrained import find

SIZES = {"num_hidden_layers": 3, "num_attention_heads": 2, "hidden_size": 16}
TINY = {
    "bert": {"intermediate_size": 24},
    "albert": {"intermediate_size": 24, "embedding_size": 6},
    "roberta": {"intermediate_size": 24, "type_vocab_size": 1, "pad_token_id": 3},
    "xlm-roberta": {"intermediate_size": 24, "type_vocab_size": 1},
    "distilbert": {"hidden_dim": 24},
    "mpnet": {"intermediate_size": 24},
}


def ours(name, ids, segments, real):
    shape, _ = bert_files.describe_bert(find(name))
    weights = bert_files.load_bert(find(name), shape.layers)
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
    shape, _ = bert_files.describe_bert(find(str(tmp_path)))
    params = traverse_util.unflatten_dict(bert_files.load_bert(find(str(tmp_path)), 3), sep="/")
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
    shape, tokenizer = bert_files.describe_bert(find(name))
    assert [shape.cls_id, *tokenizer.encode([text])[0], shape.sep_id] == ids[real].tolist()
    found = ours(name, ids, np.zeros(40, int), real)
    np.testing.assert_allclose(found, expected.detach()[real], atol=1e-4, rtol=0)


def test_missing_or_foreign_models_get_a_clear_error(tiny_bert, tmp_path):
    with pytest.raises(UserError, match="no such file or folder"):
        bert_files.describe_bert(find(str(tmp_path / "absent")))
    with pytest.raises(UserError, match="has no config.json"):
        bert_files.describe_bert(find(str(tmp_path)))
    with pytest.raises(UserError, match="not a whole BERT"):
        bert_files.load_bert(find(str(tiny_bert)), layers=3)
    other = shutil.copytree(tiny_bert, tmp_path / "other")
    for config, cause in [
        ({"model_type": "gpt2"}, "architecture is 'gpt2'"),
        ({"model_type": "albert", "num_hidden_groups": 2}, "num_hidden_groups is 2"),
    ]:
        (other / "config.json").write_text(json.dumps(config))
        with pytest.raises(UserError, match=cause):
            bert_files.describe_bert(find(str(other)))


def edited(tiny_bert, folder, name, change):
    path = shutil.copytree(tiny_bert, folder) / name
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    return find(str(folder))


@pytest.mark.reference
@pytest.mark.parametrize("family", TINY)
def test_a_key_that_the_config_lacks_has_transformers_default(family, tiny_bert, tmp_path):
    import transformers

    whole = transformers.AutoConfig.for_model(family).to_dict()
    bare = edited(tiny_bert, tmp_path / "bare", "config.json", lambda _: {"model_type": family})
    full = edited(tiny_bert, tmp_path / "full", "config.json", lambda _: whole)
    assert bert_files.describe_bert(bare)[0] == bert_files.describe_bert(full)[0]


def test_added_words_keep_their_ids_and_special_tokens_stay_text(tiny_bert, tmp_path):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [(3, "[SEP]", True), (29, "[NEW]", True), (30, "catdog", False)]
    added = [{"id": i, "content": text, "special": s, **flags} for i, text, s in added]
    source = edited(
        tiny_bert, tmp_path / "a", "tokenizer.json", lambda x: x | {"added_tokens": added}
    )
    tokenizer = pretrained.load_tokenizer(source)
    for each in (tokenizer, type(tokenizer)(json.loads(tokenizer.to_json()))):
        assert each.encode(["catdog [SEP] [NEW]"]) == [[30, *[each.unknown] * 6]]
        assert len(each.vocabulary) == 31
    assert pretrained.load_tokenizer(source._replace(loader=1)).encode(["catdog"]) == [[1]]


def test_robertas_pairs_have_two_separators_unless_a_run_began_with_one(tiny_bert, tmp_path):
    def respell(tokenizer):
        return json.loads(json.dumps(tokenizer).replace("[CLS]", "<s>").replace("[SEP]", "</s>"))

    source = edited(tiny_bert, tmp_path / "a", "tokenizer.json", respell)
    config = make_config("custom", "general")
    config.model.pretrained = source.name
    for record, expected in ((None, [2, 7, 3, 3, 8, 3]), ({"versions": {}}, [2, 7, 3, 8, 3, 0])):
        shape = start.find_initialisation(config, record).spec.bert
        assert cross_encoder.pack_row([([7], [8])], shape).tokens[:6].tolist() == expected


def test_a_hub_model_is_pinned_to_one_commit(tiny_bert, tmp_path, monkeypatch):
    """The hub is a cache folder here, and nothing may be downloaded."""
    import huggingface_hub.constants

    repository, (old, new) = tmp_path / "models--lab--tiny", ("a" * 40, "b" * 40)
    (repository / "refs").mkdir(parents=True)
    for name, commit, layers in (("v1", old, 1), ("main", new, 2)):
        (repository / "refs" / name).write_text(commit)
        change = {"num_hidden_layers": layers}
        edited(
            tiny_bert, repository / "snapshots" / commit, "config.json", lambda x, c=change: x | c
        )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("download")
    )
    assert [find(name).revision for name in ("lab/tiny", "lab/tiny@v1")] == [new, old]
    config = make_config("custom", "general")
    config.model.pretrained = "lab/tiny"
    resumed = start.find_initialisation(config, {"versions": {"pretrained": old, "loader": 2}})
    assert (resumed.spec.bert.layers, resumed.repository.revision) == (1, old)
    assert re.fullmatch(r"([0-9a-f]{40}(-dirty)?)?", environment()["versions"]["commit"])
