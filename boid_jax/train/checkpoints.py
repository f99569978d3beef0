"""A folder of checkpoints, written so that a kill at any moment loses none.

A checkpoint holds the latest state, the best weights and the early-stopping record.
Orbax writes to a local scratch folder. The files are then copied to the workdir, wherever that is,
and `manifest.json` with their checksums goes last: a checkpoint without one does not exist.

No file that a manifest names is ever written to. A step comes twice if a signal saved it ahead of
its validation. Its manifest then names a spare copy, while the usual place is filled anew.
"""

import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.store.saved import check_format

log = logging.getLogger(__name__)
FORMAT = 1
_KEEP = 2
_MAX_MESSAGE = 200  # characters of TensorStore's error
_MANIFEST = "manifest.json"
# The two places where a step's folder may hold the files of Orbax.
_STATE = "orbax/state"
_SPARE = "spare"
_DISCARDED = "discarded"  # a file which says that training is to start afresh


def _checkpointer() -> ocp.Checkpointer:
    """Return a checkpointer that involves no other host. Orbax's v1 API waits for them all."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(host, {host}, f"host_{host}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _named_leaves(tree: PyTree) -> dict[str, Any]:
    """Return a tree's leaves by their dotted paths, which are their names in a checkpoint."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _steps(folder: epath.Path) -> list[int]:
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdigit())


def _finished_steps(folder: epath.Path) -> list[int]:
    """Return the steps whose checkpoints have a manifest, in ascending order."""
    return [step for step in _steps(folder) if (folder / str(step) / _MANIFEST).exists()]


def save(folder: epath.Path, step: int, tree: PyTree, notes: dict[str, Any]) -> None:
    """Save a tree of NumPy arrays and some JSON, and keep one older checkpoint to fall back to.

    All other checkpoints are removed, those of later steps and unfinished ones too.

    A checkpoint that holds the same already is left alone. One that differs is replaced so that
    a kill at any moment leaves it, or the new one, whole.
    """
    target = folder / str(step)
    leaves = _named_leaves(tree)
    existing = _intact_manifest(target)
    if existing is None:
        _remove(target)
        _write(target, leaves, notes, places=[_STATE])
    elif existing["notes"] != notes or not _are_equal(_read_leaves(target, existing), leaves):
        # The usual place, `_STATE`, may be written to only while the manifest names the spare one.
        # A kill may have left the manifest so; if not, the spare place is filled first.
        places = [_STATE] if _place(existing) == _SPARE else [_SPARE, _STATE]
        _write(target, leaves, notes, places)
        (target / _SPARE).rmtree()

    finished = [other for other in _finished_steps(folder) if other <= step]
    for other in set(_steps(folder)) - set(finished[-_KEEP:]):
        _remove(folder / str(other))


def _write(
    target: epath.Path, leaves: dict[str, Any], notes: dict[str, Any], places: Sequence[str]
) -> None:
    """Fill each place within `target` in turn, and then make the manifest name it."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "state")
        try:
            _checkpointer().save(root, leaves)
        except ValueError as error:  # how TensorStore reports a failed write
            cause = str(error)[:_MAX_MESSAGE]
            raise UserError(
                f"cannot write a checkpoint in {scratch}; is the disk full? {cause}"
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
    """Remove a folder. Its manifest goes first, so that what a kill leaves is no damage."""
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
    return not _finished_steps(folder) and not (folder / _DISCARDED).exists()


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
        if manifest is None:
            return None
        checksums = manifest["sha256"].items()
        if all(files.sha256(source / name) == checksum for name, checksum in checksums):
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
    # The version is checked first and alone, since a newer format may have other keys.
    match manifest:
        case {"format": int(version)}:
            check_format(version, FORMAT, source)
    match manifest:
        case {"format": int(), "notes": dict(), "sha256": dict(checksums)} if checksums:
            return manifest
    return None


def _place(manifest: dict[str, Any]) -> str:
    """Return where the files that a manifest names are, within its folder."""
    # They are all in one place, so any one name tells.
    return _SPARE if min(manifest["sha256"]).startswith(f"{_SPARE}/") else _STATE


def _read_leaves(source: epath.Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's arrays by name. Orbax reads them from a local copy."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in manifest["sha256"]:
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise UserError(f"{source}: its manifest names a file outside it")
            files.copy(source / name, epath.Path(scratch, name))
        return _checkpointer().restore(Path(scratch, _place(manifest)))


def restore(folder: epath.Path, step: int, like: PyTree) -> tuple[PyTree, dict[str, Any]]:
    """Return a checkpoint's tree and its notes. Any number of devices can take up its arrays.

    Raises:
        UserError: If the tree has other names or shapes than `like`.
    """
    source = folder / str(step)
    manifest = files.read_json(source / _MANIFEST)
    stored = _read_leaves(source, manifest)
    wanted = _named_leaves(like)
    stored_shapes = {(name, np.shape(leaf)) for name, leaf in stored.items()}
    wanted_shapes = {(name, np.shape(leaf)) for name, leaf in wanted.items()}
    if differences := stored_shapes ^ wanted_shapes:
        name, _ = min(differences)
        raise UserError(f"{source}: it was made with another model or optimiser ({name} differs)")
    leaves = [np.asarray(stored[name]) for name in wanted]
    return jax.tree.unflatten(jax.tree.structure(like), leaves), manifest["notes"]
