"""The published figures follow from the published predictions."""

import itertools
import json

import numpy as np
import pytest

from scripts import published, results


@pytest.mark.parametrize("name", results.PAGES)
def test_a_pages_tables_are_those_of_the_runs(name):
    page = (published.ROOT / name).read_text()
    assert "<!-- table:" in page
    assert results.with_tables(page) == page, "run: python -m scripts.results"


def test_each_runs_scores_are_those_of_its_predictions():
    assert published.everything()
    for name, run in published.everything().items():
        taus, exact = [], []
        for order, length in run.predictions.values():
            agreed = sum(0 <= a < b for a, b in itertools.combinations(order, 2))
            taus.append(4 * agreed / (length * (length - 1)) - 1)
            exact.append(order == list(range(length)))
        scores = run.metrics["test"]
        assert (scores["tau"], scores["pmr"]) == pytest.approx((np.mean(taus), np.mean(exact))), (
            name
        )
        assert scores["paragraphs"] == run.config["data_summary.test.kept"] == len(taus), name


def test_no_text_is_published():
    for path in published.FOLDER.rglob("predictions.jsonl"):
        keys = set().union(*map(json.loads, path.read_text().splitlines()))
        assert keys <= {"id", "order", "length"}, path
