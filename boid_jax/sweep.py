"""Trains presets and seeds in turn, and skips the runs that are finished."""

import argparse
import itertools
import logging
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import flatten, split_list, split_preset
from boid_jax.config.loading import read_request
from boid_jax.errors import Parser, UserError, command_line
from boid_jax.experiment import plan
from boid_jax.experiment.workdir import begun_record, check_same_run

log = logging.getLogger(__name__)
# An evaluation records the model as it was saved, and trains nothing. Its run was checked already.
_NO_MATTER = ("model.", "train.shapes", "train.micro_batch_size", "tune.dtype")


class _Job(NamedTuple):
    config: ConfigDict
    workdir: epath.Path
    evaluates: bool
    arguments: list[str]


def _parser() -> Parser:
    parser = Parser(
        "python -m boid_jax.sweep",
        description="Train each preset with each seed. Run it again to resume.",
        epilog="Flags of the form --config.KEY=VALUE go to every run.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, metavar="FILE", help="such as configs/nips.py")
    parser.add_argument(
        "--presets",
        required=True,
        help="separated by commas; each may carry settings, as in attnet_boid+model.partner=none",
    )
    parser.add_argument(
        "--decodings",
        default="",
        help="more `decode` settings to score each run with, as in reduction=max,beam_size=1",
    )
    parser.add_argument("--seeds", default="0", help="separated by commas (default: 0)")
    parser.add_argument(
        "--workdir", default="runs", help="the folder that holds the runs (default: runs)"
    )
    return parser


def _is_finished(workdir: epath.Path, config: ConfigDict) -> bool:
    if not all((workdir / name).exists() for name in ("config.json", "metrics.json")):
        return False
    recorded = dict(flatten(files.read_json(workdir / "config.json")))
    values = flatten(config.to_dict())
    return all(recorded.get(key, x) == x for key, x in values if not key.startswith(_NO_MATTER))


def _plan(flags: argparse.Namespace, shared: list[str]) -> Iterator[_Job]:
    for seed, entry in itertools.product(split_list(flags.seeds), split_list(flags.presets)):
        preset, settings = split_preset(entry)
        source = f"{flags.config}:{preset}"
        own = [f"--config.{setting}" for setting in settings]
        for decoding in ["", *split_list(flags.decodings)]:
            changes = [f"--config.decode.{setting}" for setting in decoding.split("+") if setting]
            overrides = [*shared, *own, f"--config.seed={seed}", *changes]
            request = read_request(source, overrides)
            name = f"{request.config.data.name}_{entry.replace('/', '_')}_seed{seed}"
            workdir, mode = files.resolve(flags.workdir) / name, "eval" if decoding else "train"
            config = plan.resolve(request, workdir, record=begun_record(workdir))[-1].recorded
            check_same_run(workdir, config)
            arguments = [f"--config={source}", f"--workdir={workdir}", f"--mode={mode}"]
            yield _Job(config, workdir, bool(decoding), arguments + overrides)


def _run(job: _Job) -> None:
    """A process for each job gives its memory back."""
    log.info("python -m boid_jax.main %s", shlex.join(job.arguments))
    with subprocess.Popen([sys.executable, "-m", "boid_jax.main", *job.arguments]) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # It has had the Ctrl-C too, and is saving.
            raise
    if process.returncode:
        raise UserError(f"{job.workdir}: the run ended with status {process.returncode}")


def main(argv: Sequence[str] | None = None) -> None:
    flags, shared = _parser().parse_known_args(argv)
    with command_line():
        for job in list(_plan(flags, shared)):  # Every mistake shows before anything trains.
            folders = job.workdir.glob("eval-*") if job.evaluates else [job.workdir]
            if done := next((f for f in folders if _is_finished(f, job.config)), None):
                log.info("finished already: %s", done)
            else:
                _run(job)


if __name__ == "__main__":
    main()
