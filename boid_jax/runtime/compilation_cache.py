"""JAX's persistent compilation cache, with a size limit.

JAX's own limit, `jax_compilation_cache_max_size`, reads the whole folder at every write. It also
stops writing for good once the folder has an entry that was written without the limit.
"""

import contextlib
import os
from pathlib import Path

import jax

from boid_jax import files

LIMIT = 1 << 30  # bytes
_MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_DEFAULT_MIN_SECONDS = 1.0  # JAX's


def use_compilation_cache() -> None:
    """Have JAX keep every compiled program on disk, unless the user has set that cache up.

    If our folder cannot be written, the cache stays off.
    """
    values = jax.config.values
    user_set_folder = bool(values["jax_compilation_cache_dir"])
    # JAX keeps only the programs that took at least this many seconds to compile.
    user_set_threshold = values[_MIN_SECONDS] != _DEFAULT_MIN_SECONDS
    if user_set_folder or user_set_threshold:
        return
    folder = files.cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update(_MIN_SECONDS, 0)


def trim(compiled: Path) -> None:
    """Delete the programs that have gone unused for longest, until the folder is within `LIMIT`."""
    with contextlib.suppress(OSError):
        entries = {path: path.stat() for path in compiled.glob("*-cache")}
        excess = sum(status.st_size for status in entries.values()) - LIMIT
        last_use = {path: max(status.st_atime, status.st_mtime) for path, status in entries.items()}
        for path in sorted(entries, key=last_use.__getitem__):
            if excess <= 0:
                return
            path.unlink(missing_ok=True)
            excess -= entries[path].st_size
