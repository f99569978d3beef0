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
    """Return how many more bytes of memory this process may take.

    That is the machine's free memory, or less if a cgroup has less left under its limit.
    Containers, Slurm and systemd set such limits, on the process's own cgroup or on an ancestor.
    """
    room = [psutil.virtual_memory().available]
    for folder, layout in _own_groups():
        # A group without a limit either lacks the file, or has the word "max" in it.
        with contextlib.suppress(OSError, ValueError):
            limit = int((folder / layout.limit).read_text())
            room.append(max(0, limit - _held_bytes(folder, layout)))
    return min(room)


def _own_groups() -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folder and the file names of each cgroup that may limit this process's memory.

    These are its own groups and their ancestors. In a container, some of the folders do not exist.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    # A line is "ID:CONTROLLERS:PATH". Version 1 names its controllers, and version 2 names none.
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            layout = _VERSION_2
        elif "memory" in controllers.split(","):
            layout = _VERSION_1
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            yield _MOUNTS / layout.mount / each, layout


def _held_bytes(folder: Path, layout: _CgroupFiles) -> int:
    """Return the bytes that a cgroup's processes use, apart from caches that can be reclaimed.

    If the group's statistics cannot be read, return this process's own use instead.
    """
    try:
        figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return int(figures[layout.held])
    except (OSError, KeyError):
        return psutil.Process().memory_info().rss


def keep_freed_memory() -> None:
    """Stop glibc from giving each step's buffers back to the kernel, only to fault them in again.

    This affects the whole process, so call it only from the entry point, before JAX starts its
    threads. It makes all threads share one malloc arena and its lock. On a machine with many cores
    they would queue for that lock, so there this function does nothing.
    """
    if platform.libc_ver()[0] != "glibc" or len(os.sched_getaffinity(0)) > _MAX_CORES_FOR_ONE_ARENA:
        return
    glibc = ctypes.CDLL(None)
    glibc.mallopt(_M_ARENA_MAX, 1)
    glibc.mallopt(_M_MMAP_MAX, 0)  # Large buffers come from the heap too.
    glibc.mallopt(_M_TRIM_THRESHOLD, _LARGEST_C_INT)  # The heap does not shrink.


def release_freed_memory() -> None:
    """Have glibc return the heap's free pages to the kernel.

    Call it between phases, such as training and validation, whose buffers differ in size and so
    cannot reuse each other's freed memory.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
