"""Using the library leaves the caller's settings as they were."""

import jax
import pytest

from boid_jax import Orderer

FOLDER, THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"


@pytest.mark.parametrize(
    ("folder", "threshold", "changed"),
    [(None, 1.0, {FOLDER, THRESHOLD}), (None, 5.0, set()), ("theirs", 1.0, set())],
)
def test_load_turns_the_cache_on_only_if_the_caller_has_not_set_it(
    folder, threshold, changed, trained
):
    original = dict(jax.config.values)
    try:
        jax.config.update(FOLDER, folder)
        jax.config.update(THRESHOLD, threshold)
        before = dict(jax.config.values)
        Orderer.load(trained)
        assert {key for key, value in jax.config.values.items() if value != before[key]} == changed
    finally:
        for key in (FOLDER, THRESHOLD):
            jax.config.update(key, original[key])
