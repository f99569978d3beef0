"""Paths, local or `gs://`, and writes that a kill cannot leave half done."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from boid_jax.errors import UserError

AnyPath = str | os.PathLike[str]


def resolve(path: AnyPath) -> epath.Path:
    text = os.fspath(path)
    return epath.Path(os.path.expanduser(text) if is_local(text) else text)


def is_local(path: AnyPath) -> bool:
    return "://" not in os.fspath(path)


def children(folder: epath.Path) -> list[epath.Path]:
    """What a folder holds, sorted. In a bucket, the folder's own placeholder is listed as well."""
    listed = sorted(set(folder.iterdir()) - {folder})
    return [path for path in listed if path.name != folder.name or path.exists()]


def cache_dir() -> Path:
    """Where prepared data and compiled programs are kept."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("BOID_JAX_CACHE") or Path(home, "boid_jax")).absolute()


def write(path: epath.Path, content: str | bytes) -> None:
    """Replace a file in one step. An object store does that by itself."""
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_local(path):
        path.write_bytes(data)
        return
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
    partial.replace(path)


def write_json(path: epath.Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def read_json(path: epath.Path | Path) -> Any:
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise UserError(f"{path}: broken JSON ({error})") from error


def copy(source: epath.Path, target: epath.Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


def sha256(path: AnyPath) -> str:
    digest = hashlib.sha256()
    with epath.Path(path).open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path | None]:
    """An empty folder that becomes `folder` on success, or None if that exists already."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if folder.exists():
            yield None
            return
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            yield partial
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
