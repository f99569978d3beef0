import concurrent.futures
import dataclasses

import numpy as np
import pytest

from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.features import PairFeaturiser, count_truncated, make_featuriser
from tests.support import frozen_spec, random_params, random_tokens


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path))
    return DiskCache()


def test_a_cache_gives_what_was_computed_and_belongs_to_one_backbone(cache, monkeypatch):
    def cached(spec, params):
        return make_featuriser(spec, params).with_cache(DiskCache())

    spec = frozen_spec()
    params, (a, b, c) = random_params(spec, scale=0.3), random_tokens(3)
    (expected,) = make_featuriser(spec, params).features([[(a, b), (b, a), (a, c)]])
    cached(spec, params).features([[(a, b)], [(a, c), (b, a)]])
    (other,) = cached(spec, random_params(spec, seed=1, scale=0.3)).features([[(a, b)]])
    assert np.abs(other[0] - expected[0]).max() > 0.1

    monkeypatch.setattr(PairFeaturiser, "_compute", lambda *_: pytest.fail("computed twice"))
    (found,) = cached(dataclasses.replace(spec, dropout=0.5), params).features(
        [[(a, b), (b, a), (a, c)]]
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_threads_never_get_another_keys_value(cache):
    keys = [b"%d" % number for number in range(200)]
    cache.update({key: key * 500 for key in keys})
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(cache.get, keys * 50)) == [key * 500 for key in keys] * 50


def test_the_oldest_entries_go_past_the_limit(cache, monkeypatch):
    monkeypatch.setenv("BOID_JAX_FEATURE_CACHE_GB", "0.001")
    cache = DiskCache()
    for number in range(500):
        cache.update({b"%d" % number: bytes(9000)})
    kept = [number for number in range(500) if cache.get(b"%d" % number)]
    assert kept == list(range(kept[0], 500)) and 80 < len(kept) < 112


def test_a_failing_file_costs_one_warning(cache, caplog):
    cache.path.mkdir(parents=True)
    (cache.path / "cache.db").write_bytes(b"not a database" * 100)
    for _ in range(2):
        cache.update({b"key": bytes(50_000)})
        assert cache.get(b"key") is None
    assert caplog.text.count("cannot use the feature cache") == 1


@pytest.mark.parametrize(
    ("lengths", "count"),
    [([45, 45, 30], 0), ([60, 20, 25, 50], 0), ([60, 60], 2), ([100, 10, 10], 1), ([130], 1)],
)
def test_a_sentence_counts_as_truncated_if_most_pairs_lose_much_of_it(lengths, count):
    spec = frozen_spec(max_tokens=128)
    assert count_truncated(spec, lengths) == count
