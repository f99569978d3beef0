import jax
import numpy as np
import pytest

from boid_jax.errors import UserError
from boid_jax.inference import precision
from boid_jax.inference.readings import PairReader
from boid_jax.models import model, needs
from boid_jax.models.backbones import integers
from tests.support import random_params, random_tokens, reading_spec, tiny_spec


@pytest.mark.parametrize("width", [7, 96])
def test_integer_products_stay_near_the_true_ones_beside_a_huge_input(width):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(np.float32) for s in ((3, 20, width), (width, 11)))
    x[..., 2] *= 100
    kernel[2] /= 100
    matrix = integers.prepare(kernel, np.sqrt((x**2).mean((0, 1))))
    found = jax.jit(jax.vmap(integers.product, (0, None)))(x, matrix)
    plain = np.round(x / abs(x).max(-1, keepdims=True) * 127) * abs(x).max(-1, keepdims=True) / 127
    errors = [np.std(each - x @ kernel) / np.std(x @ kernel) for each in (found, plain @ kernel)]
    assert errors[0] < 0.04 < 0.15 < errors[1]


def test_input_sizes_are_measured_for_every_matrix():
    spec = reading_spec(dtype="int8")
    params, first = random_params(spec), model.BACKBONE + "bert/layer_0/"
    params[first + "attended_norm/scale"][:] = 0
    found = precision.input_sizes(spec, jax.device_put(params), [tuple(random_tokens(2))])
    assert found.keys() == {path for path in params if path.endswith("input_sizes")}
    expected = abs(params[first + "attended_norm/bias"])
    np.testing.assert_allclose(found[first + "inner/input_sizes"], expected, rtol=1e-5)


def test_every_precision_reads_nearly_the_same(monkeypatch):
    spec, pairs = reading_spec(dtype="int8"), [tuple(random_tokens(2, seed)) for seed in range(9)]
    params = random_params(spec, scale=0.4)
    params |= precision.input_sizes(spec, params, pairs)
    found = {}
    for dtype in ("float32", "bfloat16", "int8"):
        monkeypatch.setattr(precision, "available", lambda _, dtype=dtype: dtype)
        found[dtype] = PairReader(spec, params).read([pairs])[0].astype(float)
    for dtype in ("bfloat16", "int8"):
        assert 0 < abs(found[dtype] - found["float32"]).max() < 0.02


def test_integers_are_refused_for_a_backbone_that_trains():
    with pytest.raises(UserError, match="needs the frozen_pairs encoder"):
        needs.check(tiny_spec(dtype="int8"))
