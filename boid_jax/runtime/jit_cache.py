"""A bounded cache of jitted functions.

`jax.jit` keeps every executable that it compiles. Each holds up to a thousand memory mappings, and
XLA crashes when a process has all that Linux allows, which is usually 65,530.
"""

import functools
import threading
from collections.abc import Callable, Hashable

import jax
from jaxtyping import PyTree

from boid_jax.runtime import backend

MAX_EXECUTABLES = 100


class _Executable:
    """A function that is jitted for one shape. Of several threads, only the first compiles it."""

    def __init__(self, function: Callable[..., PyTree], settings: Hashable) -> None:
        """Jit `function(settings, *arrays)`, with `settings` fixed as a static argument."""

        def with_settings(*arrays: PyTree) -> PyTree:
            return function(settings, *arrays)

        with_settings.__name__ = function.__name__.strip("_")  # JAX names the program after it.
        options = backend.current().compiler_options
        self._jitted = jax.jit(with_settings, compiler_options=options)
        self._lock = threading.Lock()
        self._compiled = False

    def __call__(self, *arrays: PyTree) -> PyTree:
        # The first call compiles, and holds the lock meanwhile. Later calls run outside the lock.
        with self._lock:
            if not self._compiled:
                outputs = self._jitted(*arrays)
                self._compiled = True
                return outputs
        return self._jitted(*arrays)


@functools.lru_cache(MAX_EXECUTABLES)
def _lookup(function: Callable[..., PyTree], settings: Hashable, shapes: Hashable) -> _Executable:
    """Return the one executable for these arguments. `shapes` serves only as part of the key."""
    return _Executable(function, settings)


def run(function: Callable[..., PyTree], settings: Hashable, *arrays: PyTree) -> PyTree:
    """Return `function(settings, *arrays)`, compiled for these settings and these shapes.

    It computes in 32 bits even if the caller has turned on `jax_enable_x64`.
    """
    shapes = tuple(x.shape for x in jax.tree.leaves(arrays))
    with jax.enable_x64(False):
        return _lookup(function, settings, shapes)(*arrays)
