"""The public search, on a problem that has nothing to do with text."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from boid_jax.search import Direction, Scores, Task, beam_search
from boid_jax.search.forcing import force, unroll


def walker(costs):
    """It starts at the last row of `costs`, and pays for each leg."""

    def score(here, position, _):
        return Scores(-costs[here, position.candidates][None])

    return Direction(jnp.int32(len(costs) - 1), lambda _, item: item, None, score, False)


@pytest.mark.parametrize(("compact", "x64"), [(False, False), (True, False), (True, True)])
def test_plain_scores_count_every_step_and_the_last_one_too(compact, x64):
    @jax.jit
    def search(costs, length):
        task, direction = Task(4, length), walker(costs)
        (found,) = beam_search([direction], [task], 24, compact=compact)
        best = found.orders[0]
        return found, force(direction, task, best, unroll(direction, best), None).log_probs.sum()

    for seed, length in enumerate([1, 2, 3, 4, 4, 4]):
        costs = np.random.default_rng(seed).random((5, 4), np.float32)
        paths = {o: costs[(4, *o[:-1]), o].sum() for o in itertools.permutations(range(length))}
        with jax.enable_x64(x64):
            (orders, scores), forced = jax.device_get(search(costs, jnp.int32(length)))
        assert list(map(tuple, orders[: len(paths), :length])) == sorted(paths, key=paths.get)
        np.testing.assert_allclose(-scores[: len(paths)], sorted(paths.values()), rtol=1e-5)
        assert forced == pytest.approx(scores[0])


def test_an_unknown_reduction_is_refused():
    with pytest.raises(ValueError, match="'maximum', and must be one of marginal, max"):
        beam_search([walker(jnp.ones((4, 3)))], [Task(3, jnp.int32(3))], 2, reduction="maximum")
