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
    """Order every paragraph of the split "validation" or "test".

    For the test split, the results also hold the values of BOID's gates, for analysis.npz.
    """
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
    decoded: dict[str, list[Decoded]],
) -> dict[str, Any]:
    """Score the test split if the config asks for that, write the results, and return the scores.

    Args:
        config: The config of the run or the evaluation.
        folder: Where the files go.
        model: The model to score.
        corpus: Has the held-out splits.
        decoded: The splits that are decoded already, by name.
    """
    if config.train.score_test:
        decoded = decoded | {"test": decode(config, model, corpus, "test")}

    def summarise_and_write() -> dict[str, Any]:
        report = evaluation.summarise(decoded, model.calibration, model.decode.beam_size)
        if corpus.origins:  # Only a mixture has these: the corpus that each paragraph is from.
            report["by_corpus"] = {
                split: evaluation.by_corpus(paragraphs, corpus.origins[split], model.calibration)
                for split, paragraphs in decoded.items()
            }
        _write_results(folder, report, decoded.get("test"), corpus.test.ids)
        return report

    return hosts.on_primary(summarise_and_write)


def _write_results(
    folder: epath.Path, report: dict[str, Any], test: list[Decoded] | None, test_ids: list[str]
) -> None:
    """Write the files of the test split, and then metrics.json, which marks a finished run."""
    if test is None:  # Any such files that are here belong to an earlier model.
        for name in ("predictions.jsonl", "analysis.npz"):
            (folder / name).unlink(missing_ok=True)
    else:
        files.write(folder / "predictions.jsonl", "".join(map(_prediction_line, test_ids, test)))
        files.write(folder / "analysis.npz", _analysis(test))
    files.write_json(folder / "metrics.json", report)


def _prediction_line(paragraph_id: str, decoded: Decoded) -> str:
    """Return a paragraph's line of predictions.jsonl."""
    order, length = decoded.outcome()
    return json.dumps({"id": paragraph_id, "order": order, "length": length}) + "\n"


def _analysis(decoded: list[Decoded]) -> bytes:
    """Return the content of analysis.npz, whose arrays have a row for each paragraph."""
    arrays = {
        "lengths": np.array([each.length for each in decoded]),
        "n_best": _stack_padded([each.n_best for each in decoded], ABSENT),
        "scores": _stack_padded([each.scores for each in decoded], -np.inf),
        "by_direction": _stack_padded([each.by_direction for each in decoded], ABSENT),
    }
    if gates := [each.gates for each in decoded if each.gates is not None]:
        arrays["gates"] = _stack_padded(gates, np.nan)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _stack_padded(arrays: list[np.ndarray], fill: float) -> np.ndarray:
    """Stack arrays of different shapes, after padding the end of every axis with `fill`."""
    largest = np.max([array.shape for array in arrays], axis=0)
    stacked = np.full((len(arrays), *largest), fill, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        corner = tuple(slice(size) for size in array.shape)
        row[corner] = array
    return stacked
