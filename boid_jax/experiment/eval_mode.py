"""`--mode=eval`, which scores a saved model. `--mode=benchmark` finds its model in the same way."""

import dataclasses
import logging
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.loading import Request
from boid_jax.config.sections import decode_spec
from boid_jax.errors import UserError
from boid_jax.experiment import result_files, start, tokens
from boid_jax.experiment.tasks import task_of
from boid_jax.experiment.workdir import previous_record, record_config
from boid_jax.runtime import hosts
from boid_jax.store.saved import SavedModel

log = logging.getLogger(__name__)


def evaluated_model(request: Request, workdir: epath.Path) -> files.AnyPath:
    """Return the folder of the model to score: the workdir's own, or else `train.init_from`.

    Raises:
        UserError: If a flag names another model, although the workdir has one.
    """
    config, own_model = request.config, workdir / "model"
    first_model = config.train.init_from
    if not first_model:
        return own_model
    if not own_model.exists():
        return start.locate_first_model(first_model, config.model.sentence_encoder)
    record = previous_record(workdir)
    # A flag may repeat the model that the run started from.
    if "train.init_from" in request.flags and first_model != record["train"]["init_from"]:
        raise UserError(f"{workdir} has a model of its own; score {first_model} in a new --workdir")
    return own_model


def timed_model(request: Request, workdir: epath.Path) -> files.AnyPath | None:
    """Return the folder of the saved model that the benchmark times, or None if there is none.

    `benchmark.model` comes first, then `train.init_from`, and then the workdir's own model.

    Raises:
        UserError: If there is no saved model, and a flag sets a key of the `model` section.
    """
    config, own = request.config, workdir / "model"
    if config.benchmark.model:
        return config.benchmark.model
    if config.train.init_from:
        return start.locate_first_model(config.train.init_from, config.model.sentence_encoder)
    if own.exists():
        return own
    if flags := sorted(key for key in request.flags if key.startswith("model.")):
        raise UserError(
            f"{flags[0]} has no effect on the benchmark. To time a preset with it, write "
            f"--config.benchmark.training=PRESET+{flags[0]}=VALUE"
        )
    return None


def evaluate(
    config: ConfigDict, workdir: epath.Path, model: SavedModel, origin: epath.Path
) -> dict[str, Any]:
    """Score a model into a new subfolder of the workdir, `eval-N`, and return the scores.

    Args:
        config: Names the text in its `data` section, and the search in `decode`.
        workdir: Where the subfolder goes.
        model: The model to score.
        origin: The folder from which the model was loaded. If that is a run's, the run's tokens
            show which text the model has seen.
    """
    model = dataclasses.replace(model, decode=decode_spec(config))
    run = origin.parent if origin.name == "model" else origin  # A run saves its model in "model".
    mix = task_of(model.spec).mix
    corpus = tokens.open_held_out(config, run, workdir, model.spec, model.tokenizer, mix)

    decoded = {}
    validation_only = not config.train.score_test
    if validation_only or len(corpus.validation) > 0:
        decoded["validation"] = result_files.decode(config, model, corpus, "validation")
    name = hosts.on_primary(lambda: _begin_evaluation(workdir, config, corpus.summary))
    return result_files.report_on(config, workdir / name, model, corpus, decoded)


def _begin_evaluation(workdir: epath.Path, config: ConfigDict, summary: dict[str, Any]) -> str:
    """Record a config in the first free subfolder `eval-N`, and return that subfolder's name."""
    number = 1
    while (workdir / f"eval-{number}").exists():
        number += 1
    folder = workdir / f"eval-{number}"
    record_config(folder, config, summary)
    log.info("writing to %s", folder)
    return folder.name
