import numpy as np
import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.data.arrays import Split
from boid_jax.decode import evaluation
from boid_jax.decode.evaluation import ABSENT, Decoded
from tests.support import tiny_spec


def decoded(*order):
    return Decoded(3, np.array([order]), np.array([-1.0]), np.array([order]), None)


def test_with_a_stop_action_a_kept_intruder_lowers_the_validation_score(monkeypatch):
    monkeypatch.setattr(evaluation, "decode_split", lambda *_: [decoded(0, -1, 1, 2)])
    plain, noisy = (
        evaluation.Validation(tiny_spec(stop=stop), DecodeSpec(), Split.of([]))({})
        for stop in (False, True)
    )
    assert (plain, noisy) == (1, pytest.approx(2 / 3))  # 3 of its 6 pairs are true ones.


def test_metrics_say_how_often_the_intruder_is_left_out():
    noisy = [(0, 1, 2, ABSENT), (0, 1, ABSENT, ABSENT), (0, -1, 1, 2), (0, -1, 1, ABSENT)]
    results = {"test": [decoded(*order) for order in [*noisy, (0, 1, 2)]]}
    report = evaluation.summarise(results, (0, 1, 0, 0), 1)
    assert report["intruders"] == {"test": {"left_out": 0.5, "alone_left_out": 0.25}}
