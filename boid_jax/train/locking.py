"""Keeps a second run out of a folder that is in use, on a disk or in a bucket."""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from boid_jax import files
from boid_jax.errors import UserError

log = logging.getLogger(__name__)
_RENEW_SECONDS, _DEAD_SECONDS = 5.0, 45.0


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Hold a folder, or refuse one that another run holds. A dead run holds none."""
    busy = UserError(f"{folder} is in use by another run; choose another folder")
    with contextlib.ExitStack() as stack:
        if files.is_local(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(str(folder / ".lock"), timeout=0, thread_local=False)
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise busy from None
        else:
            # Each run writes its lease before it looks for others, so two never both go on.
            own = stack.enter_context(_lease(folder))
            leases = [path for path in files.children(folder) if path.name.startswith(".lease-")]
            if any(_is_renewed(path) for path in leases if path.name != own.name):
                raise busy
        yield


@contextlib.contextmanager
def _lease(folder: epath.Path) -> Iterator[epath.Path]:
    """A bucket has no locks. So a run keeps a file there, and rewrites it while it lives."""
    lease, done = folder / f".lease-{uuid.uuid4().hex}", threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            try:
                if not lease.exists():
                    log.error("error: this run stalled, and another has taken over %s", folder)
                    os._exit(2)  # At once, since even a checkpoint would now do harm.
                files.write(lease, uuid.uuid4().hex)
            except Exception as error:  # Each client library has errors of its own.
                log.warning("warning: cannot renew %s (%s); trying again", lease, error)

    files.write(lease, uuid.uuid4().hex)
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        done.set()
        thread.join()
        lease.unlink(missing_ok=True)


def _is_renewed(lease: epath.Path) -> bool:
    """Watch another run's lease, since its clock may differ from ours. Remove it if it is dead."""
    log.info("waiting up to %d s, to see if the run that left %s lives", _DEAD_SECONDS, lease)
    with contextlib.suppress(FileNotFoundError):
        first, deadline = lease.read_text(), time.monotonic() + _DEAD_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_RENEW_SECONDS / 2)
            if lease.read_text() != first:
                return True
        lease.unlink()
    return False
