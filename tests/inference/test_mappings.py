import sys

import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.inference import mappings
from boid_jax.inference.predictor import Predictor
from tests.support import random_params, random_tokens, tiny_spec


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_programs_are_dropped_only_near_the_limit(monkeypatch, tmp_path):
    cleared, limit = [], tmp_path / "limit"
    monkeypatch.setattr(mappings.jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(mappings, "_LIMIT", limit)
    spec = tiny_spec(sentence_encoder="cbow", paragraph_encoder="none", embedding_size=3)
    for room, length, expected in ((10**9, 3, False), (1000, 4, True)):
        limit.write_text(str(room))
        Predictor(spec, random_params(spec), DecodeSpec(1)).predict([random_tokens(length)])
        assert bool(cleared) == expected
