"""The published runs, under results/: to keep one, to find one, and the command behind it."""

import functools
import json
import shlex
import shutil
from pathlib import Path

from boid_jax.config.keys import flatten, preset_argument
from boid_jax.config.loading import load_config
from boid_jax.files import read_json
from boid_jax.tools.analysis.runs import Run, load_run

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "results"
MIXTURES = FOLDER / "mixtures"
"""Of a run on several corpora, only the scores are kept."""
VALIDATED = FOLDER / "validation"
"""The scores of runs that never saw the test split."""
PAPERS_TEST = FOLDER / "nips402.json"
"""The scores of models that were evaluated on the papers' own NIPS test set as well as ours."""
_KEPT = ("config.json", "metrics.json", "predictions.jsonl")


def keep(workdir: Path) -> None:
    """Copy what may be published of a run and of its evaluations: ids and orders, but no text."""
    config = read_json(workdir / "config.json")
    if "," in config["data"].get("mixture", "") or not config["train"]["score_test"]:
        folder = MIXTURES if config["data"].get("mixture") else VALIDATED
        folder.mkdir(exist_ok=True)
        shutil.copyfile(workdir / "metrics.json", folder / f"{workdir.name}.json")
        return
    for source in [workdir, *sorted(workdir.glob("eval-*"))]:
        if not all((source / name).exists() for name in _KEPT):
            continue
        if Path(read_json(source / "config.json")["data"]["path"]).name == PAPERS_TEST.stem:
            _keep_both_test_scores(workdir, source)
            continue
        target = FOLDER / source.relative_to(workdir.parent)
        target.mkdir(parents=True, exist_ok=True)
        for name in _KEPT:
            shutil.copyfile(source / name, target / name)


def _keep_both_test_scores(workdir: Path, evaluation: Path) -> None:
    folders = {"nips": workdir, "nips402": evaluation}
    scores = {name: read_json(path / "metrics.json")["test"] for name, path in folders.items()}
    known = read_json(PAPERS_TEST) | {recipe(workdir.name).removeprefix("nips_"): scores}
    PAPERS_TEST.write_text(json.dumps(known, indent=1) + "\n")


@functools.cache
def everything() -> dict[str, Run]:
    """By folder, such as `nips_attnet_seed0` or `nips_attnet_seed0/eval-1`."""
    folders = sorted(path.parent for path in FOLDER.rglob("predictions.jsonl"))
    return {folder.relative_to(FOLDER).as_posix(): load_run(str(folder)) for folder in folders}


def recipe(name: str) -> str:
    return name.split("/")[0].rpartition("_seed")[0]


def find(wanted: str, **decode: str) -> list[Run]:
    """A run for each seed. With `decode`, the evaluation that changed just these settings."""
    found = []
    for name, run in everything().items():
        if recipe(name) == wanted:
            trained = everything().get(name.split("/")[0], run)
            changed = {
                key.removeprefix("decode."): value
                for key, value in run.config.items()
                if key.startswith("decode.") and value != trained.config[key]
            }
            found += [run] * (changed == decode)
    return found


def validation_scores(wanted: str) -> list[dict]:
    """Of each seed, whether or not the run went on to the test split."""
    kept = sorted(path for path in VALIDATED.glob("*.json") if recipe(path.stem) == wanted)
    reports = [run.metrics for run in find(wanted)] or [read_json(p) for p in kept]
    return [report["validation"] for report in reports]


def command(run: Run) -> str:
    """With today's defaults, less the seed."""
    preset = preset_argument(run.config["preset"])
    source = f"configs/{run.config['data.name']}.py:{preset}"
    flags = [
        f"--config.{key}={run.config[key]}"
        for key, default in flatten(load_config(source, []).to_dict())
        if key != "seed" and run.config.get(key, default) != default
    ]
    return shlex.join([f"--config={source}", *flags])


def hardware(run: Run) -> str:
    kind = run.config["devices.kind"]
    return "CPU" if kind == "cpu" else kind.split()[1]
