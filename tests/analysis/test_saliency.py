import jax
import numpy as np
import pytest

from boid_jax.analysis.read_saliency import through_readings
from boid_jax.analysis.saliency import token_saliency
from boid_jax.inference.readings import texts_of
from boid_jax.models import model, objective, pairs
from boid_jax.models.backbones import reader
from boid_jax.models.records import ReadTokens, Tokens
from tests.support import random_params, reading_spec, tiny_spec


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


def test_saliency_passes_through_the_readings():
    spec, order = reading_spec(), np.array([2, 0, 1])
    params, sentences = random_params(spec, scale=0.4), np.split(np.arange(4, 11), [2, 5])
    params, chosen = jax.device_put(params), pairs.choose(sentences)
    rows, places = reader.pack(texts_of(sentences, chosen), spec.bert)
    path = model.BACKBONE + "bert/words"

    @jax.jit
    @jax.grad
    def second_step(words):
        weights = params | {path: words}
        readings = model.read(spec, weights, reader.Row(*(x[0] for x in rows)))[np.array(places)]
        tokens = jax.device_put(ReadTokens(np.arange(4, 11), np.array([2, 3, 2]), chosen, readings))
        steps = objective.follow(
            spec, weights, model.encode(spec, weights, tokens), jax.device_put(order)
        )
        return jax.numpy.exp(steps.log_probs[0, 1])

    expected = np.linalg.norm(second_step(params[path])[4:11], axis=1)
    packed = Tokens(np.arange(4, 11)[None], np.array([[2, 3, 2]]))
    norms, _ = through_readings(spec, params, sentences, packed, order)
    np.testing.assert_allclose(norms[1, :7], expected, rtol=0.02)
