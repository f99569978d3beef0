"""Several devices and several hosts. With one of each, these functions are trivial."""

import concurrent.futures
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from flax import jax_utils
from flax.training import common_utils
from jax.experimental import multihost_utils
from jaxtyping import PyTree, UInt8

from boid_jax.errors import UserError, describe

T = TypeVar("T")
_HEARTBEAT_SECONDS = 30
_PIECE_BYTES = 1 << 26  # The most that one collective carries from a host.
_SIZE_BYTES = 8
_POLL_SECONDS = 0.2


def join(coordinator: str, count: int, index: int) -> None:
    """Connect this process, number `index` of `count`, to the others of a distributed run.

    `coordinator` is the first process's address. If it is "", JAX detects the TPU pod or Slurm job.
    """
    # JAX's preemption service would swallow SIGTERM, and report it only to code that polls for it.
    jax.config.update("jax_enable_preemption_service", False)
    if not coordinator:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        return
    loopback = coordinator.startswith(("127.", "localhost:"))
    if loopback:  # All processes are on this machine, so JAX need not ask a TPU's metadata server.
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
    """Return a size as an array of bytes, since from 2 GiB on it overflows JAX's int32."""
    return np.frombuffer(size.to_bytes(_SIZE_BYTES), np.uint8)


def _decode_size(encoded: UInt8[np.ndarray, " bytes"]) -> int:
    return int.from_bytes(encoded.tobytes())


def _pieces(data: bytes, size: int) -> Iterator[UInt8[np.ndarray, " bytes"]]:
    """Yield `data`, padded with zeros to at least `size` bytes, in pieces of equal length.

    That length is a power of two, since JAX compiles a transfer between hosts for each new length.
    """
    power_of_two_above = 1 << size.bit_length()
    length = min(_PIECE_BYTES, power_of_two_above)
    for start in range(0, size, length):
        piece = data[start : start + length].ljust(length, b"\0")
        yield np.frombuffer(piece, np.uint8)


def gather(value: T) -> list[T]:
    """Return every host's value, on every host."""
    if is_alone():
        return [value]
    data = pickle.dumps(value)
    sizes = multihost_utils.process_allgather(_encode_size(len(data)))
    largest_size = max(map(_decode_size, sizes))
    pieces = _pieces(data, largest_size)  # All hosts must send arrays of the same shapes.
    rows = np.concatenate([multihost_utils.process_allgather(piece) for piece in pieces], axis=1)
    # Each row is one host's data. Pickle ignores the zeros that pad it.
    return [pickle.loads(row.tobytes()) for row in rows]


def _broadcast(value: T) -> T:
    """Return the first host's value on every host. The other hosts' values are ignored."""
    if is_alone():
        return value
    data = pickle.dumps(value)
    size = _decode_size(multihost_utils.broadcast_one_to_all(_encode_size(len(data))))
    received = bytearray()
    for piece in _pieces(data, size):
        received += multihost_utils.broadcast_one_to_all(piece).tobytes()
    return pickle.loads(received)


def _together(work: Callable[[], T]) -> T:
    """Do some work, and return its result once all hosts are done. A failure is raised on all.

    The work runs on another thread, while this one keeps asking all hosts whether they are done.
    A single wait for the slowest host could time out.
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
    all_are_done = False
    while not all_are_done:
        concurrent.futures.wait([future], _POLL_SECONDS)
        all_are_done = all(gather(future.done()))

    own_problem = ""
    if error := future.exception():
        own_problem = describe(error) or repr(error)
    problems = gather(own_problem)
    result = future.result()  # This raises our own failure, ahead of any other host's.
    for host, problem in enumerate(problems):
        if problem:
            raise UserError(f"host {host} failed: {problem}")
    return result


def on_each(work: Callable[[], T]) -> list[T]:
    """Do some work on every host, and gather the results."""
    return gather(_together(work))


def on_primary(work: Callable[[], T]) -> T:
    """Do some work on the first host while the others wait, and give them all its result."""
    result_if_primary = _together(lambda: work() if is_primary() else None)
    return _broadcast(result_if_primary)  # type: ignore[return-value]


def local_rows(batch_size: int) -> range:
    """Return the rows of a global batch that are this host's share."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def shard(batch: PyTree) -> PyTree:
    """Divide this host's batch among its devices, along a new first axis."""
    return common_utils.shard(batch)


def replicate(tree: PyTree) -> PyTree:
    """Give each local device a copy, along a new first axis."""
    # The arrays go to the host first, since stacking them on a device would compile a program.
    return jax_utils.replicate(jax.device_get(tree), jax.local_devices(), "devices")


def first_replica(tree: PyTree) -> PyTree:
    """Return the first device's copy of replicated arrays, as NumPy arrays.

    They are copies, so they survive when a later training step overwrites its donated buffers.
    Flax's `unreplicate` would run a program on the device, and so wait for any running step.
    """
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)
