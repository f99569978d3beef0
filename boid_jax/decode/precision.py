"""Runs a trained backbone in low precision, on machines that gain by it."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.models import model
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.bert import Linear
from boid_jax.models.model import Params
from boid_jax.models.pairs import Pair
from boid_jax.models.weights import backbone_prefixes
from boid_jax.runtime import backend
from boid_jax.runtime.threads import parallel_map


def available(min_dtype: str) -> str:
    """Return the lowest precision, down to `min_dtype`, that this machine has instructions for."""
    allowed = {"int8": ("int8", "bfloat16"), "bfloat16": ("bfloat16",), "float32": ()}[min_dtype]
    for dtype in allowed:
        if dtype in backend.current().narrow_dtypes:
            return dtype
    return "float32"


def fastest(spec: ModelSpec, min_dtype: str = "bfloat16") -> str:
    """Return the fastest precision that both the model and this machine allow.

    A pretrained backbone may go as low as `min_dtype`, or as int8 if it trained in int8. If
    `min_dtype` is "", or there is no backbone, the model keeps the precision that it trained in.
    """
    if spec.dtype == "int8":
        min_dtype = "int8"
    if spec.bert and min_dtype:
        return available(min_dtype)
    return spec.dtype


def convert(params: Params, dtype: str) -> Params:
    """Return the weights, with the kernels of every pretrained backbone's layers in `dtype`.

    In int8, each kernel is replaced by the several arrays of its quantised form. Converting the
    result again changes nothing.
    """
    if dtype == "float32":
        return params
    layer_prefixes = tuple(f"{prefix}layer_" for prefix in backbone_prefixes(params))
    kernels = [
        path for path in params if path.startswith(layer_prefixes) and path.endswith("/kernel")
    ]

    def convert_kernel(path: str) -> dict:
        kernel = np.asarray(params[path])
        if dtype != "int8":
            return {path: kernel.astype(jnp.dtype(dtype))}
        from boid_jax.models.backbones import integers

        module = path.removesuffix("kernel")
        # Quantising uses the root mean square of each input, which is stored as `input_sizes`.
        # Attention's query, key and value have the same inputs, so only the key stores it.
        measured_module = re.sub("/(query|value)/$", "/key/", module)
        input_sizes = jax.device_get(params.get(f"{measured_module}input_sizes"))
        arrays = integers.quantise(kernel, input_sizes)
        return {module + name: array for name, array in arrays.items()}

    converted = {path: x for path, x in params.items() if path not in kernels}
    for arrays in parallel_map(convert_kernel, kernels):
        converted |= arrays
    return converted


def activation_rms(spec: ModelSpec, params: Params, pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
    """Measure the root mean square of each matrix's inputs, as the backbone encodes some pairs.

    Returns:
        The `input_sizes` weights, by path, which int8 quantisation uses.
    """
    assert spec.bert is not None
    squares: dict[str, list[np.ndarray]] = collections.defaultdict(list)

    def record(method: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        """Note the input of a `Linear` module as Flax calls it."""
        if isinstance(context.module, Linear):
            path = model.BACKBONE + "/".join([*context.module.path, "input_sizes"])
            mean_squares = (arguments[0] ** 2).mean(0)
            jax.debug.callback(lambda x: squares[path].append(x), mean_squares)
        return method(*arguments, **options)

    encode = jax.jit(functools.partial(model.pair_features, spec))
    rows, _ = cross_encoder.pack(pairs, spec.bert)
    with nn.intercept_methods(record):
        for row in zip(*rows, strict=True):
            encode(params, cross_encoder.PackedRow(*row)).block_until_ready()
    jax.effects_barrier()
    return {path: np.sqrt(np.mean(each, 0)) for path, each in squares.items()}
