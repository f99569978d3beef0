"""Training batches in which the sentences of many paragraphs share a few short rows.

A word-level LSTM then takes as many steps as the longest sentence has tokens, and not as many as
the longest paragraph has.

An epoch is planned in two steps. The paragraphs are dealt into batches that have about as many
tokens each. Then the sentences of each micro-batch, which is the part of a batch that one device
computes at once, are fitted into rows.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batch, choose_shapes, count_steps, group_by_shape, target_of
from boid_jax.models.records import PackedTokens, Tokens

_NONE = -1  # the index of no paragraph, or of no sentence
_PLANNED_EPOCHS = 8  # A later epoch that needs another row has its step compiled once more.
_WIDTH_FACTORS = (1, 1.25, 1.5, 2)  # times the longest sentence's tokens; narrow rows are faster
_LITTLE_PADDING = 0.09  # The first width that pads less than this is taken.
_JITTER = 0.1  # the fraction by which chance alters a paragraph's size, when it is sorted
_HAND_SIZE = 8  # paragraphs


class _LengthGroup(NamedTuple):
    """Paragraphs with similar numbers of sentences, whose batches all have one shape.

    Attributes:
        members: The paragraphs' indices in the split.
        batch_count: How many batches the paragraphs fill in an epoch.
        slots: How many sentences each paragraph is padded to.
    """

    members: Int[np.ndarray, " paragraphs"]
    batch_count: int
    slots: int


class _GroupBatches(NamedTuple):
    """One epoch's batches of one group.

    Attributes:
        paragraphs: Each paragraph's index in the split, or `_NONE` where a batch falls short.
        intruders: The index in the split of the sentence that intrudes on each, or `_NONE`.
        slots: How many sentences each paragraph is padded to.
    """

    paragraphs: Int[np.ndarray, "batches batch"]
    intruders: Int[np.ndarray, "batches batch"]
    slots: int


class _RowSizes(NamedTuple):
    """How wide the rows are and how many, and what that wastes.

    Attributes:
        width: The tokens in a row.
        counts: For each group, the rows in one micro-batch.
        padding: The fraction of the rows' tokens that are padding.
    """

    width: int
    counts: list[int]
    padding: float


class _PlannedBatch(NamedTuple):
    """One step's batch. A paragraph's sentences are in their true order, and then any intruder.

    Attributes:
        sentences: Each sentence's index in the split, or `_NONE`.
        lengths: Each paragraph's number of sentences, without its intruder.
        token_rows: The row that holds each sentence's tokens, counted within its micro-batch.
        rows_per_micro_batch: How many rows of tokens each micro-batch has.
    """

    sentences: Int[np.ndarray, "batch n"]
    lengths: Int[np.ndarray, " batch"]
    token_rows: Int[np.ndarray, "batch n"]
    rows_per_micro_batch: int


class PackedBatches:
    """The training batches of a split, with each batch's sentences packed into rows of tokens.

    Each epoch holds every paragraph once. Which paragraphs a step has, and how they are shuffled,
    depends on the seed and the step alone. The number of devices decides only where their tokens
    lie.

    Attributes:
        steps_per_epoch: As many as `Batches` takes, so that packing does not change a schedule.
        shapes: For each shape, the sentence slots in a paragraph and the rows in a micro-batch.
        width: The tokens in a row, which is at most twice those of the longest sentence.
        padding: The fraction of the rows' tokens that are padding.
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
        """Group the paragraphs by length, and choose the width and number of the token rows.

        Args:
            split: The training paragraphs.
            settings: They give the batch size, the number of shapes and the seed.
            devices: How many devices divide a batch. Each device's micro-batches are packed apart.
            noise: The probability that a paragraph gets a sentence of another, as an intruder.
            stop: Whether the targets include the stop action.
        """
        self._split = split
        self._settings = settings
        self._noise = noise
        self._stop = stop
        per_device = settings.batch_size // devices
        self._micro_batch_size = min(settings.micro_batch_size or per_device, per_device)

        # An epoch has as many steps as it would have without packing, and no more shapes.
        unpacked_shapes, shape_of_paragraph = group_by_shape(split, settings)
        self.steps_per_epoch = count_steps(shape_of_paragraph, settings.batch_size)
        self._groups = self._group_by_length(max_groups=len(unpacked_shapes))

        row_sizes = self._choose_row_sizes()
        self.width = row_sizes.width
        self.padding = row_sizes.padding
        slots = [group.slots for group in self._groups]
        self.shapes = list(zip(slots, row_sizes.counts, strict=True))
        self._cached_plan = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return part of a step's global batch, with each paragraph's sentences shuffled.

        Args:
            step: The number of the training step, from 0.
            rows: Which paragraphs to return, by their numbers in the global batch. They must make
                whole micro-batches. These are not the token rows that sentences are packed into.
        """
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        planned = self._cached_plan(epoch)[step_in_epoch]
        paragraphs = np.array(rows, np.int32)
        sentences = planned.sentences[paragraphs]  # [paragraphs, slots]
        lengths = planned.lengths[paragraphs]

        # Each paragraph is shuffled by sorting random keys. Keys are drawn for the global batch,
        # so that the order does not depend on which paragraphs are asked for.
        rng = np.random.default_rng([self._settings.seed, step])
        keys = rng.random(planned.sentences.shape)[paragraphs]
        keys[sentences == _NONE] = 1  # This is above every random key, so padding stays last.
        original_slots = np.argsort(keys, axis=1, kind="stable")
        shuffled = np.take_along_axis(sentences, original_slots, axis=1)
        token_rows = np.take_along_axis(planned.token_rows[paragraphs], original_slots, axis=1)

        # Before the shuffle, a paragraph's slots held its own sentences in their true order, then
        # any intruder, and then padding. Its length counts only its own sentences.
        is_own_sentence = original_slots < lengths[:, None]
        true_positions = np.where(is_own_sentence, original_slots, -1)
        slots = sentences.shape[1]
        filled_slots = (sentences != _NONE).sum(1)
        targets = [
            target_of(positions[:filled], slots, self._stop)
            for positions, filled in zip(true_positions, filled_slots, strict=True)
        ]
        inputs = self._pack(shuffled, token_rows, planned.rows_per_micro_batch)
        return Batch(inputs, np.stack(targets), rows=paragraphs, real=lengths > 0)

    def _group_by_length(self, max_groups: int) -> list[_LengthGroup]:
        """Return at most `max_groups` groups of paragraphs with similar numbers of sentences.

        The paragraphs are sorted by length and cut into batches, so a group fills whole batches.
        """
        lengths = self._split.lengths
        shortest_first = np.argsort(lengths, kind="stable")
        batches = np.array_split(shortest_first, self.steps_per_epoch)
        longest_of_each_batch = [batch[-1] for batch in batches]
        max_lengths = lengths[longest_of_each_batch]
        no_tokens = np.zeros_like(max_lengths)  # Tokens are packed, so only sentences are padded.
        shapes, shape_of_batch = choose_shapes(max_lengths, no_tokens, max_groups, sentence_cost=1)
        groups = []
        for shape_index, (slots, _tokens) in enumerate(shapes.tolist()):
            own_batches = [batches[i] for i in np.flatnonzero(shape_of_batch == shape_index)]
            if self._noise:
                slots += 1  # for the intruder
            groups.append(_LengthGroup(np.concatenate(own_batches), len(own_batches), slots))
        return groups

    def _choose_row_sizes(self) -> _RowSizes:
        """Choose the width and number of the token rows, by trying widths on the first epochs.

        The first width that needs little padding is taken, or else the width that needs the least.
        """
        planned_epochs = min(self._settings.epochs, _PLANNED_EPOCHS)
        epochs = [self._draw_batches(epoch) for epoch in range(planned_epochs)]
        tried = []
        for factor in _WIDTH_FACTORS:
            width = int(factor * self._split.longest_sentence)
            row_sizes = self._measure_rows(epochs, width)
            if row_sizes.padding < _LITTLE_PADDING:
                return row_sizes
            tried.append(row_sizes)
        return min(tried, key=lambda row_sizes: row_sizes.padding)

    def _measure_rows(self, epochs: list[list[_GroupBatches]], width: int) -> _RowSizes:
        """Return how many token rows of a width each group needs, and how much of them is padding.

        Args:
            epochs: For each of some epochs, the batches of each group of paragraphs.
            width: The number of tokens in a row.
        """
        row_counts = [0] * len(self._groups)  # the most that any micro-batch of a group needs
        real_tokens = 0
        for epoch in epochs:
            for group_index, batches in enumerate(epoch):
                token_counts = self._sizes_of(self._sentences_of(batches))
                row_of_sentence = self._fit_into_rows(token_counts, width)
                rows_needed = int(row_of_sentence.max()) + 1
                row_counts[group_index] = max(row_counts[group_index], rows_needed)
                real_tokens += int(token_counts.sum())
        micro_batches_per_batch = self._settings.batch_size // self._micro_batch_size
        micro_batch_counts = [group.batch_count * micro_batches_per_batch for group in self._groups]
        rows_per_epoch = np.dot(row_counts, micro_batch_counts)  # summed over the groups
        all_tokens = len(epochs) * rows_per_epoch * width
        return _RowSizes(width, row_counts, padding=1 - real_tokens / all_tokens)

    def _plan_epoch(self, epoch: int) -> list[_PlannedBatch]:
        """Return an epoch's batches in a random order, with each sentence given a row of tokens."""
        batches = []
        batches_by_group = self._draw_batches(epoch)
        for group_batches, (_slots, usual_rows) in zip(batches_by_group, self.shapes, strict=True):
            # The first axis of these three arrays runs over the group's batches.
            sentences = self._sentences_of(group_batches)
            lengths = self._lengths_of(group_batches.paragraphs)
            token_rows = self._fit_into_rows(self._sizes_of(sentences), self.width)
            # `usual_rows` was measured on the first few epochs, and a later epoch may need more.
            rows_per_micro_batch = max(usual_rows, int(token_rows.max()) + 1)
            batch_count = len(group_batches.paragraphs)
            for batch_index in range(batch_count):
                batch = _PlannedBatch(
                    sentences=sentences[batch_index],
                    lengths=lengths[batch_index],
                    token_rows=token_rows[batch_index],
                    rows_per_micro_batch=rows_per_micro_batch,
                )
                batches.append(batch)
        rng = np.random.default_rng([self._settings.seed, epoch, len(batches)])
        return [batches[i] for i in rng.permutation(len(batches))]

    def _draw_batches(self, epoch: int) -> list[_GroupBatches]:
        """Divide each group's paragraphs into an epoch's batches, and draw their intruders."""
        rng = np.random.default_rng([self._settings.seed, epoch])
        drawn = []
        for paragraphs, batch_count, slots in self._groups:
            intruders = self._draw_intruders(paragraphs, rng)
            token_counts = self._split.token_counts[paragraphs] + self._sizes_of(intruders)
            indices = _deal_evenly(token_counts, batch_count, self._settings.batch_size, rng)
            is_empty = indices == _NONE
            batched_paragraphs = np.where(is_empty, _NONE, paragraphs[indices])
            batched_intruders = np.where(is_empty, _NONE, intruders[indices])
            drawn.append(_GroupBatches(batched_paragraphs, batched_intruders, slots))
        return drawn

    def _draw_intruders(
        self, paragraphs: Int[np.ndarray, " paragraphs"], rng: np.random.Generator
    ) -> Int[np.ndarray, " paragraphs"]:
        """Return for each paragraph the index of a random sentence of another, or else `_NONE`.

        A paragraph gets such an intruder with probability `noise` (Gong et al., section 4.6).
        """
        split = self._split
        count = len(paragraphs)
        if not self._noise or len(split) == 1:
            return np.full(count, _NONE)
        nonzero_offsets = rng.integers(1, len(split), count)
        others = (paragraphs + nonzero_offsets) % len(split)
        sentences = split.sentence_starts[others] + rng.integers(split.lengths[others])
        return np.where(rng.random(count) < self._noise, sentences, _NONE)

    def _sentences_of(self, batches: _GroupBatches) -> Int[np.ndarray, "batches paragraphs slots"]:
        """Return which sentence fills each slot of each paragraph, as an index into the split.

        A paragraph's own sentences come first, then any intruder, and then `_NONE` as padding.
        """
        slots = np.arange(batches.slots, dtype=np.int32)
        lengths = self._lengths_of(batches.paragraphs)[..., None]
        first_sentences = self._split.sentence_starts[batches.paragraphs].astype(np.int32)
        is_own_slot = slots < lengths
        own_sentences = np.where(is_own_slot, first_sentences[..., None] + slots, _NONE)
        intruders = batches.intruders.astype(np.int32)[..., None]  # `_NONE` where there is none
        is_intruder_slot = slots == lengths
        return np.where(is_intruder_slot, intruders, own_sentences)

    def _lengths_of(self, paragraphs: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """Return how many sentences each paragraph has, and 0 for `_NONE`."""
        return np.where(paragraphs == _NONE, 0, self._split.lengths[paragraphs])

    def _sizes_of(self, sentences: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """Return how many tokens each sentence has, and 0 for `_NONE`."""
        return np.where(sentences == _NONE, 0, self._split.sizes[sentences])

    def _max_sentences_per_row(self, width: int) -> int:
        """Return the most sentences that a row may hold: twice as many as fit on average."""
        return 2 * math.ceil(width / self._split.sizes.mean())

    def _fit_into_rows(
        self, sizes: Int[np.ndarray, "batches paragraphs slots"], width: int
    ) -> Int[np.ndarray, "batches paragraphs slots"]:
        """Pack sentences into rows of `width` tokens, and return the row of each sentence.

        `sizes` has the number of tokens in each sentence. A micro-batch is a run of consecutive
        paragraphs of a batch. It has rows of its own, which are numbered from 0.
        """
        slots = sizes.shape[-1]
        by_micro_batch = sizes.reshape(-1, self._micro_batch_size * slots)
        rows = _first_fit(by_micro_batch, width, self._max_sentences_per_row(width))
        return rows.reshape(sizes.shape)

    def _pack(
        self,
        sentences: Int[np.ndarray, "paragraphs slots"],
        token_rows: Int[np.ndarray, "paragraphs slots"],
        rows_per_micro_batch: int,
    ) -> PackedTokens:
        """Return a batch's tokens in rows of equal width, each of which holds several sentences.

        Args:
            sentences: Each sentence's index in the split, or `_NONE` for padding.
            token_rows: The row that each sentence goes into, counted within its micro-batch.
            rows_per_micro_batch: How many rows each micro-batch has.
        """
        split = self._split
        micro_batch_count = len(sentences) // self._micro_batch_size
        row_count = micro_batch_count * rows_per_micro_batch
        max_per_row = self._max_sentences_per_row(self.width)

        # List the real sentences row by row. `rows` counts through all the micro-batches.
        paragraphs, slots = np.nonzero(sentences != _NONE)
        micro_batches = paragraphs // self._micro_batch_size
        rows = micro_batches * rows_per_micro_batch + token_rows[paragraphs, slots]
        by_row = np.argsort(rows, kind="stable")
        paragraphs, slots, rows = paragraphs[by_row], slots[by_row], rows[by_row]
        rank_in_row = _rank_among_equals(rows)

        # A row has `max_per_row` places for sentences. Number the places of a micro-batch row by
        # row, and note each sentence's place.
        place_of_padding = rows_per_micro_batch * max_per_row  # past the last row
        places = np.full(sentences.shape, place_of_padding, np.int32)
        places[paragraphs, slots] = token_rows[paragraphs, slots] * max_per_row + rank_in_row

        real_sentences = sentences[paragraphs, slots]
        token_counts = np.zeros((row_count, max_per_row), np.int32)
        token_counts[rows, rank_in_row] = split.sizes[real_sentences]

        # Copy the tokens into the rows, and with them their indices, which seed their dropout.
        indices = _joined_ranges(split.token_starts[real_sentences], split.sizes[real_sentences])
        is_token = np.arange(self.width) < token_counts.sum(1, keepdims=True)
        ids = np.zeros((row_count, self.width), np.int32)
        ids[is_token] = split.tokens[indices]
        packed_indices = np.zeros((row_count, self.width), np.uint32)
        packed_indices[is_token] = indices
        return PackedTokens(Tokens(ids, token_counts), packed_indices, places)  # type: ignore[arg-type]


def _deal_evenly(
    token_counts: Int[np.ndarray, " paragraphs"],
    batches: int,
    batch_size: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, "batches batch_size"]:
    """Deal paragraphs into random batches that have nearly equal numbers of tokens.

    The paragraphs are dealt like cards into hands, from the longest to the shortest. In each turn
    every hand gets one paragraph, and the hand with the fewest tokens so far gets the longest.
    A batch is made of several small hands if it can be, so that it divides evenly among devices.

    Returns:
        Indices into `token_counts`, and `_NONE` where a hand falls short.
    """
    hand_size = _HAND_SIZE if batch_size % _HAND_SIZE == 0 else batch_size
    hand_count = batches * batch_size // hand_size
    # The jitter makes other paragraphs meet in each epoch.
    jittered = token_counts * rng.uniform(1 - _JITTER, 1 + _JITTER, len(token_counts))
    longest_first = np.argsort(-jittered)
    hands = np.full((hand_count, hand_size), _NONE)
    tokens_held = np.zeros(hand_count, np.int64)
    for turn in range(hand_size):
        dealt = longest_first[turn * hand_count : (turn + 1) * hand_count]
        dealt = dealt[np.argsort(-token_counts[dealt], kind="stable")]
        lightest_hands = np.argsort(tokens_held, kind="stable")[: len(dealt)]
        hands[lightest_hands, turn] = dealt
        tokens_held[lightest_hands] += token_counts[dealt]
    return rng.permutation(hands).reshape(batches, batch_size)


def _first_fit(
    sizes: Int[np.ndarray, "micro_batches sentences"], width: int, max_sentences: int
) -> Int[np.ndarray, "micro_batches sentences"]:
    """Put each sentence, from the longest to the shortest, in the first row that has room for it.

    Each micro-batch has rows of its own, and all the micro-batches are filled at once.

    Args:
        sizes: The number of tokens in each sentence of each micro-batch; 0 for padding.
        width: The tokens in a row. No sentence may be longer.
        max_sentences: The most sentences in a row.

    Returns:
        Each sentence's row within its micro-batch. Padding gets row 0, and takes no room there.
    """
    micro_batch_count = len(sizes)
    row_count = _most_rows_needed(sizes, width, max_sentences)
    free_tokens = np.full((micro_batch_count, row_count), width, np.int32)
    sentences_held = np.zeros((micro_batch_count, row_count), np.int32)
    rows = np.zeros(sizes.shape, np.int32)
    micro_batches = np.arange(micro_batch_count)
    longest_first = np.argsort(-sizes, axis=1, kind="stable")
    for next_sentences in longest_first.T:  # one sentence of each micro-batch
        next_sizes = sizes[micro_batches, next_sentences]
        is_real = next_sizes > 0
        if not is_real.any():  # Only padding is left.
            break
        has_room = free_tokens >= next_sizes[:, None]  # [micro_batches, rows]
        chosen_rows = has_room.argmax(1)  # `argmax` finds the first True.
        rows[micro_batches, next_sentences] = chosen_rows
        sentences_held[micro_batches, chosen_rows] += is_real  # 1, or 0 for padding
        is_full = sentences_held[micro_batches, chosen_rows] >= max_sentences
        still_free = free_tokens[micro_batches, chosen_rows] - next_sizes
        free_tokens[micro_batches, chosen_rows] = np.where(is_full, 0, still_free)
    return rows


def _most_rows_needed(
    sizes: Int[np.ndarray, "micro_batches sentences"], width: int, max_sentences: int
) -> int:
    """Return an upper bound on the rows that first-fit packing uses for any one micro-batch.

    Every row but one ends up over half full of tokens, or with `max_sentences` sentences. If there
    were two rows of neither kind, the sentences of the later would have fitted into the earlier.
    """
    most_tokens = int(sizes.sum(1).max())
    rows_over_half_full = 2 * most_tokens // width
    rows_with_max_sentences = sizes.shape[1] // max_sentences
    return rows_over_half_full + rows_with_max_sentences + 1


def _rank_among_equals(ascending: Int[np.ndarray, " values"]) -> Int[np.ndarray, " values"]:
    """Return how many equal values come before each value: [4, 4, 4, 7] gives [0, 1, 2, 0]."""
    index_of_first_equal = np.searchsorted(ascending, ascending)
    return np.arange(len(ascending)) - index_of_first_equal


def _joined_ranges(
    starts: Int[np.ndarray, " ranges"], sizes: Int[np.ndarray, " ranges"]
) -> Int[np.ndarray, " values"]:
    """Return `range(start, start + size)` for each start and size, end to end.

    Starts [10, 50] with sizes [2, 3] give [10, 11, 50, 51, 52]. A loop would be slow, so this takes
    the positions [0, 1, 2, 3, 4] and shifts each range's part of them to that range's start.
    """
    positions = np.arange(sizes.sum())
    first_position_of_range = np.cumsum(sizes) - sizes  # [0, 2] in the example
    shift_of_range = starts - first_position_of_range  # [10, 48]
    shift_of_position = np.repeat(shift_of_range, sizes)  # [10, 10, 48, 48, 48]
    return positions + shift_of_position
