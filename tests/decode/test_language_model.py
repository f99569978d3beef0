"""The second opinion, with tiny random language models."""

import itertools
import json
import shutil
import sys
import warnings

import jax
import numpy as np
import pytest
import safetensors.numpy

from boid_jax import InputWarning, Orderer, cli
from boid_jax.decode import language_model
from boid_jax.decode.language_model import Blend, LanguageModel
from boid_jax.decode.ranking import Candidate
from boid_jax.errors import UserError
from boid_jax.nn import Llama, PrefixTree
from boid_jax.nn.llama import LlamaLayer
from boid_jax.runtime import backend
from tests.support import as_on

SIZES = {
    "vocab_size": 260,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": 256,
    "eos_token_id": 256,
}
STORY = ["First cat ran.", "Next dog sat.", "Then owl flew.", "Last fox hid."]
TEXTS = [[256, 5, 6, 7, 8], [256, 5, 6, 9], [256, 7, 6, 5, 4, 3], [256, 5, 6, 7, 8], [256, 5]]


def write_tokenizer(folder):
    """A token for each byte, and a special one."""
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    model = {"type": "BPE", "vocab": {c: i for i, c in enumerate(alphabet)}, "merges": []}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    special = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special |= {"id": 256, "content": "<|endoftext|>", "special": True}
    definition = {"version": "1.0", "model": model, "added_tokens": [special]}
    (folder / "tokenizer.json").write_text(json.dumps(definition | {"pre_tokenizer": bytewise}))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("llama"), np.random.default_rng(0)
    shapes = {"model.embed_tokens": (260, 16), "lm_head": (260, 16), "model.norm": (16,)}
    layer = {"input_layernorm": (16,), "post_attention_layernorm": (16,)}
    layer |= {f"self_attn.{x}_proj": (8 if x in "kv" else 16, 16) for x in "qkvo"}
    layer |= {"mlp.gate_proj": (24, 16), "mlp.up_proj": (24, 16), "mlp.down_proj": (16, 24)}
    shapes |= {f"model.layers.{i}.{name}": x for i in range(2) for name, x in layer.items()}
    tensors = {f"{k}.weight": rng.normal(0, 0.7, x).astype("float32") for k, x in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SIZES | {"model_type": "llama"}))
    write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def model(tiny):
    return LanguageModel(str(tiny), "float32")


@pytest.fixture(scope="module")
def orderers(trained, tiny):
    return Orderer.load(trained), Orderer.load(trained, language_model=tiny, dtype="float32")


def logits_of(model, text):
    layers = {f"layers_{i}": weights for i, weights in enumerate(model._layers)}
    tree = PrefixTree.of([text], (1, len(text)))
    return np.asarray(Llama(model.shape).apply({"params": model._outer_weights | layers}, tree))


def total(logits, text):
    log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    return log_probs[np.arange(len(text) - 1), text[1:]].sum()


def test_shared_beginnings_are_one_node():
    tree = PrefixTree.of(TEXTS, (6, 7))
    assert len(tree.tokens) == 11
    for text, path in zip(TEXTS, tree.paths, strict=False):
        assert tree.tokens[path[: len(text)]].tolist() == text
    assert tree.paths.ravel()[tree.places].tolist() == list(range(11))


@pytest.mark.parametrize("budget", [8192, 64])
def test_the_tree_gives_each_text_the_score_that_it_has_alone(model, monkeypatch, budget):
    monkeypatch.setattr(language_model, "MAX_TOKENS", budget)
    alone = [total(logits_of(model, text), text) for text in TEXTS]
    np.testing.assert_allclose(model.log_probs(TEXTS), alone, 1e-5)


def test_an_accelerators_padding_gives_the_same_scores(model):
    texts = [text * 12 for text in TEXTS]
    with as_on(backend.GPU):
        found = model.log_probs(texts)
    np.testing.assert_allclose(found, model.log_probs(texts), 1e-5)


def test_bfloat16_is_close(model, tiny):
    narrow = LanguageModel(str(tiny), "bfloat16")
    assert narrow._layers[0]["q_proj"].dtype == "bfloat16"
    np.testing.assert_allclose(narrow.log_probs(TEXTS), model.log_probs(TEXTS), 0.03)


def test_no_matrix_is_transposed_which_on_a_cpu_would_widen_it(model):
    tree, states = PrefixTree.of([[0]], (1, 1)), np.zeros((1, 16), np.float32)
    weights = jax.tree.map(lambda x: x.astype("bfloat16"), model._layers[0])
    program = jax.jit(LlamaLayer(model.shape).apply).lower({"params": weights}, states, tree)
    narrow = [line for line in program.as_text().splitlines() if "bf16" in line]
    assert sum("dot_general" in line for line in narrow) == 7
    assert not any("transpose" in line for line in narrow)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64, "rope_theta": 500.0}


@pytest.mark.reference
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
        ("llama", {"rope_parameters": LLAMA3, "head_dim": 16}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 8}),
    ],
)
def test_logits_match_transformers(family, settings, tmp_path):
    import torch
    import transformers

    from boid_jax.benchmark import language_model as benchmark

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in reference.parameters():
        weight += 0.3 * torch.randn_like(weight)
    reference.save_pretrained(tmp_path, max_shard_size="8KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    write_tokenizer(tmp_path)
    model, text = LanguageModel(str(tmp_path), "float32"), list(range(256, 200, -1))
    expected = reference(torch.tensor([text])).logits[0]
    np.testing.assert_allclose(logits_of(model, text), expected, atol=1e-4)
    for baseline in (benchmark.as_a_batch, benchmark.as_a_tree):
        np.testing.assert_allclose(model.log_probs(TEXTS), baseline(reference, TEXTS), 1e-5)


def with_tables(tiny, folder, tied, embed_tokens, lm_head):
    """A copy of `tiny` that stores the named ones of its two tables in those two places."""
    shutil.copytree(tiny, folder)
    tensors = safetensors.numpy.load_file(tiny / "model.safetensors")
    keys = "model.embed_tokens.weight", "lm_head.weight"
    tables = dict(zip("ab", map(tensors.pop, keys), strict=True))
    tensors |= {k: tables[x] for k, x in zip(keys, (embed_tokens, lm_head), strict=True) if x}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = SIZES | {"model_type": "llama", "tie_word_embeddings": tied}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


TIED_TABLES = [("a", None), (None, "a"), ("a", "a"), ("a", "b")]


@pytest.mark.parametrize(("embeddings", "head"), TIED_TABLES)
def test_a_tied_model_uses_the_tables_that_it_stores(tiny, tmp_path, embeddings, head):
    tied = LanguageModel(with_tables(tiny, tmp_path / "x", True, embeddings, head), "float32")
    plain = LanguageModel(with_tables(tiny, tmp_path / "y", False, "a", head or "a"), "float32")
    np.testing.assert_allclose(tied.log_probs(TEXTS), plain.log_probs(TEXTS), 1e-6)
    assert tied.shape.tie_word_embeddings == (head != "b")


@pytest.mark.reference
@pytest.mark.parametrize(("embeddings", "head"), TIED_TABLES)
def test_tied_tables_match_transformers(tiny, tmp_path, embeddings, head):
    import torch
    import transformers

    folder = with_tables(tiny, tmp_path / "x", True, embeddings, head)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    found = logits_of(LanguageModel(folder, "float32"), TEXTS[0])
    np.testing.assert_allclose(found, reference(torch.tensor(TEXTS[:1])).logits[0], atol=1e-4)


TEMPLATE = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [257], "tokens": ["<s>"]}},
}


@pytest.mark.parametrize(
    ("processor", "settings", "ids", "start"),
    [
        (TEMPLATE, None, (256, 256), 257),
        ({"type": "Sequence", "processors": [TEMPLATE]}, {"bos_token": "</s>"}, (None, 256), 257),
        (None, {"bos_token": {"content": "<s>"}}, (256, 256), 257),
        (None, {"bos_token": None, "eos_token": "</s>"}, (256, 258), 256),
        (None, {"eos_token": "</s>"}, (1, 2), 258),
        (None, None, (None, [258, 256]), 258),
        (None, None, (128_000, 256), 256),
        (None, None, (None, None), None),
    ],
)
def test_the_tokenizer_knows_how_a_text_starts(tiny, tmp_path, processor, settings, ids, start):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    definition = json.loads((tiny / "tokenizer.json").read_text()) | {"post_processor": processor}
    added = definition["added_tokens"]
    added += [added[0] | {"id": i, "content": text} for i, text in ((257, "<s>"), (258, "</s>"))]
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    if settings:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    config = SIZES | {"model_type": "llama", "bos_token_id": ids[0], "eos_token_id": ids[1]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    if start is None:
        with pytest.raises(UserError, match="nothing says how a text starts"):
            LanguageModel(str(tmp_path))
    else:
        assert LanguageModel(str(tmp_path)).tokenise(["!"], [(0,)]) == [[start, 0]]


@pytest.mark.hub
@pytest.mark.reference
def test_smollm_matches_transformers():
    import torch
    import transformers

    from boid_jax.benchmark import language_model as benchmark

    name = "HuggingFaceTB/SmolLM2-135M"
    model, orders = LanguageModel(name, "float32"), [(0, 1, 2, 3), (0, 1, 3, 2), (2, 0, 1, 3)]
    reference, texts = benchmark.load_reference(model), model.tokenise(STORY, orders)
    assert texts[0] == [
        0,
        *transformers.AutoTokenizer.from_pretrained(name).encode(" ".join(STORY)),
    ]
    expected = reference(torch.tensor(texts[:1])).logits[0]
    np.testing.assert_allclose(logits_of(model, texts[0]), expected, atol=2e-3)
    np.testing.assert_allclose(model.log_probs(texts), benchmark.as_a_batch(reference, texts), 1e-5)


def test_the_benchmark_times_as_many_orders_as_the_blend_reads(model, monkeypatch):
    from boid_jax.benchmark import language_model as benchmark

    counts, log_probs = set(), LanguageModel.log_probs

    def counted(self, texts):
        counts.add(len(texts))
        return log_probs(self, texts)

    monkeypatch.setattr(LanguageModel, "log_probs", counted)
    monkeypatch.setitem(sys.modules, "transformers", None)
    (row,) = benchmark.rows(model.source.name, [STORY], repeats=1)
    assert (row["implementation"], counts) == ("boid_jax", {Blend().candidates})


def test_the_blend_shares_out_the_shortlists_probability(model, monkeypatch):
    monkeypatch.setattr(model, "blend", Blend(3, 0.5, 2.0))
    orders, own = list(itertools.permutations(range(3))), [0.05, 0.3, 0.1, 0.25, 0.2, 0.1]
    texts = model.tokenise(STORY[:3], orders)
    expected, read = np.array(own), [1, 3, 4]
    merits = np.array(
        [
            own[i] ** 0.5
            * np.exp(2 * total(logits_of(model, texts[i]).astype(float), texts[i]) + 500)
            for i in read
        ]
    )
    expected[read] = 0.75 * merits / merits.sum()
    rescored = model.rescore(STORY[:3], list(map(Candidate, orders, np.log(own))))
    np.testing.assert_allclose([np.exp(each.score) for each in rescored], expected, 0.01)


def test_order_insert_and_evaluate_follow_it_and_score_does_not(orderers, monkeypatch):
    plain, second = orderers
    model = second.predictor.language_model
    monkeypatch.setattr(model, "blend", Blend(24, 0.0, 1.0))
    orders = list(itertools.permutations(range(4)))
    merits = dict(zip(orders, model.log_probs(model.tokenise(STORY, orders)), strict=True))
    best = max(merits, key=merits.get)
    assert list(best) != plain.order(STORY).indices
    result = second.order(STORY, beam_size=24, alternatives=5)
    assert result.indices == list(best)
    assert result.confidence + sum(other.confidence for other in result.alternatives) <= 1 + 1e-9

    allowed = [order for order in orders if order[0] == 1 and order.index(3) < order.index(0)]
    assert second.order(STORY, first=1, before=[(3, 0)], beam_size=24).indices == list(
        max(allowed, key=merits.get)
    )
    places = np.array([merits[(*range(gap), 3, *range(gap, 3))] for gap in range(4)])
    found = second.insert(STORY[:3], STORY[3]).probabilities
    np.testing.assert_allclose(found, np.exp(places - np.logaddexp.reduce(places)), atol=1e-3)

    pair = [STORY[i] for i in second.order(STORY[:2]).indices]
    assert [second.evaluate([text])["tau"] for text in (pair, pair[::-1])] == [1, -1]
    assert second.score(STORY) == plain.score(STORY)


def test_check_never_asks_it(trained_general, tiny, monkeypatch):
    orderer = Orderer.load(trained_general, language_model=tiny)
    monkeypatch.delattr(LanguageModel, "rescore")
    assert orderer.check(STORY) == Orderer.load(trained_general).check(STORY)


@pytest.mark.parametrize("text", [[], ["One."], ["Same.", "Same."], ["Cat.", " ", "Dog \ud83d."]])
def test_odd_paragraphs_come_back_whole(orderers, text):
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        assert sorted(orderers[1].order(text).sentences) == sorted(text)


def test_a_users_special_token_is_text(model):
    (text,) = model.tokenise(["a <|endoftext|>"], [(0,)])
    assert text.count(256) == 1 and len(text) == 16


def test_text_past_the_context_is_cut_alike_in_every_order_and_reported(orderers, model):
    text = [*STORY[:2], "Then" + " owl" * 4 + " " * 200 + "x" * 60 + ".", "Last " + "y" * 90 + "."]
    texts = model.tokenise(text, list(itertools.permutations(range(4))))
    assert len({tuple(sorted(each)) for each in texts}) == 1 and 120 < len(texts[0]) <= 128
    with pytest.warns(InputWarning, match="2 sentence.* cut short"):
        result = orderers[1].order(text)
    assert result.truncated == 2 and sorted(result.sentences) == sorted(text)
    assert orderers[0].order(text).truncated == model.count_truncated(STORY) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "architecture is 'gpt2'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "'LlamaForSequenceClassification'"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_scaling.*'yarn'"),
        ({"rope_parameters": {"rope_type": "linear"}}, "rope_type.*'linear'"),
        ({"hidden_act": "gelu"}, "hidden_act, 'gelu'"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": None}, "has no 'hidden_size'"),
        ({"vocab_size": 100}, "more tokens than"),
        ({"intermediate_size": 32}, r"down_proj.weight is \(16, 24\)"),
        ({"num_hidden_layers": 3}, "layers_2/.* is missing"),
        ({"hidden_size": 1 << 20}, "GB of memory"),
        ("model.safetensors", "not a safetensors file"),
        ("tokenizer.json", "not a tokenizer"),
    ],
)
def test_what_we_cannot_run_is_refused_by_name(tiny, tmp_path, change, message):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    if isinstance(change, str):
        (tmp_path / change).write_bytes((tiny / change).read_bytes()[:-40])
    else:
        (tmp_path / "config.json").write_text(json.dumps(SIZES | {"model_type": "llama"} | change))
    with pytest.raises(UserError, match=message):
        LanguageModel(str(tmp_path))


@pytest.mark.parametrize("command", [["order"], ["insert", "--sentence=Last fox."], ["evaluate"]])
def test_the_commands_take_it(command, trained, tiny, tmp_path, capsys, monkeypatch):
    (tmp_path / "text.txt").write_text(" ".join(STORY[:3]))
    words = [*command, str(tmp_path / "text.txt"), "--json", f"--model={trained}"]
    read, log_probs = [], LanguageModel.log_probs
    monkeypatch.setattr(LanguageModel, "log_probs", lambda *a: read.append(a) or log_probs(*a))
    monkeypatch.setattr(LanguageModel, "blend", Blend(24, 0.0, 1.0))
    cli.main([*words, f"--language-model={tiny}"])
    assert json.loads(capsys.readouterr().out) and len(read) == 1
    with pytest.raises(SystemExit, match="2"):
        cli.main([*words, f"--language-model={tmp_path / 'absent'}"])
    assert "absent: no such file or folder" in capsys.readouterr().err
