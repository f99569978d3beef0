"""Training that resumes from the newest checkpoint in a folder, and saves one on a signal.

A checkpoint holds the latest state, the best weights and the early-stopping record.
Orbax writes to a local scratch folder. The files are then copied to the workdir, wherever that is,
and `manifest.json` with their checksums goes last: a checkpoint without one does not exist.

No file that a manifest names is ever written to. A step comes twice if a signal saved it ahead of
its validation. Its manifest then names a spare copy, while the usual place is filled anew.
"""

import dataclasses
import json
import logging
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from boid_jax import files
from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.models.model import Params
from boid_jax.runtime import hosts
from boid_jax.runtime.memory import release_freed_memory
from boid_jax.store.saved import check_format
from boid_jax.train import loop
from boid_jax.train.callbacks import Callback, EarlyStopping, Progress, Snapshot
from boid_jax.train.jobs import Job

log = logging.getLogger(__name__)
FORMAT = 1
_KEEP = 2
_MANIFEST = "manifest.json"
_STATE, _SPARE = "orbax/state", "spare"  # where a step's folder may hold the files of Orbax
_DISCARDED = "discarded"  # a file which says that training is to start afresh
_NO_TAU = -2.0  # ahead of the first validation, since JSON has no infinity


class ResumableTraining:
    """One run of the training loop, with its checkpoints.

    Attributes:
        frozen: The weights that do not train, which a job's featuriser may need.
    """

    def __init__(
        self,
        folder: epath.Path,
        spec: ModelSpec,
        settings: TrainSpec,
        first_weights: Callable[[], Params],
    ) -> None:
        """Restore the newest checkpoint in `folder`. If there is none, call `first_weights`."""
        self._checkpoints = Checkpoints(folder)
        snapshot = self._checkpoints.resume(like=loop.snapshot_shapes(spec, settings))
        if snapshot is None:
            snapshot = loop.first_snapshot(spec, settings, hosts.on_primary(first_weights))
        # `run` pops it, so that training holds the only reference and can free the host's copy.
        self._start = [snapshot]
        self.frozen = snapshot.frozen

    def run(self, job: Job, callbacks: Sequence[Callback] = ()) -> Params:
        """Train to the end, and return the best weights. A signal ends the process instead.

        The callbacks are shown each snapshot before it is saved.
        """
        checkpoints, signals = self._checkpoints, Signals()
        callbacks = [Progress(criterion=job.validation.criterion), *callbacks, checkpoints, signals]
        try:
            best = loop.train(job, self._start.pop(), callbacks)
        except loop.Diverged as error:
            kept = f"The checkpoint of step {checkpoints.step} is intact"
            raise UserError(
                f"{error}. {kept if checkpoints.step else 'Nothing was saved'}"
            ) from None
        if number := signals.caught():
            log.info("stopped at step %d and saved; the same command resumes", checkpoints.step)
            raise SystemExit(128 + number)
        return best


class Signals(Callback):
    """Turns either signal into a request to stop. A second Ctrl-C acts at once."""

    def started(self, step: int, last_step: int) -> None:
        self._caught: list[int] = []
        allowed = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if allowed else ()
        self._previous = {number: signal.signal(number, self._note) for number in numbers}

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self._caught:
            raise KeyboardInterrupt
        self._caught.append(number)

    def should_stop(self) -> bool:
        return bool(self._caught)

    def finished(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def caught(self) -> int:
        """The signal that any host has caught, or 0."""
        return max(hosts.gather(max(self._caught, default=0)))


class Checkpoints(Callback):
    """Keeps training's snapshots in a folder. `step` is the newest one's, or 0."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self.step = folder, 0

    def resume(self, like: Snapshot) -> Snapshot | None:
        """Return the newest snapshot, which must have the shapes of `like`, or None."""
        step = hosts.on_primary(lambda: latest(self._folder))
        if step is None:
            return None
        snapshot, notes = restore(self._folder, step, like)
        log.info("resumed from step %d", step)
        self.step = step
        return snapshot._replace(stopping=EarlyStopping(notes.pop("best_tau"), **notes))

    def checkpoint(self, snapshot: Snapshot) -> None:
        step, notes = int(snapshot.state.step), dataclasses.asdict(snapshot.stopping)
        notes["best_tau"] = max(notes.pop("best_score"), _NO_TAU)
        hosts.on_primary(lambda: save(self._folder, step, jax.device_get(snapshot), notes))
        self.step = step
        release_freed_memory()

    def validating(self, step: int) -> None:
        release_freed_memory()


def _checkpointer() -> ocp.Checkpointer:
    """One that involves no other host. Orbax's v1 API always waits for all of them."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, {host}, f"host_{host}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _named_leaves(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _steps(folder: epath.Path) -> list[int]:
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdigit())


def save(folder: epath.Path, step: int, tree: PyTree, notes: dict[str, Any]) -> None:
    """Save a tree of NumPy arrays and some JSON, and keep one older checkpoint to fall back to.

    A checkpoint that holds the same already is left alone. One that differs is replaced so that
    a kill at any moment leaves it, or the new one, whole.
    """
    target, leaves = folder / str(step), _named_leaves(tree)
    existing = _intact_manifest(target)
    if existing is None:
        _remove(target)
        _write(target, leaves, notes, places=[_STATE])
    elif existing["notes"] != notes or not _are_equal(_read_leaves(target, existing), leaves):
        places = [_STATE] if _place(existing) == _SPARE else [_SPARE, _STATE]
        _write(target, leaves, notes, places)
        (target / _SPARE).rmtree()
    whole = [s for s in _steps(folder) if s <= step and (folder / str(s) / _MANIFEST).exists()]
    for old in set(_steps(folder)) - set(whole[-_KEEP:]):
        _remove(folder / str(old))


def _write(
    target: epath.Path, leaves: dict[str, Any], notes: dict[str, Any], places: Sequence[str]
) -> None:
    """Fill each place within `target` in turn, and then make the manifest name it."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "state")
        try:
            _checkpointer().save(root, leaves)
        except ValueError as error:  # how TensorStore reports a failed write
            raise UserError(
                f"cannot write a checkpoint in {scratch}; is the disk full? {str(error)[:200]}"
            ) from error
        for place in places:
            _remove(target / place)
            checksums = {}
            for path in filter(Path.is_file, sorted(root.rglob("*"))):
                name = f"{place}/{path.relative_to(root).as_posix()}"
                files.write(target / name, path.read_bytes())
                checksums[name] = files.sha256(path)
            manifest = {"format": FORMAT, "notes": notes, "sha256": checksums}
            files.write_json(target / _MANIFEST, manifest)


def _remove(folder: epath.Path) -> None:
    """A manifest goes first, so that what a kill leaves is not taken for damage."""
    if folder.exists():
        (folder / _MANIFEST).unlink(missing_ok=True)
    if folder.exists():  # In a bucket, a folder goes with its last file.
        folder.rmtree()


def discard(folder: epath.Path) -> None:
    """Remove the checkpoints of a stage that has to start afresh."""
    files.write(folder / _DISCARDED, "An earlier stage trained further, so this one restarts.\n")
    for step in _steps(folder):
        _remove(folder / str(step))


def are_lost(folder: epath.Path) -> bool:
    """Whether a folder has no checkpoint, although `discard` has not emptied it."""
    has_any = any((folder / str(step) / _MANIFEST).exists() for step in _steps(folder))
    return not has_any and not (folder / _DISCARDED).exists()


def _are_equal(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name]) for name in first
    )


def latest(folder: epath.Path) -> int | None:
    """Return the step of the newest checkpoint that is whole and undamaged, or None."""
    damaged = False
    for step in reversed(_steps(folder)):
        source = folder / str(step)
        if not (source / _MANIFEST).exists():
            log.warning("warning: checkpoint %s was never finished; ignoring it", source)
            continue
        if _intact_manifest(source):
            return step
        log.warning("warning: checkpoint %s is damaged; falling back to the one before", source)
        damaged = True
    if damaged:
        raise UserError(
            f"{folder}: every checkpoint is damaged; move the folder away to start afresh"
        )
    return None


def _intact_manifest(source: epath.Path) -> dict[str, Any] | None:
    """Return a checkpoint's manifest, or None if it or one of its files is missing or wrong.

    A file that cannot be read just now, for want of access or of a connection, is no damage.
    Its error is raised, since to fall back would be to delete good work.
    """
    try:
        manifest = _parse_manifest((source / _MANIFEST).read_bytes(), source)
        if manifest and all(files.sha256(source / n) == s for n, s in manifest["sha256"].items()):
            return manifest
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        pass
    return None


def _parse_manifest(content: bytes, source: epath.Path) -> dict[str, Any] | None:
    """Return None for what is no manifest, and refuse that of a newer format."""
    try:
        manifest = json.loads(content)
    except ValueError:
        return None
    match manifest:
        case {"format": int(version)}:
            check_format(version, FORMAT, source)
    match manifest:
        case {"format": int(), "notes": dict(), "sha256": dict(checksums)} if checksums:
            return manifest
    return None


def _place(manifest: dict[str, Any]) -> str:
    """Where the files of a manifest are, within its folder."""
    return _SPARE if min(manifest["sha256"]).startswith(f"{_SPARE}/") else _STATE


def _read_leaves(source: epath.Path, manifest: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in manifest["sha256"]:
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise UserError(f"{source}: its manifest names a file outside it")
            files.copy(source / name, epath.Path(scratch, name))
        return _checkpointer().restore(Path(scratch, _place(manifest)))


def restore(folder: epath.Path, step: int, like: PyTree) -> tuple[PyTree, dict[str, Any]]:
    """A checkpoint as NumPy arrays, so that any number of devices can take it up."""
    source = folder / str(step)
    manifest = files.read_json(source / _MANIFEST)
    stored, wanted = _read_leaves(source, manifest), _named_leaves(like)
    shapes = [{name: np.shape(leaf) for name, leaf in tree.items()} for tree in (stored, wanted)]
    if shapes[0] != shapes[1]:
        name = min(set(shapes[0].items()) ^ set(shapes[1].items()))[0]
        raise UserError(f"{source}: it was made with another model or optimiser ({name} differs)")
    leaves = [np.asarray(stored[name]) for name in wanted]
    return jax.tree.unflatten(jax.tree.structure(like), leaves), manifest["notes"]
