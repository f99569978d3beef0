"""A run's folder: its lock, and the check that a resumed run is the same run."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator
from typing import Any

import filelock
import jax
from etils import epath
from ml_collections import ConfigDict

import boid_jax
from boid_jax import files
from boid_jax.config.keys import flatten
from boid_jax.errors import UserError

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
    "model.remat",
    "train.micro_batch_size",
    "train.epochs",
    "train.max_steps",
    "train.eval_every",
    "train.patience",
    "train.checkpoint_every",
    "train.score_test",
)


@contextlib.contextmanager
def locked(workdir: epath.Path) -> Iterator[None]:
    """Hold a local workdir. The kernel frees the lock when the process ends, however it ends."""
    with contextlib.ExitStack() as stack:
        if files.is_local(workdir):
            workdir.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(
                    filelock.FileLock(str(workdir / ".lock"), timeout=0, thread_local=False)
                )
            except filelock.Timeout as error:
                raise UserError(
                    f"{workdir} is in use by another run; choose another --workdir"
                ) from error
        yield


def environment() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "versions": {
            "boid_jax": boid_jax.__version__,
            "python": platform.python_version(),
            **versions,
        },
        "devices": {
            "kind": jax.local_devices()[0].device_kind,
            "count": jax.device_count(),
            "hosts": jax.process_count(),
        },
    }


def splitter_of(workdir: epath.Path, config: ConfigDict) -> int:
    """A run that began with the first splitter keeps it. Its record may be older than the key."""
    for path in (workdir / "config.json", workdir / "pretrain/config.json"):
        if path.exists() and "data_summary" in (record := files.read_json(path)):
            return 1 if record["data"].get("splitter", 1) == 1 else config.data.splitter
    return config.data.splitter


def check_same_run(workdir: epath.Path, config: ConfigDict, data_hash: str | None = None) -> None:
    """Refuse a workdir that holds the work of another model, recipe or corpus."""
    path = workdir / "config.json"
    record = files.read_json(path) if path.exists() else {}
    has_work = any((workdir / name).exists() for name in ("checkpoints", "model", "metrics.json"))
    if (has_work or path.exists()) and "data_summary" not in record:
        raise UserError(
            f"{workdir} holds files that no run of boid_jax made; choose another --workdir"
        )
    if not has_work:
        return
    before = dict(flatten(record))
    changes = [
        f"{key} was {before[key]!r} and is now {value!r}"
        for key, value in flatten(config.to_dict())
        if not key.startswith(_MAY_CHANGE) and before.get(key, value) != value
    ]
    if data_hash not in (None, record["data_summary"]["hash"]):
        changes.append("the data has changed")
    if changes:
        changes.sort(key=lambda change: not change.startswith("model."))
        raise UserError(
            f"{workdir} holds another run, of {record['preset']}: {'; '.join(changes[:3])}. "
            "Choose another --workdir"
        )


def record_config(workdir: epath.Path, config: ConfigDict, data_summary: dict[str, Any]) -> None:
    """Results that belong to other settings go first, so that metrics.json marks a finished run."""
    path, settings = workdir / "config.json", config.to_dict()
    if path.exists() and any(
        files.read_json(path).get(key) != settings[key] for key in ("train", "decode")
    ):
        (workdir / "metrics.json").unlink(missing_ok=True)
    files.write_json(path, {**settings, **environment(), "data_summary": data_summary})
