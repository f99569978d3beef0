"""The modes of `python -m boid_jax.main` that use data: prepare, train and eval."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax.config.sections import decode_spec, model_spec, train_spec
from boid_jax.data import mixture
from boid_jax.data.corpus import Corpus
from boid_jax.inference.feature_cache import DiskCache
from boid_jax.inference.pipeline import Pipeline
from boid_jax.inference.saved import SavedModel, load_model, save_model
from boid_jax.models import needs
from boid_jax.train import evaluation, hosts, loop, stages, start
from boid_jax.train import workdir as folders
from boid_jax.train.allocator import release_freed_memory
from boid_jax.train.callbacks import Callback
from boid_jax.train.profiler import Profiler
from boid_jax.train.results import write_results
from boid_jax.train.resumable import ResumableTraining
from boid_jax.train.stage_job import make_job
from boid_jax.train.tensorboard import TensorBoard
from boid_jax.train.tokens import keep, open_corpus

log = logging.getLogger(__name__)


def prepare(config: ConfigDict, workdir: epath.Path) -> Corpus:
    """The first stage's data. A later stage's tokenizer comes from the model before it."""
    config = mixture.unless_one_corpus(start.with_bundled_model(config))
    needs.check(model_spec(config))
    first = stages.plan(config, workdir)[0].config
    spec, tokenizer, *_ = hosts.on_primary(lambda: start.find_initialisation(first))
    return open_corpus(first, workdir, spec, tokenizer)


def train(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Train or resume each stage in turn. Returns what the last one's metrics.json holds."""
    config = mixture.unless_one_corpus(start.with_bundled_model(config))
    loop.check(model_spec(config), train_spec(config))
    decode_spec(config).check(model_spec(config))
    plan = stages.plan(config, workdir)
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            for stage in reversed(plan):
                stack.enter_context(folders.locked(stage.folder))
                folders.check_same_run(stage.folder, stage.recorded)

        hosts.on_primary(claim)
        for number, stage in enumerate(plan, 1):
            if len(plan) > 1:
                log.info("stage %d of %d: %s", number, len(plan), stage.folder)
            report = _train_stage(stage)
    return report


def _train_stage(stage: stages.Stage) -> dict[str, Any]:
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
    hosts.on_primary(lambda: save_model(folder / "model", model))
    return _report(config, folder, model, corpus, {"validation": validation})


def evaluate(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Score the workdir's model, or `train.init_from`, into a new subfolder `eval-N`."""
    config = mixture.unless_one_corpus(config)
    if config.train.init_from and not (workdir / "model").exists():
        model = start.first_model(config)
    else:
        model = load_model(workdir)
    model = dataclasses.replace(model, decode=decode_spec(config))
    model.decode.check(model.spec)
    corpus = open_corpus(config, workdir, model.spec, model.tokenizer, train=False)

    def new_folder() -> str:
        folder = next(
            path for n in itertools.count(1) if not (path := workdir / f"eval-{n}").exists()
        )
        recorded = copy.deepcopy(config)
        recorded.model.update({key: getattr(model.spec, key) for key in config.model})
        folders.record_config(folder, recorded, corpus.summary)
        log.info("writing to %s", folder)
        return folder.name

    results = {}
    if len(corpus.validation) or not config.train.score_test:
        results["validation"] = _decode(config, model, corpus, "validation")
    return _report(config, workdir / hosts.on_primary(new_folder), model, corpus, results)


def _decode(
    config: ConfigDict, model: SavedModel, corpus: Corpus, split: str
) -> list[evaluation.Decoded]:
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
    results: dict[str, list[evaluation.Decoded]],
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
        write_results(folder, report, results.get("test"), corpus.test.ids)
        return report

    return hosts.on_primary(write)
