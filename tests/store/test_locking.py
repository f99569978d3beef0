"""Leases, which hold a folder in a bucket or on a file system with no `flock`."""

import errno
import fcntl
import os
import threading

import pytest

from boid_jax import files
from boid_jax.errors import UserError
from boid_jax.store import locking
from boid_jax.store.locking import locked
from tests.train.bucket import bucket  # noqa: F401


@pytest.fixture(params=["bucket", errno.ENOSYS, errno.ENOLCK])
def place(request, tmp_path, monkeypatch):
    """A folder as a run names it, and the local folder that holds its files."""
    monkeypatch.setattr(locking, "_RENEW_SECONDS", 0.02)
    if request.param == "bucket":
        return files.resolve("gs://store/run"), request.getfixturevalue("bucket").folder / "run"

    def unsupported(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    return files.resolve(tmp_path), tmp_path


def test_a_second_run_is_refused_and_nothing_is_left(place):
    folder, behind = place
    with locked(folder):
        with pytest.raises(UserError, match="in use by another run"), locked(folder):
            pass
        assert len(list(behind.glob(".lease-" + "?" * 32))) == 1
    assert not list(behind.glob("*"))


def test_a_run_that_was_killed_on_another_host_holds_nothing(place, monkeypatch):
    monkeypatch.setattr(locking, "_DEAD_SECONDS", 0.1)
    folder, behind = place
    behind.mkdir(exist_ok=True)
    (behind / ".lock").write_text("4242\nanother-node\n")
    (behind / ".lease-dead").write_text("as a killed run leaves it")
    with locked(folder):
        assert not (behind / ".lease-dead").exists()


def test_a_run_that_stalled_and_lost_its_folder_ends(place, monkeypatch):
    monkeypatch.setattr(locking, "_RENEW_SECONDS", 0.3)
    ended = threading.Event()
    monkeypatch.setattr(os, "_exit", lambda status: ended.set())
    folder, behind = place
    with locked(folder):  # This lists the folder, and gcsfs remembers that the lease was there.
        (lease,) = behind.iterdir()
        lease.unlink()
        assert ended.wait(5)
