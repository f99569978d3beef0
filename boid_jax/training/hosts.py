"""Several devices and several hosts. With one of each, all of this does next to nothing."""

import concurrent.futures
import os
import pickle
import threading
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from boid_jax.errors import UserError

T = TypeVar("T")
_HEARTBEAT_SECONDS = 30


def join(coordinator: str, count: int, index: int) -> None:
    """Join a run's other processes. With no `coordinator`, JAX detects the pod or Slurm job."""
    if not coordinator:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        return
    loopback = coordinator.startswith(("127.", "localhost:"))
    if loopback:
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if loopback else None,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )


def is_primary() -> bool:
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every host's value, on every host."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    padded = np.pad(data, (0, (1 << int(sizes.max()).bit_length()) - len(data)))
    rows = multihost_utils.process_allgather(padded)
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def on_each(work: Callable[[], T]) -> list[T]:
    """Do some work on every host, and gather the results. One host's failure is raised on all.

    The hosts keep in touch meanwhile, so that no collective times out however long it takes.
    """
    if jax.process_count() == 1:
        return [work()]
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not all(gather(bool(concurrent.futures.wait([future], 0.2).done))):
        pass
    error = future.exception()
    reports = gather((str(error) or repr(error), None) if error else ("", future.result()))
    if error:
        raise error
    for host, (problem, _) in enumerate(reports):
        if problem:
            raise UserError(f"host {host} failed: {problem}")
    return [result for _, result in reports]  # type: ignore[misc]


def on_primary(work: Callable[[], T]) -> T:
    """Do some work on the first host while the others wait, and give them all its result."""
    return on_each(lambda: work() if is_primary() else None)[0]  # type: ignore[return-value]


def local_rows(batch_size: int) -> range:
    """This host's share of a global batch."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def shard(batch: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), batch)


def replicate(tree: PyTree) -> PyTree:
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), "devices")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("devices"))
    copies = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], mesh.size, 0), tree)
    return jax.device_put(copies, sharding)


def first_replica(tree: PyTree) -> PyTree:
    """A NumPy copy, which stays as it is when the step reuses the buffers."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
