"""The LSTM's cell, and its scan over a sequence."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from boid_jax.nn.layers import matrix

_CACHED_WEIGHTS = 2**19  # about as many as stay in a CPU's cache from one step to the next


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


def run_lstm(
    weights: Float[Array, "e+d 4*d"],
    bias: Float[Array, " 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool = False,
) -> Float[Array, "steps d"]:
    """Return the hidden states, which start from zero at each `restart`."""
    biases = jnp.broadcast_to(bias, (len(inputs), len(bias)))
    scan = _wide_scan if weights.size > _CACHED_WEIGHTS else _scan
    return scan(weights, biases, inputs, restart, reverse)


def _scan(
    weights: Float[Array, "e+d 4*d"],
    biases: Float[Array, "steps 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool,
) -> Float[Array, "steps d"]:
    """To save memory, the gradient keeps only each step's product and computes the rest again."""

    def step(state: tuple[Array, Array], item: tuple) -> tuple[tuple[Array, Array], Array]:
        bias, x, fresh = item
        hidden, cell = (jnp.where(fresh, 0, part) for part in state)
        hidden, cell = lstm_cell(jnp.concatenate([x, hidden]) @ weights + bias, cell)
        return (hidden, cell), hidden

    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    zero = jnp.zeros(biases.shape[1] // 4, inputs.dtype)
    return jax.lax.scan(step, (zero, zero), (biases, inputs, restart), reverse=reverse)[1]


_wide_scan = jax.custom_jvp(_scan, nondiff_argnums=(4,))


@_wide_scan.defjvp
def _wide_scan_jvp(reverse: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate by the weights with one product over all steps, outside the scan.

    A change of the weights moves each step's gates just as a change of its bias would. Plain
    autodiff would add a whole matrix to the weights' gradient at every step, which is slower
    once that matrix is too large for the cache.
    """
    weights, biases, inputs, restart = primals
    d_weights, d_biases, d_inputs, _ = tangents
    with_fixed_weights = functools.partial(_scan, weights, restart=restart, reverse=reverse)
    hidden, derivative = jax.linearize(with_fixed_weights, biases, inputs)
    padded = jnp.pad(hidden, ((1, 1), (0, 0)))
    previous = jnp.where(restart[:, None], 0, padded[2:] if reverse else padded[:-2])
    d_biases += jnp.concatenate([inputs, previous], -1) @ d_weights
    return hidden, derivative(d_biases, d_inputs)
