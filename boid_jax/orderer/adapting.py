"""Adapts a trained model to a user's paragraphs: what `Orderer.fit` and `boid train` share."""

import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from boid_jax.config.spec import TrainSpec
from boid_jax.data import augmentation
from boid_jax.data.arrays import Split
from boid_jax.data.overlap import find_matches, runs_of
from boid_jax.decode import evaluation
from boid_jax.decode.feature_cache import FeatureCache
from boid_jax.decode.pipeline import Pipeline, TokenisedParagraph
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
_VALIDATION_SHARE, _MAX_VALIDATION = 0.15, 500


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
    pipeline: Pipeline,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    epochs: int | None,
    seed: int,
    drop_overlap: bool = True,
) -> Lesson:
    """Choose and tokenise the paragraphs. The arguments are those of `Orderer.fit`."""
    model, settings = pipeline.model, _settings(pipeline.model, epochs, seed)
    train, held_out = split(pipeline, paragraphs, validation, seed, drop_overlap)
    return Lesson(settings, augmentation.for_training(train, model.spec, model.tokenizer), held_out)


def job_of(pipeline: Pipeline, lesson: Lesson, cache: FeatureCache) -> jobs.Job:
    """Return the job of training a pipeline's model on a lesson."""
    predictor, (settings, train, validation) = pipeline.predictor, lesson
    featuriser = predictor.featuriser.with_cache(cache)
    spec, decode = pipeline.model.spec, predictor.decode
    return jobs.on_paragraphs(
        spec, settings, decode, train, validation, featuriser, always_show=True
    )


def _settings(model: SavedModel, epochs: int | None, seed: int) -> TrainSpec:
    """The encoder adjusts the defaults, and the embeddings of a backbone that trains are frozen."""
    if epochs is not None and epochs < 1:
        raise UserError(f"epochs is {epochs}, and must be at least 1")
    if seed < 0:
        raise UserError(f"the seed is {seed}, and must be at least 0")
    names = [prefix.split("/")[-2] for prefix in backbone_prefixes(model.params)]
    tables = ("words", "positions", "segments", "norm")
    changes = {"freeze": ",".join(f"{name}/{table}" for name in names for table in tables)}
    changes |= getattr(parts.chosen(model.spec, "sentence_encoder"), "fit_settings", {})
    settings = dataclasses.replace(_SETTINGS, **changes)  # type: ignore[arg-type]
    batch_size = jax.device_count() * math.ceil(settings.batch_size / jax.device_count())
    epochs = epochs or settings.epochs
    return dataclasses.replace(settings, batch_size=batch_size, epochs=epochs, seed=seed)


def split(
    pipeline: Pipeline,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    seed: int,
    drop_overlap: bool = True,
) -> tuple[Split, Split]:
    """Return the training and the validation paragraphs. None of the first overlaps the second."""
    given = list(map(pipeline.tokenise, paragraphs))
    given_validation = list(map(pipeline.tokenise, validation or []))
    usable, held_out = _distinct(given), _distinct(given_validation)
    if validation is None:
        draws = np.random.default_rng(seed).permutation(len(usable))
        count = min(math.ceil(_VALIDATION_SHARE * len(usable)), _MAX_VALIDATION)
        held_out = {
            key: usable[key] for draw, key in zip(draws, usable, strict=True) if draw < count
        }
    candidates = [paragraph for key, paragraph in usable.items() if key not in held_out]
    overlaps = find_matches(
        (runs_of(paragraph.sentences) for paragraph in candidates),
        [runs_of(paragraph.sentences) for paragraph in held_out.values()],
    )
    train = [
        paragraph.tokens
        for paragraph, matches in zip(candidates, overlaps, strict=True)
        if not (drop_overlap and len(matches))
    ]
    if not train or not held_out:
        raise UserError(
            f"there are {len(train)} paragraphs to train on and {len(held_out)} others to validate "
            "on; each needs at least one, of two or more sentences, and near copies do not count"
        )
    inputs.warn_about(given + given_validation, stacklevel=4)
    set_aside = len(held_out) if validation is None else 0
    _warn_of_dropped(given, len(usable), len(usable) - set_aside - len(train))
    if len(usable) < _FEW_PARAGRAPHS:
        message = f"with only {len(usable)} paragraphs, a gain cannot be told from luck"
        warnings.warn(f"{message}; a few hundred do better", InputWarning, stacklevel=4)
    pieces = [part for each in train for part in _parts(each)]
    return Split.of(pieces), Split.of([paragraph.tokens for paragraph in held_out.values()])


def _warn_of_dropped(given: list[TokenisedParagraph], distinct: int, overlapping: int) -> None:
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


def _distinct(paragraphs: list[TokenisedParagraph]) -> dict[tuple[bytes, ...], TokenisedParagraph]:
    """Drop copies, and paragraphs with nothing to order."""
    return {tuple(s.tobytes() for s in p.tokens): p for p in paragraphs if len(p.tokens) > 1}


def _parts(sentences: list[Sentence]) -> list[list[Sentence]]:
    """Cut a long paragraph evenly, since every batch is padded to the longest of its shape."""
    runs = np.array_split(np.arange(len(sentences)), math.ceil(len(sentences) / _MAX_SENTENCES))
    return [[sentences[i] for i in run] for run in runs]


def conclude(model: SavedModel, job: jobs.Job, weights: Params) -> Adapted:
    """Keep the new weights only if they order better than the old, and clearly beat chance."""
    original, tuned = job.validation.decoded(model.params), job.validation.decoded(weights)
    before, after = evaluation.scores(original), evaluation.scores(tuned)
    if after["tau"] > before["tau"] and after["intervals"]["tau"][0] > 0:
        model = dataclasses.replace(model, params=weights, calibration=evaluation.calibrate(tuned))
        return Adapted(model, before, after)
    message = "training did not help on the validation paragraphs, so the original weights are kept"
    warnings.warn(message, InputWarning, stacklevel=3)
    calibration = evaluation.calibrate(original, model.calibration)
    return Adapted(dataclasses.replace(model, calibration=calibration), before, before)
