"""`boid train`: `Orderer.fit` with a folder around it, so that an interrupted run resumes."""

import logging
import re
from argparse import ArgumentParser, Namespace

from etils import epath

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.scoring import metrics
from boid_jax.tools.cli import reading, running

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    reading.add_flags(parser)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the new model")
    running.add_model_flags(parser, "--from")
    parser.add_argument("--validation", metavar="FILE", help="by default, some of FILE is held out")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, default=0)


def run(flags: Namespace) -> None:
    paragraphs = reading.examples(flags.file, flags)
    validation = reading.examples(flags.validation, flags) if flags.validation else None
    from boid_jax.inference.feature_cache import DiskCache
    from boid_jax.inference.saved import write_model
    from boid_jax.orderer import Orderer, pipeline_of
    from boid_jax.train import adapting
    from boid_jax.train.checkpoints import ResumableTraining
    from boid_jax.train.locking import locked

    folder = files.resolve(flags.output)
    unfinished = folder / "unfinished"
    files.check_folder(folder, "model", own=unfinished.name)
    with locked(folder), running.logged_warnings():
        if (folder / "model.json").exists():
            raise UserError(f"{folder} holds a model already; choose another --output")
        command = [flags.model, flags.fast, flags.epochs, flags.seed, paragraphs, validation]
        run = _run_folder(unfinished, f"run-{files.fingerprint(command)}")
        # The run keeps its first model, since the bundled one changes with the version.
        first = run / "first"
        stored = (first / "model.json").exists()
        orderer = Orderer.load(first) if stored else Orderer.load(flags.model, fast=flags.fast)
        pipeline = pipeline_of(orderer)
        model = pipeline.model
        job = adapting.prepare(
            pipeline, paragraphs, validation, flags.epochs, flags.seed, DiskCache()
        )
        training = ResumableTraining(run, job.spec, job.settings, lambda: model.params)
        if not stored:
            write_model(first, model)
        adapted = adapting.conclude(model, job, training.run(job))
        write_model(folder, adapted.model)
        unfinished.rmtree()
    log.info("saved the model in %s", folder)
    print(f"before: {metrics.describe(adapted.before)}")
    print(f"after:  {metrics.describe(adapted.after)}")


def _run_folder(unfinished: epath.Path, name: str) -> epath.Path:
    """Return the folder of this command's checkpoints, or refuse another command's."""
    found = [path.name for path in files.children(unfinished)] if unfinished.exists() else []
    if len(found) == 1 and re.fullmatch("[0-9a-f]{16}", found[0]):
        # Versions before 0.4 named it by the first weights too, which they did not keep.
        log.warning("warning: an earlier version began this run; its text is taken to be the same")
        return unfinished / found[0]
    if found not in ([], [name]):
        raise UserError(
            f"{unfinished} holds a run with other text or settings; repeat that command, or "
            "choose another --output"
        )
    return unfinished / name
