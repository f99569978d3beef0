"""Measure the bundled models at each job, and keep the figures in results/jobs.json.

usage: python -m scripts.jobs DATA [JOB...] [--model DIR] [--output FILE]

DATA is laid out as in docs/data.md. Run `fit` and `fit_fast` each alone, for their peak memory.
"""

import argparse
import functools
import gzip
import json
import resource
import time
import warnings
from pathlib import Path

from boid_jax import InputWarning, Orderer
from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.predictor import Predictor
from scripts import measures, published
from scripts.corpora import FIRST, MORE, PROSE, UNSEEN, Corpora
from scripts.measures import Figures

_LONG_TEXTS = 100


class Jobs:
    def __init__(self, data: Path, model: str | None) -> None:
        self._corpora, self._path = Corpora(data), model

    @functools.cached_property
    def _models(self) -> dict[str, Orderer]:
        """The jobs share most of their pairs, so their features are kept on disk."""
        default = Orderer.load(self._path)
        default.predictor = Predictor.of(default.model, cache=DiskCache())
        return {"default": default, "fast": Orderer.load(fast=True)}

    def _order(self, model: str, split: str = "validation", count: int = FIRST) -> Figures:
        names = (*PROSE, "arxiv", *MORE, *UNSEEN)
        return {
            n: measures.order(self._models[model], self._corpora.texts(n, count, split))
            for n in names
        }

    def order(self) -> Figures:
        return self._order("default")

    def order_fast(self) -> Figures:
        return self._order("fast")

    def test(self) -> Figures:
        return self._order("default", "test", 150)

    def insert(self) -> Figures:
        return {
            name: measures.insert(self._models["default"], self._corpora.texts(name))
            for name in PROSE
        }

    def coherence(self) -> Figures:
        found = {
            n: measures.coherence(self._models["default"], self._corpora.texts(n)) for n in PROSE
        }
        found["all"] = measures.Coherence(
            *(sum(each, []) for each in zip(*found.values(), strict=True))
        )
        return {name: each.figures() for name, each in found.items()}

    def strangers(self) -> Figures:
        model = self._models["default"]
        return {
            n: measures.intruders(model, self._corpora.examples(n), FIRST, False) for n in PROSE
        }

    def relatives(self) -> Figures:
        model = self._models["default"]
        return {n: measures.intruders(model, self._corpora.examples(n), 150, True) for n in PROSE}

    def salad(self) -> Figures:
        model = self._models["default"]
        return {name: measures.salad(model, self._corpora.texts(name, 50)) for name in PROSE}

    def summeval(self) -> Figures:
        with gzip.open(self._corpora.data / "summeval" / "test.jsonl.gz") as lines:
            return measures.ratings(self._models["default"], list(map(json.loads, lines)))

    def _lengths(self, model: str) -> Figures:
        """The test split makes up the number where validation has too few texts."""
        texts, spare = self._corpora.long_texts("validation"), self._corpora.long_texts("test")
        return {
            name: measures.order(self._models[model], (own + spare[name])[:_LONG_TEXTS])
            for name, own in texts.items()
        }

    def lengths(self) -> Figures:
        return self._lengths("default")

    def lengths_fast(self) -> Figures:
        return self._lengths("fast")

    def _fit(self, model: str) -> Figures:
        stories, began = self._corpora.texts("roc", 1000), time.monotonic()
        orderer = Orderer.load(fast=True) if model == "fast" else Orderer.load(self._path)
        tuned = orderer.fit(stories[:500])
        figures = {
            "minutes": (time.monotonic() - began) / 60,
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        }
        tuned.predictor = Predictor.of(tuned.model, cache=DiskCache())
        scores = (each.evaluate(stories[500:])["tau"] for each in (self._models[model], tuned))
        return figures | dict(zip(("before", "after"), scores, strict=True))

    def fit(self) -> Figures:
        return self._fit("default")

    def fit_fast(self) -> Figures:
        return self._fit("fast")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.jobs")
    parser.add_argument("data", type=Path)
    names = [name for name in vars(Jobs) if name[0] != "_"]
    parser.add_argument("jobs", nargs="+", choices=names)
    parser.add_argument("--model", help="in place of the default one")
    parser.add_argument("--output", type=Path, default=published.FOLDER / "jobs.json")
    flags = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    jobs = Jobs(flags.data, flags.model)
    for name in flags.jobs:
        found = {name: getattr(jobs, name)()}
        print(json.dumps(json.loads(json.dumps(found), parse_float=lambda x: round(float(x), 3))))
        kept = json.loads(flags.output.read_text()) if flags.output.exists() else {}
        flags.output.write_text(json.dumps(kept | found, indent=1) + "\n")


if __name__ == "__main__":
    main()
