"""Decodes a held-out split, each host its share, and writes what a run reports about it."""

import dataclasses
import io
import json
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from tqdm import tqdm

from boid_jax import files
from boid_jax.data.arrays import Split
from boid_jax.data.batches import shuffle_for_evaluation
from boid_jax.inference import calibration
from boid_jax.inference.predictor import Predictor
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome
from boid_jax.training import hosts

_CHUNK = 4096  # paragraphs


class Decoded(NamedTuple):
    """One paragraph's result. Orders hold true positions, with -1 for an intruder."""

    length: int
    n_best: np.ndarray  # [k, n], padded with ABSENT
    scores: np.ndarray  # [k]
    by_direction: np.ndarray  # [directions, n]
    gates: np.ndarray | None  # [directions, n]

    def outcome(self, rank: int = 0) -> Outcome:
        return Outcome([p for p in self.n_best[rank].tolist() if p != ABSENT], self.length)


ABSENT = -2


def decode_split(
    predictor: Predictor, split: Split, seed: int, noise: float, gates: bool = False
) -> list[Decoded]:
    predictor = dataclasses.replace(predictor, params=jax.device_put(predictor.params))
    gates = gates and predictor.spec.partner != "none"

    def positions(orders: list[tuple[int, ...]], truth: np.ndarray) -> np.ndarray:
        table = np.full((len(orders), len(truth)), ABSENT, np.int16)
        for row, order in zip(table, orders, strict=True):
            row[: len(order)] = truth[list(order)]
        return table

    def decode_share() -> dict[int, Decoded]:
        share = np.argsort(split.lengths, kind="stable")[
            jax.process_index() :: jax.process_count()
        ].tolist()
        results = {}
        quiet = None if hosts.is_primary() else True
        for start in tqdm(range(0, len(share), _CHUNK), "decoding", leave=False, disable=quiet):
            indices = share[start : start + _CHUNK]
            shuffled = [shuffle_for_evaluation(split, index, seed, noise) for index in indices]
            found = predictor.predict([each.sentences for each in shuffled], gates=gates)
            for index, (_, truth), prediction in zip(indices, shuffled, found, strict=True):
                results[index] = Decoded(
                    int(split.lengths[index]),
                    positions([candidate.order for candidate in prediction.candidates], truth),
                    np.array([candidate.score for candidate in prediction.candidates], np.float32),
                    positions(prediction.by_direction, truth),
                    prediction.gates,
                )
        return results

    merged = {
        index: result for share in hosts.on_each(decode_share) for index, result in share.items()
    }
    return [merged[index] for index in range(len(split))]


def mean_tau(decoded: list[Decoded]) -> float:
    return float(
        metrics.summarise(metrics.table([each.outcome() for each in decoded]).mean(0))["tau"]
    )


def _evidence(decoded: list[Decoded]) -> tuple[list[float], list[int], list[bool]]:
    right = [each.outcome().order == list(range(each.length)) for each in decoded]
    return (
        [float(each.scores[0]) for each in decoded],
        [each.n_best.shape[1] for each in decoded],
        right,
    )


def calibrate(decoded: list[Decoded]) -> tuple[float, ...]:
    return calibration.fit(*_evidence(decoded))


def write_results(
    folder: epath.Path,
    results: dict[str, list[Decoded]],
    test_ids: list[str],
    weights: tuple[float, ...],
    beam_size: int,
) -> dict[str, Any]:
    """Write predictions.jsonl and analysis.npz if there is a test split, then metrics.json."""
    report: dict[str, Any] = {
        split: metrics.score([each.outcome() for each in found]) for split, found in results.items()
    }
    report |= {"oracle": {}, "confidence": {}}
    for split, found in results.items():
        n_best = [
            [each.outcome(rank) for rank in range(min(len(each.scores), beam_size))]
            for each in found
        ]
        report["oracle"][split] = metrics.oracle(n_best, beam_size)
        scores, lengths, right = _evidence(found)
        confidences = calibration.confidence(weights, scores, lengths)
        report["confidence"][split] = calibration.quality(confidences, lengths, np.array(right))
    if "test" in results:
        files.write(folder / "predictions.jsonl", "".join(map(_line, test_ids, results["test"])))
        files.write(folder / "analysis.npz", _analysis(results["test"]))
    else:  # Any that are here belong to an earlier model.
        for name in ("predictions.jsonl", "analysis.npz"):
            (folder / name).unlink(missing_ok=True)
    files.write_json(folder / "metrics.json", report)
    return report


def _line(key: str, decoded: Decoded) -> str:
    order, length = decoded.outcome()
    whole = len(order) == length == decoded.n_best.shape[1]
    return json.dumps({"id": key, "order": order} | ({} if whole else {"length": length})) + "\n"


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
