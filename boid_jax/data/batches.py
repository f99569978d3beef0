"""Shuffled paragraphs, and training batches that are a pure function of (seed, step)."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.models.records import pack

_TOKEN_MULTIPLE = 16  # A shape's number of tokens is a multiple of this.
_BATCHES_PER_SHAPE = 8  # A split gets one more shape, which must be compiled, for so many batches.


class Shuffled(NamedTuple):
    """A paragraph as the model gets it, and the answer."""

    sentences: list[Int[np.ndarray, " tokens"]]
    positions: Int[np.ndarray, " n"]  # each sentence's true position; -1 for an intruder


class Batch(NamedTuple):
    """Training examples, with a row for each along the first axis of every array.

    Attributes:
        inputs: The sentence encoder's input.
        targets: The true orders, or the labels of pairs.
        rows: Each row's number in the global batch, which seeds its dropout.
        real: False for the rows that only pad the batch.
        intruded: Whether each paragraph's last sentence is an intruder, if the model looks for one.
    """

    inputs: PyTree
    targets: PyTree
    rows: Int[np.ndarray, " batch"]
    real: Bool[np.ndarray, " batch"]
    intruded: Bool[np.ndarray, " batch"] | None = None


Featurise = Callable[[Sequence[Sequence[Int[np.ndarray, " tokens"]]], int, int], PyTree]
"""Turns paragraphs into a batch of inputs, padded to so many sentences and tokens."""


def shuffle(split: Split, index: int, rng: np.random.Generator, noise: float) -> Shuffled:
    """Return one paragraph of a split, with its sentences in a random order.

    With probability `noise`, a sentence of another paragraph is shuffled in among them, and has the
    true position -1 (Gong et al., section 4.6).

    Apart from that, augmentation may have ended the paragraph with an intruder, as `split.intruded`
    tells. That sentence stays last, where the loss expects it.
    """
    sentences = split[index]
    positions = np.arange(len(sentences))
    if rng.random() < noise and len(split) > 1:
        nonzero_offset = int(rng.integers(1, len(split)))
        other = split[(index + nonzero_offset) % len(split)]
        sentences.append(other[rng.integers(len(other))])
        positions = np.append(positions, -1)
    order = rng.permutation(len(sentences))
    if split.intruded is not None and split.intruded[index]:
        intruder = len(sentences) - 1
        order_of_the_rest = order[order != intruder]
        order = np.append(order_of_the_rest, intruder)
    return Shuffled([sentences[i] for i in order], positions[order])


def shuffle_for_evaluation(split: Split, index: int, seed: int, noise: float) -> Shuffled:
    """Shuffle one paragraph, in an order that depends only on the seed and the paragraph's id.

    Evaluation shuffles because a model that is given the sentences in their true order could score
    well merely by breaking ties from left to right.
    """
    id_hash = int(hashlib.sha256(split.ids[index].encode()).hexdigest(), 16)
    return shuffle(split, index, np.random.default_rng([seed, id_hash]), noise)


def target_of(positions: Int[np.ndarray, " real"], slots: int, stop: bool) -> Int[np.ndarray, " n"]:
    """Return the slots of a shuffled paragraph in the order in which a decoder should pick them.

    A slot is a place in the decoder's input. It holds a sentence or padding, which is picked last.

    Args:
        positions: The true position of each shuffled sentence; -1 for an intruder.
        slots: The number of sentences that the paragraph is padded to.
        stop: Whether to add a slot 0 that means "stop". It is picked after the paragraph's own
            sentences, and before any intruder.
    """
    target = np.argsort(positions)  # An intruder's -1 sorts first.
    if stop:
        stop_slot = 0
        sentence_slots = target + 1
        intruder_count = (positions < 0).sum()
        intruders, own_sentences = np.split(sentence_slots, [intruder_count])
        target = np.concatenate([own_sentences, [stop_slot], intruders])
        slots += 1
    order = np.arange(slots, dtype=np.int32)
    order[: len(target)] = target
    return order


def choose_shapes(
    lengths: Int[np.ndarray, " paragraphs"],
    token_counts: Int[np.ndarray, " paragraphs"],
    count: int,
    sentence_cost: float,
) -> tuple[Int[np.ndarray, "shapes 2"], Int[np.ndarray, " paragraphs"]]:
    """Choose a few (sentences, tokens) shapes to pad paragraphs to, so that little is wasted.

    Args:
        lengths: Each paragraph's number of sentences.
        token_counts: Each paragraph's number of tokens.
        count: The most shapes to choose.
        sentence_cost: What one sentence slot costs, in tokens.

    Returns:
        The shapes, and for each paragraph the index of the cheapest shape that fits it.
    """
    rounded_tokens = np.ceil(token_counts / _TOKEN_MULTIPLE).astype(int) * _TOKEN_MULTIPLE
    # Like a shape, a paragraph's size is a pair of (sentences, tokens).
    sizes, size_of_paragraph, paragraphs_per_size = np.unique(
        np.stack([lengths, rounded_tokens], 1), axis=0, return_inverse=True, return_counts=True
    )
    # The candidates combine every number of sentences with every number of tokens.
    size_sentences, size_tokens = sizes.T
    grid = np.meshgrid(np.unique(size_sentences), np.unique(size_tokens))
    candidates = np.stack(grid, -1).reshape(-1, 2)
    candidate_sentences, candidate_tokens = candidates.T
    candidate_costs = sentence_cost * candidate_sentences + candidate_tokens
    fits = (candidates[:, None] >= sizes).all(-1)
    costs = np.where(fits, candidate_costs[:, None], np.inf)  # [candidates, sizes]

    chosen = _choose_greedily(costs, paragraphs_per_size, count)
    chosen_shapes = candidates[chosen]
    cheapest_for_size = costs[chosen].argmin(0)  # an index into `chosen_shapes`
    # Drop the shapes that are the cheapest for no size, and renumber the others.
    used, shape_of_size = np.unique(cheapest_for_size, return_inverse=True)
    shape_of_paragraph = shape_of_size[size_of_paragraph.ravel()]
    return chosen_shapes[used], shape_of_paragraph


def _choose_greedily(
    costs: Float[np.ndarray, "shapes sizes"],
    paragraphs_per_size: Int[np.ndarray, " sizes"],
    count: int,
) -> list[int]:
    """Return the indices of `count` shapes, given the cost of padding each size to each shape.

    The last shape fits paragraphs of every size, and is chosen first. Each further choice is the
    shape that lowers the total cost the most.
    """
    chosen = [len(costs) - 1]
    for _ in range(count - 1):
        cheapest_so_far = costs[chosen].min(0)
        total_if_added = np.minimum(costs, cheapest_so_far) @ paragraphs_per_size
        chosen.append(int(total_if_added.argmin()))
    return chosen


def group_by_shape(
    split: Split, settings: TrainSpec
) -> tuple[Int[np.ndarray, "shapes 2"], Int[np.ndarray, " paragraphs"]]:
    """Return the (sentences, tokens) shapes of a split's batches, and each paragraph's shape."""
    # Each shape is compiled apart, which pays only if the shape has enough batches.
    shapes_worth_compiling = 1 + len(split) // (_BATCHES_PER_SHAPE * settings.batch_size)
    count = min(settings.shapes, shapes_worth_compiling)
    return choose_shapes(split.lengths, split.token_counts, count, settings.sentence_cost)


def count_steps(shape_of_paragraph: Int[np.ndarray, " paragraphs"], batch_size: int) -> int:
    """Return how many batches hold every paragraph, if no batch mixes two shapes."""
    paragraphs_per_shape = np.bincount(shape_of_paragraph)
    return sum(math.ceil(count / batch_size) for count in paragraphs_per_shape)


class Batches:
    """The training batches of a split, with a row for each paragraph.

    Each epoch holds every paragraph once. A batch that falls short is filled with empty rows.

    Attributes:
        steps_per_epoch: How many batches an epoch has.
        shapes: The numbers of sentences and of tokens that a row is padded to, for each shape.
        padding: The fraction of the rows' tokens that are padding, if there are no intruders.
    """

    def __init__(
        self,
        split: Split,
        settings: TrainSpec,
        *,
        noise: float = 0.0,
        stop: bool = False,
        featurise: Featurise = pack,
    ) -> None:
        """Group the paragraphs by shape.

        Args:
            split: The training paragraphs.
            settings: They give the batch size, the number of shapes and the seed.
            noise: The probability that a paragraph gets a sentence of another, as an intruder.
            stop: Whether the targets include the stop action.
            featurise: Turns the shuffled paragraphs into the sentence encoder's input.
        """
        self._split = split
        self._settings = settings
        self._noise = noise
        self._stop = stop
        self._featurise = featurise

        self.shapes, shape_of_paragraph = group_by_shape(split, settings)
        self._paragraphs_by_shape = [
            np.flatnonzero(shape_of_paragraph == shape) for shape in range(len(self.shapes))
        ]
        self.steps_per_epoch = count_steps(shape_of_paragraph, settings.batch_size)
        _slots_of_shape, tokens_of_shape = self.shapes.T  # A shape is (sentence slots, tokens).
        padded_tokens = tokens_of_shape[shape_of_paragraph].sum()
        self.padding = 1 - split.token_counts.sum() / padded_tokens
        if noise:
            room_for_an_intruder = [1, split.longest_sentence]  # one more slot, and its tokens
            self.shapes = self.shapes + room_for_an_intruder
        self._cached_plan = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def _plan_epoch(self, epoch: int) -> list[tuple[int, Int[np.ndarray, " rows"]]]:
        """Return an epoch's batches in a random order, as (shape's index, paragraphs' indices)."""
        rng = np.random.default_rng([self._settings.seed, epoch])
        batches = []
        for shape, members in enumerate(self._paragraphs_by_shape):
            batch_count = math.ceil(len(members) / self._settings.batch_size)
            for paragraphs in np.array_split(rng.permutation(members), batch_count):
                batches.append((shape, paragraphs))
        return [batches[i] for i in rng.permutation(len(batches))]

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return the rows of a step's batch that one host needs, with their sentences shuffled.

        Args:
            step: The number of the training step, from 0.
            rows: Ascending row numbers within the batch of all hosts. The rows past that batch's
                last paragraph are returned empty.
        """
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        shape_index, paragraph_of_row = self._cached_plan(epoch)[step_in_epoch]
        slots, tokens = self.shapes[shape_index]
        indices = [paragraph_of_row[row] for row in rows if row < len(paragraph_of_row)]

        paragraphs = []
        targets = []
        for index in indices:
            rng = np.random.default_rng([self._settings.seed, epoch, index])
            shuffled = shuffle(self._split, index, rng, self._noise)
            paragraphs.append(shuffled.sentences)
            targets.append(target_of(shuffled.positions, slots, self._stop))

        empty_rows = len(rows) - len(indices)
        for _ in range(empty_rows):
            paragraphs.append([])
            targets.append(target_of(positions=np.zeros(0, int), slots=slots, stop=self._stop))
        intruded = None
        if self._split.intruded is not None:
            intruded = np.concatenate([self._split.intruded[indices], np.zeros(empty_rows, bool)])
        return Batch(
            inputs=self._featurise(paragraphs, slots, tokens),
            targets=np.stack(targets),
            rows=np.array(rows, np.int32),
            real=np.arange(len(rows)) < len(indices),
            intruded=intruded,
        )
