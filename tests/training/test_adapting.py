import json
import random

import numpy as np
import pytest

from boid_jax import InputWarning, Orderer
from boid_jax.training import adapting
from tests.support import story


def stories(count, seed=0):
    rng = random.Random(seed)
    return [story(rng) for _ in range(count)]


def test_the_default_recipe_learns_and_scores_each_corpus(trained_general):
    report = json.loads((trained_general / "metrics.json").read_text())
    assert (trained_general / "pretrain/model").exists()
    assert report["test"]["tau"] > 0.9
    assert {n: s["paragraphs"] for n, s in report["by_corpus"]["test"].items()} == {
        "a": 10,
        "b": 10,
    }
    orderer, (text,) = Orderer.load(trained_general), stories(1)
    assert orderer.check(text).coherence > 0.5 > orderer.check(text[::-1]).coherence


def test_fit_learns_a_new_order_and_leaves_the_original(trained_general, tmp_path, capsys):
    orderer = Orderer.load(trained_general)
    backwards, unseen = ([text[::-1] for text in stories(n, seed=n)] for n in (200, 15))
    before = orderer.evaluate(unseen)
    tuned = orderer.fit(map(" ".join, backwards), epochs=30)
    assert "training" in capsys.readouterr().err
    assert tuned.evaluate(unseen)["tau"] > 0.5 > -0.5 > before["tau"]
    assert orderer.evaluate(unseen) == before
    assert (
        before.keys() == json.loads((trained_general / "metrics.json").read_text())["test"].keys()
    )
    tuned.save(tmp_path / "mine")
    assert Orderer.load(tmp_path / "mine").order(unseen[0]) == tuned.order(unseen[0])


def test_text_that_is_too_little_and_does_not_help_leaves_the_weights(trained):
    orderer = Orderer.load(trained)
    with pytest.warns(InputWarning) as caught:
        tuned = orderer.fit([text[::-1] for text in stories(9)], stories(9, seed=1), epochs=1)
    assert [
        "only 9 paragraphs" in str(caught[0].message),
        "original" in str(caught[1].message),
    ] == [True] * 2
    assert {warning.filename for warning in caught} == {__file__}
    for path, value in orderer._model.params.items():
        np.testing.assert_array_equal(tuned._model.params[path], value)


def test_no_paragraph_is_both_trained_and_validated_on(trained):
    model, texts = Orderer.load(trained)._model, stories(40)
    task = adapting.prepare(model, [*texts, *texts, ["Alone."], []], None, None, 0)
    assert (len(task.taught), len(task.held_out)) == (34, 6)
    assert len(adapting.prepare(model, texts, texts[:5], None, 0).taught) == 35
    with pytest.raises(ValueError, match="0 paragraphs to train on"):
        adapting.prepare(model, texts[:1], None, None, 0)
