"""`Orderer.fit` with a folder around it, so that an interrupted run resumes."""

import dataclasses
import hashlib

import jax
import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.inference.feature_cache import DiskCache
from boid_jax.inference.pipeline import Pipeline
from boid_jax.inference.saved import save_model
from boid_jax.train import adapting
from boid_jax.train.resumable import ResumableTraining
from boid_jax.train.workdir import locked


def adapt_in(
    folder: epath.Path,
    pipeline: Pipeline,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    epochs: int | None,
    seed: int,
) -> adapting.Adapted:
    """Adapt a model and save it in `folder`, which holds the checkpoints until then."""
    model = pipeline.model
    job = adapting.prepare(pipeline, paragraphs, validation, epochs, seed, DiskCache())
    weights = b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(model.params))
    inputs = [hashlib.sha256(weights).hexdigest(), dataclasses.asdict(job.settings)]
    unfinished = folder / "unfinished"
    checkpoints = unfinished / files.fingerprint([*inputs, paragraphs, validation])
    with locked(folder):
        if (folder / "model.json").exists() or (folder / "config.json").exists():
            raise UserError(f"{folder} holds a model already; choose another --output")
        if unfinished.exists() and not checkpoints.exists():
            raise UserError(
                f"{folder} holds an unfinished run with other text, settings or first weights; "
                "repeat that command, or choose another --output"
            )
        training = ResumableTraining(checkpoints, job.spec, job.settings, lambda: model.params)
        adapted = adapting.conclude(model, job, training.run(job))
        save_model(folder, adapted.model)
        unfinished.rmtree()
    return adapted
