import jax
import numpy as np
import optax

from boid_jax.config.spec import TrainSpec
from boid_jax.models.model import WORDS
from boid_jax.train.optimizers import make_optimizer
from tests.support import random_params, tiny_spec

SPEC = tiny_spec(vocab_size=40, embedding_size=32, encoder_size=16, hidden_size=32)
PLAIN = {"schedule": "constant", "weight_decay": 0.0, "learning_rate": 0.01}


def first_update(optimizer):
    weights, gradient = random_params(SPEC), random_params(SPEC, seed=1)
    return jax.jit(lambda: optimizer.update(gradient, optimizer.init(weights), weights)[0])()


def ours(**settings):
    return first_update(make_optimizer(SPEC, TrainSpec(**PLAIN | settings), total_steps=9))


def test_muon_updates_the_large_matrices_and_adam_the_rest():
    muon = first_update(optax.contrib.muon(0.01, consistent_rms=0.2))
    adam = first_update(optax.nadam(0.01, eps=1e-6))
    found = ours(optimizer="muon", clip_norm=0.0, word_learning_rate=0.03)
    np.testing.assert_allclose(found["pointer/w1"], muon["pointer/w1"], atol=1e-6)
    for path in ("pointer/g", "sentence_encoder/forward_recurrent"):  # The second is 16 by 64.
        np.testing.assert_allclose(found[path], adam[path], atol=1e-6)
    np.testing.assert_allclose(found[WORDS], 3 * adam[WORDS], atol=1e-6)


def test_the_gradient_is_clipped_as_optax_clips_it():
    expected = first_update(optax.chain(optax.clip_by_global_norm(0.5), optax.adagrad(0.01)))
    found = ours(optimizer="adagrad", clip_norm=0.5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), found, expected)
