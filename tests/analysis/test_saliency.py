import jax
import numpy as np
import pytest

from boid_jax.analysis.saliency import token_saliency
from boid_jax.models import model, objective
from boid_jax.models.records import Tokens
from tests.support import random_params, tiny_spec


def test_saliency_is_the_norm_of_the_finite_difference_gradient():
    spec, order = tiny_spec(), np.array([2, 0, 1])
    params, tokens = random_params(spec), Tokens(np.arange(2, 9), np.array([2, 3, 2]))

    @jax.jit
    def second_step(words):
        weights = params | {"sentence_encoder/words": words}
        return jax.numpy.exp(
            objective.follow(spec, weights, model.encode(spec, weights, tokens), order).log_probs[
                0, 1
            ]
        )

    words, gradient = params["sentence_encoder/words"], []
    for column in range(spec.embedding_size):
        step = np.zeros_like(words)
        step[tokens.ids[3], column] = 0.01
        gradient.append((second_step(words + step) - second_step(words - step)) / 0.02)
    norms, _ = token_saliency(spec, params, tokens, order)
    assert float(norms[1, 3]) == pytest.approx(float(np.linalg.norm(gradient)), rel=0.02)
    assert not norms[2].any()  # The last step is forced.
