"""Turns a Flax RNN cell into a `Decoder`, whose pure functions can run inside a scan."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from boid_jax.nn.pointer import Decoder
from boid_jax.search.meshes import take


class _CellState(NamedTuple):
    carry: PyTree
    output: Float[Array, " d"]
    step: Int[Array, ""]


def check_cell(cell: Any) -> None:
    """Raise a TypeError unless the cell is one of Linen's."""
    if isinstance(cell, nn.Module) and hasattr(cell, "initialize_carry"):
        return
    kind = cell if isinstance(cell, type) else type(cell)
    raise TypeError(
        f"the cell must be an instance of a Linen RNN cell, such as flax.linen.GRUCell(32), and "
        f"not {kind.__module__}.{kind.__name__}. In an NNX model, give PointerDecoder a Linen cell "
        "and wrap the decoder in flax.nnx.bridge.ToNNX"
    )


def cell_decoder(
    cell: nn.RNNCellBase, inputs: Float[Array, "n d"], first_input: Float[Array, " d"]
) -> Decoder:
    """Return a `Decoder` that feeds an RNN cell the row of `inputs` of each item that is placed.

    The cell must be bound. It reads `first_input` here, which also creates its weights.

    Each of the cell's random streams gets a new key at each step. The key depends on the step
    alone, so the searches and teacher forcing all see the same network.
    """
    carry = cell.initialize_carry(jax.random.key(0), first_input.shape)
    carry, output = cell(carry, first_input)
    assert cell.scope is not None
    keys = {stream: cell.make_rng(stream) for stream in cell.scope.rngs}
    unbound, variables = cell.unbind()  # A bound module cannot run inside the searches' scans.
    advance = Partial(_advance, unbound, variables, keys, inputs)
    return Decoder(_CellState(carry, output, jnp.int32(0)), advance, _output)


def _advance(
    cell: nn.RNNCellBase,
    variables: PyTree,
    keys: dict[str, PRNGKeyArray],
    inputs: Float[Array, "n d"],
    state: _CellState,
    placed: Int[Array, ""],
) -> _CellState:
    """Run an unbound cell for one step, on the vector of the item just placed."""
    rngs = {stream: jax.random.fold_in(key, state.step) for stream, key in keys.items()}
    carry, output = cell.apply(variables, state.carry, take(inputs, placed), rngs=rngs)
    return _CellState(carry, output, state.step + 1)  # type: ignore[arg-type]


def _output(state: _CellState) -> Float[Array, " d"]:
    return state.output
