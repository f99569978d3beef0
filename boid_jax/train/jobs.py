"""What the training loop is given: a model's settings, its batches and its validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax

from boid_jax.config.spec import DecodeSpec, ModelSpec, TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batch, Batches
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.decode.evaluation import Validation
from boid_jax.decode.features import Featuriser
from boid_jax.models import parts


class BatchSource(Protocol):
    """Batches that depend on the step alone, so that a resumed run sees the same ones."""

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch."""

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """Return this host's rows of a step's global batch."""


class Job(NamedTuple):
    """Everything about a training run but its weights.

    Attributes:
        spec: The model.
        settings: The optimiser and the schedule.
        batches: The training examples.
        validation: Scores weights; higher is better.
        precompute: Called once before the first step, to fill the feature cache.
    """

    spec: ModelSpec
    settings: TrainSpec
    batches: BatchSource
    validation: Validation
    precompute: Callable[[], None] = lambda: None


def batches_for(
    spec: ModelSpec, settings: TrainSpec, train: Split, featuriser: Featuriser, noise: float = 0.0
) -> Batches | PackedBatches:
    """Return the batches of paragraphs, in the layout that suits the model's sentence encoder."""
    if parts.packs_sentences(spec):
        devices = jax.device_count()
        return PackedBatches(train, settings, devices=devices, noise=noise, stop=spec.stop)
    return Batches(train, settings, noise=noise, stop=spec.stop, featurise=featuriser)


def on_paragraphs(
    spec: ModelSpec,
    settings: TrainSpec,
    decode: DecodeSpec,
    train: Split,
    validation: Split,
    featuriser: Featuriser,
    *,
    noise: float = 0.0,
    validation_seed: int = 0,
    tokens_only: bool = False,
    always_show: bool = False,
) -> Job:
    """Return the job of learning to order shuffled paragraphs.

    Args:
        spec: The model.
        settings: The optimiser and the schedule.
        decode: The search by which validation orders paragraphs.
        train: The training paragraphs.
        validation: The held-out paragraphs.
        featuriser: Makes the encoder's input. It should have a cache.
        noise: The probability that a paragraph gets an intruder.
        validation_seed: Decides how the held-out paragraphs are shuffled.
        tokens_only: Whether to train without any pair features, which is far cheaper.
        always_show: Whether to draw a progress bar even where there is no terminal.
    """
    for_training = Featuriser(spec) if tokens_only else featuriser
    batches = batches_for(spec, settings, train, for_training, noise)

    def precompute() -> None:
        """Fill the feature cache. With several hosts, each fills its own as it trains instead."""
        if jax.process_count() == 1:
            featuriser.precompute(validation, always_show)
            for_training.precompute(train, always_show)

    scorer = Validation(spec, decode, validation, validation_seed, noise, featuriser)
    return Job(spec, settings, batches, scorer, precompute)
