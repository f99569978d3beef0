"""Traced programs on disk, for a short-lived process that would spend half its life tracing.

JAX's own cache saves the compiling, but it must trace a program to look it up. A trace is found by
its settings and by this package's source, so it is kept only where no other code defines a model.
"""

import contextlib
import functools
import gzip
import importlib.metadata
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
from jax import export
from jaxtyping import PyTree

from boid_jax import files
from boid_jax.models import parts
from boid_jax.models.records import Encoded
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced

_keeping = threading.Event()
for _record in (Encoded, NBest, Forced):
    export.register_namedtuple_serialization(
        _record, serialized_name=f"boid_jax.{_record.__name__}"
    )


def folder() -> Path:
    return files.cache_dir() / "traced"


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Within this block, `call` reads and writes traces, on a CPU and if all parts are ours."""
    homes = {part.__module__ for table in parts.TABLES.values() for part in table.values()}
    if jax.default_backend() == "cpu" and all(home.startswith("boid_jax.") for home in homes):
        _keeping.set()
    try:
        yield
    finally:
        _keeping.clear()


@functools.cache
def _code() -> list[str]:
    sources = sorted(Path(files.__file__).parent.rglob("*.py"))
    return [*map(files.sha256, sources), *map(importlib.metadata.version, ["jax", "flax"])]


def call(function: Callable[..., PyTree], settings: tuple[object, ...], *inputs: PyTree) -> PyTree:
    """`function(*inputs)`, under `jax.jit`. `settings` names it and all that it closes over."""
    if not _keeping.is_set():
        return function(*inputs)
    leaves, structure = jax.tree.flatten(inputs)
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    name = files.fingerprint([_code(), repr((settings, structure, shapes, jax.config.values))])
    path = files.resolve(folder() / f"{name}.gz")
    try:
        trace = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        trace = b""
    if not trace:
        flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
        trace = bytes(export.export(flat)(*shapes).serialize())
        with contextlib.suppress(OSError):
            files.write(path, gzip.compress(trace))
    return export.deserialize(bytearray(trace)).call(*leaves)
