"""Keeps a second run out of a folder that is in use, on a disk or in a bucket."""

import contextlib
import errno
import logging
import os
import re
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from boid_jax import files
from boid_jax.errors import UserError, describe

log = logging.getLogger(__name__)
_RENEW_SECONDS = 5.0  # between two writes of a lease
_DEAD_SECONDS = 45.0  # with no write, after which the lease's run counts as dead
_LEASE_NAME = re.compile(r"\.lease-\w+")
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Keep other runs out of a folder for the length of a `with` block.

    This takes a file lock. Where there are none, as in a bucket, it takes a lease, which is a file
    that the run keeps rewriting to show that it is alive.

    Raises:
        UserError: If a living run holds the folder.
    """
    busy = UserError(f"{folder} is in use by another run; choose another folder")
    with contextlib.ExitStack() as stack:
        if files.is_local(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if _has_file_locks(folder):
            lock = filelock.FileLock(str(folder / ".lock"), timeout=0, thread_local=False)
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise busy from None
        else:
            # Our lease is written first, so of two runs that start together, one sees the other.
            own_lease = stack.enter_context(_lease(folder))
            leases = [path for path in files.children(folder) if _LEASE_NAME.fullmatch(path.name)]
            if any(_is_renewed(path) for path in leases if path.name != own_lease.name):
                raise busy
        yield


def _has_file_locks(folder: epath.Path) -> bool:
    """Whether a folder's file system has locks that end with their process.

    Without `flock`, the filelock library locks by creating a file. A killed run would leave that
    file behind, and no other host could then take the lock.
    """
    if not files.is_local(folder):
        return False
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder, prefix=".") as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _NO_FLOCK:
                return False
            raise
    return True


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[epath.Path]:
    """Keep a file in a folder, and rewrite it every few seconds to show that this run lives.

    If another run removes the file, having taken this run for dead, the process ends at once.
    """
    lease = folder / f".lease-{uuid.uuid4().hex}"
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            try:
                if _was_removed(lease):
                    log.error("error: this run stalled, and another has taken over %s", folder)
                    os._exit(2)  # At once, since even a checkpoint would now do harm.
                files.write(lease, uuid.uuid4().hex)
            except Exception as error:  # Each client library has errors of its own.
                log.warning("warning: cannot renew %s; trying again: %s", lease, describe(error))

    files.write(lease, uuid.uuid4().hex)
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        done.set()
        thread.join()
        lease.unlink(missing_ok=True)


def _was_removed(lease: epath.Path) -> bool:
    """Whether a file is gone. This tries to read it, since in a bucket `exists` can be stale."""
    try:
        lease.read_bytes()
    except FileNotFoundError:
        return True
    return False


def _is_renewed(lease: epath.Path) -> bool:
    """Whether another run is still rewriting its lease file, which shows that the run is alive.

    This watches the file's content for a while, and removes the file if that never changes. The
    time of modification would not tell, since the other run's clock may differ from ours.
    """
    log.info("waiting up to %d s, to see if the run that left %s lives", _DEAD_SECONDS, lease)
    with contextlib.suppress(FileNotFoundError):
        first = lease.read_text()
        deadline = time.monotonic() + _DEAD_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_RENEW_SECONDS / 2)
            if lease.read_text() != first:
                return True
        lease.unlink()
    return False
