import os
import sys
from pathlib import Path

import jax
import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.inference import mappings
from boid_jax.inference.predictor import Predictor
from tests.support import python, random_params, random_tokens, tiny_spec


def count():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_near_the_limit_our_programs_are_dropped_and_the_callers_stay(tmp_path):
    """In a process with XLA's usual flags, since the tests' own leave far fewer mappings."""
    code = f"import {__name__} as test; test.approach_the_limit({str(tmp_path / 'limit')!r})"
    run = python("-c", code, env=os.environ | {"XLA_FLAGS": ""})
    assert run.returncode == 0, run.stderr


def approach_the_limit(path):
    traced = []
    limit = mappings._LIMIT = Path(path)
    theirs = jax.jit(lambda x: traced.append(True) or x + 1)
    theirs(1)
    spec = tiny_spec(sentence_encoder="cbow", paragraph_encoder="none", embedding_size=3)
    predictor = Predictor(spec, random_params(spec), DecodeSpec(1))

    limit.write_text(str(10**9))
    before = count()
    predictor.predict([random_tokens(3)])
    held = count() - before
    assert held > 20

    limit.write_text("1000")
    predictor.predict([random_tokens(4)])
    assert count() - before < held / 2
    assert (theirs(1), len(traced)) == (2, 1)
