"""The modes of `python -m boid_jax.main` that use data: prepare, train and eval."""

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import logging
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.loading import Request
from boid_jax.config.sections import decode_spec, train_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data import mixture
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.data.pair_batches import PairBatches
from boid_jax.data.pair_sampling import PairSampler
from boid_jax.errors import UserError
from boid_jax.inference.feature_cache import DiskCache
from boid_jax.inference.features import make_featuriser
from boid_jax.inference.pipeline import Pipeline
from boid_jax.inference.saved import SavedModel, load_model, write_model
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.train import evaluation, hosts, jobs, start
from boid_jax.train import workdir as folders
from boid_jax.train.allocator import release_freed_memory
from boid_jax.train.callbacks import Callback
from boid_jax.train.checkpoints import ResumableTraining
from boid_jax.train.distillation import DistilledBatches
from boid_jax.train.evaluation import ABSENT, Decoded, Validation
from boid_jax.train.locking import locked
from boid_jax.train.monitoring import Profiler, TensorBoard
from boid_jax.train.plan import Stage
from boid_jax.train.tokens import keep, open_corpus

log = logging.getLogger(__name__)


def prepare(stages: list[Stage]) -> Corpus:
    """The first stage's data. A later stage's tokenizer comes from the model before it.

    A workdir in a bucket gets a copy, for the machines that will train.
    """
    folder, config, _ = stages[0]
    spec, tokenizer, *_ = hosts.on_primary(lambda: start.find_initialisation(config))
    corpus = open_corpus(config, folder, spec, tokenizer)
    if not files.is_local(folder):
        hosts.on_primary(lambda: keep(corpus, folder))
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
        for number, stage in enumerate(stages, 1):
            if len(stages) > 1:
                log.info("stage %d of %d: %s", number, len(stages), stage.folder)
            report = _train_stage(stage)
    return report


def _train_stage(stage: Stage) -> dict[str, Any]:
    """Train or resume, export the best model, and score it."""
    folder, config, recorded = stage
    initialisation = hosts.on_primary(
        lambda: start.find_initialisation(config, folders.previous_record(folder))
    )
    spec, tokenizer, saved, source = initialisation
    corpus = open_corpus(config, folder, spec, tokenizer)
    hosts.on_primary(lambda: folders.check_same_run(folder, recorded, corpus.summary))
    hosts.on_primary(lambda: keep(corpus, folder))
    spec = dataclasses.replace(spec, vocab_size=len(corpus.tokenizer.vocabulary))

    first_weights = functools.partial(start.first_weights, config, spec, corpus, saved, source)
    training = ResumableTraining(folder / "checkpoints", spec, train_spec(config), first_weights)
    hosts.on_primary(lambda: folders.record_config(folder, recorded, corpus.summary, source))
    job = make_job(stage, spec, corpus, training.frozen)
    callbacks: list[Callback] = [TensorBoard(folder / "tensorboard", job.validation.criterion)]
    if config.train.profile_steps:
        callbacks.append(Profiler(folder / "profile", config.train.profile_steps))
    release_freed_memory()
    weights = training.run(job, callbacks)

    validation = job.validation.decoded(weights)
    model = SavedModel(
        spec, weights, corpus.tokenizer, decode_spec(config), evaluation.calibrate(validation)
    )
    hosts.on_primary(lambda: write_model(folder / "model", model))
    return _report(config, folder, model, corpus, {"validation": validation})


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
    assert isinstance(job.batches, Batches)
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
    teachers_corpus = open_corpus(config, stage.folder / "teacher", teacher.spec, teacher.tokenizer)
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


def evaluate(config: ConfigDict, workdir: epath.Path, model: SavedModel) -> dict[str, Any]:
    """Score a model into a new subfolder of the workdir, `eval-N`."""
    model = dataclasses.replace(model, decode=decode_spec(config))
    corpus = open_corpus(config, workdir, model.spec, model.tokenizer, train=False)

    def new_folder() -> str:
        folder = next(
            path for n in itertools.count(1) if not (path := workdir / f"eval-{n}").exists()
        )
        folders.record_config(folder, config, corpus.summary)
        log.info("writing to %s", folder)
        return folder.name

    results = {}
    if len(corpus.validation) or not config.train.score_test:
        results["validation"] = _decode(config, model, corpus, "validation")
    return _report(config, workdir / hosts.on_primary(new_folder), model, corpus, results)


def _decode(config: ConfigDict, model: SavedModel, corpus: Corpus, split: str) -> list[Decoded]:
    pipeline = Pipeline(model)  # what `Orderer.load` serves
    pipeline.use_cache(DiskCache())
    return evaluation.decode_split(
        pipeline.predictor,
        getattr(corpus, split),
        config.seed,
        config.data.noise,
        gates=split == "test",
    )


def _report(
    config: ConfigDict,
    folder: epath.Path,
    model: SavedModel,
    corpus: Corpus,
    results: dict[str, list[Decoded]],
) -> dict[str, Any]:
    if config.train.score_test:
        results["test"] = _decode(config, model, corpus, "test")

    def write() -> dict[str, Any]:
        report = evaluation.summarise(results, model.calibration, model.decode.beam_size)
        if corpus.origins:
            report["by_corpus"] = {
                split: evaluation.by_corpus(found, corpus.origins[split], model.calibration)
                for split, found in results.items()
            }
        _write_results(folder, report, results.get("test"), corpus.test.ids)
        return report

    return hosts.on_primary(write)


def _write_results(
    folder: epath.Path, report: dict[str, Any], test: list[Decoded] | None, test_ids: list[str]
) -> None:
    """metrics.json goes last, since it marks a finished run."""
    if test is None:  # Any that are here belong to an earlier model.
        for name in ("predictions.jsonl", "analysis.npz"):
            (folder / name).unlink(missing_ok=True)
    else:
        files.write(folder / "predictions.jsonl", "".join(map(_line, test_ids, test)))
        files.write(folder / "analysis.npz", _analysis(test))
    files.write_json(folder / "metrics.json", report)


def _line(key: str, decoded: Decoded) -> str:
    order, length = decoded.outcome()
    return json.dumps({"id": key, "order": order, "length": length}) + "\n"


def _analysis(decoded: list[Decoded]) -> bytes:
    def stacked(arrays: list[np.ndarray], fill: float) -> np.ndarray:
        table = np.full((len(arrays), *np.max([a.shape for a in arrays], 0)), fill, arrays[0].dtype)
        for row, array in zip(table, arrays, strict=True):
            row[tuple(map(slice, array.shape))] = array
        return table

    arrays = {
        "lengths": np.array([each.length for each in decoded]),
        "n_best": stacked([each.n_best for each in decoded], ABSENT),
        "scores": stacked([each.scores for each in decoded], -np.inf),
        "by_direction": stacked([each.by_direction for each in decoded], ABSENT),
    }
    if gates := [each.gates for each in decoded if each.gates is not None]:
        arrays["gates"] = stacked(gates, np.nan)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
