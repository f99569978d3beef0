"""Shuffled paragraphs, and training batches that are a pure function of (seed, step)."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, PyTree

from boid_jax.config.spec import TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.models.records import pack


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
    """With probability `noise`, a sentence of another paragraph intrudes (Gong et al., 4.6)."""
    sentences = split[index]
    positions = np.arange(len(sentences))
    if rng.random() < noise and len(split) > 1:
        other = split[(index + int(rng.integers(1, len(split)))) % len(split)]
        sentences.append(other[rng.integers(len(other))])
        positions = np.append(positions, -1)
    order = rng.permutation(len(sentences))
    if split.intruded is not None and split.intruded[index]:  # It stays last, as the loss expects.
        order = order[np.argsort(order == len(order) - 1, kind="stable")]
    return Shuffled([sentences[i] for i in order], positions[order])


def shuffle_for_evaluation(split: Split, index: int, seed: int, noise: float) -> Shuffled:
    """Shuffle by the seed and the paragraph's id alone, so that ties cannot favour the truth."""
    digest = int(hashlib.sha256(split.ids[index].encode()).hexdigest(), 16)
    return shuffle(split, index, np.random.default_rng([seed, digest]), noise)


def target_of(positions: Int[np.ndarray, " real"], slots: int, stop: bool) -> Int[np.ndarray, " n"]:
    """Return the order that a decoder is to produce, with the padding's slots last.

    Args:
        positions: The true position of each real slot's sentence; -1 for an intruder.
        slots: The number of sentence slots, with the padding's.
        stop: Whether the stop action is added as slot 0. It comes ahead of the intruder.
    """
    target = np.argsort(positions)
    if stop:
        intruders = (positions < 0).sum()
        target = np.concatenate([target[intruders:] + 1, [0], target[:intruders] + 1])
    order = np.arange(slots + stop, dtype=np.int32)
    order[: len(target)] = target
    return order


def choose_shapes(
    lengths: Int[np.ndarray, " paragraphs"],
    token_counts: Int[np.ndarray, " paragraphs"],
    count: int,
    sentence_cost: float,
) -> tuple[Int[np.ndarray, "shapes 2"], Int[np.ndarray, " paragraphs"]]:
    """At most `count` (sentences, tokens) shapes that waste little, and each paragraph's shape.

    It starts from the one that fits all, and keeps adding the shape that saves the most.
    """
    needs = np.stack([lengths, -(-token_counts // 16) * 16], 1)
    needs, kinds, weights = np.unique(needs, axis=0, return_inverse=True, return_counts=True)
    options = np.stack(np.meshgrid(*map(np.unique, needs.T)), -1).reshape(-1, 2)
    fits = (options[:, None] >= needs).all(-1)
    costs = np.where(fits, (options @ [sentence_cost, 1])[:, None], np.inf)
    chosen = [len(options) - 1]
    for _ in range(count - 1):
        chosen.append(int((np.minimum(costs, costs[chosen].min(0)) @ weights).argmin()))
    used, assigned = np.unique(costs[chosen].argmin(0), return_inverse=True)
    return options[chosen][used], assigned[kinds.ravel()]


class Batches:
    """Each epoch holds every paragraph once. A batch that falls short is filled with empty rows."""

    def __init__(
        self,
        split: Split,
        settings: TrainSpec,
        *,
        noise: float = 0.0,
        stop: bool = False,
        featurise: Featurise = pack,
    ) -> None:
        """Group the paragraphs by shape. `noise` is the probability of an intruder."""
        batch_size, sentence_cost = settings.batch_size, settings.sentence_cost
        self._split, self._size, self._seed = split, batch_size, settings.seed
        self._noise, self._stop, self._featurise = noise, stop, featurise
        count = min(settings.shapes, 1 + len(split) // (8 * batch_size))
        self.shapes, assigned = choose_shapes(
            split.lengths, split.token_counts, count, sentence_cost
        )
        self._members = [np.flatnonzero(assigned == shape) for shape in range(len(self.shapes))]
        self.padding = 1 - split.token_counts.sum() / self.shapes[assigned, 1].sum()
        if noise:
            self.shapes = self.shapes + [1, split.longest_sentence]
        self.steps_per_epoch = sum(-(-len(members) // batch_size) for members in self._members)
        self._plan = functools.lru_cache(1)(self._plan_epoch)

    def _plan_epoch(self, epoch: int) -> list[tuple[int, Int[np.ndarray, " rows"]]]:
        rng = np.random.default_rng([self._seed, epoch])
        batches = [
            (shape, rows)
            for shape, members in enumerate(self._members)
            for rows in np.array_split(rng.permutation(members), -(-len(members) // self._size))
        ]
        return [batches[i] for i in rng.permutation(len(batches))]

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Some rows of a step's global batch. Every host arrives at the same shape."""
        epoch, place = divmod(step, self.steps_per_epoch)
        shape, members = self._plan(epoch)[place]
        sentences, tokens = self.shapes[shape]
        orders = np.tile(np.arange(sentences + self._stop, dtype=np.int32), (len(rows), 1))
        paragraphs = []
        indices = [members[row] for row in rows if row < len(members)]
        for order, index in zip(orders, indices, strict=False):
            rng = np.random.default_rng([self._seed, epoch, index])
            shuffled = shuffle(self._split, index, rng, self._noise)
            paragraphs.append(shuffled.sentences)
            order[:] = target_of(shuffled.positions, sentences, self._stop)
        paragraphs += [[]] * (len(rows) - len(paragraphs))
        intruded = self._split.intruded
        return Batch(
            self._featurise(paragraphs, sentences, tokens),
            orders,
            np.array(rows, np.int32),
            np.arange(len(rows)) < len(indices),
            None if intruded is None else np.pad(intruded[indices], (0, len(rows) - len(indices))),
        )
