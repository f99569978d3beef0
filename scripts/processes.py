"""Measures the time and the memory of a command, in a process of its own."""

import os
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    """What a process took, from its start to its end."""

    seconds: float
    peak_gb: float


def cost_of(command: list[str], checkout: Path, **options: Any) -> Cost:
    """Run a command in a checkout, and return its cost. `options` go to `subprocess.Popen`."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=checkout, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed in {checkout}")
    peak_kilobytes = usage.ru_maxrss
    return Cost(time.perf_counter() - start, peak_kilobytes / 1e6)
