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
from boid_jax.config.presets import Settings
from boid_jax.errors import UserError
from boid_jax.experiment.stages import FIRST_STAGES, Stage
from boid_jax.store import upgrades
from boid_jax.store.pretrained import Repository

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
"""The keys that may differ when a run resumes. Paths may, since the data's hash stands for them."""
_CHANGES_SHOWN = 3


def _own_commit() -> str:
    """Return the commit of the checkout or the git URL that we run from, or "" if unknown."""
    root = Path(boid_jax.__file__).parent.parent
    with contextlib.suppress(OSError, KeyError, importlib.metadata.PackageNotFoundError):
        if (root / ".git").exists():
            # With every tag excluded, git prints the full hash, plus "-dirty" if files are edited.
            command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
        # pip writes this file, which has "vcs_info" only after an install from a git URL.
        origin = importlib.metadata.distribution("boid_jax").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return ""


def environment() -> dict[str, Any]:
    """Return the versions of this package and its libraries, and the devices, for a record."""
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
    """Return the config of the whole run that has begun in a workdir, at any stage, or else {}.

    Raises:
        UserError: If the folder holds something other than a run.
    """
    files.check_folder(workdir, "workdir")
    if record := previous_record(workdir):
        return record
    # The last stage has not begun. An earlier stage records the whole run's config under "run".
    for stage_name in reversed(FIRST_STAGES):
        if record := previous_record(workdir / stage_name):
            return upgrades.with_whole_run(stage_name, record)["run"]
    return {}


def previous_record(folder: epath.Path) -> dict[str, Any]:
    """Return the config.json of the stage in a folder, or {} if no stage has left work there."""
    path = folder / "config.json"
    record = files.read_json(path) if path.exists() else {}
    has_work = any((folder / name).exists() for name in ("checkpoints", "model", "metrics.json"))
    is_ours = "data_summary" in record  # Other programs write a config.json too.
    if has_work and is_ours:
        return upgrades.with_later_keys(record)
    return {}


def same_counts(summary: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two summaries of data count as many paragraphs and sentences in each split."""
    keys = itertools.product(("train", "validation", "test"), ("kept", "sentences"))
    return all(summary[split][count] == other[split][count] for split, count in keys)


def check_same_run(stage: Stage, summary: dict[str, Any] | None = None) -> None:
    """Refuse a stage whose folder holds the work of another model, recipe or corpus.

    Args:
        stage: The stage that is about to train or resume.
        summary: The counts and the hash of the stage's data. If None, the data is not compared.
    """
    record = previous_record(stage.folder)
    if not record:
        return
    before = dict(flatten(record))
    changed = _forbidden_changes(stage, before)
    model_keys = [key for key in changed if key.startswith("model.")]
    other_keys = [key for key in changed if key not in model_keys]
    changes = [_describe_change(key, before[key], changed[key]) for key in model_keys + other_keys]
    if summary and summary["hash"] != record["data_summary"]["hash"]:
        changes.append("the data has changed")

    if changes:
        advice = "Choose another --workdir"
        if list(changed) == ["train.init_from"] and before["train.init_from"]:
            advice += ". To resume, leave train.init_from as it was, even if that model has moved"
        raise UserError(
            f"{stage.folder} holds another run, of {record['preset']}: "
            f"{'; '.join(changes[:_CHANGES_SHOWN])}. {advice}"
        )
    if summary and not same_counts(summary, record["data_summary"]):
        raise cannot_resume(stage.folder)


def _forbidden_changes(stage: Stage, before: Settings) -> Settings:
    """Return the new value of each key that must stay the same on resuming, and yet has changed.

    `before` is the config.json that the stage wrote earlier, by dotted key.
    """
    changed = {}
    for key, value in flatten(stage.recorded.to_dict()):
        may_change = key.startswith(_MAY_CHANGE) or key in stage.inner_path_keys
        has_changed = key in before and before[key] != value
        if has_changed and not may_change:
            changed[key] = value
    return changed


def _describe_change(key: str, before: Any, now: Any) -> str:
    """Say how a config key has changed. The key "code" holds a hash, which would tell nothing."""
    if key == "code":
        return "the code of its own parts has changed"
    return f"{key} was {before!r} and is now {now!r}"


def cannot_resume(workdir: epath.Path) -> UserError:
    """Return the error for a run whose data is unchanged, but is now read differently."""
    version = previous_record(workdir)["versions"]["boid_jax"]
    model = workdir / "model"
    about_model = f" Its model still opens, from {model}." if model.exists() else ""
    return UserError(
        f"{workdir} cannot resume: boid_jax {version} read its data differently from this "
        f"version, and the tokens that it trained on are gone.{about_model} Resume it with the "
        "version that began it, or choose another --workdir"
    )


def record_config(
    workdir: epath.Path,
    config: ConfigDict,
    data_summary: dict[str, Any],
    pretrained: Repository | None = None,
    run: ConfigDict | None = None,
) -> None:
    """Write a folder's config.json.

    If `train` or `decode` has changed, metrics.json is removed first. That file therefore always
    marks a run that has finished with the recorded settings.

    Args:
        workdir: The folder of a stage, or of an evaluation.
        config: The config of that stage or evaluation.
        data_summary: The counts and hashes of its data.
        pretrained: The pretrained model that it starts from, if any.
        run: For a stage ahead of the last, the config of the whole run.
    """
    path = workdir / "config.json"
    settings = config.to_dict()
    if path.exists():
        before = files.read_json(path)
        if any(before.get(section) != settings[section] for section in ("train", "decode")):
            (workdir / "metrics.json").unlink(missing_ok=True)

    record = {**settings, **environment(), "data_summary": data_summary}
    if run:
        record["run"] = run.to_dict()
    if pretrained:
        record["versions"] |= {"pretrained": pretrained.revision, "loader": pretrained.loader}
    files.write_json(path, record)
