"""Keeps pair features, so that later epochs, stages and runs need not compute them again."""

import contextlib
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from typing import Protocol

from boid_jax import files

log = logging.getLogger(__name__)
_DEFAULT_GIGABYTES = 10


class FeatureCache(Protocol):
    """Maps keys to features, and may forget any of them. A dict will do."""

    def get(self, key: bytes, /) -> bytes | None:
        """Return the value of a key, or None."""

    def update(self, values: dict[bytes, bytes], /) -> None:
        """Add some values."""


class DiskCache:
    """A `FeatureCache` in an SQLite file, which threads and processes may share.

    Past `$BOID_JAX_FEATURE_CACHE_GB` gigabytes, the oldest entries go. If the file fails, there is
    one warning and the run goes on without it.
    """

    def __init__(self) -> None:
        """Choose the file, which is opened on first use."""
        self.path = files.cache_dir() / "features.sqlite"
        self._limit = 1e9 * float(os.environ.get("BOID_JAX_FEATURE_CACHE_GB", _DEFAULT_GIGABYTES))
        self._lock = threading.Lock()  # An SQLite connection serves one thread at a time.
        self._connection: sqlite3.Connection | None = None
        self._failed = False

    def get(self, key: bytes) -> bytes | None:
        """Return the value of a key, or None if it is missing or damaged."""
        with self._lock, self._tolerating_errors():
            query = "select value, checksum from features where key = ?"
            row = None if self._failed else self._open().execute(query, (key,)).fetchone()
            if row and zlib.crc32(row[0]) == row[1]:
                return row[0]
        return None

    def update(self, values: dict[bytes, bytes]) -> None:
        """Add some values, and evict the oldest tenth if the file is over its limit."""
        rows = [(key, value, zlib.crc32(value)) for key, value in values.items()]
        with self._lock, self._tolerating_errors():
            if self._failed:
                return
            with self._open() as table:
                table.executemany("insert or replace into features values (?, ?, ?)", rows)
                while _used_bytes(table) > self._limit and _evict_oldest(table):
                    pass

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=600, check_same_thread=False)
            self._connection.execute(
                "create table if not exists features(key blob primary key, value blob, checksum)"
            )
        return self._connection

    @contextlib.contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._failed = True
            log.warning(
                "warning: cannot use the feature cache %s (%s), so this run is slower; "
                "it is safe to delete",
                self.path,
                error,
            )


def _used_bytes(table: sqlite3.Connection) -> int:
    query = "select (page_count - freelist_count) * page_size from {}"
    sources = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
    return table.execute(query.format(sources)).fetchone()[0]


def _evict_oldest(table: sqlite3.Connection) -> bool:
    """Delete the oldest tenth of the entries, and return whether there were any."""
    cutoff = "select min(rowid) + (max(rowid) - min(rowid)) / 10 from features"
    return table.execute(f"delete from features where rowid <= ({cutoff})").rowcount > 0
