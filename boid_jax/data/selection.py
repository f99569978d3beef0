"""Decides which paragraphs of a corpus are used, and counts those that are not."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from boid_jax.data.overlap import NGrams, find_matches, runs_of
from boid_jax.data.sources import SPLITS, Example, Source

_HELD_OUT = ("validation", "test")
_MIN_SENTENCES = 2  # With fewer there is nothing to order.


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
        """Choose the training paragraphs, and count the held-out paragraphs that overlap them.

        Args:
            main: The corpus that gives all three splits.
            extras: Corpora that add their training splits.
            excluded: Corpora whose validation and test paragraphs must not be trained on.
            data: A config's `data` section.
            train: If False, there are no training paragraphs, and nothing is chosen.
        """
        self.counts: dict[str, collections.Counter[str]] = {
            split: collections.Counter() for split in SPLITS
        }
        self._main = main
        self._data = data
        self._training_corpora = [main, *extras] if train else []
        if not train:
            return

        validation = _ngrams_of(main, "validation")
        test = _ngrams_of(main, "test")
        self._main_held_out_count = len(validation) + len(test)
        # The main corpus's own held-out paragraphs come first, and then the excluded corpora's.
        self._held_out = validation + test
        for corpus, split in itertools.product(excluded, _HELD_OUT):
            self._held_out += _ngrams_of(corpus, split)

        self._overlaps_training = np.zeros(self._main_held_out_count, bool)
        self._kept = [self._choose(corpus) for corpus in self._training_corpora]
        self._also_in_training = {
            "validation": int(self._overlaps_training[: len(validation)].sum()),
            "test": int(self._overlaps_training[len(validation) :].sum()),
        }

    def _choose(self, corpus: Source) -> set[int]:
        """Return the indices of the paragraphs to keep from a corpus's training split.

        This also counts the paragraphs that are dropped, and notes which held-out paragraphs
        overlap a training paragraph that is kept.
        """
        counts = self.counts["train"]
        limit = self._data.max_train_paragraphs
        # Without `drop_overlap`, the main corpus may overlap its own held-out text, but no other.
        allows_own_overlap = corpus is self._main and not self._data.drop_overlap
        lengths = [len(example.sentences) for example in corpus.read("train")]
        # For each paragraph that is long enough, this yields the held-out ones that it overlaps.
        # The loop below skips the same short paragraphs, and so keeps in step with it.
        overlaps = find_matches(map(runs_of, _orderable(corpus, "train")), self._held_out)
        kept: set[int] = set()
        for number, length in enumerate(tqdm(lengths, "selecting", disable=None)):
            counts["read"] += 1
            if limit > 0 and len(kept) == limit:
                counts["dropped_past_max_train_paragraphs"] += 1
                continue
            if length < _MIN_SENTENCES:
                counts["dropped_for_one_sentence"] += 1
                continue
            matches = next(overlaps)
            if len(matches):
                # Among the held-out paragraphs, the main corpus's come before any other corpus's.
                overlaps_only_main = matches.max() < self._main_held_out_count
                if allows_own_overlap and overlaps_only_main:
                    self._overlaps_training[matches] = True
                else:
                    counts["dropped_for_overlap"] += 1
                    continue
            kept.add(number)
            is_cut = length > self._data.max_sentences
            counts["cut_to_max_sentences"] += 1 if is_cut else 0  # The summary lists a 0 too.
        return kept

    def examples(self, split: str) -> Iterator[Example]:
        """Yield the paragraphs of a split that are used."""
        if split == "train":
            return self._training_examples()
        return self._held_out_examples(split)

    def _training_examples(self) -> Iterator[Example]:
        """Yield the training paragraphs that were chosen, cut to `data.max_sentences`."""
        for index, corpus in enumerate(self._training_corpora):
            examples = tqdm(corpus.read("train"), "tokenising", disable=None)
            for number, example in enumerate(examples):
                if number in self._kept[index]:
                    yield Example(example.id, example.sentences[: self._data.max_sentences])

    def _held_out_examples(self, split: str) -> Iterator[Example]:
        """Yield a held-out split's paragraphs of two or more sentences, and count the others."""
        counts = self.counts[split]
        for example in self._main.read(split):
            is_too_short = len(example.sentences) < _MIN_SENTENCES
            counts["read"] += 1
            counts["dropped_for_one_sentence"] += 1 if is_too_short else 0  # A 0 is listed too.
            if not is_too_short:
                yield example
        if self._training_corpora:  # Overlap is measured only if there is training text.
            counts["also_in_training"] = self._also_in_training[split]


def _orderable(corpus: Source, split: str) -> Iterator[list[str]]:
    """Yield the sentences of each paragraph in a split that has two or more."""
    for example in corpus.read(split):
        if len(example.sentences) >= _MIN_SENTENCES:
            yield example.sentences


def _ngrams_of(corpus: Source, split: str) -> list[NGrams]:
    """Return the hashed 5-grams of each paragraph in a split that has two or more sentences."""
    return [runs_of(sentences) for sentences in _orderable(corpus, split)]
