"""Products of 8-bit integers, which a CPU with VNNI instructions makes four times as fast.

A few of a transformer's inputs are a hundred times the size of the rest, and would leave those no
precision. So part of each input's scale moves into the matrix (SmoothQuant, Xiao et al. 2023),
and a rotation spreads what is left over the neighbours (QuaRot, Ashkboos et al. 2024).
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir
from jaxtyping import Array, Float

_BLOCK = 32  # how many neighbouring inputs a rotation mixes, at most
_LARGEST = 127  # of the signed bytes
_SHIFT = 128  # is added to a signed byte to make it unsigned
_TINY = 1e-30  # keeps the scale of a row of zeros above 0


def _rotate(x: Any) -> Any:
    """Multiply each block of the last axis by a Hadamard matrix, which is its own inverse.

    `x` is an array of NumPy's or of JAX's.
    """
    size = math.gcd(x.shape[-1], _BLOCK)
    # Sylvester's construction: entry (i, j) is negative if i and j share an odd number of bits.
    shared_bits = np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    hadamard = ((-1.0) ** shared_bits / size**0.5).astype(np.float32)
    return (x.reshape(-1, size) @ hadamard).reshape(x.shape)


def quantise(
    kernel: Float[np.ndarray, "k n"], input_rms: Float[np.ndarray, " k"] | None
) -> dict[str, np.ndarray]:
    """Quantise a matrix to 8-bit integers, and return the arrays that `product` takes for it.

    Args:
        kernel: The matrix.
        input_rms: The root mean square of each of its inputs, if that is known.
    """
    columns = kernel.T
    arrays = {}
    if input_rms is not None:
        # The matrix is multiplied by this factor and `product` divides the inputs by it, so the
        # result stays the same while large inputs shrink.
        smoothing = np.sqrt(input_rms + 1e-3)
        columns = columns * smoothing
        arrays["smoothing"] = 1 / smoothing
    columns = _rotate(columns)  # This evens out large entries. `product` rotates the inputs alike.
    scales = np.abs(columns).max(1) / _LARGEST + _TINY
    values = np.round(columns / scales[:, None]).astype(np.int8)
    # `product` adds `_SHIFT` to the inputs to make them unsigned, which adds this to each output.
    offsets = _SHIFT * values.sum(1, np.int32)
    return arrays | {"quantised": values.T, "scales": scales, "offsets": offsets}


@jax.jit
def product(
    x: Float[Array, "w k"], matrix: Mapping[str, Array], smoothing: Float[Array, " k"] | None
) -> Float[Array, "w n"]:
    """Return about `x @ kernel`, in 8-bit integers, where `matrix` is `quantise(kernel)`.

    `x` is smoothed and rotated to match the matrix. Each row is then scaled to unsigned bytes.
    """
    if smoothing is not None:
        x = x * smoothing
    x = _rotate(x)
    scales = jnp.abs(x).max(-1, keepdims=True) / _LARGEST + _TINY
    # `_SHIFT` makes the values positive. The cast truncates, so adding a half rounds them.
    values = (x * (1 / scales) + (_SHIFT + 0.5)).astype(jnp.uint8)
    # The offsets take away what `_SHIFT` has added to the sums.
    sums = dot.bind(values, matrix["quantised"]) - matrix["offsets"]
    return sums * scales * matrix["scales"]


# The instructions multiply unsigned bytes by signed ones. `lax.dot_general` would widen such a
# pair to 32 bits before XLA saw it, so this hands it over as it is.
dot = Primitive("unsigned_by_signed_dot")
dot.def_impl(jax.jit(dot.bind))
dot.def_abstract_eval(lambda x, y: jax.core.ShapedArray((x.shape[0], y.shape[1]), np.int32))


def _lower(context: Any, x: Any, y: Any) -> list[Any]:
    """Lower `dot` to StableHLO's matrix product, with a result of 32-bit integers."""
    shape = context.avals_out[0].shape
    result_type = ir.RankedTensorType.get(shape, ir.IntegerType.get_signless(32))
    # There are no batch axes, and axis 1 of x is contracted with axis 0 of y.
    axes = stablehlo.DotDimensionNumbers.get([], [], [1], [0])
    return [stablehlo.dot_general(result_type, x, y, axes)]


def _batch(operands: tuple[Array, Array], axes: tuple[int, None]) -> tuple[Array, int]:
    """Apply `dot` under `vmap`, as one product over the rows of the whole batch.

    Only the inputs may have a batch axis, and not the matrix. The result's batch axis is 0.
    """
    x, matrix = operands
    x = jnp.moveaxis(x, axes[0], 0)
    rows = x.reshape(-1, x.shape[-1])
    return dot.bind(rows, matrix).reshape(*x.shape[:-1], -1), 0


mlir.register_lowering(dot, _lower)
batching.primitive_batchers[dot] = _batch
