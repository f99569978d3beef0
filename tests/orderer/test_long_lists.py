"""Where a long list's likeliest order is a guess, both directions choose the answer."""

import dataclasses
import itertools

import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.config.spec import DecodeSpec
from boid_jax.decode import calibration, ranking
from boid_jax.store.saved import SavedModel
from boid_jax.text.tokenizer import WordTokenizer
from tests.support import NOUNS, compilations, frozen_spec, random_params


def text(count, seed=0):
    sentences = [" ".join(words) for words in itertools.permutations(NOUNS[:8], 3)]
    return np.random.default_rng(seed).choice(sentences, count, replace=False).tolist()


@pytest.fixture(scope="module")
def orderer():
    spec = frozen_spec(direction="both")
    words = WordTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *NOUNS])
    params, decode = random_params(spec, scale=0.5), DecodeSpec(4, rerank="rescore_guesses")
    return Orderer(SavedModel(spec, params, words, decode, calibration.UNCALIBRATED))


def test_an_order_with_a_real_chance_is_no_guess():
    def is_guess(probability):
        found = [ranking.Candidate(tuple(range(40)), np.log(probability))]
        return ranking.is_rescored(found, "rescore_guesses")

    assert is_guess(0.009)
    assert not is_guess(0.011)


@pytest.mark.parametrize(
    ("count", "rerank", "other"), [(12, "none", "rescore"), (13, "rescore", "none")]
)
def test_only_long_lists_are_rescored(orderer, count, rerank, other):
    def orders(rerank):
        decode = DecodeSpec(4, rerank=rerank)
        own = Orderer(dataclasses.replace(orderer.model, decode=decode))
        return [result.indices for result in own.order_batch(texts)]

    texts = [text(count, seed) for seed in range(8)]
    found = [result.indices for result in orderer.order_batch(texts)]
    assert found == orders(rerank) != orders(other)


def test_a_long_lists_answer_is_stable_and_the_most_confident(orderer):
    for sentences in (text(14, seed) for seed in range(8)):
        result = orderer.order(sentences, first=3, alternatives=3)
        assert result.indices[0] == 3
        assert orderer.order(sentences[::-1], first=10).sentences == result.sentences
        confidences = [each.confidence for each in (result, *result.alternatives)]
        assert len(confidences) == 4
        assert confidences == sorted(confidences, reverse=True)


def test_a_warm_up_covers_the_rescoring(orderer):
    fresh = Orderer(
        dataclasses.replace(orderer.model, decode=DecodeSpec(3, rerank="rescore_guesses"))
    )
    fresh.warm_up(13)
    with compilations() as events:
        assert fresh.order(text(13)).confidence < 0.01
    assert not events
