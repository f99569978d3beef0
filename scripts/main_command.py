"""Time the README's training commands, and write results/measurements/main_command.json.

usage: python -m scripts.main_command SAMPLE FULL [RECIPE...]

SAMPLE and FULL are local copies of arXiv's sample and of arXiv in full, so no time goes into
downloading. Each command starts with an empty cache, so its time includes preparing the text,
compiling and scoring.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from boid_jax import files
from scripts.processes import cost_of
from scripts.published import MEASUREMENTS, ROOT

FLAGS_OF_RECIPE = {
    "arxiv_default": "--config=configs/arxiv.py",
    "arxiv_default+data.size=full": "--config=configs/arxiv.py --config.data.size=full",
    "arxiv_cohesion_boid+data.size=full": (
        "--config=configs/arxiv.py:cohesion_boid --config.data.size=full"
    ),
}
"""The commands, by the names that their runs have under results/."""
_OUTPUT = MEASUREMENTS / "main_command.json"


def measure(flags: str, corpus: Path) -> dict[str, Any]:
    """Run a command to its end, and return its time, its peak memory and what it printed."""
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Path(scratch, "run")
        command = [sys.executable, "-m", "boid_jax.main", *flags.split()]
        command += [f"--config.data.path={corpus}", f"--workdir={workdir}"]
        environment = os.environ | {"BOID_JAX_CACHE": str(Path(scratch, "cache"))}
        printed = Path(scratch, "printed.txt")

        with printed.open("wb") as stdout:
            cost = cost_of(command, ROOT, env=environment, stdout=stdout)
        return {
            "seconds": round(cost.seconds),
            "peak_gb": round(cost.peak_gb, 2),
            "cores": len(os.sched_getaffinity(0)),
            "commit": files.read_json(workdir / "config.json")["versions"]["commit"],
            "printed": printed.read_text().splitlines(),
        }


def main(sample: str, full: str, *recipes: str) -> None:
    """Time some recipes, or else all of them. The file is written after each."""
    measured = files.read_json(_OUTPUT) if _OUTPUT.exists() else {}
    for recipe in recipes or FLAGS_OF_RECIPE:
        corpus = Path(full if "data.size=full" in recipe else sample)
        measured[recipe] = measure(FLAGS_OF_RECIPE[recipe], corpus.absolute())
        files.write_json(_OUTPUT, measured)


if __name__ == "__main__":
    main(*sys.argv[1:])
