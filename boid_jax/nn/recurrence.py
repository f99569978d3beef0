"""The LSTM's cell, and its scan over a sequence."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from boid_jax.nn.layers import matrix


def lstm_cell(
    gates: Float[Array, "... 4*d"], cell: Float[Array, "... d"]
) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
    """Eqs. 11 to 13 of Gong et al., from the summed projections. The forget gate starts open."""
    input_, output, forget, update = jnp.split(gates, 4, axis=-1)
    cell = cell * nn.sigmoid(forget + 1) + jnp.tanh(update) * nn.sigmoid(input_)
    return nn.sigmoid(output) * jnp.tanh(cell), cell


def make_lstm(
    module: nn.Module, prefix: str, width: int, size: int
) -> Callable[..., Float[Array, "steps d"]]:
    """Create an LSTM's weights in a module, and return `run_lstm` with them filled in."""
    projection = nn.Dense(4 * size, name=f"{prefix}input", parent=module)
    projection(jnp.zeros(width))  # This creates its weights.
    own = projection.variables["params"]
    recurrent = matrix(module, f"{prefix}recurrent", size, 4 * size)
    return functools.partial(run_lstm, jnp.concatenate([own["kernel"], recurrent]), own["bias"])


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def run_lstm(
    weights: Float[Array, "e+d 4*d"],
    bias: Float[Array, " 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool = False,
) -> Float[Array, "steps d"]:
    """Return the hidden states, which start from zero at each `restart`."""
    return _forward(weights, bias, inputs, restart, reverse)[0]


def _forward(
    weights: Array, bias: Array, inputs: Array, restart: Array, reverse: bool
) -> tuple[Float[Array, "steps d"], tuple]:
    def step(state: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple, tuple]:
        x, fresh = item
        hidden, cell = (jnp.where(fresh, 0, part) for part in state)
        joined = jnp.concatenate([x, hidden])
        gates = joined @ weights + bias
        state = lstm_cell(gates, cell)
        return state, (state[0], joined, gates, cell)

    zero = jnp.zeros(len(bias) // 4, inputs.dtype)
    _, (states, *saved) = jax.lax.scan(step, (zero, zero), (inputs, restart), reverse=reverse)
    return states, (weights, restart, *saved)


def _backward(reverse: bool, saved: tuple, d_states: Float[Array, "steps d"]) -> tuple:
    """Backpropagate through time, and then take the weights' gradient in one product.

    Autodiff would add a whole matrix to that gradient at every step, which is slower.
    """
    weights, restart, joined, gates, cells = saved
    size = cells.shape[-1]
    # The barriers keep XLA from redoing, at each step or for each use, what is needed once.
    recurrent = jax.lax.optimization_barrier(weights[-size:].T)

    def step(d_state: tuple[Array, Array], item: tuple) -> tuple[tuple, Array]:
        own_gates, cell, d_hidden, fresh = item
        _, pull_back = jax.vjp(lstm_cell, own_gates, cell)
        d_gates, d_cell = pull_back((d_state[0] + d_hidden, d_state[1]))
        d_gates = jax.lax.optimization_barrier(d_gates)
        return (jnp.where(fresh, 0, d_gates @ recurrent), jnp.where(fresh, 0, d_cell)), d_gates

    zero, items = jnp.zeros(size, cells.dtype), (gates, cells, d_states, restart)
    _, d_gates = jax.lax.scan(step, (zero, zero), items, reverse=not reverse)
    return joined.T @ d_gates, d_gates.sum(0), d_gates @ weights[:-size].T, None


run_lstm.defvjp(_forward, _backward)
