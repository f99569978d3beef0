"""Matrices as small integers with a scale for each row: 8 bits, or 6 for a table of words."""

import numpy as np
from jaxtyping import Float

_SCALE = ":scale"
_SHIFTS = np.array([0, 2, 4], np.uint8)[:, None]


def shrink(path: str, matrix: Float[np.ndarray, "rows columns"]) -> dict[str, np.ndarray]:
    """The arrays that stand for a matrix. A 6-bit row is unsigned, with four values in three bytes.

    Its first three quarters fill the low bits, and its last quarter is spread over the high ones.
    """
    narrow = path.endswith("/words") and matrix.shape[1] % 4 == 0
    scale = np.maximum(np.abs(matrix).max(1, keepdims=True), 1e-12) / (31 if narrow else 127)
    levels = np.round(matrix / scale).astype(np.int8)
    if narrow:
        quarters = (levels + 32).astype(np.uint8).reshape(len(matrix), 4, -1)
        levels = quarters[:, :3] | (quarters[:, 3:] >> _SHIFTS) << 6
    return {path: levels, path + _SCALE: scale}


def restore(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Weights from a mix of plain arrays and those of `shrink`."""
    weights = {path: array for path, array in arrays.items() if not path.endswith(_SCALE)}
    for path, levels in weights.items():
        if levels.dtype == np.uint8:
            last = np.bitwise_or.reduce((levels >> 6) << _SHIFTS, axis=1, keepdims=True)
            levels = np.concatenate([levels & 63, last], 1).reshape(len(levels), -1)
            levels = levels.astype(np.int8) - 32
        if path + _SCALE in arrays:
            weights[path] = levels * arrays[path + _SCALE]
    return weights
