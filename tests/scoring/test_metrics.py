import numpy as np
import pytest
from scipy import stats

from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome


def outcomes(*orders):
    return [Outcome(list(order), len(order)) for order in orders]


def test_tau_agrees_with_scipy():
    rng = np.random.default_rng(0)
    orders = [rng.permutation(rng.integers(2, 12)) for _ in range(50)]
    expected = [
        stats.kendalltau(np.argsort(order), np.arange(len(order))).statistic for order in orders
    ]
    np.testing.assert_allclose(metrics.summarise(metrics.table(outcomes(*orders)))["tau"], expected)


def test_a_long_order_is_scored():
    order = np.random.default_rng(0).permutation(50_000)
    expected = stats.kendalltau(order, np.arange(len(order))).statistic
    assert metrics.score(outcomes(order.tolist()))["tau"] == pytest.approx(expected)


def test_scores_by_hand_leave_out_single_sentences():
    scores = metrics.score(outcomes([0, 1], [0, 2, 1, 3], [3, 0, 1, 2], [0]))
    expected = {
        "paragraphs": 3,
        "pmr": 1 / 3,
        "acc": 4 / 10,
        "acc_macro": 1 / 2,
        "head": 2 / 3,
        "tail": 2 / 3,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_gongs_example_with_an_intruder():
    scores = metrics.score([Outcome([-1, 1, 0, 2], 3)])
    expected = {
        "pairwise_p": 2 / 6,
        "pairwise_r": 2 / 3,
        "pairwise_f": 4 / 9,
        "lsr_p": 2 / 4,
        "lsr_r": 2 / 3,
        "pmr": 0,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert metrics.score([Outcome([0, 1], 3), Outcome([0, 1, -1], 2)])["pmr"] == 0


def test_interval_is_the_binomial_one():
    low, high = metrics.score(outcomes(*[[0, 1]] * 100, *[[1, 0]] * 300))["intervals"]["pmr"]
    half = 1.96 * np.sqrt(0.25 * 0.75 / 400)
    assert (low, high) == pytest.approx((0.25 - half, 0.25 + half), abs=0.006)


def test_pairing_resolves_a_gain_that_the_intervals_hide():
    first, second = (outcomes(*[[0, 1]] * right, *[[1, 0]] * (400 - right)) for right in (200, 210))
    assert metrics.score(first)["intervals"]["pmr"][1] > 210 / 400
    gap = metrics.compare([first], [second])["pmr"]
    assert gap["difference"] == pytest.approx(0.025)
    assert gap["p"] < 0.01
    assert metrics.compare([first], [first])["tau"] == {"difference": 0, "interval": [0, 0], "p": 1}


def test_intervals_cover_the_spread_between_seeds():
    low, high = metrics.score(outcomes(*[[0, 1]] * 50), outcomes(*[[1, 0]] * 50))["intervals"][
        "pmr"
    ]
    assert (low, high) == pytest.approx((0, 1))


def test_oracle_takes_the_best_of_the_first_orders():
    found = metrics.oracle(
        [outcomes([1, 0], [0, 1]), outcomes([2, 1, 0], [1, 0, 2], [0, 1, 2])], beam_size=4
    )
    assert {size: scores["pmr"] for size, scores in found.items()} == {"1": 0, "2": 0.5, "4": 1}
    assert found["2"]["tau"] == pytest.approx((1 + 1 / 3) / 2)


def test_two_decodings_of_the_same_models_are_paired_by_seed():
    right, wrong = metrics.Outcome([0, 1], 2), metrics.Outcome([1, 0], 2)
    runs = [[right] * 20, [wrong] * 20, [right, wrong] * 10]
    assert metrics.compare(runs, runs, same_models=True)["tau"]["interval"] == [0, 0]
    assert metrics.compare(runs, runs)["tau"]["interval"][1] > 0.5
