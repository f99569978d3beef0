import numpy as np
import safetensors.numpy

from boid_jax.store import quantisation, upgrades


def test_a_weight_comes_back_within_half_a_step_of_its_own_run():
    matrix = np.random.default_rng(0).normal(size=(300, 15)).astype(np.float32)
    matrix[:16], matrix[40, 3] = 0, 500
    stored = quantisation.shrink({"kernel": matrix, "bias": matrix[20]})
    assert stored["kernel"].nbytes == matrix.size

    restored = quantisation.restore(safetensors.numpy.load(safetensors.numpy.save(stored)))
    assert restored.keys() == {"kernel", "bias"}
    assert restored["kernel"].dtype == np.float32
    assert (restored["bias"] == matrix[20]).all()
    for start in range(0, 300, 16):
        run, back = matrix[start : start + 16], restored["kernel"][start : start + 16]
        assert (np.abs(back - run) <= 0.501 * np.abs(run).max(0) / 127).all()
    again = quantisation.restore(quantisation.shrink(restored))
    np.testing.assert_array_equal(again["kernel"], restored["kernel"])


def test_format_1s_six_bit_words_are_unpacked():
    levels = [-31, 5, 31, 0b100111 - 32]
    packed = [(levels[0] + 32) | 0b11 << 6, (levels[1] + 32) | 0b01 << 6, 63 | 0b10 << 6]
    stored = {
        "words": np.array([packed], np.uint8).reshape(1, 3, 1),
        "words:scale": np.full((1, 1), 0.5),
    }
    assert upgrades.model_weights(stored)["words"].tolist() == [[level / 2 for level in levels]]
