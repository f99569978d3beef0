"""Several devices and several hosts. With one of each, these functions are trivial."""

import concurrent.futures
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree, UInt8

from boid_jax.errors import UserError, describe

T = TypeVar("T")
_HEARTBEAT_SECONDS = 30
_PIECE_BYTES = 1 << 26  # The most that one collective carries from a host.
_SIZE_BYTES = 8


def join(coordinator: str, count: int, index: int) -> None:
    """Join a run's other processes. With no `coordinator`, JAX detects the pod or Slurm job."""
    # That service would catch SIGTERM, and then wait for a question that we never ask it.
    jax.config.update("jax_enable_preemption_service", False)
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


def is_alone() -> bool:
    """Whether this is the only host."""
    return jax.process_count() == 1


def is_primary() -> bool:
    """Whether this is the first host, which alone writes files."""
    return jax.process_index() == 0


def _encode_size(size: int) -> UInt8[np.ndarray, " bytes"]:
    """As bytes, since JAX's integers have 32 bits, which 2 GiB would overflow."""
    return np.frombuffer(size.to_bytes(_SIZE_BYTES), np.uint8)


def _decode_size(encoded: UInt8[np.ndarray, " bytes"]) -> int:
    return int.from_bytes(encoded.tobytes())


def _pieces(data: bytes, size: int) -> Iterator[UInt8[np.ndarray, " bytes"]]:
    """Yield `size` bytes, padded in pieces to a power of two. Each new length is compiled."""
    length = min(_PIECE_BYTES, 1 << size.bit_length())
    for start in range(0, size, length):
        yield np.frombuffer(data[start : start + length].ljust(length, b"\0"), np.uint8)


def gather(value: T) -> list[T]:
    """Every host's value, on every host."""
    if is_alone():
        return [value]
    data = pickle.dumps(value)
    sizes = multihost_utils.process_allgather(_encode_size(len(data)))
    pieces = _pieces(data, max(map(_decode_size, sizes)))
    rows = np.concatenate([multihost_utils.process_allgather(piece) for piece in pieces], axis=1)
    return [pickle.loads(row.tobytes()) for row in rows]


def _broadcast(value: T) -> T:
    """The first host's value, on every host, in memory that does not grow with their number."""
    if is_alone():
        return value
    data = pickle.dumps(value)
    size = _decode_size(multihost_utils.broadcast_one_to_all(_encode_size(len(data))))
    received = bytearray()
    for piece in _pieces(data, size):
        received += multihost_utils.broadcast_one_to_all(piece).tobytes()
    return pickle.loads(received)


def _together(work: Callable[[], T]) -> T:
    """This host's result, once every host has finished. One host's failure is raised on all.

    The hosts keep in touch meanwhile, so that no collective times out however long it takes.
    """
    if is_alone():
        return work()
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
    problems = gather((describe(error) or repr(error)) if error else "")
    result = future.result()
    for host, problem in enumerate(problems):
        if problem:
            raise UserError(f"host {host} failed: {problem}")
    return result


def on_each(work: Callable[[], T]) -> list[T]:
    """Do some work on every host, and gather the results."""
    return gather(_together(work))


def on_primary(work: Callable[[], T]) -> T:
    """Do some work on the first host while the others wait, and give them all its result."""
    return _broadcast(_together(lambda: work() if is_primary() else None))  # type: ignore[return-value]


def local_rows(batch_size: int) -> range:
    """This host's share of a global batch."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def shard(batch: PyTree) -> PyTree:
    """Divide this host's batch among its devices, along a new first axis."""
    return jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), batch)


def replicate(tree: PyTree) -> PyTree:
    """Give each local device a copy, along a new first axis."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), "devices")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("devices"))
    copies = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], mesh.size, 0), tree)
    return jax.device_put(copies, sharding)


def first_replica(tree: PyTree) -> PyTree:
    """A NumPy copy, which stays as it is when the step reuses the buffers."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
