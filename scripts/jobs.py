"""Measure the bundled models at each job, and keep the figures in results/measurements/jobs.json.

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
from scripts.corpora import MORE, PROSE, SAMPLE_SIZE, UNSEEN, Corpora
from scripts.measures import Figures

_LONG_TEXTS = 100  # of each length
_SMALL_SAMPLE = 150  # paragraphs of a corpus
_SALADS = 50
_STORIES_TO_FIT = 500  # As many again are scored.


def _with_disk_cache(orderer: Orderer) -> Orderer:
    """Make an orderer keep its pairs' features on disk, since the jobs share most pairs."""
    orderer.predictor = Predictor.of(orderer.model, cache=DiskCache())
    return orderer


class Measurements:
    """Each public method measures one job, and its name is that job's key in jobs.json.

    A method measures the default model unless its name ends in `_fast`, and on validation
    paragraphs unless it says otherwise.
    """

    def __init__(self, data: Path, model: str | None) -> None:
        self._corpora = Corpora(data)
        self._model_path = model

    @functools.cached_property
    def _default(self) -> Orderer:
        return _with_disk_cache(Orderer.load(self._model_path))

    @functools.cached_property
    def _fast(self) -> Orderer:
        return Orderer.load(fast=True)

    def _order(self, model: Orderer, split: str, count: int) -> Figures:
        """Score the ordering of the first `count` paragraphs of every corpus's split."""
        return {
            name: measures.order(model, self._corpora.texts(name, count, split))
            for name in (*PROSE, "arxiv", *MORE, *UNSEEN)
        }

    def order(self) -> Figures:
        return self._order(self._default, "validation", SAMPLE_SIZE)

    def order_fast(self) -> Figures:
        return self._order(self._fast, "validation", SAMPLE_SIZE)

    def test(self) -> Figures:
        return self._order(self._default, "test", _SMALL_SAMPLE)

    def insert(self) -> Figures:
        return {name: measures.insert(self._default, self._corpora.texts(name)) for name in PROSE}

    def coherence(self) -> Figures:
        """Score the coherence of true and shuffled texts, in each kind of prose and in "all"."""
        figures = {}
        pooled = measures.Coherences(true=[], shuffled=[])
        for name in PROSE:
            found = measures.coherence(self._default, self._corpora.texts(name))
            figures[name] = found.figures()
            pooled.true.extend(found.true)
            pooled.shuffled.extend(found.shuffled)
        return figures | {"all": pooled.figures()}

    def _intruders(self, count: int, same_document: bool) -> Figures:
        figures = {}
        for name in PROSE:
            examples = self._corpora.examples(name)
            figures[name] = measures.intruders(self._default, examples, count, same_document)
        return figures

    def strangers(self) -> Figures:
        """Score the finding of a sentence that was planted from another document."""
        return self._intruders(SAMPLE_SIZE, same_document=False)

    def relatives(self) -> Figures:
        """Score the finding of a sentence that was planted from elsewhere in the same document."""
        return self._intruders(_SMALL_SAMPLE, same_document=True)

    def salad(self) -> Figures:
        """Score how often a text with shuffled words is judged incoherent."""
        return {
            name: measures.salad(self._default, self._corpora.texts(name, _SALADS))
            for name in PROSE
        }

    def summeval(self) -> Figures:
        """Correlate the coherence of SummEval's test summaries with people's ratings."""
        with gzip.open(self._corpora.data / "summeval" / "test.jsonl.gz") as lines:
            return measures.ratings(self._default, list(map(json.loads, lines)))

    def _lengths(self, model: Orderer) -> Figures:
        """Score the ordering of long texts. Where validation has too few, the test split adds."""
        validation = self._corpora.long_texts("validation")
        test = self._corpora.long_texts("test")
        figures = {}
        for length in validation:
            texts = validation[length] + test[length]
            figures[length] = measures.order(model, texts[:_LONG_TEXTS])
        return figures

    def lengths(self) -> Figures:
        return self._lengths(self._default)

    def lengths_fast(self) -> Figures:
        return self._lengths(self._fast)

    def _fit(self, fast: bool) -> Figures:
        """Fit a model to some of ROCStories. Return the cost, and tau before and after."""
        stories = self._corpora.texts("roc", 2 * _STORIES_TO_FIT)
        training, held_out = stories[:_STORIES_TO_FIT], stories[_STORIES_TO_FIT:]
        began = time.monotonic()
        # The model is loaded anew, so that no disk cache shortens the time.
        untuned = Orderer.load(fast=True) if fast else Orderer.load(self._model_path)
        tuned = untuned.fit(training)
        minutes = (time.monotonic() - began) / 60
        peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = self._fast if fast else self._default
        return {
            "minutes": minutes,
            "gigabytes": peak_bytes / 1e9,
            "before": before.evaluate(held_out)["tau"],
            "after": _with_disk_cache(tuned).evaluate(held_out)["tau"],
        }

    def fit(self) -> Figures:
        return self._fit(fast=False)

    def fit_fast(self) -> Figures:
        return self._fit(fast=True)


def _rounded(figures: Figures) -> Figures:
    """Return the figures with every float rounded to three decimals, however deeply it lies."""
    return json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 3))


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.jobs")
    parser.add_argument("data", type=Path)
    names = [name for name in vars(Measurements) if not name.startswith("_")]
    parser.add_argument("jobs", nargs="+", choices=names)
    parser.add_argument("--model", help="in place of the default one")
    parser.add_argument("--output", type=Path, default=published.MEASUREMENTS / "jobs.json")
    flags = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    measurements = Measurements(flags.data, flags.model)
    for name in flags.jobs:
        found = {name: getattr(measurements, name)()}
        print(json.dumps(_rounded(found)))
        kept = json.loads(flags.output.read_text()) if flags.output.exists() else {}
        flags.output.write_text(json.dumps(kept | found, indent=1) + "\n")


if __name__ == "__main__":
    main()
