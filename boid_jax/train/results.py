"""Writes what a run reports: metrics.json, predictions.jsonl and analysis.npz."""

import io
import json
from typing import Any

import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.train.evaluation import ABSENT, Decoded


def write_results(
    folder: epath.Path, report: dict[str, Any], test: list[Decoded] | None, test_ids: list[str]
) -> None:
    """metrics.json goes last, since it marks a finished run."""
    if test is None:  # Any that are here belong to an earlier model.
        for name in ("predictions.jsonl", "analysis.npz"):
            (folder / name).unlink(missing_ok=True)
    else:
        files.write(folder / "predictions.jsonl", "".join(map(_line, test_ids, test)))
        files.write(folder / "analysis.npz", _analysis(test))
    files.write_json(folder / "metrics.json", report)


def _line(key: str, decoded: Decoded) -> str:
    order, length = decoded.outcome()
    return json.dumps({"id": key, "order": order, "length": length}) + "\n"


def _analysis(decoded: list[Decoded]) -> bytes:
    def stacked(arrays: list[np.ndarray], fill: float) -> np.ndarray:
        table = np.full((len(arrays), *np.max([a.shape for a in arrays], 0)), fill, arrays[0].dtype)
        for row, array in zip(table, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return table

    arrays = {
        "lengths": np.array([each.length for each in decoded]),
        "n_best": stacked([each.n_best for each in decoded], ABSENT),
        "scores": stacked([each.scores for each in decoded], -np.inf),
        "by_direction": stacked([each.by_direction for each in decoded], ABSENT),
    }
    if gates := [each.gates for each in decoded if each.gates is not None]:
        arrays["gates"] = stacked(gates, np.nan)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
