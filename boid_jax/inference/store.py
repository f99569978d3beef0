"""Readings on disk, so that later epochs, stages and runs need not read a pair again."""

import hashlib
import sqlite3
import threading

import numpy as np

from boid_jax import files
from boid_jax.config.spec import ModelSpec
from boid_jax.inference import precision
from boid_jax.inference.readings import PairReader
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.weights import inventory

_VERSION = 1  # Raise it when the same backbone would read a pair differently.


class DiskStore:
    """A `readings.Store` in the cache folder. Threads and processes may share it."""

    def __init__(self, name: str) -> None:
        self.path = files.cache_dir() / "readings" / f"{name}.sqlite"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._table = sqlite3.connect(self.path, timeout=600, check_same_thread=False)
        self._writing = threading.Lock()
        self._table.execute("create table if not exists readings(key blob primary key, value blob)")

    def get(self, key: bytes) -> bytes | None:
        row = self._table.execute("select value from readings where key = ?", (key,)).fetchone()
        return row and row[0]

    def update(self, values: dict[bytes, bytes]) -> None:
        with self._writing, self._table:
            self._table.executemany("insert or ignore into readings values (?, ?)", values.items())


def stored_reader(spec: ModelSpec, params: Params) -> PairReader | None:
    """A reader with the store of this very backbone; None if the model does not read ahead."""
    if not parts.reads_ahead(spec):
        return None
    dtype = precision.available(spec.dtype)
    digest = hashlib.sha256(repr((_VERSION, spec.bert, dtype)).encode())
    for path in sorted(inventory(spec).pretrained):
        if dtype == "int8" or not path.endswith("/input_sizes"):
            digest.update(np.asarray(params[path]).tobytes())
    return PairReader(spec, params, DiskStore(digest.hexdigest()[:16]))
