"""The narrow numbers in which a frozen backbone reads, where the machine gains by them."""

import collections
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.models import model
from boid_jax.models.backbones import integers, reader
from boid_jax.models.backbones.bert import Linear
from boid_jax.models.model import Params
from boid_jax.models.pairs import Sentence


@functools.cache
def available(dtype: str) -> str:
    """The narrowest type, down to `dtype`, that this machine has instructions for."""
    on_cpu, described = jax.default_backend() == "cpu", Path("/proc/cpuinfo")
    flags = described.read_text() if described.exists() else ""
    if dtype == "int8" and on_cpu and "avx512_vnni" in flags:
        return dtype
    return "bfloat16" if dtype != "float32" and ("_bf16" in flags or not on_cpu) else "float32"


def rounded(spec: ModelSpec, weights: Params) -> Params:
    """A backbone's weights, with its layers' matrices rounded once, and not in every call."""
    found: dict = dict(weights)
    for path in weights:
        layer, _, name = path.rpartition("/")
        if name != "kernel" or "/layer_" not in layer:
            continue
        if spec.dtype == "int8":
            kernel, sizes = (np.asarray(found.pop(f"{layer}/{x}")) for x in (name, "input_sizes"))
            found |= {f"{layer}/{key}": x for key, x in integers.prepare(kernel, sizes).items()}
        else:
            found[path] = weights[path].astype(jnp.dtype(spec.dtype))
    return found


def input_sizes(
    spec: ModelSpec, params: Params, pairs: Sequence[tuple[Sentence, Sentence]]
) -> dict[str, np.ndarray]:
    """The root mean square of each matrix's inputs, as the backbone reads these pairs."""
    assert spec.bert is not None
    squares: dict[str, list[np.ndarray]] = collections.defaultdict(list)

    def note(method: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        if isinstance(context.module, Linear):
            path = model.BACKBONE + "/".join([*context.module.path, "input_sizes"])
            jax.debug.callback(lambda x: squares[path].append(x), (arguments[0] ** 2).mean(0))
        return method(*arguments, **options)

    read = jax.jit(functools.partial(model.read, spec))
    with nn.intercept_methods(note):
        for row in zip(*reader.pack(pairs, spec.bert)[0], strict=True):
            read(params, reader.Row(*row)).block_until_ready()
    jax.effects_barrier()
    return {path: np.sqrt(np.mean(each, 0)) for path, each in squares.items()}
