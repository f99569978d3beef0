import json

import jax
import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.config.spec import DecodeSpec
from boid_jax.config.values import DTYPES
from boid_jax.decode import precision
from boid_jax.decode.features import PairFeaturiser
from boid_jax.errors import UserError
from boid_jax.models import model, parts
from boid_jax.models.backbones import integers
from boid_jax.runtime import backend
from boid_jax.store.saved import SavedModel
from boid_jax.text.tokenizer import WordTokenizer
from tests.support import frozen_spec, python, random_params, random_tokens, tiny_spec


@pytest.mark.parametrize("width", [7, 96])
def test_integer_products_stay_near_the_true_ones_beside_a_huge_input(width):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(np.float32) for s in ((3, 20, width), (width, 11)))
    x[..., 2] *= 100
    kernel[2] /= 100
    matrix = integers.quantise(kernel, np.sqrt((x**2).mean((0, 1))))
    found = jax.jit(jax.vmap(integers.product, (0, None, None)))(x, matrix, matrix["smoothing"])
    plain = np.round(x / abs(x).max(-1, keepdims=True) * 127) * abs(x).max(-1, keepdims=True) / 127
    errors = [np.std(each - x @ kernel) / np.std(x @ kernel) for each in (found, plain @ kernel)]
    assert errors[0] < 0.04 < 0.15 < errors[1]


def test_input_sizes_are_measured_for_every_matrix():
    spec = frozen_spec(dtype="int8")
    params, first = random_params(spec), model.BACKBONE + "bert/layer_0/"
    params[first + "attended_norm/scale"][:] = 0
    found = precision.activation_rms(spec, jax.device_put(params), [tuple(random_tokens(2))])
    assert found.keys() == {path for path in params if path.endswith("input_sizes")}
    expected = abs(params[first + "attended_norm/bias"])
    np.testing.assert_allclose(found[first + "inner/input_sizes"], expected, rtol=1e-5)


def test_every_precision_reads_nearly_the_same(monkeypatch):
    spec, pairs = frozen_spec(dtype="int8"), [tuple(random_tokens(2, seed)) for seed in range(9)]
    params = random_params(spec, scale=0.4)
    params |= precision.activation_rms(spec, params, pairs)
    found = {}
    for dtype in ("float32", "bfloat16", "int8"):
        monkeypatch.setattr(precision, "available", lambda _, dtype=dtype: dtype)
        found[dtype] = PairFeaturiser(spec, params).features([pairs])[0].astype(float)
    for dtype in ("bfloat16", "int8"):
        assert 0 < abs(found[dtype] - found["float32"]).max() < 0.02


def one_pass_model(**fields):
    changes = {"sentence_encoder": "bert_one_pass", "decoder": "summed"}
    spec, words = frozen_spec(**changes), WordTokenizer(list("..abcdefgh"))
    return SavedModel(
        spec, random_params(spec, scale=0.3), words, DecodeSpec(2), (0, 1, 0, 0), **fields
    )


def test_a_chosen_precision_is_used_and_changes_the_result_little():
    model, text = one_pass_model(), ["a b c", "d e", "f g h a"]
    exact, *narrow = (Orderer(model, dtype).score(text) for dtype in DTYPES)
    assert all(0 < abs(found / exact - 1) < 0.02 for found in narrow)
    with pytest.raises(UserError, match="dtype is 'half', and must be one of"):
        Orderer(model, "half")


@pytest.mark.parametrize(("version", "expected"), [(1, "float32"), (2, "bfloat16")])
def test_a_model_in_format_1_is_never_narrowed_unasked(version, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "available", lambda dtype: dtype)
    Orderer(one_pass_model()).save(tmp_path / "old")
    path = tmp_path / "old/model.json"
    description = json.loads(path.read_text()) | {"format": version}
    del description["narrowest"]
    path.write_text(json.dumps(description))
    Orderer.load(tmp_path / "old").save(tmp_path / "again")
    for name in ("old", "again"):
        assert Orderer.load(tmp_path / name).predictor.spec.dtype == expected


def test_a_backbone_is_converted_whatever_its_name():
    params = random_params(one_pass_model().spec)
    renamed = {path.replace("/bert/", "/trunk/"): x for path, x in params.items()}
    renamed["decoder/bert/layer_0/kernel"] = np.ones((2, 2), np.float32)
    narrow = {p for p, x in precision.convert(renamed, "bfloat16").items() if x.dtype != np.float32}
    assert narrow == {p for p in renamed if "/trunk/layer_" in p and p.endswith("/kernel")} != set()


def test_only_int8_imports_the_custom_primitive():
    code = "import sys, boid_jax.orderer; print(*sys.modules)"
    assert integers.__name__ not in python("-c", code).stdout.split()


def test_integers_are_refused_for_a_backbone_that_trains():
    with pytest.raises(UserError, match="needs the frozen_pairs encoder"):
        parts.check(tiny_spec(dtype="int8"))


@pytest.mark.parametrize("name", ["cpu", "gpu", "tpu"])
def test_xla_knows_the_options_that_each_backend_gets(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: name)
    options = backend.current().compiler_options
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2
