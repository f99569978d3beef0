"""Time our encoders beside PyTorch and ONNX Runtime, and write results/encoders.json.

usage: python -m scripts.peers PARAGRAPHS

The peers run each backbone as transformers builds it, with random weights.
"""

import importlib.util
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import transformers
from jaxtyping import Float, Int
from torch import Tensor, nn

from boid_jax.benchmark import backbone, encoders, measure
from boid_jax.config.spec import ModelSpec
from boid_jax.store.saved import SavedModel
from scripts import published

_TOKENS = 512  # in a batch, on a CPU
_DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


class _Backbone(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        shape = spec.bert
        assert shape is not None
        config = transformers.AutoConfig.for_model(
            "albert" if shape.shared_layer else "bert",
            vocab_size=spec.vocab_size,
            embedding_size=shape.embedding_size,
            hidden_size=shape.hidden_size,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            intermediate_size=shape.intermediate_size,
            max_position_embeddings=128 * (spec.max_tokens + 1),
            hidden_act="gelu_pytorch_tanh" if shape.tanh_gelu else "gelu",
        )
        self.model = transformers.AutoModel.from_config(config)
        self.eval()

    def forward(self, ids: Int[Tensor, "batch w"]) -> Float[Tensor, "batch w h"]:
        return self.model(ids, (ids > 0).long(), torch.zeros_like(ids)).last_hidden_state


def _batches(sequences: list[list[int]]) -> list[Int[np.ndarray, "batch w"]]:
    """Sorted by length, so that little is padding."""
    rest, batches = sorted(sequences, key=len, reverse=True), []
    while rest:
        width = len(rest[0])
        count = max(1, _TOKENS * (1 if _DEVICE == "cpu" else 16) // width)
        batches.append(np.array([np.pad(each, (0, width - len(each))) for each in rest[:count]]))
        rest = rest[count:]
    return batches


def in_torch(spec: ModelSpec, sequences: list[list[int]], dtype: str) -> Callable[[], Any]:
    network: nn.Module = _Backbone(spec).to(_DEVICE)
    batches = [torch.from_numpy(ids).to(_DEVICE) for ids in _batches(sequences)]
    if dtype == "int8":
        with warnings.catch_warnings(action="ignore"):
            network = torch.ao.quantization.quantize_dynamic(network, {nn.Linear})
    else:
        network = network.to(getattr(torch, dtype))
    return torch.inference_mode()(lambda: [network(ids)[:, 0].cpu() for ids in batches])


def in_onnx_runtime(spec: ModelSpec, sequences: list[list[int]]) -> Callable[[], Any]:
    """With dynamic quantisation to int8."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    batches = _batches(sequences)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Backbone(spec),
            (torch.from_numpy(batches[0]),),
            f"{folder}/wide.onnx",
            input_names=["ids"],
            dynamic_axes={"ids": {0: "batch", 1: "tokens"}},
            dynamo=False,
        )
        quantize_dynamic(f"{folder}/wide.onnx", f"{folder}/narrow.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/narrow.onnx")
    return lambda: [session.run(None, {"ids": ids}) for ids in batches]


def _beside_bundled(saved: SavedModel, texts: list[list[str]]) -> encoders.Runs:
    """Ours runs all that precedes the search. The peers run the backbone alone."""
    sequences = [each for text in texts for each in backbone.sequences(saved, text)]
    runs = encoders.bundled_runs(saved, texts)
    for dtype, _ in list(runs):
        runs[dtype, "torch"] = in_torch(saved.spec, sequences, dtype)
        if dtype == "int8" and importlib.util.find_spec("onnxruntime"):
            runs[dtype, "onnxruntime"] = in_onnx_runtime(saved.spec, sequences)
    return runs


def rows(paragraphs: list[list[str]], repeats: int) -> Iterator[dict[str, Any]]:
    """Time the two bundled encoders, each in turns with its peers."""
    return encoders.rows(paragraphs, repeats, _beside_bundled)


if __name__ == "__main__":
    found = {"encoders": list(rows(encoders.read(sys.argv[1]), repeats=3))}
    found["processor"] = measure.processor()  # type: ignore[assignment]
    (published.FOLDER / "encoders.json").write_text(json.dumps(found, indent=2) + "\n")
