"""`--mode=train`, which trains or resumes each stage of a run, and `--mode=prepare`."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

from etils import epath

from boid_jax import files
from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.data.corpus import Corpus
from boid_jax.decode import evaluation
from boid_jax.errors import UserError
from boid_jax.experiment import result_files, start, tokens
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.tasks import task_of
from boid_jax.experiment.workdir import check_same_run, previous_record, record_config
from boid_jax.models.model import Params
from boid_jax.runtime import hosts
from boid_jax.runtime.memory import release_freed_memory
from boid_jax.store.locking import locked
from boid_jax.store.saved import SavedModel, holds_model, load_model, write_model
from boid_jax.train import checkpoints
from boid_jax.train.callbacks import Callback, Snapshot
from boid_jax.train.jobs import Job
from boid_jax.train.monitoring import Profiler, TensorBoard
from boid_jax.train.resuming import ResumableTraining

log = logging.getLogger(__name__)


def prepare(stages: list[Stage]) -> Corpus:
    """Prepare and return the first stage's data. A workdir in a bucket gets a copy of the tokens.

    A later stage's data must wait, since its tokenizer comes from the model before it.
    """
    folder, config = stages[0].folder, stages[0].config
    spec, tokenizer, *_ = hosts.on_primary(
        lambda: start.for_stage(stages[0], previous_record(folder))
    )
    corpus = tokens.open_corpus(config, folder, spec, tokenizer, task_of(spec).mix)
    if not files.is_local(folder):
        hosts.on_primary(lambda: tokens.keep(corpus, folder))
    return corpus


def train(stages: list[Stage]) -> dict[str, Any]:
    """Train or resume each stage in turn, and return the last one's scores, by split."""
    with contextlib.ExitStack() as stack:

        def claim_workdir() -> None:
            stack.enter_context(locked(stages[-1].folder))
            for stage in reversed(stages):
                files.check_folder(stage.folder, "workdir")
                check_same_run(stage)

        hosts.on_primary(claim_workdir)
        for index, stage in enumerate(stages):
            if len(stages) > 1:
                log.info("stage %d of %d: %s", index + 1, len(stages), stage.folder)
            later_stages = stages[index + 1 :]
            has_finished = hosts.on_primary(functools.partial(_has_finished, stage.folder))
            if later_stages and has_finished:  # The last stage always runs, to give the report.
                log.info("finished already")
            else:
                report = _train_stage(stage, later_stages)
    return report


def _train_stage(stage: Stage, later_stages: list[Stage]) -> dict[str, Any]:
    """Train or resume one stage, save its best model, and return that model's scores."""
    folder, config = stage.folder, stage.config

    # Find the model and the data, and refuse them before anything in the folder changes.
    record = hosts.on_primary(lambda: previous_record(folder))
    spec, tokenizer, saved, repository = hosts.on_primary(lambda: start.for_stage(stage, record))
    task = task_of(spec)
    corpus = tokens.open_corpus(config, folder, spec, tokenizer, task.mix)
    hosts.on_primary(lambda: check_same_run(stage, corpus.summary))
    saved_weights = hosts.on_primary(lambda: _saved_weights_if_checkpoints_lost(stage, record))
    hosts.on_primary(lambda: tokens.keep(corpus, folder))
    spec = dataclasses.replace(spec, vocab_size=len(corpus.tokenizer.vocabulary))

    def write_record() -> None:
        whole_run = later_stages[-1].recorded if later_stages else None
        record_config(folder, stage.recorded, corpus.summary, repository, whole_run)

    def discard_outdated_results() -> None:
        for later in later_stages:
            _restart(later.folder)
        (folder / "metrics.json").unlink(missing_ok=True)
        write_record()

    # Train, from the newest checkpoint or else from the first weights.
    if saved_weights:  # Nothing can train further, and the job serves only for its validation.
        weights = saved_weights
        job = task.make_job(stage, spec, corpus, weights)
    else:
        training = ResumableTraining(
            folder / "checkpoints",
            spec,
            train_spec(config),
            first_weights=lambda: start.first_weights(config, spec, corpus, saved, repository),
        )
        if not record:  # A stage that resumes keeps its old record until it has saved new steps.
            hosts.on_primary(write_record)
        job = task.make_job(stage, spec, corpus, training.frozen)
        callbacks = [_BeforeNewWork(discard_outdated_results), *_monitors(stage, job)]
        release_freed_memory()
        weights = training.run(job, callbacks)

    # Calibrate the best weights on the validation split, save them, and score them.
    validation = job.validation.decoded(weights)
    # Saving without scoring the test split would delete the test results of an earlier command.
    if not config.train.score_test and hosts.on_primary(lambda: _has_test_scores(folder)):
        log.info("%s has scored its test split, and its results stay as they are", folder)
        return {"validation": evaluation.scores(validation)}
    calibration = evaluation.calibrate(validation)
    model = SavedModel(spec, weights, corpus.tokenizer, decode_spec(config), calibration)
    hosts.on_primary(write_record)
    hosts.on_primary(lambda: write_model(folder / "model", model))
    return result_files.report_on(config, folder, model, corpus, {"validation": validation})


def _has_finished(folder: epath.Path) -> bool:
    """Whether the stage in a folder has its model and its scores, and did not only pause."""
    record = previous_record(folder)
    if not record:
        return False
    was_told_to_pause = record["train"]["max_steps"] > 0
    if was_told_to_pause:
        return False
    return (folder / "metrics.json").exists() and holds_model(folder / "model")


def _has_test_scores(folder: epath.Path) -> bool:
    """Whether a folder's metrics.json has the scores of the test split."""
    path = folder / "metrics.json"
    return path.exists() and "test" in files.read_json(path)


def _saved_weights_if_checkpoints_lost(stage: Stage, record: dict[str, Any]) -> Params:
    """Return the weights of a stage's saved model if its checkpoints are gone, and else {}.

    Raises:
        UserError: If the command asks for another length of training than the stage's config.json
            (`record`) says that the model has had.
    """
    folder = stage.folder
    has_model = bool(record) and holds_model(folder / "model")
    has_only_model = has_model and checkpoints.are_lost(folder / "checkpoints")
    if not has_only_model:
        return {}
    asked, done = stage.config.train, record["train"]
    if any(asked[key] != done[key] for key in ("epochs", "max_steps", "patience")):
        raise UserError(
            f"{folder} cannot train any further, since its checkpoints are gone. To go on from its "
            f"model, choose another --workdir and set train.init_from={folder}"
        )
    log.info("%s has no checkpoints, so its saved model is scored as it is", folder)
    return load_model(folder / "model").params


def _restart(folder: epath.Path) -> None:
    """Discard the checkpoints and scores of the stage in a folder, so that it starts afresh.

    This is for when an earlier stage, which had paused, trains further. The stage in `folder` began
    from the model that was saved at the pause, and that model is now out of date.
    """
    if previous_record(folder):
        log.info("%s began from this stage's pause, and will start afresh", folder)
        (folder / "metrics.json").unlink(missing_ok=True)
        checkpoints.discard(folder / "checkpoints")


def _monitors(stage: Stage, job: Job) -> list[Callback]:
    """Return the callbacks that write a stage's TensorBoard logs, and any profile of its steps."""
    monitors: list[Callback] = [TensorBoard(stage.folder / "tensorboard", job.validation.criterion)]
    if steps := stage.config.train.profile_steps:
        monitors.append(Profiler(stage.folder / "profile", steps))
    return monitors


class _BeforeNewWork(Callback):
    """Runs an action once, on the first host, before the first checkpoint that has new steps."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._has_acted = False

    def started(self, step: int, last_step: int) -> None:
        self._resumed_step = step

    def checkpoint(self, snapshot: Snapshot) -> None:
        if not self._has_acted and snapshot.state.step > self._resumed_step:
            hosts.on_primary(self._action)
            self._has_acted = True
