"""The compiled programs of inference. Each takes the weights and a batch."""

import functools
import threading
from collections.abc import Callable, Hashable

import jax
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import shapes, workers
from boid_jax.models import model, objective
from boid_jax.models.backbones.reader import Row
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, ReadTokens, Tokens
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced


class Version:
    """A program in one shape. It compiles on another thread, and a call waits for that."""

    def __init__(
        self, function: Callable[..., PyTree], settings: Hashable, *inputs: PyTree
    ) -> None:
        def run(*inputs: PyTree) -> PyTree:
            return function(settings, *inputs)

        run.__name__ = function.__name__.strip("_")
        # By default, XLA uses only half the width of a CPU's vectors.
        options = {"xla_cpu_prefer_vector_width": 512} if shapes.on_cpu() else {}
        self._run = jax.jit(run, compiler_options=options)
        lowered = self._run.lower(*inputs)
        self.outputs, self._compiling = (
            lowered.out_info,
            workers.start(lowered.compile, "compiling"),
        )

    def __call__(self, *inputs: PyTree) -> PyTree:
        self._compiling.result()
        return self._run(*inputs)


class Program:
    """`function(settings, weights, batch)`, compiled for each setting and each shape of batch.

    It keeps only the versions used last. One holds up to a thousand memory mappings, and XLA
    crashes when a process has all that Linux allows, which is usually 65,530.
    """

    def __init__(self, function: Callable[..., PyTree], kept: int) -> None:
        self._function, self._kept, self._lock = function, kept, threading.Lock()
        self.versions: dict[Hashable, Version] = {}

    def version(self, settings: Hashable, weights: Params, batch: PyTree) -> Version:
        """Only the batch's shapes and types count, so a caller may ask ahead."""
        key = settings, *(x.shape for x in jax.tree.leaves(batch))
        with self._lock:
            found = self.versions.pop(key, None) or Version(
                self._function, settings, weights, batch
            )
            self.versions[key] = found
            if len(self.versions) > self._kept:
                del self.versions[next(iter(self.versions))]
        return found

    def __call__(self, settings: Hashable, weights: Params, batch: PyTree) -> PyTree:
        return self.version(settings, weights, batch)(weights, batch)


def _for_rows(function: Callable[..., PyTree], *batch: PyTree) -> PyTree:
    """`jax.vmap`, which would double the time that a single row takes to trace."""
    if len(jax.tree.leaves(batch)[0]) > 1:
        return jax.vmap(function)(*batch)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], batch)))


def _encode(spec: ModelSpec, params: Params, tokens: Tokens | ReadTokens) -> Encoded:
    return _for_rows(functools.partial(model.encode, spec, params), tokens)


def _read(spec: ModelSpec, params: Params, rows: Row) -> Float[Array, "batch slots features"]:
    return _for_rows(functools.partial(model.read, spec, params), rows).astype("float16")


def _search(
    settings: tuple[ModelSpec, DecodeSpec, bool],
    params: Params,
    batch: tuple[Encoded, Bool[Array, "batch n n"] | None],
) -> NBest:
    spec, decode, compact = settings
    options = decode.beam_size, decode.reduction, decode.search == "hard", decode.partners, compact
    return _for_rows(lambda *row: objective.search(spec, params, *row, *options), *batch)  # type: ignore[call-arg]


def _follow(
    spec: ModelSpec, params: Params, batch: tuple[Encoded, Int[Array, "batch k n"]]
) -> Forced:
    return _for_rows(jax.vmap(functools.partial(objective.follow, spec, params), (None, 0)), *batch)


encode, read = Program(_encode, kept=48), Program(_read, kept=8)
search, follow = Program(_search, kept=32), Program(_follow, kept=16)
