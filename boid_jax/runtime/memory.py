"""This process's memory on Linux: how much more it may take, and when it gives some back."""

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

_MAX_CORES_FOR_ONE_ARENA = 8
_LARGEST_C_INT = 2**31 - 1
# glibc's numbers for the options of `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


class _CgroupFiles(NamedTuple):
    """Where one version of cgroups keeps a group's figures.

    Attributes:
        mount: Its folder within `_MOUNTS`.
        limit: The file that holds the limit in bytes.
        held: The key in memory.stat for the bytes that cannot be reclaimed, as a cache can.
    """

    mount: str
    limit: str
    held: str


_VERSION_1 = _CgroupFiles("memory", "memory.limit_in_bytes", "total_rss")
_VERSION_2 = _CgroupFiles("", "memory.max", "anon")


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


def _own_groups() -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folders of this process's groups and their ancestors. A container hides some."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    # A line is "ID:CONTROLLERS:PATH". Version 1 names its controllers, and version 2 names none.
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = _VERSION_1 if controllers else _VERSION_2
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            yield _MOUNTS / layout.mount / each, layout


def _held_bytes(folder: Path, layout: _CgroupFiles) -> int:
    """Return the bytes that a group's processes hold, or if those are hidden, this process's."""
    try:
        figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return int(figures[layout.held])
    except (OSError, KeyError):
        return psutil.Process().memory_info().rss


def keep_freed_memory() -> None:
    """Stop glibc from giving each step's buffers back to the kernel, only to fault them in again.

    The setting holds for the whole process and must precede JAX's threads, so only the entry point
    makes it. All threads then share one arena and its lock, so a large machine goes without.
    """
    if platform.libc_ver()[0] != "glibc" or len(os.sched_getaffinity(0)) > _MAX_CORES_FOR_ONE_ARENA:
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_ARENA_MAX, 1)
    glibc.mallopt(_M_MMAP_MAX, 0)  # Large buffers come from the heap too.
    glibc.mallopt(_M_TRIM_THRESHOLD, _LARGEST_C_INT)  # The heap does not shrink.


def release_freed_memory() -> None:
    """Give free pages back, between stages whose buffers would not fit the same gaps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
