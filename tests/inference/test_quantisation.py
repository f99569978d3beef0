import numpy as np
import pytest
import safetensors.numpy

from boid_jax.inference import quantisation


@pytest.mark.parametrize(
    ("path", "columns", "bits"), [("a/kernel", 16, 8), ("a/words", 16, 6), ("a/words", 15, 8)]
)
def test_a_weight_comes_back_within_half_a_step(path, columns, bits):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(300, columns)) * rng.lognormal(size=(300, 1))).astype(np.float32)
    matrix[0] = 0
    stored = quantisation.shrink(path, matrix) | {"bias": matrix[1]}
    assert stored[path].nbytes == matrix.size * bits // 8

    restored = quantisation.restore(safetensors.numpy.load(safetensors.numpy.save(stored)))
    step = np.abs(matrix).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    assert restored.keys() == {path, "bias"}
    assert restored[path].dtype == np.float32
    assert (np.abs(restored[path] - matrix) <= 0.5001 * step).all()
    assert (restored["bias"] == matrix[1]).all()
