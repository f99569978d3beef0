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

_BLOCK = 32


def _rotate(x: Any) -> Any:
    """Each block of the last axis times a Hadamard matrix, which is its own inverse."""
    size = math.gcd(x.shape[-1], _BLOCK)
    signs = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
    return (x.reshape(-1, size) @ (signs / size**0.5).astype(np.float32)).reshape(x.shape)


def quantise(
    kernel: Float[np.ndarray, "k n"], input_rms: Float[np.ndarray, " k"] | None
) -> dict[str, np.ndarray]:
    """Return the arrays that `product` takes in place of a matrix.

    Args:
        kernel: The matrix.
        input_rms: The root mean square of each of its inputs, if that is known.
    """
    columns, arrays = kernel.T, {}
    if input_rms is not None:
        smoothing = np.sqrt(input_rms + 1e-3)
        columns, arrays = columns * smoothing, {"smoothing": 1 / smoothing}
    columns = _rotate(columns)
    scales = np.abs(columns).max(1) / 127 + 1e-30
    values = np.round(columns / scales[:, None]).astype(np.int8)
    offsets = 128 * values.sum(1, np.int32)
    return arrays | {"quantised": values.T, "scales": scales, "offsets": offsets}


@jax.jit
def product(
    x: Float[Array, "w k"], matrix: Mapping[str, Array], smoothing: Float[Array, " k"] | None
) -> Float[Array, "w n"]:
    """Multiply by a quantised matrix. Each row of `x` is quantised with a scale of its own."""
    x = _rotate(x if smoothing is None else x * smoothing)
    scales = jnp.abs(x).max(-1, keepdims=True) / 127 + 1e-30
    values = (x * (1 / scales) + 128.5).astype(jnp.uint8)
    return (dot.bind(values, matrix["quantised"]) - matrix["offsets"]) * scales * matrix["scales"]


# The instructions multiply unsigned bytes by signed ones. `lax.dot_general` would widen such a
# pair to 32 bits before XLA saw it, so this hands it over as it is.
dot = Primitive("unsigned_by_signed_dot")
dot.def_impl(jax.jit(dot.bind))
dot.def_abstract_eval(lambda x, y: jax.core.ShapedArray((x.shape[0], y.shape[1]), np.int32))


def _lower(context: Any, x: Any, y: Any) -> list[Any]:
    result = ir.RankedTensorType.get(context.avals_out[0].shape, ir.IntegerType.get_signless(32))
    return [
        stablehlo.dot_general(result, x, y, stablehlo.DotDimensionNumbers.get([], [], [1], [0]))
    ]


def _batch(operands: tuple[Array, Array], axes: tuple[int, None]) -> tuple[Array, int]:
    x = jnp.moveaxis(operands[0], axes[0], 0)
    return dot.bind(x.reshape(-1, x.shape[-1]), operands[1]).reshape(*x.shape[:-1], -1), 0


mlir.register_lowering(dot, _lower)
batching.primitive_batchers[dot] = _batch
