"""Decodes a held-out split, each host its share, and scores what it found."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import shuffle_for_evaluation
from boid_jax.decode import calibration
from boid_jax.decode.features import Featuriser
from boid_jax.decode.predictor import Prediction, Predictor, Query
from boid_jax.errors import UserError
from boid_jax.models.model import Params
from boid_jax.progress import progress
from boid_jax.runtime import hosts
from boid_jax.runtime.threads import parallel_map
from boid_jax.scoring import metrics
from boid_jax.scoring.metrics import Outcome

log = logging.getLogger(__name__)
ABSENT = -2
"""Pads an order that leaves sentences out."""


class Decoded(NamedTuple):
    """One paragraph's result. Orders hold true positions, with -1 for an intruder."""

    length: int
    n_best: np.ndarray  # [k, n], padded with ABSENT
    scores: np.ndarray  # [k]
    by_direction: np.ndarray  # [directions, n]
    gates: np.ndarray | None  # [directions, n]

    def outcome(self, rank: int = 0) -> Outcome:
        """Return the order of this rank, for scoring."""
        return Outcome([p for p in self.n_best[rank].tolist() if p != ABSENT], self.length)


def predict_on_all_devices(
    predictor: Predictor, paragraphs: Sequence[Query], gates: bool = False
) -> list[Prediction]:
    """Share the paragraphs among this host's devices, each with its own copy of the weights."""
    devices = jax.local_devices()[: len(paragraphs)]

    def predict(index: int) -> list[Prediction]:
        with jax.default_device(devices[index]):
            own = predictor.replace(params=jax.device_put(predictor.params, devices[index]))
            return own.predict(paragraphs[index :: len(devices)], gates=gates)

    if len(devices) < 2:
        return predictor.predict(paragraphs, gates=gates)
    shares = parallel_map(predict, range(len(devices)))
    return [shares[row % len(devices)][row // len(devices)] for row in range(len(paragraphs))]


def decode_split(
    predictor: Predictor,
    split: Split,
    seed: int,
    noise: float,
    gates: bool = False,
    texts: Sequence[Sequence[str]] | None = None,
) -> list[Decoded]:
    """Shuffle and order every paragraph of a split. Each host does its share, and gets all.

    `texts` are the split's sentences as they were written, where those are still at hand.
    """
    gates = gates and predictor.spec.partner != "none"

    def positions(orders: list[tuple[int, ...]], truth: np.ndarray) -> np.ndarray:
        table = np.full((len(orders), len(truth)), ABSENT, np.int16)
        for row, order in zip(table, orders, strict=True):
            row[: len(order)] = truth[list(order)]
        return table

    def decode_share() -> dict[int, Decoded]:
        by_length = np.argsort(split.lengths, kind="stable").tolist()
        share = by_length[jax.process_index() :: jax.process_count()]
        results = {}
        chunk = predictor.paragraphs_per_call * jax.local_device_count()
        starts = range(0, len(share), chunk)
        for start in progress(starts, "decoding") if hosts.is_primary() else starts:
            indices = share[start : start + chunk]
            shuffled = [shuffle_for_evaluation(split, index, seed, noise) for index in indices]
            queries = [
                Query(tokens, [texts[index][i] for i in truth] if texts else None)
                for index, (tokens, truth) in zip(indices, shuffled, strict=True)
            ]
            found = predict_on_all_devices(predictor, queries, gates)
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


def criterion(spec: ModelSpec) -> str:
    """The score that chooses checkpoints. Tau does not see an intruder that is kept."""
    return "pairwise_f" if spec.stop else "tau"


def _intruders(decoded: list[Decoded]) -> dict[str, float]:
    """Of the paragraphs with an intruder, the shares that lose it, and that lose it alone."""
    outcomes = [each.outcome() for each in decoded if each.n_best.shape[1] > each.length]
    gone = [len(order) == length for order, length in outcomes if -1 not in order]
    shares = {"left_out": len(gone), "alone_left_out": sum(gone)}
    return {name: n / len(outcomes) for name, n in shares.items()} if outcomes else {}


def _evidence(decoded: list[Decoded]) -> tuple[list[float], list[int], list[bool]]:
    """Return what calibration needs: each best order's score, its length, and if it is right."""
    right = [each.outcome().order == list(range(each.length)) for each in decoded]
    return (
        [float(each.scores[0]) for each in decoded],
        [each.n_best.shape[1] for each in decoded],
        right,
    )


def calibrate(
    decoded: list[Decoded], start: Sequence[float] = calibration.UNCALIBRATED
) -> tuple[float, ...]:
    """Fit the weights of the confidence."""
    return calibration.fit(*_evidence(decoded), start)


def scores(decoded: list[Decoded]) -> dict[str, Any]:
    """A split's entry in metrics.json."""
    return metrics.score([each.outcome() for each in decoded])


def score_paragraphs(predictor: Predictor, paragraphs: Sequence[Query]) -> dict[str, Any]:
    """`scores` of paragraphs in memory. As in any split, those of one sentence do not count."""
    used = [each for each in paragraphs if len(each.tokens) > 1]
    if not used:
        raise UserError("there is no paragraph of two or more sentences to evaluate on")
    split, texts = (
        Split.of([list(each.tokens) for each in used]),
        [each.texts or [] for each in used],
    )
    return scores(decode_split(predictor, split, seed=0, noise=0.0, texts=texts))


def by_corpus(
    decoded: list[Decoded], origins: list[str], weights: tuple[float, ...]
) -> dict[str, dict[str, Any]]:
    """The scores of each corpus of a mixture, with its mean confidence."""
    report = {}
    for name in dict.fromkeys(origins):
        own = [each for each, origin in zip(decoded, origins, strict=True) if origin == name]
        confidences = calibration.confidence(weights, *_evidence(own)[:2])
        report[name] = scores(own) | {"mean_confidence": float(confidences.mean())}
    return report


def summarise(
    results: dict[str, list[Decoded]], weights: tuple[float, ...], beam_size: int
) -> dict[str, Any]:
    """All of metrics.json, from the decoded splits by name and the calibration's `weights`."""
    report: dict[str, Any] = {split: scores(found) for split, found in results.items()}
    report |= {"oracle": {}, "confidence": {}}
    for split, found in results.items():
        n_best = [
            [each.outcome(rank) for rank in range(min(len(each.scores), beam_size))]
            for each in found
        ]
        if intruders := _intruders(found):
            report.setdefault("intruders", {})[split] = intruders
        report["oracle"][split] = metrics.oracle(n_best, beam_size)
        log_probs, lengths, right = _evidence(found)
        confidences = calibration.confidence(weights, log_probs, lengths)
        report["confidence"][split] = calibration.quality(confidences, lengths, np.array(right))
    return report


class Validation:
    """Scores weights by their `criterion` on a held-out split."""

    def __init__(
        self,
        spec: ModelSpec,
        decode: DecodeSpec,
        split: Split,
        seed: int = 0,
        noise: float = 0.0,
        featuriser: Featuriser | None = None,
    ) -> None:
        """With no `featuriser`, one is made from the weights at each call."""
        self.criterion = criterion(spec)
        self._decode = lambda weights: decode_split(
            Predictor(spec, weights, decode, featuriser), split, seed, noise
        )
        self._best: tuple[float, Params, list[Decoded]] = -math.inf, {}, []

    def __call__(self, weights: Params) -> float:
        decoded = self._decode(weights)
        means = metrics.table([each.outcome() for each in decoded]).mean(0)
        found = metrics.summarise(means)
        log.info("validation PMR %.1f, Acc %.1f", 100 * found["pmr"], 100 * found["acc_macro"])
        score = float(found[self.criterion])
        if score > self._best[0]:
            self._best = score, weights, decoded
        return score

    def decoded(self, weights: Params) -> list[Decoded]:
        """Return the split's results under some weights. Those of the best weights are cached."""
        _, best, decoded = self._best
        same = all(value is best.get(path) for path, value in weights.items())
        return decoded if same else self._decode(weights)
