"""Matrices as 8-bit integers, with a scale for each run of 16 down a column.

One scale for a whole row would be too coarse for ALBERT, which has a few very large weights.
"""

import numpy as np
from jaxtyping import Float

_RUN = 16  # rows
_SCALES = ":scales"
"""After a matrix's path, this names the array of its scales."""
_MAX_PLAIN_SIZE = 4096  # A matrix with no more entries than this stays in floats.
_TOP_LEVEL = np.iinfo(np.int8).max


def shrink(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Quantise the large matrices. What `restore` returns can be quantised again without loss."""
    arrays = dict(weights)
    for path, matrix in weights.items():
        if matrix.ndim == 2 and matrix.size > _MAX_PLAIN_SIZE:
            run_starts = np.arange(0, len(matrix), _RUN)
            peaks = np.maximum.reduceat(np.abs(matrix), run_starts)
            scales = np.maximum(peaks / _TOP_LEVEL, np.finfo(np.float16).tiny).astype(np.float16)
            arrays[path] = np.round(matrix / _for_each_row(scales, len(matrix))).astype(np.int8)
            arrays[path + _SCALES] = scales
    return arrays


def restore(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undo `shrink`: multiply each quantised matrix by its scales, and keep the other weights."""
    weights = {}
    for path, array in arrays.items():
        if path.endswith(_SCALES):
            continue
        if path + _SCALES in arrays:
            array = array * _for_each_row(arrays[path + _SCALES], len(array))
        weights[path] = array
    return weights


def _for_each_row(
    scales: Float[np.ndarray, "runs columns"], rows: int
) -> Float[np.ndarray, "rows columns"]:
    """Repeat the scales of each run for all of its rows. The last run may be short."""
    return np.repeat(scales.astype(np.float32), _RUN, axis=0)[:rows]
