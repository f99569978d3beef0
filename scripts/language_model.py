"""Keep a language model's scores of validation candidates, and choose the blend from them.

usage: python -m scripts.language_model DATA NAME [SET...]

Each SET's scores go to results/language_models, once. With or without any, this then prints the
weights that fit the tuning sets best, and what each number of candidates gains there.
"""

import argparse
import functools
import json
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

from boid_jax import InputWarning, Orderer
from boid_jax.decode import calibration
from boid_jax.decode.language_model import Blend, LanguageModel
from boid_jax.decode.queries import tokenise
from boid_jax.progress import progress
from boid_jax.scoring import metrics
from boid_jax.store import saved
from scripts import published
from scripts.corpora import PROSE, Corpora

FOLDER = published.FOLDER / "language_models"
SETS = {
    "roc": {"roc": range(200)},
    "sind": {"sind": range(200)},
    "prose": dict.fromkeys(PROSE, range(12)),
    "insert": {"roc": range(50), "sind": range(50)},
    "long": {"16": range(100)},
    "tune_roc": {"roc": range(200, 260)},
    "tune_sind": {"sind": range(200, 260)},
}
"""Which validation paragraphs of which corpora each set has. A number names texts that long."""
TUNING = ("tune_roc", "tune_sind")
_KEPT = 16  # candidates, in the tuning sets
Record = dict[str, Any]
"""A paragraph's likeliest `orders`, as true positions, with their `own` and `second` scores."""


def _record(
    orderer: Orderer, model: LanguageModel, text: list[str], rng: random.Random, name: str
) -> Record:
    predictor = orderer.predictor
    insert = name == "insert"
    truth = rng.sample(range(len(text)), len(text))
    if insert:
        truth = [*sorted(truth[1:]), truth[0]]
    query = tokenise(orderer.model, [text[i] for i in truth])
    if insert:
        new = len(text) - 1
        orders = [(*range(gap), new, *range(gap, new)) for gap in range(len(text))]
        own = predictor.log_probs(predictor.encode_one(query), orders)
    else:
        count = _KEPT if name in TUNING else model.blend.candidates
        found = predictor.predict([query])[0].candidates[:count]
        orders, own = [each.order for each in found], [each.score for each in found]
    second = model.log_probs(model.tokenise(query.texts, orders))
    return {
        "orders": [[truth[i] for i in order] for order in orders],
        "own": np.round(own, 3).tolist(),
        "second": np.round(second, 3).tolist(),
    }


def _path(model: str, name: str) -> Path:
    return FOLDER / Path(model).name / f"{name}.jsonl"


def collect(data: Path, model: str, names: list[str]) -> None:
    """Score the paragraphs of some sets. A file that was begun is continued."""
    orderer = Orderer.load(dtype="float32")
    language_model = LanguageModel(model, "float32")
    corpora = Corpora(data)
    for name in names:
        path, texts = _path(model, name), []
        for corpus, rows in SETS[name].items():
            if corpus.isdigit():
                texts += corpora.long_texts("validation")[corpus][rows.start : rows.stop]
            else:
                texts += corpora.texts(corpus, rows.stop)[rows.start :]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", buffering=1) as file:
            for row in progress(range(len(read(model, name)), len(texts)), name):
                record = _record(orderer, language_model, texts[row], random.Random(row), name)
                print(json.dumps(record, separators=(",", ":")), file=file)


def read(model: str, *names: str) -> list[Record]:
    return [json.loads(x) for name in names for x in _path(model, name).read_text().splitlines()]


def _blended(records: list[Record], blend: Blend) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each paragraph's orders, and the scores that `LanguageModel.rescore` gives them."""
    for record in records:
        yield (
            np.array(record["orders"]),
            blend.apply(record["own"], np.array(record["second"]).take),
        )


@functools.cache
def _calibration() -> tuple[float, ...]:
    return saved.load_model(saved.locate(None, fast=False)).calibration


def figures(records: list[Record], blend: Blend, insert: bool = False) -> dict[str, Any]:
    """Return the scores with no language model and with it, and their paired difference."""
    found, outcomes = {}, []
    for side, own in (("before", Blend(candidates=1)), ("after", blend)):
        blended = list(_blended(records, own))
        best = [metrics.Outcome(o[s.argmax()].tolist(), o.shape[1]) for o, s in blended]
        tops, lengths = [s.max() for _, s in blended], [each.length for each in best]
        confidences = calibration.confidence(_calibration(), tops, lengths)
        if insert:
            confidences = np.exp([s.max() - np.logaddexp.reduce(s) for _, s in blended])
        found[side] = metrics.score(best) | {"confidence": confidences.mean()}
        outcomes.append([best])
    return found | {"gain": metrics.compare(outcomes[0], outcomes[1])}


def fit(records: list[Record]) -> Blend:
    """Return the weights that make the true order likeliest, where it is a candidate."""

    def loss(weights: np.ndarray) -> float:
        blended = _blended(records, Blend(_KEPT, *weights))
        return -sum(scores[(np.diff(orders) > 0).all(1)].sum() for orders, scores in blended)

    return Blend(_KEPT, *optimize.minimize(loss, [1.0, 0.0]).x.round(2).tolist())


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.language_model")
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("sets", nargs="*", help=", ".join(SETS))
    flags = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    if flags.sets:
        collect(flags.data, flags.model, flags.sets)
    if all(_path(flags.model, name).exists() for name in TUNING):
        records = read(flags.model, *TUNING)
        best = fit(records)
        for count in (2, 4, 8, 12, _KEPT):
            blend = best._replace(candidates=count)
            print(f"{blend}: tau {figures(records, blend)['gain']['tau']['difference']:+.3f}")


if __name__ == "__main__":
    main()
