"""Linux limits a process's memory mappings, and past the limit XLA crashes.

A search program for the CPU holds about a thousand mappings, and the usual limit is 65,530.
"""

from pathlib import Path

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def are_scarce(needed: int = 10_000) -> bool:
    try:
        return _MAPPINGS.read_bytes().count(b"\n") + needed > int(_LIMIT.read_bytes())
    except OSError:
        return False
