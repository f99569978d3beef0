"""Adapts a trained model to a user's paragraphs: what `Orderer.fit` and `boid train` share."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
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
    """Choose and tokenise the paragraphs. The arguments are those of `Orderer.fit`."""
    settings = _settings(model, epochs, seed)
    train, held_out = split(model, paragraphs, validation, seed, drop_overlap)
    return Lesson(settings, augmentation.for_training(train, model.spec, model.tokenizer), held_out)


def job_of(model: SavedModel, lesson: Lesson, featuriser: Featuriser) -> jobs.Job:
    """Return the job of training a model on a lesson. `featuriser` is the model's, with a cache."""
    settings, train, validation = lesson
    return jobs.on_paragraphs(
        model.spec, settings, model.decode, train, validation, featuriser, always_show=True
    )


def _settings(model: SavedModel, epochs: int | None, seed: int) -> TrainSpec:
    """Return the settings by which a model adapts.

    A backbone's embeddings are frozen, and the sentence encoder may change any default.
    """
    if epochs is not None and epochs < 1:
        raise UserError(f"epochs is {epochs}, and must be at least 1")
    if seed < 0:
        raise UserError(f"the seed is {seed}, and must be at least 0")
    # A prefix ends with a slash, so the backbone's own name is its last part but one.
    backbones = [prefix.split("/")[-2] for prefix in backbone_prefixes(model.params)]
    frozen = [f"{backbone}/{table}" for backbone in backbones for table in _EMBEDDING_TABLES]
    changes = {"freeze": ",".join(frozen)}
    changes |= getattr(parts.chosen(model.spec, "sentence_encoder"), "fit_settings", {})
    settings = dataclasses.replace(_SETTINGS, **changes)  # type: ignore[arg-type]
    devices = jax.device_count()
    # The batch is rounded up, so that each device gets as many paragraphs.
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
    """Return the training and the validation paragraphs. None of the first overlaps the second.

    With no `validation`, a share of `paragraphs` is held out. Without `drop_overlap`, training
    loses only the exact copies of validation paragraphs. Warnings name the caller of `Orderer.fit`.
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
    _warn_of_dropped(given, distinct=len(usable), overlapping=len(usable) - set_aside - len(train))
    if len(usable) < _FEW_PARAGRAPHS:
        message = f"with only {len(usable)} paragraphs, a gain cannot be told from luck"
        warnings.warn(f"{message}; a few hundred do better", InputWarning, stacklevel=4)
    pieces = [piece for paragraph in train for piece in _pieces(paragraph.tokens)]
    return Split.of(pieces), Split.of([list(paragraph.tokens) for paragraph in held_out.values()])


def _hold_out(paragraphs: _ByTokens, seed: int) -> _ByTokens:
    """Return the random share of some paragraphs that is to validate."""
    count = min(math.ceil(_VALIDATION_SHARE * len(paragraphs)), _MAX_VALIDATION)
    ranks = np.random.default_rng(seed).permutation(len(paragraphs))
    chosen = [key for rank, key in zip(ranks, paragraphs, strict=True) if rank < count]
    return {key: paragraphs[key] for key in chosen}


def _without_overlap(paragraphs: list[Query], held_out: list[Query]) -> list[Query]:
    """Return the paragraphs that are no near copy of any held-out paragraph."""
    matches = find_matches(
        (runs_of(paragraph.sentences) for paragraph in paragraphs),
        [runs_of(paragraph.sentences) for paragraph in held_out],
    )
    # For each paragraph, `matches` has the held-out ones that it overlaps.
    return [paragraph for paragraph, own in zip(paragraphs, matches, strict=True) if not len(own)]


def _warn_of_dropped(given: list[Query], distinct: int, overlapping: int) -> None:
    """Say how many of the paragraphs are neither trained nor validated on, and why."""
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
    """Drop copies, and paragraphs with nothing to order."""
    return {
        tuple(tokens.tobytes() for tokens in paragraph.tokens): paragraph
        for paragraph in paragraphs
        if len(paragraph.tokens) > 1
    }


def _pieces(sentences: Sequence[Sentence]) -> list[list[Sentence]]:
    """Cut a long paragraph evenly, since every batch is padded to the longest of its shape."""
    count = math.ceil(len(sentences) / _MAX_SENTENCES)
    runs = np.array_split(np.arange(len(sentences)), count)
    return [[sentences[index] for index in run] for run in runs]


def conclude(model: SavedModel, job: jobs.Job, weights: Params) -> Adapted:
    """Keep the new weights only if they order better than the old, and clearly beat chance."""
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
