"""Adapts a trained model to a user's paragraphs: what `Orderer.fit` and `boid train` share."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.data import lessons
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from boid_jax.errors import UserError
from boid_jax.inference import inputs
from boid_jax.inference.inputs import InputWarning
from boid_jax.inference.readings import PairReader
from boid_jax.inference.saved import SavedModel
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.pairs import Sentence
from boid_jax.training import evaluation, loop
from boid_jax.training.callbacks import Callback, Snapshot

_FEW, _HELD_OUT, _MOST_HELD_OUT = 20, 0.15, 500


class Task(NamedTuple):
    model: SavedModel
    settings: TrainSpec
    taught: Split
    held_out: Split


class Outcome(NamedTuple):
    """`before` and `after` are scores on the validation paragraphs."""

    model: SavedModel
    before: dict[str, Any]
    after: dict[str, Any]


def _recipe(spec: ModelSpec, epochs: int | None, seed: int) -> TrainSpec:
    if epochs is not None and epochs < 1:
        raise UserError(f"epochs is {epochs}, and must be at least 1")
    if seed < 0:
        raise UserError(f"the seed is {seed}, and must be at least 0")
    settings = TrainSpec(batch_size=8, shapes=2, epochs=4, learning_rate=5e-4, average=0.0)
    if parts.reads_ahead(spec):
        settings = dataclasses.replace(settings, batch_size=16, sentence_cost=30, average=0.99)
    elif spec.bert:
        fixed = "bert/words,bert/positions,bert/segments,bert/norm"
        settings = dataclasses.replace(settings, epochs=2, sentence_cost=2, freeze=fixed)
    devices = jax.device_count()
    return dataclasses.replace(
        settings,
        batch_size=devices * math.ceil(settings.batch_size / devices),
        epochs=epochs or settings.epochs,
        seed=seed,
    )


def prepare(
    model: SavedModel,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    epochs: int | None,
    seed: int,
) -> Task:
    """Paragraphs with nothing to order are dropped, and none is both trained and validated on."""
    settings = _recipe(model.spec, epochs, seed)
    tokenise = inputs.Tokeniser(model.tokenizer, model.spec.max_tokens)
    given, others = list(map(tokenise, paragraphs)), list(map(tokenise, validation or []))
    usable, held = _distinct(given), _distinct(others)
    if validation is None:
        draws = np.random.default_rng(seed).permutation(len(usable))
        count = min(math.ceil(_HELD_OUT * len(usable)), _MOST_HELD_OUT)
        held = dict(item for draw, item in zip(draws, usable.items(), strict=True) if draw < count)
    rest = [tokens for key, tokens in usable.items() if key not in held]
    if not rest or not held:
        raise UserError(
            f"there are {len(rest)} paragraphs to train on and {len(held)} others to validate on; "
            "each needs at least one, of two or more sentences"
        )
    inputs.warn_about(given + others, stacklevel=3)
    if len(usable) < _FEW:
        message = f"with only {len(usable)} paragraphs, a gain cannot be told from luck"
        warnings.warn(f"{message}; a few hundred do better", InputWarning, stacklevel=3)
    taught = lessons.for_training(Split.of(rest), model.spec)
    return Task(model, settings, taught, Split.of(list(held.values())))


def _distinct(paragraphs: list[inputs.Paragraph]) -> dict[tuple[bytes, ...], list[Sentence]]:
    return {tuple(s.tobytes() for s in p.tokens): p.tokens for p in paragraphs if len(p.tokens) > 1}


def train(
    task: Task,
    reader: PairReader | None,
    callbacks: Sequence[Callback],
    resumed: Snapshot | None = None,
) -> tuple[Params, evaluation.Validation]:
    """The best epoch's weights, and what scored them."""
    model, settings, taught, held = task
    if reader:
        reader.read_ahead([held, taught], always=True)
    validation = evaluation.Validation(model.spec, model.decode, held, reader=reader)
    attach = reader.attach if reader else None
    batches = Batches.for_training(taught, model.spec, settings, attach=attach)
    start = resumed or model.params
    return loop.train(model.spec, settings, start, batches, validation, callbacks), validation


def conclude(task: Task, weights: Params, validation: evaluation.Validation) -> Outcome:
    """The new weights are kept only if they order better, and clearly better than chance."""
    model, original, tuned = task.model, *map(validation.decoded, (task.model.params, weights))
    before, after = evaluation.scores(original), evaluation.scores(tuned)
    if after["tau"] > before["tau"] and after["intervals"]["tau"][0] > 0:
        fitted = evaluation.calibrate(tuned)
        return Outcome(
            dataclasses.replace(model, params=weights, calibration=fitted), before, after
        )
    message = "training did not help on the validation paragraphs, so the original weights are kept"
    warnings.warn(message, InputWarning, stacklevel=3)
    fitted = evaluation.calibrate(original, model.calibration)
    return Outcome(dataclasses.replace(model, calibration=fitted), before, before)
