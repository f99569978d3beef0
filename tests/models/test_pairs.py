import dataclasses

import jax
import numpy as np
import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.readings import PairReader
from boid_jax.inference.store import stored_reader
from boid_jax.models import pairs
from tests.support import random_params, random_tokens, reading_spec


def distinct(count, seed=0):
    return [np.append(each, 30 + i) for i, each in enumerate(random_tokens(count, seed))]


@pytest.mark.parametrize("count", [2, 9, 10, 40, 128])
def test_the_same_pairs_are_read_once_whatever_the_inputs_order(count):
    sentences, shuffle = distinct(count), np.random.default_rng(1).permutation(count)
    chosen = pairs.choose(sentences)
    assert len({frozenset(pair) for pair in chosen.tolist()}) == len(chosen)
    assert len(chosen) == min(count * (count - 1) // 2, 4 * count)
    assert set(chosen.ravel()) == set(range(count))
    assert shuffle[pairs.choose([sentences[i] for i in shuffle])].tolist() == chosen.tolist()


def test_wanted_pairs_come_first():
    chosen = pairs.choose(distinct(30), np.eye(30, k=1, dtype=bool)).tolist()
    assert len(chosen) == 120
    assert {frozenset((i, i + 1)) for i in range(29)} <= set(map(frozenset, chosen))


def test_a_long_pair_keeps_both_ends_of_both_sentences():
    first, second = pairs.fit_pair(np.arange(100), np.arange(200, 290))
    assert len(first) + len(second) == pairs.PAIR_TOKENS
    assert (first[0], first[-1], second[0], second[-1]) == (0, 99, 200, 289)
    assert len(pairs.fit_pair(np.arange(100), np.arange(7))[0]) == 70


def test_the_encoding_follows_the_sentences_and_ignores_padding():
    spec = reading_spec()
    predictor = Predictor(spec, random_params(spec, scale=0.3), DecodeSpec())
    sentences, shuffle = random_tokens(5), [3, 0, 4, 2, 1]
    found = list(map(predictor.encoded, [sentences, [sentences[i] for i in shuffle]]))
    expected = found[0].along_sentences(lambda x, axes: x[np.ix_(*[shuffle + [5, 6, 7]] * axes)])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found[1], expected)


def test_a_store_gives_what_was_read_and_belongs_to_one_backbone(monkeypatch):
    spec = reading_spec()
    params, (a, b, c) = random_params(spec, scale=0.3), random_tokens(3)
    (expected,) = PairReader(spec, params).read([[(a, b), (b, a), (a, c)]])
    stored_reader(spec, params).read([[(a, b)], [(a, c), (b, a)]])
    (other,) = stored_reader(spec, random_params(spec, seed=1, scale=0.3)).read([[(a, b)]])
    assert np.abs(other[0] - expected[0]).max() > 0.1

    monkeypatch.setattr(PairReader, "_read", lambda *_: pytest.fail("read twice"))
    tuned = stored_reader(dataclasses.replace(spec, dropout=0.5), params)
    np.testing.assert_allclose(tuned.read([[(a, b), (b, a), (a, c)]])[0], expected, atol=2e-3)
