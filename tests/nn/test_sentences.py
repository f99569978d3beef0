"""tests/models/test_encoders.py compares these encoders with their equations."""

import jax
import numpy as np
import pytest

from boid_jax.nn import Cbow, Cnn, Lstm


@pytest.mark.parametrize("encoder", [Cbow(), Cnn(3), Lstm(3, bidirectional=True)])
def test_padded_sentences_encode_as_those_laid_end_to_end(encoder):
    sizes = np.array([2, 5, 1, 0])
    padded = np.random.default_rng(0).normal(size=(4, 5, 6)).astype(np.float32)
    end_to_end = padded[np.arange(5) < sizes[:, None]]
    expected, variables = jax.jit(encoder.init_with_output)(jax.random.key(0), end_to_end, sizes)
    np.testing.assert_allclose(
        jax.jit(encoder.apply)(variables, padded, sizes), expected, atol=1e-6
    )
    assert expected[:3].all() and not expected[3].any()
