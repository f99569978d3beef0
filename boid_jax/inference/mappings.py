"""Keeps a long-lived process under Linux's limit on memory mappings, past which XLA crashes.

A search program for the CPU holds about a thousand mappings, and the usual limit is 65,530.
"""

import contextlib
import gc
from pathlib import Path

import jax

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def make_room(needed: int = 10_000) -> None:
    """If fewer mappings than `needed` are left, drop JAX's programs. The disk's cache has them."""
    with contextlib.suppress(OSError):
        if _MAPPINGS.read_bytes().count(b"\n") + needed > int(_LIMIT.read_text()):
            jax.clear_caches()
            gc.collect()
