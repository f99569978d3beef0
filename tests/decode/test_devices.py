import os

import jax
import numpy as np

from boid_jax.config.spec import DecodeSpec
from boid_jax.decode.evaluation import predict_on_all_devices
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.runtime import jit_cache
from tests.support import python, random_params, random_tokens, tiny_spec


def compare_with_one_device():
    spec, used = tiny_spec(), []
    predictor = Predictor(spec, random_params(spec), DecodeSpec(beam_size=2))
    paragraphs = [Query(random_tokens(2 + seed % 2, seed)) for seed in range(7)]
    expected = predictor.predict(paragraphs)

    def watched(*arguments, run=jit_cache.run):
        found = run(*arguments)
        used.extend(jax.tree.leaves(found)[0].devices())
        return found

    jit_cache.run = watched
    for found, alone in zip(predict_on_all_devices(predictor, paragraphs), expected, strict=True):
        assert [c.order for c in found.candidates] == [c.order for c in alone.candidates]
        np.testing.assert_allclose(found.candidates[0].score, alone.candidates[0].score, atol=1e-6)
    assert [used.count(device) for device in jax.local_devices()] == [
        3 * 4,
        3 * 3,
    ]  # steps × paragraphs


def test_every_local_device_decodes_its_share():
    code = f"import {__name__} as test; test.compare_with_one_device()"
    run = python("-c", code, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    assert run.returncode == 0, run.stderr
