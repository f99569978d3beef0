import gc
import json
import random
from pathlib import Path

import numpy as np
import pytest

from boid_jax import InputWarning, Orderer
from boid_jax.orderer import adapting
from tests.support import story

MAPS = Path("/proc/self/maps")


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
    for path, value in orderer.model.params.items():
        np.testing.assert_array_equal(tuned.model.params[path], value)


def test_no_paragraph_is_both_trained_and_validated_on(trained):
    model, texts = Orderer.load(trained).model, stories(40)

    def contents(split):
        return {np.concatenate(split[i]).tobytes() for i in range(len(split))}

    copies = [[sentence.upper() for sentence in text] for text in texts]
    for validation, sizes in ((None, (34, 6)), (copies[:5], (35, 5))):
        train, held = adapting.split(model, [*texts, *copies, ["Alone."], []], validation, 0)
        assert (len(train), len(held)) == sizes
        assert not contents(train) & contents(held)
        assert len(contents(train) | contents(held)) == 40
    with pytest.raises(ValueError, match="0 paragraphs to train on"):
        adapting.split(model, texts[:1], None, 0)


def test_an_edited_copy_of_a_held_out_paragraph_is_not_trained_on(trained):
    model = Orderer.load(trained).model
    texts = [story(random.Random(seed), 4) * 2 for seed in range(30)]
    edited = [["Later owl.", *text] for text in texts[:5]]
    with pytest.warns(InputWarning, match="dropped 6 of 31 paragraphs: 5 for overlap .*, 1 for"):
        train, held_out = adapting.split(model, [*texts, texts[-1]], edited, 0)
    assert (len(train), len(held_out)) == (25, 5)


def test_a_long_paragraph_is_trained_on_in_parts(trained):
    long = [sentence for text in stories(15, seed=2) for sentence in text]
    train, _ = adapting.split(Orderer.load(trained).model, [long, *stories(20)], stories(2, 1), 0)
    assert train.lengths.tolist() == [15] * 3 + [3] * 20


@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists its memory mappings")
def test_fit_frees_what_it_compiled(trained_general):
    orderer, counts = Orderer.load(trained_general), []
    for epochs in (1, 1, 2, 3):
        with pytest.warns(InputWarning):
            orderer.fit(stories(4), epochs=epochs)
        gc.collect()
        counts.append(MAPS.read_text().count("\n"))
    assert counts[-1] - counts[1] < 300  # A training step that is kept holds over 500.
