"""The compiled programs of inference, and the few shapes in which they run."""

import bisect
import concurrent.futures
import functools
import gc
import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax import files
from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import mappings, traces, upkeep
from boid_jax.models import model, objective, parts
from boid_jax.models.backbones.reader import Row
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, ReadTokens, Tokens
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced

_CPU_BUCKETS = (3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 28, 40)
_ACCELERATOR_BUCKETS = (5, 10, 20, 40)  # There, padding is cheap and compiling is slow.
_THRESHOLD, _JAX_THRESHOLD = "jax_persistent_cache_min_compile_time_secs", 1.0
_traced = threading.Event()  # Set by a program's Python body, which runs only for a new shape.


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def bucket(length: int) -> int:
    """The number of sentences to which a paragraph is padded. Past 40 it is a power of two."""
    buckets = _CPU_BUCKETS if _on_cpu() else _ACCELERATOR_BUCKETS
    if length > buckets[-1]:
        return 1 << (length - 1).bit_length()
    return buckets[bisect.bisect_left(buckets, length)]


class EncoderShapes(NamedTuple):
    """A batch is padded to `sentences`, and to the first of `widths` that holds its tokens."""

    sentences: int
    widths: list[int]
    batch_size: int


def encoder_shapes(spec: ModelSpec, size: int) -> EncoderShapes:
    """How the paragraphs of one bucket are encoded."""
    most = size * spec.max_tokens
    batch_size = max(1, (16 if spec.bert else 128) * batch_scale() // size)
    if parts.reads_ahead(spec):  # The encoder is cheap beside the reading, so buckets share it.
        size = max(8, 1 << (size - 1).bit_length())
        most = size * spec.max_tokens
        return EncoderShapes(size, sorted({min(48 * size, most), most}), -(-64 // size))
    if not _on_cpu():
        return EncoderShapes(size, [most], batch_size)
    if getattr(parts.chosen(spec, "sentence_encoder"), "costs_by_token", False):
        # Buckets share these programs, which leaves room for widths in fine steps.
        widths = [64]
        while widths[-1] < most:
            widths.append(widths[-1] + max(32, 1 << widths[-1].bit_length() - 3))
        return EncoderShapes(max(8, 1 << (size - 1).bit_length()), widths, 1)
    return EncoderShapes(size, sorted({min(32 * size, most), most}), batch_size)


def use_compilation_cache() -> None:
    """Keep compiled programs on disk, unless the caller has set the cache's folder or threshold."""
    values = jax.config.values
    if values["jax_compilation_cache_dir"] or values[_THRESHOLD] != _JAX_THRESHOLD:
        return
    folder = files.cache_dir() / "compiled"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        upkeep.tidy(folder, traces.folder())
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update(_THRESHOLD, 0)


@functools.partial(jax.jit, static_argnums=0)
def encode(spec: ModelSpec, params: Params, tokens: Tokens | ReadTokens) -> Encoded:
    _traced.set()
    each = jax.vmap(functools.partial(model.encode, spec), (None, 0))
    return traces.call(each, ("encode", spec), params, tokens)


@functools.partial(jax.jit, static_argnums=0)
def read(spec: ModelSpec, params: Params, rows: Row) -> Float[Array, "batch slots features"]:
    each = jax.vmap(lambda params, row: model.read(spec, params, row).astype("float16"), (None, 0))
    return traces.call(each, ("read", spec), params, rows)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def search(
    spec: ModelSpec,
    beam_size: int,
    reduction: str,
    hard: bool,
    params: Params,
    paragraphs: Encoded,
    precedes: Bool[Array, "batch n n"] | None,
) -> NBest:
    def one(params: Params, paragraph: Encoded, precedes: Bool[Array, "n n"] | None) -> NBest:
        return objective.search(spec, params, paragraph, precedes, beam_size, reduction, hard)

    _traced.set()
    settings = "search", spec, beam_size, reduction, hard
    return traces.call(jax.vmap(one, (None, 0, 0)), settings, params, paragraphs, precedes)


@functools.partial(jax.jit, static_argnums=0)
def follow(
    spec: ModelSpec, params: Params, paragraphs: Encoded, orders: Int[Array, "batch k n"]
) -> Forced:
    _traced.set()
    each_order = jax.vmap(functools.partial(objective.follow, spec), (None, None, 0))
    each = jax.vmap(each_order, (None, 0, 0))
    return traces.call(each, ("follow", spec), params, paragraphs, orders)


def drop() -> None:
    """Free the programs that come in many shapes, and nobody else's. The disk still has them."""
    for program in (encode, search, follow):
        program.clear_cache()  # type: ignore[attr-defined]
    gc.collect()


def batch_scale() -> int:
    """An accelerator wants larger batches than a CPU's caches do."""
    return 1 if _on_cpu() else 16


def search_batch_size(spec: ModelSpec, decode: DecodeSpec, size: int) -> int:
    """Enough paragraphs to fill the matrix products, and few enough to bound the K² arrays."""
    width = min(decode.beam_size, math.factorial(size))
    rows = 256 // width
    if spec.partner != "none":
        rows = min(rows, 2048 // width**2)
    return max(1, min(rows, 64, 4096 // size**2) * batch_scale())


@functools.cache
def _workers(device: object) -> concurrent.futures.Executor:
    """A pool for each device, so that one device's queue does not hold up another's."""
    return concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "boid_jax")


def in_batches(program: Callable[[PyTree], PyTree], inputs: PyTree, batch_size: int) -> PyTree:
    """Run a program over the leading axis of NumPy arrays, `batch_size` rows at a time."""
    leaves, structure = jax.tree.flatten(inputs)
    count = len(leaves[0])
    device = jax.config.values["jax_default_device"]  # The workers' threads do not inherit it.

    def run(start: int) -> PyTree:
        rows: slice | np.ndarray = slice(start, start + batch_size)
        if start + batch_size > count:
            rows = np.minimum(np.arange(start, start + batch_size), count - 1)
        with jax.default_device(device):
            found = program(jax.tree.unflatten(structure, [x[rows] for x in leaves]))
        return jax.tree.map(np.asarray, found)

    starts = range(0, count, batch_size)
    outputs = [run(0)]  # Alone, so that the program is compiled once.
    outputs += _workers(device).map(run, starts[1:])
    if _traced.is_set():
        _traced.clear()
        if mappings.are_scarce():
            drop()
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
