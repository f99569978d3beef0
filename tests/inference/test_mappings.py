import sys
from pathlib import Path

import jax
import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.inference import mappings, programs
from boid_jax.inference.predictor import Predictor
from tests.support import random_params, random_tokens, tiny_spec


def count():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_near_the_limit_our_programs_are_dropped_and_the_callers_stay(monkeypatch, tmp_path):
    traced, limit = [], tmp_path / "limit"
    monkeypatch.setattr(mappings, "_LIMIT", limit)
    theirs = jax.jit(lambda x: traced.append(True) or x + 1)
    theirs(1)
    spec = tiny_spec(sentence_encoder="cbow", paragraph_encoder="none", embedding_size=3)
    predictor = Predictor(spec, random_params(spec), DecodeSpec(1))

    programs.drop()
    limit.write_text(str(10**9))
    before = count()
    predictor.predict([random_tokens(3)])
    held = count() - before
    assert held > 20

    limit.write_text("1000")
    predictor.predict([random_tokens(4)])
    assert count() - before < held / 2
    assert (theirs(1), len(traced)) == (2, 1)
