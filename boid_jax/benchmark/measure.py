"""Measures time, memory and the machine's best rate."""

import contextlib
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from boid_jax.models.backbones import integers
from boid_jax.runtime import backend
from boid_jax.runtime.memory import release_freed_memory

Row = dict[str, Any]
"""One measurement, as benchmark.json stores it."""
Name = TypeVar("Name")

PAUSE_SECONDS = 0.2  # after which a library's threads have stopped spinning
_BYTES_IN_MB = 2**20
_CPU_MATRIX_SIZE = 1024
_ACCELERATOR_MATRIX_SIZE = 8192
_MATRIX_TRIALS = 30


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Return how long a call takes, until the JAX arrays that it returns are ready."""
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def seconds_after_a_pause(function: Callable[[], Any]) -> float:
    """Wait briefly, and then return how long a call takes.

    The wait lets the threads of whichever library ran last go idle, so they do not slow this call.
    """
    time.sleep(PAUSE_SECONDS)
    return seconds(function)


def seconds_in_turns(
    functions: Mapping[Name, Callable[[], Any]], rounds: int
) -> dict[Name, list[float]]:
    """Return each function's times in seconds, by its name, from one call in each round.

    The functions take turns, so that a drift in the machine's speed affects them all alike.
    """
    times: dict[Name, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            times[name].append(seconds_after_a_pause(function))
    return times


def spread(name: str, samples: Sequence[float]) -> Row:
    """Return the samples' median under the key `name`, and their quartiles beside it."""
    low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
    return {name: median, f"{name}_quartiles": [low, high]}


@contextlib.contextmanager
def peak_memory(row: Row) -> Iterator[None]:
    """Set `row["peak_memory_mb"]` to how far memory rises on `row["device"]` within the `with`.

    The value is None where the system cannot tell.
    """
    if row["device"] == "cpu":
        release_freed_memory()
        is_measurable = _reset_resident_peak()
        before = _resident_mb("VmRSS") if is_measurable else 0.0
        yield
        rise = max(0.0, _resident_mb("VmHWM") - before) if is_measurable else None
    else:
        device = jax.local_devices()[0]
        start = device.memory_stats()
        yield
        peak = device.memory_stats()["peak_bytes_in_use"]
        # An accelerator's peak cannot be reset. Unless it rose, it tells only of earlier work.
        is_new_peak = peak > start["peak_bytes_in_use"]
        rise = (peak - start["bytes_in_use"]) / _BYTES_IN_MB if is_new_peak else None
    row["peak_memory_mb"] = rise


def _reset_resident_peak() -> bool:
    """Make Linux forget this process's peak memory. Return whether the system allowed that."""
    if platform.system() != "Linux":
        return False
    try:
        Path("/proc/self/clear_refs").write_text("5")  # the code that resets the peak
    except OSError:
        return False
    return True


def _resident_mb(field: str) -> float:
    """Return this process's memory on Linux: "VmRSS" for the present, or "VmHWM" for the peak."""
    status = Path("/proc/self/status").read_text()
    kilobytes = re.findall(rf"{field}:\s*(\d+)", status)[0]
    return int(kilobytes) / 1024


def is_torch(implementation: str) -> bool:
    """Return whether an implementation's name is that of a PyTorch baseline."""
    return implementation.startswith("torch")


def device_of(implementation: str) -> str:
    """Name the device that an implementation runs on. PyTorch may lack JAX's GPU or TPU."""
    if is_torch(implementation):
        from boid_jax.benchmark import pytorch_pointers

        return pytorch_pointers.DEVICE_NAME
    return jax.local_devices()[0].device_kind


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Stop JAX from rounding float32 products on an accelerator, since PyTorch does not."""
    before = jax.config.values["jax_default_matmul_precision"]
    jax.config.update("jax_default_matmul_precision", "highest")  # on every thread
    try:
        yield
    finally:
        jax.config.update("jax_default_matmul_precision", before)


def matmul_gflops(dtype: str = "float32") -> float:
    """Return the device's best rate, in GFLOP/s, on a product of large matrices of one type."""
    size = _ACCELERATOR_MATRIX_SIZE if backend.current().is_accelerator else _CPU_MATRIX_SIZE
    right = jax.random.normal(jax.random.key(0), (size, size)).astype(dtype)
    if dtype == "int8":
        # `integers.dot` is the quantised encoders' product, of unsigned bytes by signed ones.
        left = right.astype("uint8")
        product = jax.jit(integers.dot.bind)
    else:
        left = right
        product = jax.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"))
    fastest = min(seconds(product, left, right) for _ in range(_MATRIX_TRIALS))
    return 2 * size**3 / fastest / 1e9  # Each term takes a multiplication and an addition.


def processor() -> str:
    """Return the name of this machine's CPU."""
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor()
