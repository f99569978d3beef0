"""Measure the bundled models at each job, and keep the figures in results/jobs.json.

usage: python -m scripts.jobs DATA [JOB...] [--model DIR] [--output FILE]

DATA is laid out as in docs/data.md. Run `fit` and `fit_fast` each alone, for their peak memory.
"""

import argparse
import functools
import gzip
import itertools
import json
import resource
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from boid_jax import InputWarning, Orderer
from boid_jax.data.sources import Example, find_source
from boid_jax.inference.feature_cache import DiskCache
from boid_jax.orderer import pipeline_of
from boid_jax.text.paragraph import ReadOptions
from scripts import measures, published
from scripts.measures import Figures

PROSE = ("wiki", "stories", "news", "howto", "science")
MORE = ("more/wiki", "more/stories", "more/news", "more/howto", "more/essays")
UNSEEN = {"roc": "valid.tsv", "sind": "dev.tsv"}
LENGTHS = (8, 16, 32)
_FIRST = 400
_LONG_TEXTS = 100


class Jobs:
    def __init__(self, data: Path, model: str | None) -> None:
        self._data, self._path = data, model

    @functools.cached_property
    def _models(self) -> dict[str, Orderer]:
        """The jobs share most of their pairs, so their features are kept on disk."""
        default = Orderer.load(self._path)
        pipeline_of(default).use_cache(DiskCache())
        return {"default": default, "fast": Orderer.load(fast=True)}

    def _examples(self, name: str, split: str = "validation") -> list[Example]:
        folder = self._data / "prose" / name if name in PROSE else self._data / name
        file = f"{split}.jsonl.gz"
        if name in UNSEEN:
            file = "test.tsv" if split == "test" else UNSEEN[name]
        source = find_source(name, str(folder / file), ReadOptions(), splitter=1)
        return [example for _, example in source.examples() if len(example.sentences) > 1]

    def texts(self, name: str, count: int = _FIRST, split: str = "validation") -> list[list[str]]:
        return [example.sentences for example in self._examples(name, split)[:count]]

    def _order(self, model: str, split: str = "validation", count: int = _FIRST) -> Figures:
        names = (*PROSE, "arxiv", *MORE, *UNSEEN)
        return {n: measures.order(self._models[model], self.texts(n, count, split)) for n in names}

    def order(self) -> Figures:
        return self._order("default")

    def order_fast(self) -> Figures:
        return self._order("fast")

    def test(self) -> Figures:
        return self._order("default", "test", 150)

    def insert(self) -> Figures:
        return {name: measures.insert(self._models["default"], self.texts(name)) for name in PROSE}

    def coherence(self) -> Figures:
        found = {n: measures.coherence(self._models["default"], self.texts(n)) for n in PROSE}
        found["all"] = measures.Coherence(
            *(sum(each, []) for each in zip(*found.values(), strict=True))
        )
        return {name: each.figures() for name, each in found.items()}

    def strangers(self) -> Figures:
        model = self._models["default"]
        return {n: measures.intruders(model, self._examples(n), _FIRST, False) for n in PROSE}

    def relatives(self) -> Figures:
        model = self._models["default"]
        return {n: measures.intruders(model, self._examples(n), 150, True) for n in PROSE}

    def salad(self) -> Figures:
        model = self._models["default"]
        return {name: measures.salad(model, self.texts(name, 50)) for name in PROSE}

    def summeval(self) -> Figures:
        with gzip.open(self._data / "summeval" / "test.jsonl.gz") as lines:
            return measures.ratings(self._models["default"], list(map(json.loads, lines)))

    def _long_texts(self, split: str) -> dict[str, list[list[str]]]:
        """The starts of unbroken texts that are long enough, taken from the five sets in turn."""
        kinds = [measures.unbroken_runs(self._examples(name, split)) for name in MORE]

        def starts(size: int, items: Callable[[list[list[str]]], list[str]]) -> list[list[str]]:
            long = [[run[:size] for run in map(items, kind) if len(run) >= size] for kind in kinds]
            return [text for turn in itertools.zip_longest(*long) for text in turn if text]

        texts = {str(size): starts(size, lambda run: sum(run, [])) for size in LENGTHS}
        return texts | {"passages": starts(5, lambda run: list(map(" ".join, run)))}

    def _lengths(self, model: str) -> Figures:
        """The test split makes up the number where validation has too few texts."""
        texts, spare = self._long_texts("validation"), self._long_texts("test")
        return {
            name: measures.order(self._models[model], (own + spare[name])[:_LONG_TEXTS])
            for name, own in texts.items()
        }

    def lengths(self) -> Figures:
        return self._lengths("default")

    def lengths_fast(self) -> Figures:
        return self._lengths("fast")

    def _fit(self, model: str) -> Figures:
        stories, began = self.texts("roc", 1000), time.monotonic()
        orderer = Orderer.load(fast=True) if model == "fast" else Orderer.load(self._path)
        tuned = orderer.fit(stories[:500])
        figures = {
            "minutes": (time.monotonic() - began) / 60,
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        }
        pipeline_of(tuned).use_cache(DiskCache())
        scores = (each.evaluate(stories[500:])["tau"] for each in (self._models[model], tuned))
        return figures | dict(zip(("before", "after"), scores, strict=True))

    def fit(self) -> Figures:
        return self._fit("default")

    def fit_fast(self) -> Figures:
        return self._fit("fast")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.jobs")
    parser.add_argument("data", type=Path)
    names = [name for name in vars(Jobs) if name[0] != "_" and name != "texts"]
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
