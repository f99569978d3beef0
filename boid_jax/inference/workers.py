"""Threads that keep a CPU's cores busy. XLA lets go of Python while it compiles or runs."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

Item = TypeVar("Item")
Found = TypeVar("Found")


@functools.cache
def _pool(device: object, level: str) -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 4), f"boid_jax_{level}")


def start(function: Callable[[], Found], level: str) -> concurrent.futures.Future[Found]:
    """Each device and `level` has threads of its own, so a job may wait for another level's."""
    return _pool(_device(), level).submit(_on, _device(), function)


def each(function: Callable[[Item], Found], items: Sequence[Item], level: str) -> Iterator[Found]:
    """`map`, on the threads of `start`."""
    if len(items) == 1:
        return map(function, items)
    return _pool(_device(), level).map(functools.partial(_on, _device(), function), items)


def _device() -> jax.Device | None:
    return jax.config.values["jax_default_device"]


def _on(device: jax.Device | None, function: Callable[..., Found], *arguments: object) -> Found:
    """A thread does not inherit the default device."""
    with jax.default_device(device):
        return function(*arguments)


def in_batches(program: Callable[[PyTree], PyTree], inputs: PyTree, batch_size: int) -> PyTree:
    """Run a program over the leading axis of NumPy arrays, `batch_size` rows at a time."""
    leaves, structure = jax.tree.flatten(inputs)
    count = len(leaves[0])

    def run(start: int) -> PyTree:
        rows: slice | np.ndarray = slice(start, start + batch_size)
        if start + batch_size > count:
            rows = np.minimum(np.arange(start, start + batch_size), count - 1)
        found = program(jax.tree.unflatten(structure, [x[rows] for x in leaves]))
        return jax.tree.map(np.asarray, found)

    outputs = each(run, range(0, count, batch_size), "batches")
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
