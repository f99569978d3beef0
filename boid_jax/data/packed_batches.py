"""Training batches in which the sentences of many paragraphs share a few short rows.

A word-level LSTM then takes as many steps as the longest sentence has tokens, and not as many as
the longest paragraph has.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from boid_jax.config.spec import TrainSpec
from boid_jax.data import packing
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batch, Batches, choose_shapes, target_of
from boid_jax.data.packing import NONE
from boid_jax.models.records import PackedTokens, Tokens

_PLANNED_EPOCHS = 8  # A later epoch that needs another row has its step compiled once more.
_WIDTHS = (1, 1.25, 1.5, 2)  # of a row, against the longest sentence; narrow rows are faster
_LITTLE_PADDING = 0.09  # The first width that pads less than this is taken.


class _Layout(NamedTuple):
    """One epoch's batches of one shape. Sentences are in their true order, and then any intruder.

    Attributes:
        sentences: Each sentence's index in the split, or `NONE`.
        lengths: Each paragraph's number of sentences, without its intruder.
        rows: Each sentence's row, within its share of the batch.
    """

    sentences: Int[np.ndarray, "batches batch n"]
    lengths: Int[np.ndarray, "batches batch"]
    rows: Int[np.ndarray, "batches batch n"]


class PackedBatches:
    """Each epoch holds every paragraph once. Those of a batch are about equally long.

    Which paragraphs a step has, and how they are shuffled, depends on the seed and the step alone.
    The number of devices decides only where their tokens lie.

    Attributes:
        steps_per_epoch: As many as `Batches` takes, so a schedule does not depend on the layout.
        shapes: The number of sentence slots in a paragraph, and of rows in a share, for each shape.
        width: The tokens in a row, which is at most twice those of the longest sentence.
        padding: The share of the rows' tokens that are padding.
    """

    def __init__(
        self,
        split: Split,
        settings: TrainSpec,
        *,
        devices: int = 1,
        noise: float = 0.0,
        stop: bool = False,
    ) -> None:
        """Group the paragraphs by length, and size the rows.

        Args:
            split: The training paragraphs.
            settings: They give the batch size, the number of shapes and the seed.
            devices: How many share a batch. Each device's micro-batches are packed apart.
            noise: The probability of an intruder.
            stop: Whether the targets include the stop action.
        """
        self._split, self._settings, self._noise, self._stop = split, settings, noise, stop
        per_device = settings.batch_size // devices
        self._share = min(settings.micro_batch_size or per_device, per_device)
        by_paragraph = Batches(split, settings)
        self.steps_per_epoch = by_paragraph.steps_per_epoch
        self._group(shapes=len(by_paragraph.shapes))

        paddings, epochs = {}, min(settings.epochs, _PLANNED_EPOCHS)
        for factor in _WIDTHS:
            width = int(factor * split.longest_sentence)
            paddings[width] = self.padding = self._size_rows(width, epochs)
            if self.padding < _LITTLE_PADDING:
                break
        else:
            self.padding = self._size_rows(min(paddings, key=paddings.__getitem__), epochs)
        self._plan = functools.lru_cache(1)(self._plan_epoch)

    def _group(self, shapes: int) -> None:
        """Cut the paragraphs, sorted by length, into batches. Join those into a few groups."""
        lengths = self._split.lengths
        batches = np.array_split(np.argsort(lengths, kind="stable"), self.steps_per_epoch)
        longest = np.array([lengths[batch[-1]] for batch in batches])
        chosen, groups = choose_shapes(longest, np.zeros_like(longest), shapes, sentence_cost=1)
        self._lengths = (chosen[:, 0] + (self._noise > 0)).tolist()
        self._counts = np.bincount(groups).tolist()
        self._members = [
            np.concatenate([batches[i] for i in np.flatnonzero(groups == group)])
            for group in range(len(chosen))
        ]

    def _size_rows(self, width: int, epochs: int) -> float:
        """Take rows of this width, as many as so many epochs need. Return the share of padding."""
        self.width = width
        self._slots = 2 * math.ceil(width / self._split.sizes.mean())
        rows, tokens = np.zeros(len(self._members), int), 0
        for epoch in range(epochs):
            layouts = self._layouts(epoch)
            rows = np.maximum(rows, [layout.rows.max() + 1 for layout in layouts])
            tokens += sum(int(self._sizes(layout.sentences).sum()) for layout in layouts)
        self.shapes = list(zip(self._lengths, rows.tolist(), strict=True))
        shares = self._settings.batch_size // self._share
        return 1 - tokens / (epochs * shares * width * (rows @ self._counts))

    def _sizes(self, sentences: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        return np.where(sentences == NONE, 0, self._split.sizes[sentences])

    def _layouts(self, epoch: int) -> list[_Layout]:
        rng = np.random.default_rng([self._settings.seed, epoch])
        return [self._layout(group, rng) for group in range(len(self._members))]

    def _layout(self, group: int, rng: np.random.Generator) -> _Layout:
        split, members, n = self._split, self._members[group], self._lengths[group]
        lengths, slots = split.lengths[members], np.arange(n, dtype=np.int32)
        firsts = split.sentence_starts[members].astype(np.int32)
        sentences = np.where(slots < lengths[:, None], firsts[:, None] + slots, NONE)
        if self._noise and len(split) > 1:
            sentences[np.arange(len(members)), lengths] = self._intruders(members, rng)

        token_counts = self._sizes(sentences).sum(1)
        dealt = packing.deal(token_counts, self._counts[group], self._settings.batch_size, rng)
        sentences = np.where(dealt[..., None] == NONE, NONE, sentences[dealt])
        lengths = np.where(dealt == NONE, 0, lengths[dealt])
        sizes = self._sizes(sentences).reshape(-1, self._share * n)
        rows = packing.first_fit(sizes, self.width, self._slots)
        return _Layout(sentences, lengths, rows.reshape(sentences.shape))

    def _intruders(
        self, members: Int[np.ndarray, " paragraphs"], rng: np.random.Generator
    ) -> Int[np.ndarray, " paragraphs"]:
        """Draw a sentence of another paragraph for each, or `NONE` (Gong et al., section 4.6)."""
        split = self._split
        others = (members + rng.integers(1, len(split), len(members))) % len(split)
        sentences = split.sentence_starts[others] + rng.integers(split.lengths[others])
        return np.where(rng.random(len(members)) < self._noise, sentences, NONE)

    def _plan_epoch(self, epoch: int) -> list[tuple[_Layout, int]]:
        """Return each step's batch, with the number of rows in each share of it."""
        batches = []
        for layout, (_, planned) in zip(self._layouts(epoch), self.shapes, strict=True):
            rows = max(planned, int(layout.rows.max()) + 1)
            batches += [(_Layout(*batch), rows) for batch in zip(*layout, strict=True)]
        rng = np.random.default_rng([self._settings.seed, epoch, len(batches)])
        return [batches[i] for i in rng.permutation(len(batches))]

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return some devices' paragraphs of a step's global batch, which `rows` numbers."""
        epoch, place = divmod(step, self.steps_per_epoch)
        (sentences, lengths, homes), row_count = self._plan(epoch)[place]
        draws = np.random.default_rng([self._settings.seed, step]).random(sentences.shape)
        own = np.array(rows, np.int32)
        sentences, lengths, homes, draws = sentences[own], lengths[own], homes[own], draws[own]

        # Each slot gets the sentence of this true position. Padding stays last.
        positions = np.argsort(np.where(sentences == NONE, 1, draws), axis=1, kind="stable")
        sentences = np.take_along_axis(sentences, positions, 1)
        homes = np.take_along_axis(homes, positions, 1)
        positions[positions >= lengths[:, None]] = -1
        targets = [
            target_of(own_positions[:count], sentences.shape[1], self._stop)
            for own_positions, count in zip(positions, (sentences != NONE).sum(1), strict=True)
        ]
        return Batch(self._pack(sentences, homes, row_count), np.stack(targets), own, lengths > 0)

    def _pack(
        self,
        sentences: Int[np.ndarray, "batch n"],
        homes: Int[np.ndarray, "batch n"],
        row_count: int,
    ) -> PackedTokens:
        """Copy each sentence's tokens into its row, of which each share has `row_count`."""
        paragraphs, slots = np.nonzero(sentences != NONE)
        rows = paragraphs // self._share * row_count + homes[paragraphs, slots]
        by_row = np.argsort(rows, kind="stable")
        paragraphs, slots, rows = paragraphs[by_row], slots[by_row], rows[by_row]
        chosen = sentences[paragraphs, slots]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)  # within each row

        all_rows = len(sentences) // self._share * row_count
        sizes = np.zeros((all_rows, self._slots), np.int32)
        sizes[rows, ranks] = self._split.sizes[chosen]
        places = np.full(sentences.shape, row_count * self._slots, np.int32)
        places[paragraphs, slots] = rows % row_count * self._slots + ranks

        sources = packing.ranges(self._split.token_starts[chosen], self._split.sizes[chosen])
        is_token = np.arange(self.width) < sizes.sum(1, keepdims=True)
        ids = np.zeros((all_rows, self.width), np.int32)
        numbers = np.zeros((all_rows, self.width), np.uint32)
        ids[is_token], numbers[is_token] = self._split.tokens[sources], sources
        return PackedTokens(Tokens(ids, sizes), numbers, places)  # type: ignore[arg-type]
