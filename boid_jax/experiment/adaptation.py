"""`Orderer.fit` with a folder around it, so that an interrupted run resumes."""

import dataclasses
import functools
import hashlib
import logging

import jax
import numpy as np
from etils import epath

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.experiment.checkpoints import Checkpoints
from boid_jax.experiment.signals import Signals
from boid_jax.experiment.workdir import locked
from boid_jax.inference.saved import SavedModel, save_model
from boid_jax.inference.store import stored_reader
from boid_jax.training import adapting, loop
from boid_jax.training.callbacks import Progress

log = logging.getLogger(__name__)


def adapt_in(
    folder: epath.Path,
    model: SavedModel,
    paragraphs: list[list[str]],
    validation: list[list[str]] | None,
    epochs: int | None,
    seed: int,
) -> adapting.Outcome:
    """The folder ends with the model alone. Until then, it holds the checkpoints."""
    task = adapting.prepare(model, paragraphs, validation, epochs, seed)
    weights = hashlib.sha256(
        b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(model.params))
    )
    inputs = [weights.hexdigest(), dataclasses.asdict(task.settings), paragraphs, validation]
    with locked(folder):
        unfinished = folder / "unfinished"
        if (folder / "model.json").exists():
            raise UserError(f"{folder} holds a model already; choose another --output")
        own = unfinished / files.fingerprint(inputs)
        if unfinished.exists() and not own.exists():
            raise UserError(
                f"{folder} holds an unfinished run with other text, settings or first weights; "
                "repeat that command, or choose another --output"
            )
        checkpoints, signals = Checkpoints(own), Signals()
        begin = functools.partial(loop.first_snapshot, model.spec, task.settings)
        resumed = checkpoints.resume(jax.eval_shape(begin, model.params))
        reader, callbacks = (
            stored_reader(model.spec, model.params),
            [Progress(), checkpoints, signals],
        )
        training = adapting.train(task, reader, callbacks, resumed)
        if number := signals.caught():
            log.info("stopped at step %d and saved; the same command resumes", checkpoints.step)
            raise SystemExit(128 + number)
        outcome = adapting.conclude(task, *training)
        save_model(folder, outcome.model)
        unfinished.rmtree()
    return outcome
