import jax
import numpy as np
import pytest

from boid_jax.config.spec import DecodeSpec
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import Query
from boid_jax.models import pairs
from tests.support import frozen_spec, random_params, random_tokens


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
    spec = frozen_spec()
    predictor = Predictor(spec, random_params(spec, scale=0.3), DecodeSpec(), dtype="float32")
    sentences, shuffle = random_tokens(5), [3, 0, 4, 2, 1]
    first, second = (
        jax.tree.map(lambda x: np.asarray(x)[0], predictor.encode_one(Query(each)).encoded)
        for each in (sentences, [sentences[i] for i in shuffle])
    )
    expected = first.along_sentences(lambda x, axes: x[np.ix_(*[shuffle + [5, 6, 7]] * axes)])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), second, expected)
