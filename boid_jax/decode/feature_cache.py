"""Keeps pair features, so that later epochs, stages and runs need not compute them again."""

import contextlib
import functools
import logging
import os
import platform
import sqlite3
from collections.abc import Iterator
from typing import Protocol

import diskcache

from boid_jax import files

log = logging.getLogger(__name__)
_DEFAULT_GIGABYTES = 10
_LOCK_WAIT_SECONDS = 600


class FeatureCache(Protocol):
    """Maps keys to features, and may forget any of them. A dict will do."""

    def get(self, key: bytes, /) -> bytes | None:
        """Return the value of a key, or None."""

    def update(self, values: dict[bytes, bytes], /) -> None:
        """Add some values."""


class DiskCache:
    """A `FeatureCache` on disk, which threads and processes may share.

    Past `$BOID_JAX_FEATURE_CACHE_GB` gigabytes, the oldest entries go. If the disk fails, there is
    one warning and the run goes on without it.
    """

    def __init__(self) -> None:
        """Choose the folder. Each host has its own, since SQLite's locks are unsafe over NFS."""
        self.path = files.cache_dir() / "features" / platform.node()
        self._failed = False

    @functools.cached_property
    def _cache(self) -> diskcache.Cache:
        gigabytes = float(os.environ.get("BOID_JAX_FEATURE_CACHE_GB", _DEFAULT_GIGABYTES))
        limit = int(1e9 * gigabytes)
        return diskcache.Cache(str(self.path), timeout=_LOCK_WAIT_SECONDS, size_limit=limit)

    def get(self, key: bytes) -> bytes | None:
        """Return the value of a key, or None."""
        if not self._failed:
            with self._tolerating_errors():
                return self._cache.get(key)
        return None

    def update(self, values: dict[bytes, bytes]) -> None:
        """Add some values."""
        if not self._failed:
            with self._tolerating_errors(), self._cache.transact():
                for key, value in values.items():
                    self._cache[key] = value

    @contextlib.contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        """Turn an error of the disk into a warning, and stop using the cache."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._failed = True
            message = "warning: cannot use the feature cache %s (%s); it is safe to delete"
            log.warning(message, self.path, error)
