"""The published runs, under results/: to keep one, to find one, and the command behind it."""

import functools
import shlex
import shutil
from pathlib import Path

from boid_jax.analysis.runs import Run, load_run
from boid_jax.config.keys import flatten, preset_argument
from boid_jax.config.loading import load_config
from boid_jax.files import read_json

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "results"
_KEPT = ("config.json", "metrics.json", "predictions.jsonl")
_PAPERS_NIPS = 402, 2586  # the paragraphs and the sentences of the papers' own NIPS test set


def keep(workdir: Path) -> None:
    """Copy what may be published of a run and of its evaluations: ids and orders, but no text."""
    evaluations = [path for path in sorted(workdir.glob("eval-*")) if _is_scored(path)]
    if not _is_scored(workdir) and ((workdir / "config.json").exists() or not evaluations):
        raise SystemExit(f"{workdir}: it has not scored its test split, so it has no predictions")
    sources = list(filter(_is_scored, [workdir, *evaluations]))
    for source in sources:
        if not read_json(source / "config.json")["versions"].get("commit"):
            raise SystemExit(f"{source}: it records no commit; run it from a checkout")
    for source in sources:
        target = FOLDER / source.relative_to(workdir.parent)
        target.mkdir(parents=True, exist_ok=True)
        for name in _KEPT:
            shutil.copyfile(source / name, target / name)
    everything.cache_clear()


def _is_scored(folder: Path) -> bool:
    return all((folder / name).exists() for name in _KEPT)


@functools.cache
def everything() -> dict[str, Run]:
    """By folder, such as `nips_attnet_seed0` or `nips_attnet_seed0/eval-1`."""
    folders = sorted(path.parent for path in FOLDER.rglob("predictions.jsonl"))
    return {folder.relative_to(FOLDER).as_posix(): load_run(str(folder)) for folder in folders}


def recipe(name: str) -> str:
    return name.split("/")[0].rpartition("_seed")[0]


def find(wanted: str, on_402: bool = False, decode: dict[str, str] | None = None) -> list[Run]:
    """A recipe's run for each seed, or its evaluation.

    Args:
        wanted: The folders' name, up to `_seed`.
        on_402: Whether on the papers' own NIPS test set, in place of the run's test split.
        decode: The settings of `decode` that the evaluation changed.
    """
    by_seed: dict[int, Run] = {}
    for name, run in everything().items():
        if recipe(name) != wanted:
            continue
        trained = everything().get(name.split("/")[0], run)
        changed = {
            key.removeprefix("decode."): value
            for key, value in run.config.items()
            if key.startswith("decode.") and value != trained.config[key]
        }
        test_set = _PAPERS_NIPS if on_402 else _size(trained)
        if changed == (decode or {}) and _size(run) == test_set:
            by_seed.setdefault(run.config["seed"], run)
    return list(by_seed.values())


def _size(run: Run) -> tuple[int, int]:
    return len(run.predictions), sum(length for _, length in run.predictions.values())


def command(run: Run) -> str:
    """With today's defaults, less the seed."""
    preset = preset_argument(run.config["preset"])
    source = f"configs/{run.config['data.name']}.py:{preset}"
    recorded = {"train.word_learning_rate": 0.0} | run.config  # Older runs had no such rate.
    size = [f"--config.data.size={recorded.get('data.size', 'sample')}"]
    defaults = dict(flatten(load_config(source, size).to_dict())) | {"data.size": "sample"}
    flags = [
        f"--config.{key}={recorded[key]}"
        for key, default in defaults.items()
        if key != "seed" and recorded.get(key, default) != default
    ]
    return shlex.join([f"--config={source}", *flags])


def hardware(run: Run) -> str:
    kind = run.config["devices.kind"]
    return "CPU" if kind == "cpu" else kind.split()[1]
