"""The figures' numbers, and their layout at the width of a paper's column."""

import dataclasses
import json

import numpy as np
import pytest
import scipy.stats

from boid_jax.analysis import figures
from boid_jax.analysis.runs import load_run, run_from_file
from boid_jax.analysis.systems import group
from boid_jax.scoring.metrics import Outcome
from scripts.published import FOLDER

LENGTH = figures.KINDS["length"]


def system_with(*right_counts):
    """A seed for each count, which orders so many of 400 pairs of sentences rightly."""
    runs = []
    for seed, count in enumerate(right_counts):
        orders = [[0, 1]] * count + [[1, 0]] * (400 - count)
        predictions = {(str(i), 0): Outcome(order, 2) for i, order in enumerate(orders)}
        predictions["too rare to draw", 0] = Outcome([0, 1, 2], 3)
        runs.append(run_from_file(f"{seed}.jsonl", predictions, {}))
    (system,) = group(runs, {run.path: "Ours" for run in runs})
    return system


def test_one_seeds_band_is_the_binomial_interval():
    curve = figures.curves(system_with(240), LENGTH)[""]
    assert (curve.x, curve.mean) == ([2], [0.6])
    wilson = scipy.stats.binomtest(240, 400).proportion_ci(method="wilson")
    assert [*curve.low, *curve.high] == pytest.approx(list(wilson), abs=0.002)


def test_seeds_that_disagree_widen_the_band_to_about_the_bootstraps():
    system = system_with(200, 240, 280)
    curve = figures.curves(system, LENGTH)[""]
    low, high = system.scores["intervals"]["acc_macro"]
    assert high - low > 0.15
    assert 1 < (curve.high[0] - curve.low[0]) / (high - low) < 1.3


def test_the_oracles_curve_is_the_recorded_pmr():
    folder = FOLDER / "nips_attnet_seed0"
    recorded = json.loads((folder / "metrics.json").read_text())["oracle"]["test"]
    curve = figures.curves(group([load_run(str(folder))])[0], figures.KINDS["oracle"])[""]
    assert curve.x == [1, 2, 4, 8, 16]
    assert curve.mean == pytest.approx([recorded[str(x)]["pmr"] for x in curve.x])
    assert np.all(np.subtract(curve.high, curve.low) > 0.05)


@pytest.mark.parametrize("count, name", [(1, "Ours"), (4, "Model"), (12, "_$W^ long name " * 4)])
def test_the_legend_is_below_the_plot_and_takes_none_of_its_room(count, name):
    systems = [dataclasses.replace(system_with(240), name=f"{name}{i}") for i in range(count)]
    figure = figures.draw(systems, LENGTH, figures.COLUMN_WIDTH)
    figures.as_png(figure)
    (axes,), (legend,) = figure.axes, figure.legends
    assert len(axes.collections) == len(legend.get_texts()) == count  # a band and an entry each
    plot_inches = axes.get_position().size * figure.get_size_inches()
    assert np.all(plot_inches > [2.3, 1.4])
    box = legend.get_window_extent()
    assert box.x0 >= 0 and box.x1 <= figure.bbox.width
    assert box.y0 >= 0 and box.y1 <= axes.get_tightbbox().y0
