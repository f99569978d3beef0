"""Paths, local or `gs://`: where we may write, and writes that a kill cannot leave half done."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
from etils import epath

from boid_jax.errors import UserError

AnyPath = str | os.PathLike[str]
_NO_SUCH_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_IDENTIFYING_KEYS = {
    "config.json": "data_summary",
    "model.json": "calibration",
    "benchmark.json": "processor",
}
"""A key that tells our file of each name from another program's."""
_HARMLESS = re.compile(
    r"\..*"  # a hidden file
    r"|\w+\.json\.partial|.*\.[0-9a-f]{16}\.new(\.partial)?"  # left by a first save that was killed
)
_FINGERPRINT_DIGITS = 16
_BLOCK_SIZE = 2**20  # bytes
_SIZES = ".sizes.json"
"""In a folder of the cache, the size that each file had when it was built."""
_INNER_WORKDIRS = re.compile(r"teacher|tune|pretrain|eval-\d+")
"""The workdirs that a workdir may hold before it has a config.json."""


def resolve(path: AnyPath) -> epath.Path:
    """Return a path to a file or into a bucket. "~" is expanded in a local path."""
    text = os.fspath(path)
    return epath.Path(os.path.expanduser(text) if is_local(text) else text)


def is_local(path: AnyPath) -> bool:
    """Whether a path is on this machine, and not in a bucket."""
    return "://" not in os.fspath(path)


def children(folder: epath.Path) -> list[epath.Path]:
    """Return the files and folders in a folder, sorted.

    A bucket may also list a placeholder for the folder itself, which is left out. It appears under
    the folder's own path, or as a child that has the folder's name and does not exist.
    """

    def is_placeholder(path: epath.Path) -> bool:
        return path == folder or (path.name == folder.name and not path.exists())

    return [path for path in sorted(set(folder.iterdir())) if not is_placeholder(path)]


def check_folder(folder: epath.Path, kind: Literal["model", "workdir"], own: str = "") -> None:
    """Refuse to write into a folder, unless it is new, empty, or ours and of this kind.

    A folder is ours if we wrote its model.json or config.json. Before that file is written, the
    folder may hold hidden files and the remains of a killed save, and a workdir may also hold its
    tokens, a benchmark and inner workdirs. `own` is the name of one more file or folder to allow.
    """
    if kind == "model" and _belongs_to_a_run(folder):
        raise UserError(
            f"{folder} belongs to a run, whose config.json describes another model; choose a new "
            "or an empty folder"
        )
    main_file = "model.json" if kind == "model" else "config.json"
    if not folder.exists() or _is_ours(folder / main_file):
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file; choose a new or an empty folder")
    for path in children(folder):
        if _HARMLESS.fullmatch(path.name) or path.name == own:
            continue
        if kind == "workdir":
            if path.name == "tokens" or _is_our_benchmark(path):
                continue
            if _INNER_WORKDIRS.fullmatch(path.name):
                check_folder(path, kind)
                continue
        raise UserError(
            f"{folder} holds {path.name}, and is no {kind} of boid_jax; choose a new or an "
            "empty folder"
        )


def _belongs_to_a_run(folder: epath.Path) -> bool:
    """Whether a folder is a run's workdir, or the model inside a workdir."""
    if _is_ours(folder / "config.json"):
        return True
    return folder.name == "model" and _is_ours(folder.parent / "config.json")


def _is_our_benchmark(path: epath.Path) -> bool:
    """Whether a file is our benchmark.json, or a report beside it such as benchmark.png."""
    return path.stem == "benchmark" and _is_ours(path.parent / "benchmark.json")


def _is_ours(path: epath.Path) -> bool:
    """Whether a file such as config.json exists, and has a key that only boid_jax writes there."""
    # Broken JSON raises `UserError`, and JSON that is only a number or null raises `TypeError`.
    with contextlib.suppress(*_NO_SUCH_FILE, TypeError, UserError):
        return path.exists() and _IDENTIFYING_KEYS[path.name] in read_json(path)
    return False


def cache_dir() -> Path:
    """Where prepared data and compiled programs are kept."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("BOID_JAX_CACHE") or Path(home, "boid_jax")).absolute()


def write(path: epath.Path, content: str | bytes) -> None:
    """Replace a file in one step. A write to a bucket is always a single step."""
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
    """Replace a file by indented JSON, in one step."""
    write(path, json.dumps(value, indent=2) + "\n")


def read_json(path: epath.Path | Path) -> Any:
    """Parse a JSON file, and name the file if the JSON is broken."""
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise UserError(f"{path}: broken JSON ({error})") from error


def copy(source: epath.Path, target: epath.Path) -> None:
    """Copy a file, also to or from a bucket, and make the target's folder if need be."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


def sha256(path: AnyPath) -> str:
    """Return a file's digest, in hex.

    `hashlib.file_digest` needs `readinto`, which a file in a bucket lacks if TensorFlow is
    installed, since epath then opens the file with TensorFlow.
    """
    digest = hashlib.sha256()
    with epath.Path(path).open("rb") as file:
        while block := file.read(_BLOCK_SIZE):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(value: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_FINGERPRINT_DIGITS]


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path | None]:
    """Yield an empty folder that becomes `folder` on success, or None if `folder` is built already.

    A folder in which a file has since been cut short or removed is built again. An intact folder
    is only read, so the cache may be on a read-only disk.
    """
    if _is_intact(folder):
        yield None
        return
    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(f"{folder}.lock"))
        except OSError as error:
            raise UserError(
                f"{folder.parent}: cannot write to the cache ({error.strerror}); set "
                "BOID_JAX_CACHE to a folder that you may write to"
            ) from error
        if _is_intact(folder):  # Another process built it while this one waited.
            yield None
            return
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        yield partial
        _record_sizes(partial)
        if folder.exists():
            shutil.rmtree(folder)
        partial.rename(folder)


def _record_sizes(folder: Path) -> None:
    """Write the size of each file in a folder to a hidden file there, to detect later damage."""
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    sizes.pop(_SIZES, None)  # A folder that was copied from another has the hidden file already.
    (folder / _SIZES).write_text(json.dumps(sizes))


def _is_intact(folder: Path) -> bool:
    """Whether a folder was built, and each of its files still has the recorded size."""
    try:
        sizes = json.loads((folder / _SIZES).read_text())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
