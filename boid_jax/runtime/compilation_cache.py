"""JAX's persistent compilation cache, with a size limit.

JAX's own limit rescans the folder at every write, and trips over entries written without it.
"""

import contextlib
import os
from pathlib import Path

import jax

from boid_jax import files

LIMIT = 1 << 30  # bytes
_THRESHOLD, _JAX_THRESHOLD = "jax_persistent_cache_min_compile_time_secs", 1.0


def use_compilation_cache() -> None:
    """Turn the cache on, unless the caller has set the cache's folder or threshold."""
    values = jax.config.values
    if values["jax_compilation_cache_dir"] or values[_THRESHOLD] != _JAX_THRESHOLD:
        return
    folder = files.cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update(_THRESHOLD, 0)


def trim(compiled: Path) -> None:
    """Delete what has gone unused for longest. Another process may have to compile it again."""
    with contextlib.suppress(OSError):
        entries = {path: path.stat() for path in compiled.glob("*-cache")}
        excess = sum(status.st_size for status in entries.values()) - LIMIT
        for path in sorted(entries, key=lambda p: max(entries[p].st_atime, entries[p].st_mtime)):
            if excess <= 0:
                return
            path.unlink(missing_ok=True)
            excess -= entries[path].st_size
