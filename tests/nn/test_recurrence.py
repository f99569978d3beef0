import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from boid_jax.nn import recurrence


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstms_derivatives_are_those_of_finite_differences(reverse):
    rng = np.random.default_rng(0)
    weights, bias, inputs = (rng.normal(size=shape) for shape in ((5, 12), 12, (7, 2)))
    restart = np.arange(7) == 3  # Neither end is marked, and the state still starts from zero.

    @jax.jit
    def states(*arrays):
        return recurrence.run_lstm(*arrays, restart, reverse)

    with jax.enable_x64():
        check_grads(states, (weights, bias, inputs), order=2)
