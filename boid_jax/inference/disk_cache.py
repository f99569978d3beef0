"""JAX's persistent compilation cache, with a size limit and without damaged entries.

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
        tidy(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update(_THRESHOLD, 0)


def tidy(compiled: Path) -> None:
    """Delete old and damaged entries. Another process may at worst have to compile again."""
    with contextlib.suppress(OSError):
        entries = {path: path.stat() for path in compiled.glob("*-cache")}
        _trim(entries)
        with contextlib.suppress(ImportError):  # JAX may move its private decompressor.
            _drop_damaged(entries, compiled / "checked")


def _trim(entries: dict[Path, os.stat_result]) -> None:
    """Delete what has gone unused for longest, down to the limit."""
    excess = sum(status.st_size for status in entries.values()) - LIMIT
    for path in sorted(entries, key=lambda p: max(entries[p].st_atime, entries[p].st_mtime)):
        if excess <= 0:
            return
        path.unlink(missing_ok=True)
        excess -= entries[path].st_size


def _drop_damaged(entries: dict[Path, os.stat_result], stamp: Path) -> None:
    """Check each entry once: a kill or a full disk can truncate one, which JAX never rewrites."""
    from jax._src.compilation_cache import decompress_executable

    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    new = {path: s.st_mtime_ns for path, s in entries.items() if s.st_mtime_ns > checked}
    for path in new:
        try:
            decompress_executable(path.read_bytes())
        except Exception:  # Its type depends on which compressor is installed.
            path.unlink(missing_ok=True)
    if new:
        stamp.touch()
        os.utime(stamp, ns=(max(new.values()),) * 2)
