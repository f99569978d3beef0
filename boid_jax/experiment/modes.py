"""The modes of `python -m boid_jax.main` that use data: prepare, train and eval."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.loading import Request
from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.decode import evaluation
from boid_jax.decode.evaluation import Validation
from boid_jax.decode.feature_cache import DiskCache
from boid_jax.decode.features import make_featuriser
from boid_jax.errors import UserError
from boid_jax.experiment import results, start, tokens
from boid_jax.experiment import workdir as folders
from boid_jax.experiment.stages import Stage
from boid_jax.experiment.tuning.batches import PairBatches
from boid_jax.experiment.tuning.distillation import DistilledBatches
from boid_jax.experiment.tuning.sampling import PairSampler
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.runtime import hosts
from boid_jax.runtime.memory import release_freed_memory
from boid_jax.store.locking import locked
from boid_jax.store.saved import SavedModel, load_model, write_model
from boid_jax.train import checkpoints, jobs
from boid_jax.train.callbacks import Callback, Snapshot
from boid_jax.train.monitoring import Profiler, TensorBoard
from boid_jax.train.resuming import ResumableTraining

log = logging.getLogger(__name__)


def prepare(stages: list[Stage]) -> Corpus:
    """The first stage's data. A later stage's tokenizer comes from the model before it.

    A workdir in a bucket gets a copy, for the machines that will train.
    """
    folder, config, _ = stages[0]
    spec, tokenizer, *_ = hosts.on_primary(lambda: start.find_initialisation(config))
    corpus = tokens.open_corpus(config, folder, spec, tokenizer)
    if not files.is_local(folder):
        hosts.on_primary(lambda: tokens.keep(corpus, folder))
    return corpus


def train(stages: list[Stage]) -> dict[str, Any]:
    """Train or resume each stage in turn. Returns what the last one's metrics.json holds."""
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(locked(stages[-1].folder))
            for stage in reversed(stages):
                files.check_folder(stage.folder, "workdir")
                folders.check_same_run(stage.folder, stage.recorded)

        hosts.on_primary(claim)
        for index, stage in enumerate(stages):
            later = stages[index + 1 :]
            if len(stages) > 1:
                log.info("stage %d of %d: %s", index + 1, len(stages), stage.folder)
            has_ended = hosts.on_primary(functools.partial(_has_ended, stage.folder))
            if later and has_ended:
                log.info("finished already")
            else:
                report = _train_stage(stage, later)
    return report


def _has_ended(folder: epath.Path) -> bool:
    """Whether a stage has its results, and they are not those of a pause."""
    record = folders.previous_record(folder)
    has_results = (folder / "metrics.json").exists() and (folder / "model/model.json").exists()
    return bool(record) and has_results and not record["train"]["max_steps"]


def _train_stage(stage: Stage, later: list[Stage]) -> dict[str, Any]:
    """Train or resume, export the best model, and score it. `later` are the stages after it."""
    folder, config, recorded = stage
    record = hosts.on_primary(lambda: folders.previous_record(folder))
    spec, tokenizer, saved, source = hosts.on_primary(
        lambda: start.find_initialisation(config, record)
    )
    corpus = tokens.open_corpus(config, folder, spec, tokenizer)
    hosts.on_primary(lambda: folders.check_same_run(folder, recorded, corpus.summary))
    weights = hosts.on_primary(lambda: _weights_without_checkpoints(stage, record))
    hosts.on_primary(lambda: tokens.keep(corpus, folder))
    spec = dataclasses.replace(spec, vocab_size=len(corpus.tokenizer.vocabulary))

    def write_record() -> None:
        run = later[-1].recorded if later else None
        folders.record_config(folder, recorded, corpus.summary, source, run)

    def outdate_results() -> None:
        for each in later:
            _restart(each.folder)
        (folder / "metrics.json").unlink(missing_ok=True)
        write_record()

    if weights:
        job = make_job(stage, spec, corpus, weights)
    else:
        first_weights = functools.partial(start.first_weights, config, spec, corpus, saved, source)
        training = ResumableTraining(
            folder / "checkpoints", spec, train_spec(config), first_weights
        )
        if not record:
            hosts.on_primary(write_record)
        job = make_job(stage, spec, corpus, training.frozen)
        callbacks = [_BeforeNewWork(outdate_results), *_monitors(stage, job)]
        release_freed_memory()
        weights = training.run(job, callbacks)

    validation = job.validation.decoded(weights)
    if not config.train.score_test and hosts.on_primary(lambda: _has_test_scores(folder)):
        log.info("%s has scored its test split, and its results stay as they are", folder)
        return {"validation": evaluation.scores(validation)}
    calibration = evaluation.calibrate(validation)
    model = SavedModel(spec, weights, corpus.tokenizer, decode_spec(config), calibration)
    hosts.on_primary(write_record)
    hosts.on_primary(lambda: write_model(folder / "model", model))
    return results.report_on(config, folder, model, corpus, {"validation": validation})


class _BeforeNewWork(Callback):
    """Acts once, just before the first checkpoint of a step that the folder has not seen."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self._has_acted = action, False

    def started(self, step: int, last_step: int) -> None:
        self._resumed_step = step

    def checkpoint(self, snapshot: Snapshot) -> None:
        if not self._has_acted and snapshot.state.step > self._resumed_step:
            hosts.on_primary(self._action)
            self._has_acted = True


def _restart(folder: epath.Path) -> None:
    """Make a stage start afresh, since it began from the model of a pause in the stage before."""
    if folders.previous_record(folder):
        log.info("%s began from this stage's pause, and will start afresh", folder)
        (folder / "metrics.json").unlink(missing_ok=True)
        checkpoints.discard(folder / "checkpoints")


def _weights_without_checkpoints(stage: Stage, record: dict[str, Any]) -> Params:
    """Return the stage's saved weights if its checkpoints are gone, and else none.

    Raises:
        UserError: If the command asks for other training than the saved model has had.
    """
    folder, train = stage.folder, stage.config.train
    has_model = (folder / "model/model.json").exists()
    if not record or not has_model or not checkpoints.are_lost(folder / "checkpoints"):
        return {}
    if any(train[key] != record["train"][key] for key in ("epochs", "max_steps", "patience")):
        raise UserError(
            f"{folder} cannot train any further, since its checkpoints are gone. To go on from its "
            f"model, choose another --workdir and set train.init_from={folder}"
        )
    log.info("%s has no checkpoints, so its saved model is scored as it is", folder)
    return load_model(folder / "model").params


def _has_test_scores(folder: epath.Path) -> bool:
    path = folder / "metrics.json"
    return path.exists() and "test" in files.read_json(path)


def _monitors(stage: Stage, job: jobs.Job) -> list[Callback]:
    monitors: list[Callback] = [TensorBoard(stage.folder / "tensorboard", job.validation.criterion)]
    if steps := stage.config.train.profile_steps:
        monitors.append(Profiler(stage.folder / "profile", steps))
    return monitors


def make_job(stage: Stage, spec: ModelSpec, corpus: Corpus, frozen: Params) -> jobs.Job:
    """Return the job of a stage. `frozen` are the weights that do not train."""
    config = stage.config
    if parts.trains_on_pairs(spec):
        return _on_pairs(stage, spec, corpus)
    job = jobs.on_paragraphs(
        spec,
        train_spec(config),
        decode_spec(config),
        corpus.train,
        corpus.validation,
        make_featuriser(spec, frozen).with_cache(DiskCache()),
        noise=config.data.noise,
        validation_seed=config.seed,
        tokens_only=config.data.unread,
    )
    assert isinstance(job.batches, Batches | PackedBatches)
    log.info(
        "%d steps an epoch; batch shapes: %d, with %.0f%% padding",
        job.batches.steps_per_epoch,
        len(job.batches.shapes),
        100 * job.batches.padding,
    )
    return job


def _on_pairs(stage: Stage, spec: ModelSpec, corpus: Corpus) -> jobs.Job:
    """The backbone changes, so each validation computes its features anew."""
    assert spec.bert is not None
    config, shares = stage.config, mixture.shares(stage.config.data)
    batches = PairBatches(PairSampler(corpus, shares), spec.bert, config.seed, config.tune.steps)
    validation = Validation(spec, decode_spec(config), corpus.validation, config.seed)
    job = jobs.Job(spec, train_spec(config), batches, validation)
    if not config.tune.teacher:
        return job
    teacher = load_model(config.tune.teacher)
    if not parts.trains_on_pairs(teacher.spec):
        raise UserError(f"tune.teacher: {config.tune.teacher} is not the `tune` folder of a run")
    teachers_corpus = tokens.open_corpus(
        config, stage.folder / "teacher", teacher.spec, teacher.tokenizer
    )
    sampler = PairSampler(teachers_corpus, shares)
    return job._replace(batches=DistilledBatches(batches, teacher, sampler))


def scored_model(request: Request, workdir: epath.Path, mode: str) -> files.AnyPath | None:
    """Return the saved model that a mode evaluates or times, if there is one."""
    config, own = request.config, workdir / "model"
    if mode == "benchmark" and config.benchmark.model:
        return config.benchmark.model
    if name := config.train.init_from:
        if mode == "benchmark" or not own.exists():
            return start.locate_first_model(name, config.model.sentence_encoder)
        record = folders.previous_record(workdir)
        if "train.init_from" in request.flags and name != record["train"]["init_from"]:
            raise UserError(f"{workdir} has a model of its own; score {name} in a new --workdir")
    if mode == "eval" or own.exists():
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
    """Score a model into a new subfolder of the workdir, `eval-N`.

    Args:
        config: Its `data` and `decode` sections count.
        workdir: Where the subfolder goes.
        model: The model.
        origin: The folder from which the model was loaded. If that is a run's, the run's tokens
            show which text the model has seen.
    """
    model = dataclasses.replace(model, decode=decode_spec(config))
    run = origin.parent if origin.name == "model" else origin
    corpus = tokens.open_held_out(config, run, workdir, model.spec, model.tokenizer)

    def new_folder() -> str:
        folder = next(
            path for n in itertools.count(1) if not (path := workdir / f"eval-{n}").exists()
        )
        folders.record_config(folder, config, corpus.summary)
        log.info("writing to %s", folder)
        return folder.name

    decoded = {}
    if len(corpus.validation) or not config.train.score_test:
        decoded["validation"] = results.decode(config, model, corpus, "validation")
    folder = workdir / hosts.on_primary(new_folder)
    return results.report_on(config, folder, model, corpus, decoded)
