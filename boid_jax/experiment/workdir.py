"""A run's folder: its record, and the check that a resumed run is the same run."""

import contextlib
import importlib.metadata
import itertools
import json
import platform
import subprocess
from pathlib import Path
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

import boid_jax
from boid_jax import files
from boid_jax.config.keys import flatten
from boid_jax.errors import UserError
from boid_jax.store import pretrained as pretrained_models
from boid_jax.store import upgrades

FIRST_STAGES = ("tune", "pretrain")
"""The subfolders of the stages that may come before a run's last, in their order."""
_LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "sentencex",
    "tokenizers",
)
# Paths may change, since the data's hash stands for them.
_MAY_CHANGE = (
    "preset",
    "decode.",
    "benchmark.",
    "data.path",
    "data.extra_paths",
    "data.exclude_paths",
    "data.held_out_only",
    "model.remat",
    "train.micro_batch_size",
    "train.epochs",
    "train.max_steps",
    "train.eval_every",
    "train.patience",
    "train.checkpoint_every",
    "train.score_test",
    "train.profile_steps",
    "tune.eval_every",
    "tune.checkpoint_every",
)


def _own_commit() -> str:
    """Return the commit of the checkout or the git URL that we run from, or "" if unknown."""
    root = Path(boid_jax.__file__).parent.parent
    with contextlib.suppress(OSError, KeyError, importlib.metadata.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
        origin = importlib.metadata.distribution("boid_jax").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return ""


def environment() -> dict[str, Any]:
    """Return the versions and the devices, for a run's record."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {
            "boid_jax": boid_jax.__version__,
            "commit": _own_commit(),
            "python": platform.python_version(),
            **versions,
        },
        "devices": {
            "kind": jax.local_devices()[0].device_kind,
            "count": jax.device_count(),
            "hosts": jax.process_count(),
        },
    }


def begun_record(workdir: epath.Path) -> dict[str, Any]:
    """Refuse a folder that is no workdir. Return the config of the run that has begun, or {}."""
    files.check_folder(workdir, "workdir")
    if record := previous_record(workdir):
        return record
    for stage in FIRST_STAGES[::-1]:
        if record := previous_record(workdir / stage):
            return record.get("run") or upgrades.run_behind(stage, record)
    return {}


def previous_record(folder: epath.Path) -> dict[str, Any]:
    """Return the config.json of the stage that has work in a folder, or {} if there is none."""
    path = folder / "config.json"
    record = files.read_json(path) if path.exists() else {}
    has_work = any((folder / name).exists() for name in ("checkpoints", "model", "metrics.json"))
    return upgrades.with_later_keys(record) if has_work and "data_summary" in record else {}


def same_counts(summary: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two summaries of data count as many paragraphs and sentences in each split."""
    keys = itertools.product(("train", "validation", "test"), ("kept", "sentences"))
    return all(summary[split][count] == other[split][count] for split, count in keys)


def check_same_run(
    workdir: epath.Path, config: ConfigDict, summary: dict[str, Any] | None = None
) -> None:
    """Refuse a workdir that holds the work of another model, recipe or corpus."""
    record = previous_record(workdir)
    if not record:
        return
    before = dict(flatten(record))
    if workdir.name == "pretrain" and config.tune.steps:
        del before["train.init_from"]  # It is a path within the workdir, which may have moved.
    changes = [
        "the code of its own parts has changed"
        if key == "code"
        else f"{key} was {before[key]!r} and is now {value!r}"
        for key, value in flatten(config.to_dict())
        if not key.startswith(_MAY_CHANGE) and before.get(key, value) != value
    ]
    if summary and summary["hash"] != record["data_summary"]["hash"]:
        changes.append("the data has changed")
    if changes:
        changes.sort(key=lambda change: not change.startswith("model."))
        raise UserError(
            f"{workdir} holds another run, of {record['preset']}: {'; '.join(changes[:3])}. "
            "Choose another --workdir"
        )
    if summary and not same_counts(summary, record["data_summary"]):
        raise cannot_resume(workdir)


def cannot_resume(workdir: epath.Path) -> UserError:
    """Return the error for a run whose data is unchanged, but is now read differently."""
    version = previous_record(workdir)["versions"]["boid_jax"]
    model = workdir / "model"
    opens = f" Its model still opens, from {model}." if model.exists() else ""
    return UserError(
        f"{workdir} cannot resume: boid_jax {version} read its data differently from this "
        f"version, and the tokens that it trained on are gone.{opens} Resume it with the version "
        "that began it, or choose another --workdir"
    )


def record_config(
    workdir: epath.Path,
    config: ConfigDict,
    data_summary: dict[str, Any],
    pretrained: pretrained_models.Source | None = None,
    run: ConfigDict | None = None,
) -> None:
    """Write config.json. The scores of other settings are removed, so they mark a finished run.

    Args:
        workdir: The folder of a stage, or of an evaluation.
        config: Its config.
        data_summary: The counts and hashes of its data.
        pretrained: The pretrained model that it starts from, if any.
        run: For a stage ahead of the last, the config of the whole run.
    """
    path, settings = workdir / "config.json", config.to_dict()
    before = files.read_json(path) if path.exists() else settings
    if any(before.get(section) != settings[section] for section in ("train", "decode")):
        (workdir / "metrics.json").unlink(missing_ok=True)
    record = {**settings, **environment(), "data_summary": data_summary}
    if run:
        record["run"] = run.to_dict()
    if pretrained:
        record["versions"] |= {"pretrained": pretrained.revision, "loader": pretrained.loader}
    files.write_json(path, record)
