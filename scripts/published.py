"""What is published under results/: the runs, the commands behind them, and other measurements.

A run's folder is named RECIPE_seedN, so the runs of one recipe differ only in their seed. A run's
subfolders `eval-N` score its model again, with another decoding or on another test set.
"""

import functools
import shlex
import shutil
from pathlib import Path
from typing import Any

from boid_jax.analysis.runs import Run, load_run
from boid_jax.config.keys import flatten, preset_argument
from boid_jax.config.loading import load_config
from boid_jax.files import read_json
from boid_jax.store import upgrades

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "results"
MEASUREMENTS = FOLDER / "measurements"
"""Holds all that is no run: timings, the bundled models' figures at each job, and the plots."""
_PUBLISHED_FILES = ("config.json", "metrics.json", "predictions.jsonl")
_PAPERS_NIPS_SIZE = 402, 2586  # the paragraphs and the sentences of the papers' own NIPS test set


def measurement(name: str) -> Any:
    """Return the content of results/measurements/NAME.json."""
    return read_json(MEASUREMENTS / f"{name}.json")


def publish(workdir: Path) -> None:
    """Copy a run and its evaluations to results/. The copied files hold ids and orders, no text."""
    sources = [
        folder for folder in (workdir, *sorted(workdir.glob("eval-*"))) if _is_scored(folder)
    ]
    # A workdir with no config.json of its own has trained nothing, and holds only evaluations.
    is_unfinished = (workdir / "config.json").exists() and not _is_scored(workdir)
    if is_unfinished or not sources:
        raise SystemExit(f"{workdir}: it has not scored its test split, so it has no predictions")
    for source in sources:
        if not read_json(source / "config.json")["versions"].get("commit"):
            raise SystemExit(f"{source}: it records no commit; run it from a checkout")
    for source in sources:
        target = FOLDER / source.relative_to(workdir.parent)
        target.mkdir(parents=True, exist_ok=True)
        for name in _PUBLISHED_FILES:
            shutil.copyfile(source / name, target / name)
    everything.cache_clear()


def _is_scored(folder: Path) -> bool:
    """Return whether a run or an evaluation has scored its test split."""
    return all((folder / name).exists() for name in _PUBLISHED_FILES)


@functools.cache
def everything() -> dict[str, Run]:
    """Return every run and evaluation by its folder, such as `nips_attnet_seed0/eval-1`."""
    folders = sorted(path.parent for path in FOLDER.rglob("predictions.jsonl"))
    return {folder.relative_to(FOLDER).as_posix(): load_run(str(folder)) for folder in folders}


def training_runs() -> dict[str, Run]:
    """Return the runs by their folder, without their evaluations."""
    return {folder: run for folder, run in everything().items() if folder == _workdir_of(folder)}


def _workdir_of(folder: str) -> str:
    """Return the name of the run's own folder, given that name or an evaluation's."""
    return folder.split("/")[0]


def recipe_of(folder: str) -> str:
    """Return the name of a run's folder up to `_seed`."""
    return _workdir_of(folder).rpartition("_seed")[0]


def find(recipe: str, on_402: bool = False, decode: dict[str, str] | None = None) -> list[Run]:
    """Return a recipe's run for each seed, or each run's evaluation that matches the arguments.

    Args:
        recipe: The folders' name, up to `_seed`.
        on_402: Whether to find scores on the papers' own NIPS test set, of 402 abstracts, in place
            of the run's test split.
        decode: The settings of `decode` that the evaluation changed.
    """
    by_seed: dict[int, Run] = {}
    for folder, run in everything().items():
        if recipe_of(folder) != recipe:
            continue
        trained = everything().get(_workdir_of(folder), run)
        wanted_size = _PAPERS_NIPS_SIZE if on_402 else _test_set_size(trained)
        if _test_set_size(run) == wanted_size and _changed_decoding(run, trained) == (decode or {}):
            by_seed.setdefault(run.config["seed"], run)
    return list(by_seed.values())


def _changed_decoding(evaluation: Run, trained: Run) -> dict[str, Any]:
    """Return the settings of `decode` in which an evaluation differs from its run."""
    return {
        key.removeprefix("decode."): value
        for key, value in evaluation.config.items()
        if key.startswith("decode.") and value != trained.config[key]
    }


def _test_set_size(run: Run) -> tuple[int, int]:
    """Return how many paragraphs a run was scored on, and how many sentences they have."""
    return len(run.predictions), sum(length for _, length in run.predictions.values())


def command(run: Run) -> str:
    """Return the arguments of `boid_jax.main` that repeat a run under today's defaults.

    The seed is left out.
    """
    record = upgrades.with_later_keys(read_json(Path(run.path) / "config.json"))
    recorded = run.config | dict(flatten(record))
    source = f"configs/{recorded['data.name']}.py:{preset_argument(recorded['preset'])}"

    # Other defaults depend on data.size, so they are read for the run's size.
    config = load_config(source, [f"--config.data.size={recorded['data.size']}"])
    defaults = dict(flatten(config.to_dict())) | {"data.size": "sample"}
    del defaults["seed"]
    if not recorded["data.mixture"]:
        del defaults["data.drop_mixture_overlap"]  # Only a mixture reads this key.

    flags = [
        f"--config.{key}={recorded[key]}"
        for key, default in defaults.items()
        if recorded.get(key, default) != default
    ]
    return shlex.join([f"--config={source}", *flags])


def hardware(run: Run) -> str:
    """Return "CPU", or the model of a run's accelerator, such as "H100"."""
    kind = run.config["devices.kind"]
    if kind == "cpu":
        return "CPU"
    _maker, model, *_ = kind.split()
    return model
