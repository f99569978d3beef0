"""Decides which paragraphs of a corpus are used, and counts those that are not."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from boid_jax.data.overlap import Runs, find_matches, runs_of
from boid_jax.data.sources import SPLITS, Example, Source

_HELD_OUT = ("validation", "test")


class Selection:
    """The paragraphs to tokenise. Only training paragraphs ever lose sentences.

    Attributes:
        counts: How many paragraphs of each split were read, dropped or cut. Those of a held-out
            split are complete once its `examples` have been read.
    """

    def __init__(
        self,
        main: Source,
        extras: list[Source],
        excluded: list[Source],
        data: ConfigDict,
        train: bool,
    ) -> None:
        """Choose the training paragraphs, if `train` is set.

        Args:
            main: The corpus that gives all three splits.
            extras: Corpora that add their training splits.
            excluded: Corpora whose validation and test paragraphs must not be trained on.
            data: A config's `data` section.
            train: Whether a training split is wanted.
        """
        self.counts: dict[str, collections.Counter[str]] = {
            split: collections.Counter() for split in SPLITS
        }
        self._main, self._data = main, data
        self._corpora = [main, *extras] if train else []
        if not train:
            return
        validation, test = _runs([main], "validation"), _runs([main], "test")
        self._held_out = validation + test + _runs(excluded, *_HELD_OUT)
        self._own_count = len(validation) + len(test)
        self._leaked = np.zeros(self._own_count, bool)
        self._kept = [self._choose(corpus) for corpus in self._corpora]
        self._leaked_counts = {
            "validation": int(self._leaked[: len(validation)].sum()),
            "test": int(self._leaked[len(validation) :].sum()),
        }

    def _choose(self, corpus: Source) -> set[int]:
        """Return the numbers of the training paragraphs that a corpus keeps."""
        data, counts = self._data, self.counts["train"]
        may_leak = corpus is self._main and not data.drop_overlap
        lengths = [len(example.sentences) for example in corpus.read("train")]
        overlaps = find_matches(map(runs_of, _orderable(corpus, "train")), self._held_out)
        kept: set[int] = set()
        for number, length in enumerate(tqdm(lengths, "selecting", disable=None)):
            counts["read"] += 1
            if len(kept) == data.max_train_paragraphs > 0:
                counts["dropped_past_max_train_paragraphs"] += 1
                continue
            if length < 2:
                counts["dropped_for_one_sentence"] += 1
                continue
            matches = next(overlaps)
            if len(matches) and (not may_leak or matches.max() >= self._own_count):
                counts["dropped_for_overlap"] += 1
                continue
            kept.add(number)
            counts["cut_to_max_sentences"] += length > data.max_sentences
            self._leaked[matches] = True
        return kept

    def examples(self, split: str) -> Iterator[Example]:
        """Yield the paragraphs of a split that are used."""
        return self._training() if split == "train" else self._evaluation(split)

    def _training(self) -> Iterator[Example]:
        for index, corpus in enumerate(self._corpora):
            examples = tqdm(corpus.read("train"), "tokenising", disable=None)
            for number, example in enumerate(examples):
                if number in self._kept[index]:
                    yield example._replace(sentences=example.sentences[: self._data.max_sentences])

    def _evaluation(self, split: str) -> Iterator[Example]:
        for example in self._main.read(split):
            self.counts[split]["read"] += 1
            self.counts[split]["dropped_for_one_sentence"] += len(example.sentences) < 2
            if len(example.sentences) > 1:
                yield example
        if self._corpora:
            self.counts[split]["also_in_training"] = self._leaked_counts[split]


def _orderable(corpus: Source, split: str) -> Iterator[list[str]]:
    return (each.sentences for each in corpus.read(split) if len(each.sentences) > 1)


def _runs(corpora: list[Source], *splits: str) -> list[Runs]:
    pairs = itertools.product(corpora, splits)
    return [runs_of(sentences) for pair in pairs for sentences in _orderable(*pair)]
