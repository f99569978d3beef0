"""Clocks and gauges."""

import contextlib
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from boid_jax.models.backbones import integers
from boid_jax.runtime.memory import release_freed_memory

PAUSE_SECONDS = 0.2  # after which a library's threads have stopped spinning
_STATUS, _RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def after_a_pause(function: Callable[[], Any]) -> float:
    """Return a function's seconds, once the threads of the library timed before have gone idle."""
    time.sleep(PAUSE_SECONDS)
    return seconds(function)


def spread(name: str, samples: Sequence[float]) -> dict[str, Any]:
    """The median under `name`, and the quartiles beside it."""
    low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
    return {name: median, f"{name}_quartiles": [low, high]}


@contextlib.contextmanager
def peak_memory(row: dict[str, Any]) -> Iterator[None]:
    """Record how far memory rose on the row's device, in MB; None where the system cannot tell."""
    if row["device"] != "cpu":
        # The peak is the process's, and is never reset. It is this block's only if it moved.
        start = jax.local_devices()[0].memory_stats()
        yield
        peak = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
        moved = peak > start["peak_bytes_in_use"]
        row["peak_memory_mb"] = (peak - start["bytes_in_use"]) / 2**20 if moved else None
        return

    def read(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0]) / 1024

    before = None
    release_freed_memory()
    with contextlib.suppress(OSError):
        if platform.system() == "Linux":
            _RESET.write_text("5")
            before = read("VmRSS")
    yield
    row["peak_memory_mb"] = None if before is None else max(0.0, read("VmHWM") - before)


def device_of(implementation: str) -> str:
    """Name what an implementation runs on. torch may have no GPU when JAX has one, and no TPU."""
    if implementation.startswith("torch"):
        from boid_jax.benchmark import pytorch

        return pytorch.DEVICE_NAME
    return jax.local_devices()[0].device_kind


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """On an accelerator JAX rounds float32 products and PyTorch does not. Ours must not either."""
    before = jax.config.values["jax_default_matmul_precision"]
    jax.config.update("jax_default_matmul_precision", "highest")  # on every thread
    try:
        yield
    finally:
        jax.config.update("jax_default_matmul_precision", before)


def matmul_gflops(dtype: str = "float32") -> float:
    """The best rate of a large matrix product, whose inputs have this type."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    x = y = jax.random.normal(jax.random.key(0), (size, size)).astype(dtype)
    product = jax.jit(lambda a, b: jax.numpy.matmul(a, b, preferred_element_type="float32"))
    if dtype == "int8":
        x, product = x.astype("uint8"), jax.jit(integers.dot.bind)
    return 2 * size**3 / min(seconds(product, x, y) for _ in range(30)) / 1e9


def processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor()
