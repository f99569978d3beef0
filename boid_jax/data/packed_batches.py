"""Training batches in which the sentences of many paragraphs share a few short rows.

A word-level LSTM then takes as many steps as the longest sentence has tokens, and not as many as
the longest paragraph has.

An epoch is planned in two steps. The paragraphs are dealt into batches that have about as many
tokens each. Then the sentences of each *share*, which is the part of a batch that one device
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
_WIDTHS = (1, 1.25, 1.5, 2)  # of a row, against the longest sentence; narrow rows are faster
_LITTLE_PADDING = 0.09  # The first width that pads less than this is taken.
_JITTER = 0.1  # the fraction by which chance alters a paragraph's size, when it is sorted
_HAND = 8  # paragraphs


class _LengthGroup(NamedTuple):
    """Paragraphs with similar numbers of sentences, whose batches all have one shape.

    Attributes:
        members: The paragraphs' indices in the split.
        batches: How many batches the paragraphs fill in an epoch.
        slots: How many sentences each paragraph is padded to.
    """

    members: Int[np.ndarray, " paragraphs"]
    batches: int
    slots: int


class _Deal(NamedTuple):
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
        counts: For each group, the rows in one share of a batch.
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
        token_rows: The row that holds each sentence's tokens, counted within its share.
        rows_per_share: How many rows of tokens each share has.
    """

    sentences: Int[np.ndarray, "batch n"]
    lengths: Int[np.ndarray, " batch"]
    token_rows: Int[np.ndarray, "batch n"]
    rows_per_share: int


class PackedBatches:
    """The training batches of a split, with each batch's sentences packed into rows of tokens.

    Each epoch holds every paragraph once. Which paragraphs a step has, and how they are shuffled,
    depends on the seed and the step alone. The number of devices decides only where their tokens
    lie.

    Attributes:
        steps_per_epoch: As many as `Batches` takes, so that packing does not change a schedule.
        shapes: The number of sentence slots in a paragraph, and of rows in a share, for each shape.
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
        """Group the paragraphs by length, and size the rows.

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
        self._share_size = min(settings.micro_batch_size or per_device, per_device)

        unpacked_shapes, assigned = group_by_shape(split, settings)
        self.steps_per_epoch = count_steps(assigned, settings.batch_size)
        self._groups = self._group_by_length(max_groups=len(unpacked_shapes))

        row_sizes = self._choose_row_sizes()
        self.width = row_sizes.width
        self.padding = row_sizes.padding
        slots = [group.slots for group in self._groups]
        self.shapes = list(zip(slots, row_sizes.counts, strict=True))
        self._plan = functools.lru_cache(1)(self._plan_epoch)

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return part of a step's global batch, with each paragraph's sentences shuffled.

        Args:
            step: The number of the training step, from 0.
            rows: The paragraphs' numbers in the global batch. They must make whole shares.
        """
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        planned = self._plan(epoch)[step_in_epoch]
        wanted = np.array(rows, np.int32)
        sentences = planned.sentences[wanted]
        lengths = planned.lengths[wanted]

        # Sorting random keys shuffles each paragraph. They are under 1, so padding stays last.
        rng = np.random.default_rng([self._settings.seed, step])
        keys = rng.random(planned.sentences.shape)[wanted]
        keys[sentences == _NONE] = 1
        order = np.argsort(keys, axis=1, kind="stable")
        shuffled = np.take_along_axis(sentences, order, 1)
        token_rows = np.take_along_axis(planned.token_rows[wanted], order, 1)

        true_positions = np.where(order < lengths[:, None], order, -1)  # An intruder has none.
        slots = sentences.shape[1]
        filled_slots = (sentences != _NONE).sum(1)
        targets = [
            target_of(positions[:filled], slots, self._stop)
            for positions, filled in zip(true_positions, filled_slots, strict=True)
        ]
        inputs = self._pack(shuffled, token_rows, planned.rows_per_share)
        return Batch(inputs, np.stack(targets), rows=wanted, real=lengths > 0)

    def _group_by_length(self, max_groups: int) -> list[_LengthGroup]:
        """Cut the paragraphs, sorted by length, into batches, and join those into a few groups."""
        lengths = self._split.lengths
        batches = np.array_split(np.argsort(lengths, kind="stable"), self.steps_per_epoch)
        longest = np.array([lengths[batch[-1]] for batch in batches])
        no_tokens = np.zeros_like(longest)  # Tokens are packed, so only sentences are padded.
        shapes, assigned = choose_shapes(longest, no_tokens, max_groups, sentence_cost=1)
        groups = []
        for number, (slots, _) in enumerate(shapes.tolist()):
            own_batches = [batches[i] for i in np.flatnonzero(assigned == number)]
            if self._noise:
                slots += 1  # for the intruder
            groups.append(_LengthGroup(np.concatenate(own_batches), len(own_batches), slots))
        return groups

    def _choose_row_sizes(self) -> _RowSizes:
        """Return the narrowest rows that pad little, or else the rows that pad least."""
        planned_epochs = min(self._settings.epochs, _PLANNED_EPOCHS)
        epochs = [self._deal_epoch(epoch) for epoch in range(planned_epochs)]
        tried = []
        for factor in _WIDTHS:
            width = int(factor * self._split.longest_sentence)
            row_sizes = self._measure_rows(epochs, width)
            if row_sizes.padding < _LITTLE_PADDING:
                return row_sizes
            tried.append(row_sizes)
        return min(tried, key=lambda row_sizes: row_sizes.padding)

    def _measure_rows(self, epochs: list[list[_Deal]], width: int) -> _RowSizes:
        """Return how many rows of a width the batches of some epochs need, and what they waste."""
        counts = [0] * len(self._groups)
        real_tokens = 0
        for deals in epochs:
            for group, deal in enumerate(deals):
                sizes = self._sizes_of(self._sentences_of(deal))
                needed = int(self._fit_into_rows(sizes, width).max()) + 1
                counts[group] = max(counts[group], needed)
                real_tokens += int(sizes.sum())
        shares = self._settings.batch_size // self._share_size
        rows_per_epoch = shares * np.dot(counts, [group.batches for group in self._groups])
        all_tokens = len(epochs) * rows_per_epoch * width
        return _RowSizes(width, counts, padding=1 - real_tokens / all_tokens)

    def _plan_epoch(self, epoch: int) -> list[_PlannedBatch]:
        """Return the batch of each step of an epoch."""
        batches = []
        for deal, (_, planned_rows) in zip(self._deal_epoch(epoch), self.shapes, strict=True):
            sentences = self._sentences_of(deal)
            lengths = self._lengths_of(deal.paragraphs)
            token_rows = self._fit_into_rows(self._sizes_of(sentences), self.width)
            # `shapes` was sized on the first few epochs, and a later epoch may need more rows.
            rows_per_share = max(planned_rows, int(token_rows.max()) + 1)
            for i in range(len(sentences)):
                batch = _PlannedBatch(sentences[i], lengths[i], token_rows[i], rows_per_share)
                batches.append(batch)
        rng = np.random.default_rng([self._settings.seed, epoch, len(batches)])
        return [batches[i] for i in rng.permutation(len(batches))]

    def _deal_epoch(self, epoch: int) -> list[_Deal]:
        """Deal each group's paragraphs into the batches of an epoch, and draw their intruders."""
        rng = np.random.default_rng([self._settings.seed, epoch])
        deals = []
        for members, batches, slots in self._groups:
            intruders = self._draw_intruders(members, rng)
            token_counts = self._split.token_counts[members] + self._sizes_of(intruders)
            dealt = _deal_evenly(token_counts, batches, self._settings.batch_size, rng)
            is_empty = dealt == _NONE
            dealt_paragraphs = np.where(is_empty, _NONE, members[dealt])
            dealt_intruders = np.where(is_empty, _NONE, intruders[dealt])
            deals.append(_Deal(dealt_paragraphs, dealt_intruders, slots))
        return deals

    def _draw_intruders(
        self, paragraphs: Int[np.ndarray, " paragraphs"], rng: np.random.Generator
    ) -> Int[np.ndarray, " paragraphs"]:
        """Draw for each paragraph a sentence of another, or `_NONE` (Gong et al., section 4.6)."""
        split = self._split
        count = len(paragraphs)
        if not self._noise or len(split) == 1:
            return np.full(count, _NONE)
        # A step of at least 1, around the split, reaches any paragraph but the one it starts from.
        others = (paragraphs + rng.integers(1, len(split), count)) % len(split)
        sentences = split.sentence_starts[others] + rng.integers(split.lengths[others])
        return np.where(rng.random(count) < self._noise, sentences, _NONE)

    def _sentences_of(self, deal: _Deal) -> Int[np.ndarray, "batches batch n"]:
        """Return the indices of each paragraph's sentences, then its intruder's, then `_NONE`s."""
        slots = np.arange(deal.slots, dtype=np.int32)
        lengths = self._lengths_of(deal.paragraphs)[..., None]
        first_sentences = self._split.sentence_starts[deal.paragraphs].astype(np.int32)
        own = np.where(slots < lengths, first_sentences[..., None] + slots, _NONE)
        return np.where(slots == lengths, deal.intruders.astype(np.int32)[..., None], own)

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
        self, sizes: Int[np.ndarray, "batches batch n"], width: int
    ) -> Int[np.ndarray, "batches batch n"]:
        """Return each sentence's row within its share, given each sentence's number of tokens."""
        slots = sizes.shape[-1]
        by_share = sizes.reshape(-1, self._share_size * slots)
        rows = _first_fit(by_share, width, self._max_sentences_per_row(width))
        return rows.reshape(sizes.shape)

    def _pack(
        self,
        sentences: Int[np.ndarray, "batch n"],
        token_rows: Int[np.ndarray, "batch n"],
        rows_per_share: int,
    ) -> PackedTokens:
        """Copy each sentence's tokens into its row.

        Args:
            sentences: Each sentence's index in the split, or `_NONE`.
            token_rows: Each sentence's row, counted within its share.
            rows_per_share: How many rows each share has.
        """
        split = self._split
        all_rows = len(sentences) // self._share_size * rows_per_share
        per_row = self._max_sentences_per_row(self.width)

        # List the real sentences row by row.
        paragraphs, slots = np.nonzero(sentences != _NONE)
        shares = paragraphs // self._share_size
        rows = shares * rows_per_share + token_rows[paragraphs, slots]
        by_row = np.argsort(rows, kind="stable")
        paragraphs, slots, rows = paragraphs[by_row], slots[by_row], rows[by_row]
        listed = sentences[paragraphs, slots]
        # `rows` is sorted, so searching it for itself finds the first sentence of each one's row.
        rank_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)

        sizes = np.zeros((all_rows, per_row), np.int32)
        sizes[rows, rank_in_row] = split.sizes[listed]

        # Tell each slot where its sentence is among those of its share. Padding points past them.
        places = np.full(sentences.shape, rows_per_share * per_row, np.int32)
        places[paragraphs, slots] = token_rows[paragraphs, slots] * per_row + rank_in_row

        token_indices = _joined_ranges(split.token_starts[listed], split.sizes[listed])
        is_token = np.arange(self.width) < sizes.sum(1, keepdims=True)
        ids = np.zeros((all_rows, self.width), np.int32)
        ids[is_token] = split.tokens[token_indices]
        numbers = np.zeros((all_rows, self.width), np.uint32)
        numbers[is_token] = token_indices
        return PackedTokens(Tokens(ids, sizes), numbers, places)  # type: ignore[arg-type]


def _deal_evenly(
    token_counts: Int[np.ndarray, " paragraphs"],
    batches: int,
    batch_size: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, "batches batch_size"]:
    """Deal paragraphs into random batches that have nearly equal numbers of tokens.

    A batch is made of hands of eight paragraphs if it can be, so that devices get even shares.
    The paragraphs go in rounds, from the longest to the shortest. In each round every hand gets
    one paragraph, and the hand with the fewest tokens so far gets the longest.

    Returns:
        Indices into `token_counts`, and `_NONE` where a hand falls short.
    """
    hand_size = _HAND if batch_size % _HAND == 0 else batch_size
    hand_count = batches * batch_size // hand_size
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
    sizes: Int[np.ndarray, "shares sentences"], width: int, max_sentences: int
) -> Int[np.ndarray, "shares sentences"]:
    """Put each sentence, from the longest to the shortest, in the first row that has room for it.

    Each share of a batch has rows of its own, and all the shares are filled at once.

    Args:
        sizes: The number of tokens in each sentence of each share; 0 for padding.
        width: The tokens in a row. No sentence may be longer.
        max_sentences: The most sentences in a row.

    Returns:
        Each sentence's row within its share. Padding gets row 0, and takes no room there.
    """
    share_count, sentence_count = sizes.shape
    # Bound the number of rows. A row is either crowded, with `max_sentences`, or over half full,
    # but for at most one: first fit would have put the sentences of a second such row in the first.
    half_full_rows = 2 * int(sizes.sum(1).max()) // width
    crowded_rows = sentence_count // max_sentences
    enough_rows = half_full_rows + crowded_rows + 1

    free_tokens = np.full((share_count, enough_rows), width, np.int32)
    sentences_held = np.zeros((share_count, enough_rows), np.int32)
    rows = np.zeros(sizes.shape, np.int32)
    shares = np.arange(share_count)
    longest_first = np.argsort(-sizes, axis=1, kind="stable")
    for sentence in longest_first.T:  # one sentence of each share
        size = sizes[shares, sentence]
        if not size.any():
            break
        row = (free_tokens >= size[:, None]).argmax(1)
        rows[shares, sentence] = row
        sentences_held[shares, row] += size > 0
        is_crowded = sentences_held[shares, row] >= max_sentences
        free_tokens[shares, row] = np.where(is_crowded, 0, free_tokens[shares, row] - size)
    return rows


def _joined_ranges(
    starts: Int[np.ndarray, " n"], sizes: Int[np.ndarray, " n"]
) -> Int[np.ndarray, " all"]:
    """Return `range(start, start + size)` for each start and size, end to end."""
    starts_in_result = np.cumsum(sizes) - sizes
    return np.repeat(starts - starts_in_result, sizes) + np.arange(sizes.sum())
