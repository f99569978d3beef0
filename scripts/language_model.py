"""Keep a language model's scores of validation candidates, and choose the blend from them.

usage: python -m scripts.language_model DATA NAME [SET...]

Each SET's scores go to results/measurements/language_models, unless they are there already. The
script then prints the weights that fit the tuning sets best, and what each number of candidates
gains on those sets.
"""

import argparse
import functools
import json
import random
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize

from boid_jax import InputWarning, Orderer
from boid_jax.decode import calibration
from boid_jax.decode.language_model import Blend, LanguageModel
from boid_jax.decode.queries import tokenise
from boid_jax.progress import progress
from boid_jax.scoring import metrics
from boid_jax.store import saved
from scripts import published
from scripts.corpora import PROSE, Corpora, Text

FOLDER = published.MEASUREMENTS / "language_models"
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
_TUNING_CANDIDATES = 16
Record = dict[str, Any]
"""A paragraph's candidate `orders`, as true positions, with two log probabilities of each.

`own` has those of the default model, and `second` those of the language model.
"""


def _record(
    orderer: Orderer, model: LanguageModel, text: Text, rng: random.Random, set_name: str
) -> Record:
    """Shuffle a text, and score the candidates for its order with both models.

    In the set "insert", only one sentence is out of place, and each gap for it is a candidate.
    """
    predictor = orderer.predictor
    true_positions = rng.sample(range(len(text)), len(text))
    if set_name == "insert":
        taken_out, *others = true_positions
        true_positions = [*sorted(others), taken_out]
    query = tokenise(orderer.model, [text[position] for position in true_positions])

    if set_name == "insert":
        last = len(text) - 1
        orders = [(*range(gap), last, *range(gap, last)) for gap in range(len(text))]
        own = predictor.log_probs(predictor.encode_one(query), orders)
    else:
        count = _TUNING_CANDIDATES if set_name in TUNING else model.blend.candidates
        candidates = predictor.predict([query])[0].candidates[:count]
        orders = [candidate.order for candidate in candidates]
        own = [candidate.score for candidate in candidates]
    second = model.log_probs(model.tokenise(query.texts, orders))
    return {
        "orders": np.take(true_positions, orders).tolist(),
        "own": np.round(own, 3).tolist(),
        "second": np.round(second, 3).tolist(),
    }


def _path(model: str, set_name: str) -> Path:
    """Return the file that holds a language model's records of one set."""
    return FOLDER / Path(model).name / f"{set_name}.jsonl"


def _texts(corpora: Corpora, set_name: str) -> list[Text]:
    """Return the paragraphs of one of `SETS`."""
    texts = []
    for corpus, rows in SETS[set_name].items():
        if corpus.isdigit():
            available = corpora.long_texts("validation")[corpus]
        else:
            available = corpora.texts(corpus, rows.stop)
        texts += available[rows.start : rows.stop]
    return texts


def collect(data: Path, model: str, set_names: list[str]) -> None:
    """Score the paragraphs of some sets, and keep the records. A begun file is continued."""
    orderer = Orderer.load(dtype="float32")
    language_model = LanguageModel(model, "float32")
    for name in set_names:
        texts = _texts(Corpora(data), name)
        path = _path(model, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            done = len(read(model, name))
            for row in progress(range(done, len(texts)), name):
                record = _record(orderer, language_model, texts[row], random.Random(row), name)
                print(json.dumps(record, separators=(",", ":")), file=file, flush=True)


def read(model: str, *set_names: str) -> list[Record]:
    """Return a language model's records of some sets."""
    records: list[Record] = []
    for name in set_names:
        records += map(json.loads, _path(model, name).read_text().splitlines())
    return records


class _Blended(NamedTuple):
    """A paragraph's candidate orders, as true positions, with their blended log probabilities."""

    orders: Int[np.ndarray, "candidates n"]
    scores: Float[np.ndarray, " candidates"]

    def best(self) -> metrics.Outcome:
        """Return the candidate with the highest score."""
        order = self.orders[self.scores.argmax()].tolist()
        return metrics.Outcome(order, len(order))


def _blended(record: Record, blend: Blend) -> _Blended:
    """Give a record's orders the scores that `LanguageModel.rescore` would."""
    second_scores_at = np.array(record["second"]).take
    return _Blended(np.array(record["orders"]), blend.apply(record["own"], second_scores_at))


@functools.cache
def _calibration() -> tuple[float, ...]:
    """Return the coefficients that turn the default model's scores into confidences."""
    return saved.load_model(saved.locate(None, fast=False)).calibration


def _mean_confidence(paragraphs: list[_Blended], insert: bool) -> float:
    """Return the mean confidence that `Orderer.order` would report, or `Orderer.insert`."""
    best_scores = np.array([paragraph.scores.max() for paragraph in paragraphs])
    if insert:  # Every gap is a candidate, so the confidence is the best one's share.
        totals = np.array([np.logaddexp.reduce(paragraph.scores) for paragraph in paragraphs])
        return np.exp(best_scores - totals).mean()
    lengths = [paragraph.best().length for paragraph in paragraphs]
    return calibration.confidence(_calibration(), best_scores.tolist(), lengths).mean()


def figures(records: list[Record], blend: Blend, insert: bool = False) -> dict[str, Any]:
    """Return the scores "before" and "after" the language model, and their paired "gain"."""
    found = {}
    outcomes = {}
    for side, own_blend in (("before", Blend(candidates=1)), ("after", blend)):
        paragraphs = [_blended(record, own_blend) for record in records]
        outcomes[side] = [paragraph.best() for paragraph in paragraphs]
        confidence = _mean_confidence(paragraphs, insert)
        found[side] = metrics.score(outcomes[side]) | {"confidence": confidence}
    return found | {"gain": metrics.compare([outcomes["before"]], [outcomes["after"]])}


def fit(records: list[Record]) -> Blend:
    """Return the blend whose weights make the true order likeliest, where it is a candidate."""

    def loss(weights: Float[np.ndarray, " 2"]) -> float:
        total = 0.0
        for record in records:
            orders, scores = _blended(record, Blend(_TUNING_CANDIDATES, *weights))
            is_true_order = (np.diff(orders) > 0).all(1)
            total -= scores[is_true_order].sum()
        return total

    default_model_alone = [1.0, 0.0]
    weights = optimize.minimize(loss, default_model_alone).x
    return Blend(_TUNING_CANDIDATES, *weights.round(2).tolist())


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
        for count in (2, 4, 8, 12, _TUNING_CANDIDATES):
            blend = best._replace(candidates=count)
            gain = figures(records, blend)["gain"]["tau"]["difference"]
            print(f"{blend}: tau {gain:+.3f}")


if __name__ == "__main__":
    main()
