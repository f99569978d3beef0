"""The narrow numbers in which a trained backbone works, where the machine gains by them."""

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
from boid_jax.inference import workers
from boid_jax.models import model
from boid_jax.models.backbones import integers, reader
from boid_jax.models.backbones.bert import Linear
from boid_jax.models.model import Params
from boid_jax.models.pairs import Sentence


@functools.cache
def available(dtype: str) -> str:
    """The narrowest type, down to `dtype`, that this machine has instructions for."""
    on_cpu, described = jax.default_backend() == "cpu", Path("/proc/cpuinfo")
    flags = described.read_text("utf-8") if described.exists() else ""
    if dtype == "int8" and on_cpu and "avx512_vnni" in flags:
        return dtype
    return "bfloat16" if dtype != "float32" and ("_bf16" in flags or not on_cpu) else "float32"


def rounded(spec: ModelSpec, weights: Params) -> Params:
    """The weights, with the matrices of a backbone's layers rounded once, not in every call."""
    if spec.dtype == "float32":
        return weights

    def layer(prefix: str) -> dict:
        kernel, sizes = jax.device_get([weights.get(prefix + x) for x in ("kernel", "input_sizes")])
        if spec.dtype == "int8":
            return {prefix + name: x for name, x in integers.prepare(kernel, sizes).items()}
        return {prefix + "kernel": kernel.astype(jnp.dtype(spec.dtype))}

    kernels = [path for path in weights if "bert/layer_" in path and path.endswith("/kernel")]
    found = {path: x for path, x in weights.items() if path not in kernels}
    for own in workers.each(layer, [path.removesuffix("kernel") for path in kernels], "batches"):
        found |= own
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
