"""Matrices as 8-bit integers, with a scale for each group of 16 entries down a column.

One scale for a whole row would be too coarse for ALBERT, which has a few very large weights.
"""

import numpy as np
from jaxtyping import Float

_GROUP_ROWS = 16
_SCALES_SUFFIX = ":scales"
"""After a matrix's path, this names the array of its scales."""
_MAX_UNQUANTISED_SIZE = 4096  # A matrix with no more entries than this stays in floats.
_INT8_MAX = np.iinfo(np.int8).max


def shrink(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the weights with each large matrix as 8-bit integers, and a new entry for its scales.

    Each column has a scale for every few rows. Restoring the result and quantising it again loses
    nothing more.
    """
    arrays = dict(weights)
    for path, matrix in weights.items():
        if matrix.ndim == 2 and matrix.size > _MAX_UNQUANTISED_SIZE:
            group_starts = np.arange(0, len(matrix), _GROUP_ROWS)
            group_peaks = np.maximum.reduceat(np.abs(matrix), group_starts)
            min_scale = np.finfo(np.float16).tiny  # A group of zeros must not divide by zero.
            scales = np.maximum(group_peaks / _INT8_MAX, min_scale).astype(np.float16)
            arrays[path] = np.round(matrix / _for_each_row(scales, len(matrix))).astype(np.int8)
            arrays[path + _SCALES_SUFFIX] = scales
    return arrays


def restore(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `shrink`: multiply each quantised matrix by its scales, and keep the other weights."""
    weights = {}
    for path, array in arrays.items():
        if path.endswith(_SCALES_SUFFIX):
            continue
        if path + _SCALES_SUFFIX in arrays:
            array = array * _for_each_row(arrays[path + _SCALES_SUFFIX], len(array))
        weights[path] = array
    return weights


def _for_each_row(
    scales: Float[np.ndarray, "groups columns"], rows: int
) -> Float[np.ndarray, "rows columns"]:
    """Repeat the scales of each group of rows for every row in it. The last may be short."""
    return np.repeat(scales.astype(np.float32), _GROUP_ROWS, axis=0)[:rows]
