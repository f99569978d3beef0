import os

import jax
import numpy as np
import optax
import pytest

from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.decode.features import Featuriser
from boid_jax.errors import UserError
from boid_jax.runtime import hosts
from boid_jax.train.jobs import batches_for
from boid_jax.train.step import initial_state, make_step, split_frozen
from tests.support import python, random_params, random_tokens, tiny_spec


def update(micro_batch_size=0, seed=0):
    """One step of plain SGD with dropout on, on a batch that has three empty rows."""
    spec, optimizer = (
        tiny_spec(direction="both", partner="gold", dropout=0.3, word_dropout=0.2),
        optax.sgd(1.0),
    )
    paragraphs = [random_tokens(length, seed) for seed, length in enumerate((4, 2, 3, 4, 2))]
    settings = TrainSpec(batch_size=8, micro_batch_size=micro_batch_size)
    batch = batches_for(spec, settings, Split.of(paragraphs), Featuriser(spec)).at(0, range(8))
    state = hosts.replicate(initial_state(random_params(spec, scale=0.3), optimizer, 0))
    step = make_step(spec, optimizer, seed, micro_batch_size=micro_batch_size)
    state, result = hosts.first_replica(
        step(state, {}, hosts.shard(batch), np.zeros(jax.device_count(), np.int32))
    )
    return np.concatenate(
        [[result.loss, result.paragraphs], *(x.ravel() for x in state.params.values())]
    )


def test_accumulated_gradients_give_the_update_of_the_whole_batch():
    np.testing.assert_allclose(update(micro_batch_size=2), update(), atol=1e-5)


@pytest.mark.slow
def test_four_devices_give_the_update_of_one(tmp_path):
    code = "from tests.train.test_step import *; assert jax.device_count() == 4\n"
    code += f"np.save({str(tmp_path / 'four')!r}, update())"
    run = python("-c", code, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    assert run.returncode == 0, run.stderr
    expected = update()
    assert expected[1] == 5
    np.testing.assert_allclose(np.load(tmp_path / "four.npy"), expected, atol=1e-5)
    assert abs(update(seed=1) - expected).max() > 1e-3  # so dropout was on


def test_freezing_matches_whole_parts_of_a_path():
    params = dict.fromkeys(["a/layer_1/w", "a/layer_10/w", "topics/topic_words"], 0)
    spec = tiny_spec(topics=2)
    assert list(split_frozen(spec, params, "layer_1")[0]) == ["a/layer_10/w"]
    with pytest.raises(UserError, match="no weight's path holds 'layer'"):
        split_frozen(spec, params, "layer")
