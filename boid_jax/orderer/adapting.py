"""Adapts a trained model to a user's paragraphs: what `Orderer.fit` and `boid train` share."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import jax
import numpy as np

from boid_jax.config.spec import TrainSpec
from boid_jax.data import augmentation
from boid_jax.data.arrays import Split
from boid_jax.data.overlap import find_matches, runs_of
from boid_jax.decode import evaluation
from boid_jax.decode.features import Featuriser
from boid_jax.decode.queries import Query, tokenise
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.weights import backbone_prefixes
from boid_jax.orderer import inputs
from boid_jax.orderer.inputs import InputWarning
from boid_jax.store.saved import SavedModel
from boid_jax.text.preprocessing import Sentence
from boid_jax.train import jobs

_SETTINGS = TrainSpec(batch_size=8, shapes=2, epochs=4, learning_rate=5e-4, average=0.0)
_MAX_SENTENCES = 20
_FEW_PARAGRAPHS = 20
_VALIDATION_SHARE = 0.15
_MAX_VALIDATION = 500
_EMBEDDING_TABLES = ("words", "positions", "segments", "norm")


_ByTokens = dict[tuple[bytes, ...], Query]
"""Paragraphs, each under the tokens of its sentences."""


class Adapted(NamedTuple):
    """The adapted model, and the validation scores before and after."""

    model: SavedModel
    before: dict[str, Any]
    after: dict[str, Any]


class Lesson(NamedTuple):
    """All that decides how a model adapts: the settings, and the tokens of both splits."""

    settings: TrainSpec
    train: Split
    validation: Split


def prepare(
    model: SavedModel,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    epochs: int | None,
    seed: int,
    drop_overlap: bool = True,
) -> Lesson:
    """Return the training settings and the tokenised splits for adapting a model to new text.

    Args:
        model: The model to adapt.
        paragraphs: The sentences of each paragraph, in their true order.
        validation: The paragraphs to validate on, or None to hold out some of `paragraphs`.
        epochs: The number of passes over the paragraphs, or None for the model's default.
        seed: Decides what is held out, the shuffles and the dropout.
        drop_overlap: Whether training skips near copies of validation paragraphs, too.
    """
    settings = _settings(model, epochs, seed)
    train, held_out = split(model, paragraphs, validation, seed, drop_overlap)
    return Lesson(settings, augmentation.for_training(train, model.spec, model.tokenizer), held_out)


def job_of(model: SavedModel, lesson: Lesson, featuriser: Featuriser) -> jobs.Job:
    """Return the job that trains a model with the given settings, on the given splits.

    `featuriser` makes the encoder's input. It should have a cache, as each epoch repeats the text.
    """
    settings, train, validation = lesson
    return jobs.on_paragraphs(
        model.spec, settings, model.decode, train, validation, featuriser, always_show=True
    )


def _settings(model: SavedModel, epochs: int | None, seed: int) -> TrainSpec:
    """Return the training settings for adapting a model to new text.

    By default, a pretrained backbone's embeddings are frozen. The class of the model's sentence
    encoder may override any default, in its attribute `fit_settings`.
    """
    if epochs is not None and epochs < 1:
        raise UserError(f"epochs is {epochs}, and must be at least 1")
    if seed < 0:
        raise UserError(f"the seed is {seed}, and must be at least 0")
    backbones = [PurePosixPath(prefix).name for prefix in backbone_prefixes(model.params)]
    frozen = [f"{backbone}/{table}" for backbone in backbones for table in _EMBEDDING_TABLES]
    changes = {"freeze": ",".join(frozen)}
    encoder_class = parts.chosen(model.spec, "sentence_encoder")
    changes |= getattr(encoder_class, "fit_settings", {})
    settings = dataclasses.replace(_SETTINGS, **changes)  # type: ignore[arg-type]
    devices = jax.device_count()
    # The batch size is rounded up, so that the devices can share a batch equally.
    batch_size = devices * math.ceil(settings.batch_size / devices)
    epochs = epochs or settings.epochs
    return dataclasses.replace(settings, batch_size=batch_size, epochs=epochs, seed=seed)


def split(
    model: SavedModel,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    seed: int,
    drop_overlap: bool = True,
) -> tuple[Split, Split]:
    """Tokenise paragraphs, and return a training split and a validation split.

    If `validation` is None, a share of `paragraphs` is held out for it. Training skips the exact
    copies of validation paragraphs, and with `drop_overlap`, their near copies too. Each warning's
    `stacklevel` points to the user's call of `Orderer.fit`.
    """
    given = [tokenise(model, sentences) for sentences in paragraphs]
    given_validation = [tokenise(model, sentences) for sentences in validation or []]
    usable = _distinct(given)
    held_out = _hold_out(usable, seed) if validation is None else _distinct(given_validation)

    train = [paragraph for key, paragraph in usable.items() if key not in held_out]
    if drop_overlap:
        train = _without_overlap(train, list(held_out.values()))
    if not train or not held_out:
        raise UserError(
            f"there are {len(train)} paragraphs to train on and {len(held_out)} others to validate "
            "on; each needs at least one, of two or more sentences, and near copies do not count"
        )
    inputs.warn_about(given + given_validation, stacklevel=4)
    set_aside = len(held_out) if validation is None else 0
    overlapping = len(usable) - set_aside - len(train)
    _warn_of_dropped(given, distinct=len(usable), overlapping=overlapping)
    if len(usable) < _FEW_PARAGRAPHS:
        message = f"with only {len(usable)} paragraphs, a gain cannot be told from luck"
        warnings.warn(f"{message}; a few hundred do better", InputWarning, stacklevel=4)

    pieces = [piece for paragraph in train for piece in _cut_if_long(paragraph.tokens)]
    return Split.of(pieces), Split.of([list(paragraph.tokens) for paragraph in held_out.values()])


def _hold_out(paragraphs: _ByTokens, seed: int) -> _ByTokens:
    """Return a random sample of the paragraphs, to validate on."""
    count = min(math.ceil(_VALIDATION_SHARE * len(paragraphs)), _MAX_VALIDATION)
    # Each paragraph draws a different number from 0 upwards, and the lowest `count` are chosen.
    draws = np.random.default_rng(seed).permutation(len(paragraphs))
    chosen = [key for key, draw in zip(paragraphs, draws, strict=True) if draw < count]
    return {key: paragraphs[key] for key in chosen}


def _without_overlap(paragraphs: list[Query], held_out: list[Query]) -> list[Query]:
    """Drop each paragraph that is a near copy of a held-out one, judged by shared runs of words."""
    matches_of_paragraph = find_matches(
        (runs_of(paragraph.sentences) for paragraph in paragraphs),
        [runs_of(paragraph.sentences) for paragraph in held_out],
    )
    return [
        paragraph
        for paragraph, matches in zip(paragraphs, matches_of_paragraph, strict=True)
        if len(matches) == 0
    ]


def _warn_of_dropped(given: list[Query], distinct: int, overlapping: int) -> None:
    """Warn of how many of the given paragraphs were dropped, and why.

    `distinct` is how many are left without repeats and single sentences. `overlapping` is how many
    of those were then dropped for overlap with a validation paragraph.
    """
    orderable = sum(len(paragraph.tokens) > 1 for paragraph in given)
    counts = {
        "for overlap with a validation paragraph": overlapping,
        "for repeating another": orderable - distinct,
        "for having fewer than two sentences": len(given) - orderable,
    }
    if dropped := sum(counts.values()):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        message = f"dropped {dropped:,} of {len(given):,} paragraphs: {reasons}"
        warnings.warn(message, InputWarning, stacklevel=5)


def _distinct(paragraphs: list[Query]) -> _ByTokens:
    """Return the paragraphs of two or more sentences, keyed by their tokens so that copies go."""
    return {
        tuple(tokens.tobytes() for tokens in paragraph.tokens): paragraph
        for paragraph in paragraphs
        if len(paragraph.tokens) > 1
    }


def _cut_if_long(sentences: Sequence[Sentence]) -> list[list[Sentence]]:
    """Cut a paragraph into nearly equal pieces of at most `_MAX_SENTENCES` sentences.

    Left whole, one long paragraph would make training pad many others to its length.
    """
    count = math.ceil(len(sentences) / _MAX_SENTENCES)
    runs = np.array_split(np.arange(len(sentences)), count)
    return [[sentences[index] for index in run] for run in runs]


def conclude(model: SavedModel, job: jobs.Job, weights: Params) -> Adapted:
    """Return the adapted model, with its validation scores before and after training.

    It gets the trained `weights` only if they order better than the old ones, and clearly beat
    chance. Either way, its confidence is calibrated on the job's validation paragraphs.
    """
    original = job.validation.decoded(model.params)
    tuned = job.validation.decoded(weights)
    before = evaluation.scores(original)
    after = evaluation.scores(tuned)
    lowest_likely_tau, _ = after["intervals"]["tau"]  # Chance has a tau of 0.
    if after["tau"] > before["tau"] and lowest_likely_tau > 0:
        model = dataclasses.replace(model, params=weights, calibration=evaluation.calibrate(tuned))
        return Adapted(model, before, after)
    message = "training did not help on the validation paragraphs, so the original weights are kept"
    warnings.warn(message, InputWarning, stacklevel=3)
    calibration = evaluation.calibrate(original, model.calibration)
    return Adapted(dataclasses.replace(model, calibration=calibration), before, before)
