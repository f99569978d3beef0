import itertools

import numpy as np
import pytest
from scipy import special, stats

from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import calibration, ranking
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Candidate
from tests.support import random_params, random_tokens, tiny_spec


def test_orders_that_read_the_same_win_together():
    found = [((2, 0, 1), 0.4), ((0, 1, 2), 0.3), ((1, 0, 2), 0.2)]
    ranked = ranking.rank([Candidate(order, np.log(p)) for order, p in found], "aab")
    assert ranked == [((0, 1, 2), pytest.approx(np.log(0.5))), ((2, 0, 1), np.log(0.4))]


def test_expected_tau_by_enumeration():
    orders = list(itertools.permutations(range(4)))
    taus = np.array(
        [[stats.kendalltau(np.argsort(a), np.argsort(b)).statistic for a in orders] for b in orders]
    )
    for seed in range(10):
        scores = np.random.default_rng(seed).normal(size=24)
        beam = list(map(Candidate, orders, scores))
        assert (
            ranking.rank(beam, "abcd", [beam])[0].order
            == orders[(taus @ special.softmax(scores)).argmax()]
        )


def test_rescoring_averages_both_directions_and_each_can_decode_alone():
    spec, sentences = tiny_spec(direction="both"), random_tokens(3)
    found = {
        name: dict(
            Predictor(spec, random_params(spec), DecodeSpec(6, **settings))
            .predict([Query(sentences)])[0]
            .candidates
        )
        for name, settings in {
            "f": {"search": "forward"},
            "b": {"search": "backward"},
            "both": {"rerank": "rescore"},
        }.items()
    }
    assert found["f"] != found["b"]
    assert found["both"] == pytest.approx(
        {o: (found["f"][o] + found["b"][o]) / 2 for o in found["f"]}, abs=1e-4
    )
    assert list(found["both"].values()) == sorted(found["both"].values(), reverse=True)


def test_calibration_corrects_an_overconfident_model():
    rng = np.random.default_rng(0)
    odds, lengths = rng.normal(0, 1.5, 8000), rng.integers(2, 10, 8000)
    right, scores = rng.random(8000) < special.expit(odds), special.log_expit(2 * odds + 2)
    weights = calibration.fit(scores[:4000], lengths[:4000], right[:4000])
    raw, fitted = (
        calibration.quality(
            calibration.confidence(w, scores[4000:], lengths[4000:]), lengths[4000:], right[4000:]
        )
        for w in (calibration.UNCALIBRATED, weights)
    )
    assert fitted["calibration_error"] < 0.03 < 0.15 < raw["calibration_error"]
    assert fitted["brier"] < fitted["brier_by_length"]
