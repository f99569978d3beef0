"""How much more memory this process may take, before Linux kills it."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNTS = Path("/sys/fs/cgroup")


class _Layout(NamedTuple):
    """Where one version of cgroups keeps a group's figures.

    Attributes:
        mount: Its folder within `_MOUNTS`.
        limit: The file that holds the limit in bytes.
        held: The key in memory.stat for the bytes that cannot be reclaimed, as a cache can.
    """

    mount: str
    limit: str
    held: str


_VERSION_1 = _Layout("memory", "memory.limit_in_bytes", "total_rss")
_VERSION_2 = _Layout("", "memory.max", "anon")


def available_bytes() -> int:
    """Return the least of the machine's free memory, and of what each of our cgroups has left.

    Containers, Slurm and systemd all set their limits on a cgroup, which may be above our own.
    """
    room = [psutil.virtual_memory().available]
    for folder, layout in _own_groups():
        with contextlib.suppress(OSError, ValueError):  # It has no limit, or one of "max".
            limit = int((folder / layout.limit).read_text())
            room.append(max(0, limit - _held_bytes(folder, layout)))
    return min(room)


def _own_groups() -> Iterator[tuple[Path, _Layout]]:
    """Yield the folders of this process's groups and their ancestors. A container hides some."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _VERSION_1 if controllers else _VERSION_2
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            yield _MOUNTS / layout.mount / each, layout


def _held_bytes(folder: Path, layout: _Layout) -> int:
    """What all of a group's processes hold, or else what this one does."""
    try:
        figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return int(figures[layout.held])
    except (OSError, KeyError):
        return psutil.Process().memory_info().rss


_MAX_CORES = 8
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # glibc's numbers for its options


def keep_freed_memory() -> None:
    """Stop glibc from giving each step's buffers back to the kernel, only to fault them in again.

    It holds for the whole process and must precede JAX's threads, so only the entry point calls it.
    It takes a single arena, whose lock all threads share, so a machine of many cores goes without.
    """
    if platform.libc_ver()[0] == "glibc" and len(os.sched_getaffinity(0)) <= _MAX_CORES:
        for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Give free pages back, between stages whose buffers would not fit the same gaps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
