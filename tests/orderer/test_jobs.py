"""Inserting and checking, against the scores of whole texts, enumerated."""

import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
from scipy.special import logit

from boid_jax import InputWarning, Orderer
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import calibration
from boid_jax.orderer import checking
from boid_jax.store.saved import SavedModel
from boid_jax.text.tokenizer import WordTokenizer
from tests.support import NOUNS, frozen_spec, random_params

TEXT = ["ant bee cat", "dog eel", "fox ant gnu", "hen ibis dog jay"]


@pytest.fixture(scope="module")
def orderer():
    spec, words = frozen_spec(), WordTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *NOUNS])
    params = random_params(spec, scale=0.5)
    return Orderer(SavedModel(spec, params, words, DecodeSpec(24), calibration.UNCALIBRATED))


@pytest.fixture(scope="module")
def scores(orderer):
    return {text: orderer.score(text) for text in itertools.permutations(TEXT)}


def test_the_search_finds_the_likeliest_order_from_any_input(orderer, scores):
    assert sum(scores.values()) == pytest.approx(1, abs=1e-4)
    for result in orderer.order_batch([TEXT, TEXT[::-1]]):
        assert tuple(result.sentences) == max(scores, key=scores.get)
        assert result.confidence == pytest.approx(max(scores.values()), rel=1e-3)


@pytest.mark.parametrize("places", [None, [3, 1], [2]])
def test_a_place_is_as_likely_as_the_text_that_it_makes(orderer, scores, places):
    *text, new = TEXT
    made = [(*text[:place], new, *text[place:]) for place in range(4)]
    expected = np.array([scores[each] * (i in (places or [i])) for i, each in enumerate(made)])
    found = orderer.insert(text, new, places)
    assert found.probabilities == pytest.approx(expected / expected.sum(), rel=1e-3)
    assert (found.place, found.confidence) == (expected.argmax(), max(found.probabilities))
    assert tuple(found.sentences) == made[found.place]


def test_inserting_into_nothing_among_blanks_and_where_it_cannot(orderer):
    assert vars(orderer.insert([], "ant")) == {
        "place": 0,
        "probabilities": [1],
        "sentences": ["ant"],
        "confidence": 1,
        "labels": [""],
    }
    first, second, *rest = orderer.insert(TEXT[:3], TEXT[3]).probabilities
    spaced = orderer.insert([TEXT[0], "", *TEXT[1:3]], TEXT[3])
    assert spaced.probabilities == pytest.approx([first, second, 0, *rest])
    for arguments, cause in [
        (("ant", [5]), "from 0 to 4"),
        (("ant", []), "empty"),
        ((" ",), "blank"),
    ]:
        with pytest.raises(ValueError, match=cause):
            orderer.insert(TEXT, *arguments)


def test_a_report_follows_from_the_scores_of_whole_texts(orderer, scores):
    text = list(min(scores, key=scores.get))
    report, own = orderer.check(text), scores[tuple(text)]
    stray = sum(report.intruders)
    assert report.coherence == pytest.approx(
        1 / (1 + (1 / (math.factorial(4) * own) + stray / (1 - stray)) / 2), rel=1e-3
    )

    def moved(sentence, place):
        edited = list(text)
        edited.insert(place, edited.pop(sentence))
        return tuple(edited)

    others = {moved(*edit) for edit in itertools.permutations(range(4), 2)}
    found = [moved(move.sentence, move.place) for move in report.moves]
    assert found == sorted(others, key=scores.get, reverse=True)
    total = 9 * own + sum(map(scores.get, others))
    assert [m.confidence for m in report.moves] == pytest.approx(
        [scores[t] / total for t in found], rel=1e-3
    )
    assert orderer.check(max(scores, key=scores.get)).moves == []


def test_a_batch_keeps_its_order_and_blanks_keep_their_indices(orderer):
    with pytest.warns(InputWarning, match="2 text.* fewer than two sentences"):
        empty, spaced, single, plain = orderer.check_batch([[], ["", *TEXT], ["ant"], TEXT])
    assert math.isnan(empty.coherence) and math.isnan(single.coherence)
    assert (empty.intruders, single.intruders) == ([], [0])
    assert (spaced.coherence, spaced.intruders) == (plain.coherence, [0, *plain.intruders])
    assert [(m.sentence - 1, m.place - 1) for m in spaced.moves] == [
        (m.sentence, m.place) for m in plain.moves
    ]


def test_a_report_counts_what_was_cut_short(orderer):
    with pytest.warns(InputWarning, match="1 sentence.* cut short"):
        assert orderer.check([*TEXT, "ant bee " * 100]).truncated == 1
    assert orderer.check(TEXT).truncated == 0


def test_a_long_text_is_the_mean_of_its_windows(orderer):
    text = [" ".join(words) for words in itertools.permutations(NOUNS[:7], 3)][:133]
    report, parts = (
        orderer.check(text),
        [orderer.check(text[i : i + 12]) for i in range(0, 132, 11)],
    )
    assert logit(report.coherence) == pytest.approx(np.mean([logit(p.coherence) for p in parts]))
    assert report.intruders[122:] == parts[-1].intruders[1:]
    assert {(m.sentence - 121, m.place - 121) for m in report.moves} >= {
        (m.sentence, m.place) for m in parts[-1].moves
    }


@pytest.mark.parametrize("version", [3, 4])
def test_an_older_model_serves_the_likeliest_order_whatever_it_scored(orderer, version, tmp_path):
    decode = DecodeSpec(24, rerank="expected_tau")
    Orderer(dataclasses.replace(orderer.model, decode=decode)).save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": version}))
    texts = [
        [" ".join(rng.choice(NOUNS, 3)) for _ in range(4)]
        for rng in map(np.random.default_rng, range(20))
    ]
    results = Orderer.load(tmp_path).order_batch(texts, alternatives=1)
    likeliest = all(each.confidence >= each.alternatives[0].confidence for each in results)
    assert likeliest == (version == 3)


def test_a_moves_promise_is_what_it_gains_on_the_pairs():
    before = np.random.default_rng(0).normal(size=(6, 6))
    before -= before.T

    def agreement(order):
        return sum(before[pair] for pair in itertools.combinations(order, 2)) / 2

    for edit, gain in np.ndenumerate(checking._passing_gains(before)):
        assert gain == pytest.approx(agreement(checking._moved(6, *edit)) - agreement(range(6)))


def test_a_model_without_the_head_inserts_but_does_not_check(trained):
    plain = Orderer.load(trained)
    assert plain.insert(["First cat.", "Finally owl."], "Next dog.").place == 1
    with pytest.raises(ValueError, match="no head for intruders"):
        plain.check(TEXT)
