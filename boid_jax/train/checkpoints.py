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
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host_{host}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _named_leaves(tree: PyTree) -> dict[str, Any]:
    """Return a tree's leaves by their dotted paths, which are their names in a checkpoint."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _steps(folder: epath.Path) -> list[int]:
    """Return the steps that have a subfolder here, finished or not, in ascending order."""
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdigit())


def _finished_steps(folder: epath.Path) -> list[int]:
    """Return the steps whose checkpoints have a manifest, in ascending order."""
    return [step for step in _steps(folder) if (folder / str(step) / _MANIFEST).exists()]


def save(folder: epath.Path, step: int, tree: PyTree, notes: dict[str, Any]) -> None:
    """Save a tree of NumPy arrays and some JSON `notes` as the checkpoint of a step.

    If the step has a checkpoint with other content, that is replaced, in such a way that a kill at
    any moment leaves the old or the new one whole. One earlier checkpoint is kept to fall back to.
    All others are removed, including unfinished ones and those of later steps.
    """
    target = folder / str(step)
    leaves = _named_leaves(tree)
    manifest = _intact_manifest(target)
    if manifest is None:
        _remove(target)
        _write(target, leaves, notes, subfolders=[_STATE])
    elif manifest["notes"] != notes or not _are_equal(_read_leaves(target, manifest), leaves):
        # The files that the manifest lists must never be overwritten. So the manifest has to list
        # a temporary copy, in `_SPARE`, while the usual subfolder, `_STATE`, is written again.
        lists_temporary_copy = _subfolder(manifest) == _SPARE  # if a run was killed at that point
        subfolders = [_STATE] if lists_temporary_copy else [_SPARE, _STATE]
        _write(target, leaves, notes, subfolders)
        (target / _SPARE).rmtree()

    finished = [other for other in _finished_steps(folder) if other <= step]
    kept = finished[-_KEEP:]
    for other in set(_steps(folder)) - set(kept):
        _remove(folder / str(other))


def _write(
    target: epath.Path, leaves: dict[str, Any], notes: dict[str, Any], subfolders: Sequence[str]
) -> None:
    """Save arrays with Orbax to a scratch folder, and copy that into each subfolder of `target`.

    After each copy, the manifest is rewritten with the notes and the checksums of that copy.
    """
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "state")
        try:
            _checkpointer().save(root, leaves)
        except ValueError as error:  # how TensorStore reports a failed write
            cause = str(error)[:_MAX_MESSAGE]
            raise UserError(
                f"cannot write a checkpoint in {scratch}; is the disk full? {cause}"
            ) from error
        for subfolder in subfolders:
            _remove(target / subfolder)
            checksums = {}
            for path in filter(Path.is_file, sorted(root.rglob("*"))):
                name = f"{subfolder}/{path.relative_to(root).as_posix()}"
                files.write(target / name, path.read_bytes())
                checksums[name] = files.sha256(path)
            manifest = {"format": FORMAT, "notes": notes, "sha256": checksums}
            files.write_json(target / _MANIFEST, manifest)


def _remove(folder: epath.Path) -> None:
    """Remove a checkpoint's folder.

    Its manifest goes first. If the process is killed midway, what is left then counts as an
    unfinished checkpoint, and not as a damaged one.
    """
    if folder.exists():
        (folder / _MANIFEST).unlink(missing_ok=True)
    if folder.exists():  # In cloud storage, a folder disappears with its last file.
        folder.rmtree()


def discard(folder: epath.Path) -> None:
    """Remove all of a folder's checkpoints, and leave a file that says this was on purpose."""
    files.write(folder / _DISCARDED, "An earlier stage trained further, so this one restarts.\n")
    for step in _steps(folder):
        _remove(folder / str(step))


def are_lost(folder: epath.Path) -> bool:
    """Whether a folder's checkpoints are missing. Those discarded on purpose do not count."""
    if _finished_steps(folder):
        return False
    were_discarded = (folder / _DISCARDED).exists()
    return not were_discarded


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

    Other errors, such as a denied permission or a lost connection, are raised. The checkpoint may
    then be sound, and treating it as damaged would get it deleted.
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
    """Return the manifest in some JSON, or None if it is malformed.

    A manifest of a newer format raises an error that names its folder, `source`.
    """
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


def _subfolder(manifest: dict[str, Any]) -> str:
    """Return which of a checkpoint's two subfolders holds all the files that its manifest lists."""
    first_file = min(manifest["sha256"].keys())
    return _SPARE if first_file.startswith(f"{_SPARE}/") else _STATE


def _read_leaves(source: epath.Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's arrays by name. Orbax reads them from a local copy."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in manifest["sha256"]:
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise UserError(f"{source}: its manifest names a file outside it")
            files.copy(source / name, epath.Path(scratch, name))
        return _checkpointer().restore(Path(scratch, _subfolder(manifest)))


def restore(folder: epath.Path, step: int, like: PyTree) -> tuple[PyTree, dict[str, Any]]:
    """Return a step's checkpoint: NumPy arrays in the structure of `like`, and the JSON notes.

    Raises:
        UserError: If the tree has other names or shapes than `like`.
    """
    source = folder / str(step)
    manifest = files.read_json(source / _MANIFEST)
    stored = _read_leaves(source, manifest)
    expected = _named_leaves(like)
    stored_shapes = {(name, np.shape(leaf)) for name, leaf in stored.items()}
    expected_shapes = {(name, np.shape(leaf)) for name, leaf in expected.items()}
    if differences := stored_shapes ^ expected_shapes:
        name, _ = min(differences)
        raise UserError(f"{source}: it was made with another model or optimiser ({name} differs)")
    leaves = [np.asarray(stored[name]) for name in expected]
    return jax.tree.unflatten(jax.tree.structure(like), leaves), manifest["notes"]
