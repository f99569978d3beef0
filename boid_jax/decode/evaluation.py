"""Decodes a held-out split, each host its share, and scores what it found."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import shuffle_for_evaluation
from boid_jax.decode import calibration
from boid_jax.decode.features import Featuriser
from boid_jax.decode.predictor import Prediction, Predictor
from boid_jax.decode.queries import Query
from boid_jax.decode.ranking import Order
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
    """One paragraph's result. Orders hold true positions, with -1 for an intruder.

    Attributes:
        length: Its number of sentences, without any intruder.
        n_best: The orders that the search found, the answer first, padded with `ABSENT`.
        scores: Their log probabilities.
        by_direction: The best order of each direction's beam.
        gates: BOID's gate at each step of the answer, if they were asked for.
    """

    length: int
    n_best: Int[np.ndarray, "k n"]
    scores: Float[np.ndarray, " k"]
    by_direction: Int[np.ndarray, "directions n"]
    gates: Float[np.ndarray, "directions n"] | None

    @property
    def shuffled_length(self) -> int:
        """The number of sentences that the model was given, with any intruder."""
        return self.n_best.shape[1]

    def outcome(self, rank: int = 0) -> Outcome:
        """Return the order of this rank (0 is the best) without its padding, ready to score."""
        order = [position for position in self.n_best[rank].tolist() if position != ABSENT]
        return Outcome(order, self.length)

    def best_outcomes(self, count: int) -> list[Outcome]:
        """Return up to `count` of the best orders, ready to score."""
        return [self.outcome(rank) for rank in range(min(len(self.scores), count))]


def predict_on_all_devices(
    predictor: Predictor, paragraphs: Sequence[Query], gates: bool = False
) -> list[Prediction]:
    """Share the paragraphs among this host's devices, each with its own copy of the weights."""
    devices = jax.local_devices()[: len(paragraphs)]
    count = len(devices)
    if count < 2:
        return predictor.predict(paragraphs, gates=gates)

    def predict_share(index: int) -> list[Prediction]:
        with jax.default_device(devices[index]):
            on_device = predictor.on_device(devices[index])
            return on_device.predict(paragraphs[index::count], gates=gates)

    shares = parallel_map(predict_share, range(count))
    # The paragraphs were dealt to the devices in turn, so the results are collected in turn.
    predictions = []
    for row in range(len(paragraphs)):
        place_in_share, device_index = divmod(row, count)
        predictions.append(shares[device_index][place_in_share])
    return predictions


def decode_split(
    predictor: Predictor,
    split: Split,
    seed: int,
    noise: float,
    gates: bool = False,
    texts: Sequence[Sequence[str]] | None = None,
) -> list[Decoded]:
    """Shuffle and order every paragraph of a split. The hosts share the work and the results.

    Args:
        predictor: The model.
        split: The paragraphs, in their true order.
        seed: Decides the shuffles, together with each paragraph's id.
        noise: The probability that a paragraph gets an intruder.
        gates: Whether to keep BOID's gates, if the model has any.
        texts: The split's sentences as they were written, which a language model needs.
    """
    # A gate controls how much one decoder reads of the other, so only such models have gates.
    gates = gates and predictor.spec.decoders_interact

    def decode_some(indices: list[int]) -> dict[int, Decoded]:
        """Return the results of the paragraphs at these indices of the split, by index."""
        queries, truths = [], []
        for index in indices:
            # `truth` has the true position of each shuffled sentence.
            tokens, truth = shuffle_for_evaluation(split, index, seed, noise)
            if texts:
                text_of_each_sentence = truth.tolist()  # since the texts are in their true order
                queries.append(Query(tokens, sentences=texts[index], kept=text_of_each_sentence))
            else:
                queries.append(Query(tokens))
            truths.append(truth)
        predictions = predict_on_all_devices(predictor, queries, gates)
        return {
            index: _in_true_positions(prediction, truth, int(split.lengths[index]))
            for index, prediction, truth in zip(indices, predictions, truths, strict=True)
        }

    def decode_share() -> dict[int, Decoded]:
        """Decode this host's paragraphs. They are dealt out by length, to even out the work."""
        by_length = np.argsort(split.lengths, kind="stable").tolist()
        share = by_length[jax.process_index() :: jax.process_count()]
        per_call = predictor.paragraphs_per_call * jax.local_device_count()
        starts = range(0, len(share), per_call)
        results: dict[int, Decoded] = {}
        for start in progress(starts, "decoding") if hosts.is_primary() else starts:
            results |= decode_some(share[start : start + per_call])
        return results

    decoded: dict[int, Decoded] = {}
    for share in hosts.on_each(decode_share):
        decoded |= share
    return [decoded[index] for index in range(len(split))]


def _in_true_positions(
    prediction: Prediction, truth: Int[np.ndarray, " n"], length: int
) -> Decoded:
    """Rewrite a prediction's orders of shuffled sentences in those sentences' true positions.

    Args:
        prediction: The orders.
        truth: The true position of each shuffled sentence, or -1 for an intruder.
        length: The number of sentences, without any intruder.
    """

    def table_of(orders: Sequence[Order]) -> Int[np.ndarray, "k n"]:
        table = np.full((len(orders), len(truth)), ABSENT, np.int16)
        for row, order in zip(table, orders, strict=True):
            row[: len(order)] = truth[list(order)]
        return table

    orders, scores = zip(*prediction.candidates, strict=True)
    return Decoded(
        length=length,
        n_best=table_of(orders),
        scores=np.array(scores, np.float32),
        by_direction=table_of(prediction.by_direction),
        gates=prediction.gates,
    )


def criterion(spec: ModelSpec) -> str:
    """Return the name of the validation score by which the best checkpoint is chosen.

    A model with a stop action should leave out intruders, which are sentences from another text.
    Kendall's tau ignores whether it does, so such a model is judged by the pairwise F-score.
    """
    return "pairwise_f" if spec.stop else "tau"


def _intruder_rates(decoded: list[Decoded]) -> dict[str, float]:
    """Return how often the answer leaves out the intruder, a sentence from another text.

    "alone_left_out" counts only the answers that also keep every true sentence. Both rates are
    shares of the paragraphs that have an intruder. If none has, the result is empty.
    """
    outcomes = [each.outcome() for each in decoded if each.shuffled_length > each.length]
    if not outcomes:
        return {}
    # In an order, -1 stands for the intruder.
    left_out = [outcome for outcome in outcomes if -1 not in outcome.order]
    alone_left_out = [outcome for outcome in left_out if len(outcome.order) == outcome.length]
    return {
        "left_out": len(left_out) / len(outcomes),
        "alone_left_out": len(alone_left_out) / len(outcomes),
    }


def _calibration_data(decoded: list[Decoded]) -> tuple[list[float], list[int], list[bool]]:
    """Return what calibration needs: each answer's score, its length, and whether it is right."""
    log_probs = [float(each.scores[0]) for each in decoded]
    lengths = [each.shuffled_length for each in decoded]
    right = [each.outcome().order == list(range(each.length)) for each in decoded]
    return log_probs, lengths, right


def calibrate(
    decoded: list[Decoded], start: Sequence[float] = calibration.UNCALIBRATED
) -> tuple[float, ...]:
    """Return the weights that turn an order's score into its probability of being right.

    They are fitted to the `decoded` paragraphs, with a prior around the weights `start`.
    """
    log_probs, lengths, right = _calibration_data(decoded)
    return calibration.fit(log_probs, lengths, right, start)


def scores(decoded: list[Decoded]) -> dict[str, Any]:
    """Return a decoded split's scores, as metrics.json holds them."""
    return metrics.score([each.outcome() for each in decoded])


def score_paragraphs(predictor: Predictor, paragraphs: Sequence[Query]) -> dict[str, Any]:
    """Shuffle, order and score paragraphs that are in memory. Single sentences do not count."""
    used = [paragraph for paragraph in paragraphs if len(paragraph.tokens) > 1]
    if not used:
        raise UserError("there is no paragraph of two or more sentences to evaluate on")
    split = Split.of([list(paragraph.tokens) for paragraph in used])
    texts = [paragraph.texts for paragraph in used]
    return scores(decode_split(predictor, split, seed=0, noise=0.0, texts=texts))


def by_corpus(
    decoded: list[Decoded], origins: list[str], weights: tuple[float, ...]
) -> dict[str, dict[str, Any]]:
    """Return the scores and the mean confidence of each corpus of a mixture.

    Args:
        decoded: A split of the mixture.
        origins: The name of each paragraph's corpus.
        weights: The calibration of the confidence.
    """
    report = {}
    for name in dict.fromkeys(origins):
        own = [each for each, origin in zip(decoded, origins, strict=True) if origin == name]
        log_probs, lengths, _ = _calibration_data(own)
        confidences = calibration.confidence(weights, log_probs, lengths)
        report[name] = scores(own) | {"mean_confidence": float(confidences.mean())}
    return report


def summarise(
    results: dict[str, list[Decoded]], weights: tuple[float, ...], beam_size: int
) -> dict[str, Any]:
    """Return the content of metrics.json.

    Args:
        results: The decoded paragraphs of each split, by the split's name.
        weights: The calibration, which turns an order's score into a confidence.
        beam_size: How many of each paragraph's likeliest orders an oracle may choose from.
    """
    report: dict[str, Any] = {split: scores(decoded) for split, decoded in results.items()}
    report |= {"oracle": {}, "confidence": {}}
    for split, decoded in results.items():
        if intruders := _intruder_rates(decoded):
            report.setdefault("intruders", {})[split] = intruders

        n_best = [each.best_outcomes(beam_size) for each in decoded]
        report["oracle"][split] = metrics.oracle(n_best, beam_size)

        log_probs, lengths, right = _calibration_data(decoded)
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
        """Prepare to validate a model.

        Args:
            spec: The model.
            decode: The search's settings.
            split: The held-out paragraphs.
            seed: Decides how they are shuffled.
            noise: The probability that a paragraph gets a sentence from another text.
            featuriser: Makes the encoder's input. By default, each validation builds its own.
        """
        self.criterion = criterion(spec)
        self._decode = lambda weights: decode_split(
            Predictor(spec, weights, decode, featuriser), split, seed, noise
        )
        self._best_score = -math.inf
        self._best_weights: Params = {}
        self._best_decoded: list[Decoded] = []

    def __call__(self, weights: Params) -> float:
        """Return the score of some weights, and remember them if it is the highest so far."""
        decoded = self._decode(weights)
        means = metrics.table([each.outcome() for each in decoded]).mean(0)
        summary = metrics.summarise(means)
        log.info("validation PMR %.1f, Acc %.1f", 100 * summary["pmr"], 100 * summary["acc_macro"])
        score = float(summary[self.criterion])
        if score > self._best_score:
            self._best_score = score
            self._best_weights = weights
            self._best_decoded = decoded
        return score

    def decoded(self, weights: Params) -> list[Decoded]:
        """Return the split's results under some weights. Those of the best weights are cached."""
        # Arrays are compared by identity, so an equal copy of the best weights is decoded anew.
        are_best = all(value is self._best_weights.get(path) for path, value in weights.items())
        return self._best_decoded if are_best else self._decode(weights)
