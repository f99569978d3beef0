"""Train presets and seeds in turn, skipping what is finished: python -m boid_jax.sweep --help"""

import argparse
import itertools
import logging
import shlex
import subprocess
import sys
from collections.abc import Sequence

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config import flatten, split_list
from boid_jax.errors import UserError, command_line
from boid_jax.flags import load_config

log = logging.getLogger("boid_jax.sweep")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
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
    parser.add_argument("--seeds", default="0", help="separated by commas (default: 0)")
    parser.add_argument(
        "--workdir", default="runs", help="the folder that holds the runs (default: runs)"
    )
    return parser


def _is_finished(workdir: epath.Path, config: ConfigDict) -> bool:
    if not all((workdir / name).exists() for name in ("config.json", "metrics.json")):
        return False
    recorded = dict(flatten(files.read_json(workdir / "config.json")))
    return all(recorded.get(key, value) == value for key, value in flatten(config.to_dict()))


def main(argv: Sequence[str] | None = None) -> None:
    flags, shared = _parser().parse_known_args(argv)
    with command_line():
        runs = []
        for seed, entry in itertools.product(split_list(flags.seeds), split_list(flags.presets)):
            preset, *settings = entry.split("+")
            source = f"{flags.config}:{preset}" + ",paper" * ("paper" in settings)
            overrides = [
                *shared,
                *(f"--config.{s}" for s in settings if s != "paper"),
                f"--config.seed={seed}",
            ]
            config = load_config(source, overrides)  # Every mistake shows before anything trains.
            workdir = (
                files.resolve(flags.workdir)
                / f"{config.data.name}_{entry.replace('/', '_')}_seed{seed}"
            )
            runs.append(
                (config, workdir, [f"--config={source}", f"--workdir={workdir}", *overrides])
            )
        for config, workdir, arguments in runs:
            if _is_finished(workdir, config):
                log.info("finished already: %s", workdir)
                continue
            log.info("python -m boid_jax.main %s", shlex.join(arguments))
            # A process for each run gives its memory back.
            with subprocess.Popen([sys.executable, "-m", "boid_jax.main", *arguments]) as run:
                try:
                    run.wait()
                except KeyboardInterrupt:
                    run.wait()  # It has had the Ctrl-C too, and is saving.
                    raise
            if run.returncode:
                raise UserError(f"{workdir}: the run ended with status {run.returncode}")


if __name__ == "__main__":
    main()
