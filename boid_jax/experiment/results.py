"""Scores a model on a corpus, and writes metrics.json, predictions.jsonl and analysis.npz."""

import io
import json
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.data.corpus import Corpus
from boid_jax.decode import evaluation
from boid_jax.decode.evaluation import ABSENT, Decoded
from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.predictor import Predictor
from boid_jax.runtime import hosts
from boid_jax.store.saved import SavedModel


def decode(config: ConfigDict, model: SavedModel, corpus: Corpus, split: str) -> list[Decoded]:
    """Order every paragraph of a held-out split."""
    return evaluation.decode_split(
        Predictor.of(model, cache=DiskCache()),  # as `Orderer.load` serves it
        getattr(corpus, split),
        config.seed,
        config.data.noise,
        gates=split == "test",
    )


def report_on(
    config: ConfigDict,
    folder: epath.Path,
    model: SavedModel,
    corpus: Corpus,
    results: dict[str, list[Decoded]],
) -> dict[str, Any]:
    """Score the test split if the config asks for that, write the results, and return the scores.

    Args:
        config: The run's.
        folder: Where the files go.
        model: The model to score.
        corpus: Its held-out splits.
        results: The splits that are decoded already, by name.
    """
    if config.train.score_test:
        results["test"] = decode(config, model, corpus, "test")

    def write() -> dict[str, Any]:
        report = evaluation.summarise(results, model.calibration, model.decode.beam_size)
        if corpus.origins:
            report["by_corpus"] = {
                split: evaluation.by_corpus(found, corpus.origins[split], model.calibration)
                for split, found in results.items()
            }
        _write_results(folder, report, results.get("test"), corpus.test.ids)
        return report

    return hosts.on_primary(write)


def _write_results(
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
