"""Times the bundled encoders on a file's paragraphs, and the BiLSTM's gradient, beside peers."""

import functools
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.benchmark import backbone, measure
from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.inference import precision
from boid_jax.inference.pipeline import Pipeline
from boid_jax.inference.threads import parallel_map
from boid_jax.models import model
from boid_jax.models.records import Tokens, pack
from boid_jax.persistence.saved import SavedModel, load_model, locate
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs

Runs = dict[tuple[str, str], Callable[[], Any]]
"""By precision and implementation."""
_SPINNING = 0.2  # seconds, for the threads of the library before to go idle
_FAST, _DEFAULT = 96, 8  # paragraphs in a pass


def _has(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def read(path: str) -> list[list[str]]:
    with files.resolve(path).open("rb") as stream:
        found = (each.sentences for each in read_paragraphs(stream, path, ReadOptions()))
        paragraphs = list(itertools.islice((each for each in found if len(each) > 1), _FAST))
    if not paragraphs:
        raise UserError(f"{path} (benchmark.encoders): no paragraph has two or more sentences")
    return paragraphs


def rows(config: ConfigDict, paragraphs: list[list[str]]) -> Iterator[dict[str, Any]]:
    repeats, spec = config.benchmark.repeats, ModelSpec(paragraph_encoder="none", vocab_size=30_000)
    for name, texts in (("fast", paragraphs), ("default", paragraphs[:_DEFAULT])):
        saved = load_model(locate(None, fast=name == "fast"))
        work = np.mean([backbone.needed_gflop(saved, text) for text in texts])
        for row in _in_turns(name, _bundled(saved, texts), len(texts), repeats):
            best = measure.matmul_gflops(row["dtype"])
            yield row | {"gflops": 1000 * work / row["ms_per_paragraph"], "matmul_gflops": best}
    params = jax.jit(model.initialise, static_argnums=0)(spec, jax.random.key(config.seed))
    ids = np.random.default_rng(config.seed).integers(spec.vocab_size, size=(32, 6, 25))
    runs = {("float32", name): run for name, run in bilstm_gradients(spec, params, ids).items()}
    yield from _in_turns("bilstm_gradient", runs, len(ids), 3 * repeats)


def _in_turns(encoder: str, runs: Runs, paragraphs: int, repeats: int) -> Iterator[dict[str, Any]]:
    """The first pass warms up."""

    def timed(run: Callable[[], Any]) -> float:
        time.sleep(_SPINNING)
        return measure.milliseconds(run)

    passes = [list(map(timed, runs.values())) for _ in range(1 + repeats)]
    for (dtype, name), times in zip(runs, np.transpose(passes[1:]) / paragraphs, strict=True):
        row = {"encoder": encoder, "dtype": dtype, "implementation": name}
        yield row | measure.spread("ms_per_paragraph", times)


def _bundled(saved: SavedModel, texts: list[list[str]]) -> Runs:
    """Ours runs all that precedes the search. The peers run the backbone alone."""
    paragraphs = [backbone.sentences(saved, text) for text in texts]
    sequences = [each for text in texts for each in backbone.sequences(saved, text)]
    runs: Runs = {}
    for dtype in dict.fromkeys(map(precision.available, ("float32", "bfloat16", "int8"))):
        encode = Pipeline(saved, dtype).predictor.encode_one
        runs[dtype, "boid_jax"] = functools.partial(parallel_map, _waited(encode), paragraphs)
        if _has("torch", "transformers"):
            from boid_jax.benchmark import peers

            runs[dtype, "torch"] = peers.in_torch(saved.spec, sequences, dtype)
            if dtype == "int8" and _has("onnx", "onnxruntime"):
                runs[dtype, "onnxruntime"] = peers.in_onnx_runtime(saved.spec, sequences)
    return runs


def _waited(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Keep each thread busy until its result is ready, as the search that follows would."""
    return lambda argument: jax.block_until_ready(function(argument))


def bilstm_gradients(
    spec: ModelSpec, params: model.Params, ids: Int[np.ndarray, "paragraphs sentences words"]
) -> dict[str, Callable[[], Any]]:
    """The sentence encoder's forward and backward pass, by implementation."""

    def total(params: model.Params, tokens: Tokens) -> jax.Array:
        return jax.vmap(functools.partial(model.encode, spec, params))(tokens).sentences.sum()

    tokens = pack(list(map(list, ids)), ids.shape[1], ids[0].size)
    found: dict[str, Callable[[], Any]] = {
        "boid_jax": functools.partial(jax.jit(jax.grad(total)), jax.device_put(params), tokens)
    }
    if _has("torch"):
        from boid_jax.benchmark.pytorch import bilstm_gradient

        found["torch"] = bilstm_gradient(spec, ids.reshape(-1, ids.shape[-1]))
    return found
