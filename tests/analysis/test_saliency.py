import jax
import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.analysis.saliency import token_saliency, word_saliency
from boid_jax.decode.features import make_featuriser
from boid_jax.models import model, pairs
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.records import Tokens, TokensWithPairs
from tests.support import FIXTURES, frozen_spec, random_params, tiny_spec


def test_saliency_is_the_norm_of_the_finite_difference_gradient():
    spec, order = tiny_spec(), np.array([2, 0, 1])
    params, tokens = random_params(spec), Tokens(np.arange(2, 9), np.array([2, 3, 2]))

    @jax.jit
    def second_step(words):
        weights = params | {"sentence_encoder/words": words}
        orders = model.orders(spec, weights, model.encode(spec, weights, tokens))
        return jax.numpy.exp(orders.teacher_force(order).log_probs[0, 1])

    words, gradient = params["sentence_encoder/words"], []
    for column in range(spec.embedding_size):
        step = np.zeros_like(words)
        step[tokens.ids[3], column] = 0.01
        gradient.append((second_step(words + step) - second_step(words - step)) / 0.02)
    norms, _ = token_saliency(
        spec, params, make_featuriser(spec, params), np.split(tokens.ids, [2, 5]), (2, 0, 1)
    )
    assert float(norms[1, 3]) == pytest.approx(float(np.linalg.norm(gradient)), rel=0.02)
    assert not norms[2].any()  # The last step is forced.


def test_saliency_passes_through_the_cross_encoder():
    spec, order = frozen_spec(), np.array([2, 0, 1])
    params, sentences = random_params(spec, scale=0.4), np.split(np.arange(4, 11), [2, 5])
    params, chosen = jax.device_put(params), pairs.choose(sentences)
    rows, places = cross_encoder.pack(pairs.gather(sentences, chosen), spec.bert)
    path = model.BACKBONE + "bert/words"

    @jax.jit
    @jax.grad
    def second_step(words):
        weights = params | {path: words}
        features = model.pair_features(
            spec, weights, cross_encoder.PackedRow(*(x[0] for x in rows))
        )[np.array(places)]
        tokens = jax.device_put(
            TokensWithPairs(np.arange(4, 11), np.array([2, 3, 2]), chosen, features)
        )
        steps = model.orders(spec, weights, model.encode(spec, weights, tokens)).teacher_force(
            order
        )
        return jax.numpy.exp(steps.log_probs[0, 1])

    expected = np.linalg.norm(second_step(params[path])[4:11], axis=1)
    norms, _ = token_saliency(spec, params, make_featuriser(spec, params), sentences, (2, 0, 1))
    np.testing.assert_allclose(norms[1, :7], expected, rtol=0.02)


def test_the_words_that_are_explained_are_those_that_were_ordered():
    orderer = Orderer.load(FIXTURES / "format-2/model")
    passage = "First cat. " + "Next dog. " * 5 + "Finally owl."
    words, weights, _ = word_saliency(orderer, [passage, "Finally pig."], (0, 1))
    assert "".join(words[0]) == passage
    assert np.flatnonzero(weights[0][0]).tolist() == [0, 1, 2, 13]  # six tokens, with two stops
