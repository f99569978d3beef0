"""The LSTM's cell, and its scan over a sequence."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from boid_jax.nn.layers import matrix
from boid_jax.search.meshes import scan


class _Gates(NamedTuple):
    """An LSTM's gates and its update, after their activations."""

    input: Float[Array, "... d"]
    output: Float[Array, "... d"]
    forget: Float[Array, "... d"]
    update: Float[Array, "... d"]


class _LstmSteps(NamedTuple):
    """Each step's hidden state, and the values that it was made from, which the derivative uses."""

    hidden: Float[Array, "steps d"]
    joined: Float[Array, "steps e+d"]  # the step's input, and then the previous hidden state
    gates: _Gates
    previous_cell: Float[Array, "steps d"]


def _sigmoid(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the sigmoid by way of tanh, which a CPU computes faster than exp and a division."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def _activate(projections: Float[Array, "... 4*d"]) -> _Gates:
    """Turn the summed projections into gates. Adding 1 makes the forget gate start open."""
    input_, output, forget, update = jnp.split(projections, 4, axis=-1)
    return _Gates(_sigmoid(input_), _sigmoid(output), _sigmoid(forget + 1), jnp.tanh(update))


def _next_state(
    gates: _Gates, cell: Float[Array, "... d"]
) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
    """Return an LSTM's next hidden state and next cell."""
    cell = cell * gates.forget + gates.update * gates.input
    return gates.output * jnp.tanh(cell), cell


def lstm_cell(
    gates: Float[Array, "... 4*d"], cell: Float[Array, "... d"]
) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
    """Return an LSTM's next hidden state and next cell: eqs. 11 to 13 of Gong et al.

    `gates` holds the summed projections of the input and the hidden state, before any activation.
    """
    return _next_state(_activate(gates), cell)


def make_lstm(
    module: nn.Module, prefix: str, width: int, size: int
) -> Callable[..., Float[Array, "steps d"]]:
    """Create an LSTM's weights in a module, and return `run_lstm` with them filled in.

    The weights' names start with `prefix`. An input has `width` entries, and a state has `size`.
    """
    projection = nn.Dense(4 * size, name=f"{prefix}input", parent=module)
    projection(jnp.zeros(width))  # This creates its weights.
    input_params = projection.variables["params"]
    recurrent = matrix(module, f"{prefix}recurrent", size, 4 * size)
    weights = jnp.concatenate([input_params["kernel"], recurrent])
    return functools.partial(run_lstm, weights, input_params["bias"])


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def run_lstm(
    weights: Float[Array, "e+d 4*d"],
    bias: Float[Array, " 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool = False,
) -> Float[Array, "steps d"]:
    """Run an LSTM over the inputs, and return its hidden state at each step.

    The state starts from zero wherever `restart` is set. With `reverse`, the last input is read
    first. The rows of `weights` multiply the input, and then the hidden state.
    """
    return _run_steps(weights, bias, inputs, restart, reverse).hidden


def _run_steps(
    weights: Float[Array, "e+d 4*d"],
    bias: Float[Array, " 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool,
) -> _LstmSteps:
    """Scan the LSTM over the inputs, and keep each step's intermediate results.

    An input has e entries, a state has d, and each of the four gates has d columns of `weights`.
    The state starts from zero at each step where `restart` is set.
    """

    def step(state: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple, _LstmSteps]:
        x, restarts_here = item
        hidden, cell = (jnp.where(restarts_here, 0, part) for part in state)
        joined = jnp.concatenate([x, hidden])
        # Without the barrier, XLA computes each tanh again for every use.
        gates = jax.lax.optimization_barrier(_activate(joined @ weights + bias))
        next_hidden, next_cell = _next_state(gates, cell)
        kept = _LstmSteps(hidden=next_hidden, joined=joined, gates=gates, previous_cell=cell)
        return (next_hidden, next_cell), kept

    zero = jnp.zeros(len(bias) // 4, inputs.dtype)
    _, steps = scan(step, (zero, zero), (inputs, restart), reverse=reverse)
    return steps


@run_lstm.defjvp
def _run_lstm_jvp(reverse: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Return `run_lstm`'s hidden states and their tangents. `d_x` is the tangent of `x`.

    A step's projections change in two ways: directly with the weights, the bias and the input, and
    through the previous hidden state. The direct effects of all the steps are computed at once,
    and the scan adds only the second kind. Plain autodiff would put both in the scan, and then add
    a whole matrix to the weights' gradient at every step, which is slower.
    """
    weights, bias, inputs, restart = primals
    d_weights, d_bias, d_inputs, _ = tangents
    steps = _run_steps(weights, bias, inputs, restart, reverse)
    input_weights, recurrent = jnp.split(weights, [inputs.shape[-1]])
    direct_effects = steps.joined @ d_weights + d_bias + d_inputs @ input_weights
    # The gradient's scan multiplies by this. Without the barrier, it would transpose at each step.
    # Below, `jnp.inner(d_hidden, transposed)` equals `d_hidden @ recurrent`.
    transposed = jax.lax.optimization_barrier(recurrent.T)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(d_state: tuple[Array, Array], item: tuple) -> tuple[tuple, Array]:
        direct_effect, gates, cell, restarts = item
        d_hidden, d_cell = (jnp.where(restarts, 0, part) for part in d_state)
        d_projections = direct_effect + jnp.inner(d_hidden, transposed)
        d_gates = _gate_tangents(gates, jax.lax.optimization_barrier(d_projections))
        _, (d_hidden, d_cell) = jax.jvp(_next_state, (gates, cell), (d_gates, d_cell))
        return (d_hidden, d_cell), d_hidden

    zero = jnp.zeros_like(steps.hidden[0])
    items = (direct_effects, steps.gates, steps.previous_cell, restart)
    _, d_hidden_states = jax.lax.scan(step, (zero, zero), items, reverse=reverse)
    return steps.hidden, d_hidden_states


def _gate_tangents(gates: _Gates, d_projections: Float[Array, " 4*d"]) -> _Gates:
    """Return the tangents of an LSTM's gates, given those of the projections that they activate.

    The derivatives come from the gates' own values: s (1 - s) for a sigmoid, and 1 - t² for tanh.
    """
    d_input, d_output, d_forget, d_update = jnp.split(d_projections, 4, axis=-1)
    return _Gates(
        d_input * gates.input * (1 - gates.input),
        d_output * gates.output * (1 - gates.output),
        d_forget * gates.forget * (1 - gates.forget),
        d_update * (1 - gates.update**2),
    )
