"""The one thread pool of inference. XLA releases the GIL while it compiles or runs."""

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax

Item = TypeVar("Item")
Output = TypeVar("Output")
_THREAD_NAME = "boid_jax_worker"
_MAX_CPU_THREADS = 4


@functools.cache
def _executor() -> concurrent.futures.Executor:
    count = max(min(os.cpu_count() or 1, _MAX_CPU_THREADS), jax.local_device_count())
    return concurrent.futures.ThreadPoolExecutor(count, _THREAD_NAME)


def parallel_map(function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Apply a function to each item, on several threads and on the caller's default device.

    A call from within the pool runs in sequence, so only the outermost loop with several items is
    parallel: over paragraphs if there are many, and else over one paragraph's pairs.
    """
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return list(map(function, items))
    device = jax.config.values["jax_default_device"]  # Another thread does not inherit it.

    def on_device(item: Item) -> Output:
        with jax.default_device(device):
            return function(item)

    return list(_executor().map(on_device, items))
