"""Matrices as 8-bit integers, with a scale for each run of 16 down a column.

A scale for each row, which format 1 has, is too coarse for ALBERT: its few large weights then
change its features by a third.
"""

import numpy as np
from jaxtyping import Float, Int8

_RUN = 16
_SCALES, _ROW_SCALE = ":scales", ":scale"
_SHIFTS = np.array([0, 2, 4], np.uint8)[:, None]


def shrink(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Quantise the large matrices. What `restore` returns can be quantised again without loss."""
    arrays = dict(weights)
    for path, matrix in weights.items():
        if matrix.ndim == 2 and matrix.size > 4096:
            peaks = np.maximum.reduceat(np.abs(matrix), np.arange(0, len(matrix), _RUN))
            scales = np.maximum(peaks / 127, np.finfo(np.float16).tiny).astype(np.float16)
            arrays[path] = np.round(matrix / _spread(scales, len(matrix))).astype(np.int8)
            arrays[path + _SCALES] = scales
    return arrays


def restore(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return float weights from plain and quantised arrays, in any format."""
    weights = {path: array for path, array in arrays.items() if ":" not in path}
    for path, values in weights.items():
        if path + _SCALES in arrays:
            weights[path] = values * _spread(arrays[path + _SCALES], len(values))
        elif path + _ROW_SCALE in arrays:
            weights[path] = _unpack(values) * arrays[path + _ROW_SCALE]
    return weights


def _spread(scales: Float[np.ndarray, "runs columns"], rows: int) -> np.ndarray:
    return np.repeat(scales.astype(np.float32), _RUN, axis=0)[:rows]


def _unpack(values: np.ndarray) -> Int8[np.ndarray, "rows columns"]:
    """Format 1 keeps a table of words in 6 bits: unsigned, with four values in three bytes.

    A row's first three quarters fill the low bits, and its last is spread over the high ones.
    """
    if values.dtype != np.uint8:
        return values
    last = np.bitwise_or.reduce((values >> 6) << _SHIFTS, axis=1, keepdims=True)
    return np.concatenate([values & 63, last], 1).reshape(len(values), -1).astype(np.int8) - 32
