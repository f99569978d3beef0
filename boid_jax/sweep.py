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
from boid_jax.config.keys import flatten, split_list, split_preset, split_presets
from boid_jax.config.loading import read_request
from boid_jax.errors import Parser, UserError, command_line
from boid_jax.experiment import plan
from boid_jax.experiment.workdir import begun_record, check_same_run

log = logging.getLogger(__name__)
_NOT_COMPARED = ("model.", "train.shapes", "train.micro_batch_size", "tune.dtype")
"""The keys in which a finished command's record may differ from the sweep's config.

An evaluation records the model as it was saved, and an accelerator has defaults of its own.
"""


class _Invocation(NamedTuple):
    """One call of `python -m boid_jax.main`.

    Attributes:
        config: What the call will record in its config.json.
        workdir: The folder of its run.
        evaluates: Whether it only scores the run's model with other `decode` settings.
        arguments: Its flags.
    """

    config: ConfigDict
    workdir: epath.Path
    evaluates: bool
    arguments: list[str]


def _parser() -> Parser:
    """Return the parser of all flags but `--config.KEY=VALUE`, which go to every run."""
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


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or with those of the process."""
    flags, shared = _parser().parse_known_args(argv)
    with command_line():
        invocations = list(_plan(flags, shared))  # Every mistake shows before anything trains.
        for invocation in invocations:
            if folder := _finished_folder(invocation):
                log.info("finished already: %s", folder)
            else:
                _run(invocation)


def _plan(flags: argparse.Namespace, shared: list[str]) -> Iterator[_Invocation]:
    """Yield the training of each preset with each seed, and after each its further evaluations.

    Args:
        flags: The sweep's own flags.
        shared: The `--config.KEY=VALUE` flags that go to every run.

    Raises:
        UserError: If a config is wrong, or a run's folder holds another run.
    """
    for seed, entry in itertools.product(split_list(flags.seeds), split_presets(flags.presets)):
        preset, settings = split_preset(entry)  # An entry reads PRESET+KEY=VALUE+KEY=VALUE.
        source = f"{flags.config}:{preset}"
        entry_flags = [f"--config.{setting}" for setting in settings]
        run_flags = [*shared, *entry_flags, f"--config.seed={seed}"]
        for mode, decode_flags in _modes_and_flags(flags.decodings):
            overrides = run_flags + decode_flags
            request = read_request(source, overrides)
            name = f"{request.config.data.name}_{entry.replace('/', '_')}_seed{seed}"
            workdir = files.resolve(flags.workdir) / name
            last_stage = plan.resolve(request, workdir, record=begun_record(workdir))[-1]
            check_same_run(last_stage)
            config = last_stage.recorded

            arguments = [f"--config={source}", f"--workdir={workdir}", f"--mode={mode}", *overrides]
            yield _Invocation(config, workdir, evaluates=mode == "eval", arguments=arguments)


def _modes_and_flags(decodings: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the `--mode` and the extra flags of a run's training, and then of each evaluation.

    `decodings` lists the evaluations, separated by commas. Each reads KEY=VALUE+KEY=VALUE.
    """
    yield "train", []
    for decoding in split_list(decodings):
        yield "eval", [f"--config.decode.{setting}" for setting in decoding.split("+") if setting]


def _finished_folder(invocation: _Invocation) -> epath.Path | None:
    """Return the folder that holds an invocation's results already, or None."""
    folders = invocation.workdir.glob("eval-*") if invocation.evaluates else [invocation.workdir]
    for folder in folders:
        if _has_results_of(folder, invocation.config):
            return folder
    return None


def _has_results_of(folder: epath.Path, config: ConfigDict) -> bool:
    """Whether a folder has a metrics.json, and its config.json agrees with this config."""
    if not (folder / "config.json").exists() or not (folder / "metrics.json").exists():
        return False
    recorded = dict(flatten(files.read_json(folder / "config.json")))
    for key, value in flatten(config.to_dict()):
        if key.startswith(_NOT_COMPARED):
            continue
        if key in recorded and recorded[key] != value:
            return False
    return True


def _run(invocation: _Invocation) -> None:
    """Run an invocation in a process of its own, which gives its memory back when it ends."""
    log.info("python -m boid_jax.main %s", shlex.join(invocation.arguments))
    command = [sys.executable, "-m", "boid_jax.main", *invocation.arguments]
    with subprocess.Popen(command) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # The process has had the Ctrl-C too, and is saving.
            raise
    if process.returncode:
        raise UserError(f"{invocation.workdir}: the run ended with status {process.returncode}")


if __name__ == "__main__":
    main()
