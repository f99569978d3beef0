"""Tunes the C allocator for training on a CPU."""

import ctypes
import os
import platform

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
