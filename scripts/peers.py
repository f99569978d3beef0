"""Time our encoders beside PyTorch and ONNX Runtime, and write results/measurements/encoders.json.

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

import numpy as np
import torch
import transformers
from jaxtyping import Float, Int
from torch import Tensor, nn

from boid_jax.benchmark import measure, trained_models
from boid_jax.benchmark.measure import Row
from boid_jax.benchmark.pytorch_pointers import DEVICE, tensor
from boid_jax.config.limits import MAX_SENTENCES
from boid_jax.config.spec import ModelSpec
from boid_jax.store.saved import SavedModel
from scripts import published

_TOKENS_IN_A_BATCH = 512 if DEVICE == "cpu" else 8192
_REPEATS = 3


class _TorchBackbone(nn.Module):
    """A model's BERT or ALBERT as transformers builds it, with random weights."""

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
            max_position_embeddings=MAX_SENTENCES * (spec.max_tokens + 1),
            hidden_act="gelu_pytorch_tanh" if shape.tanh_gelu else "gelu",
        )
        self.model = transformers.AutoModel.from_config(config)
        self.eval()

    def forward(self, ids: Int[Tensor, "batch w"]) -> Float[Tensor, "batch w h"]:
        is_token = (ids > 0).long()
        segments = torch.zeros_like(ids)
        return self.model(ids, is_token, segments).last_hidden_state


def _batches(sequences: list[list[int]]) -> list[Int[np.ndarray, "batch w"]]:
    """Pad the sequences into batches. They are sorted by length, so that little is padding."""
    rest = sorted(sequences, key=len, reverse=True)
    batches = []
    while rest:
        width = len(rest[0])
        count = max(1, _TOKENS_IN_A_BATCH // width)
        batches.append(np.array([np.pad(ids, (0, width - len(ids))) for ids in rest[:count]]))
        rest = rest[count:]
    return batches


def in_torch(spec: ModelSpec, sequences: list[list[int]], dtype: str) -> Callable[[], Any]:
    """Return a pass over the sequences in PyTorch. For int8, it uses dynamic quantisation."""
    network: nn.Module = _TorchBackbone(spec).to(DEVICE)
    batches = list(map(tensor, _batches(sequences)))
    if dtype == "int8":
        with warnings.catch_warnings(action="ignore"):
            network = torch.ao.quantization.quantize_dynamic(network, {nn.Linear})
    else:
        network = network.to(getattr(torch, dtype))

    @torch.inference_mode()
    def encode_all() -> list[Float[Tensor, "batch h"]]:
        return [network(ids)[:, 0].cpu() for ids in batches]

    return encode_all


def in_onnx_runtime(spec: ModelSpec, sequences: list[list[int]]) -> Callable[[], Any]:
    """Return a pass over the sequences in ONNX Runtime, with dynamic quantisation to int8."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    batches = _batches(sequences)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _TorchBackbone(spec),
            (torch.from_numpy(batches[0]),),
            f"{folder}/wide.onnx",
            input_names=["ids"],
            dynamic_axes={"ids": {0: "batch", 1: "tokens"}},
            dynamo=False,
        )
        quantize_dynamic(f"{folder}/wide.onnx", f"{folder}/narrow.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/narrow.onnx")
    return lambda: [session.run(None, {"ids": ids}) for ids in batches]


def _all_passes(model: SavedModel, paragraphs: list[list[str]]) -> trained_models.Passes:
    """Return our passes, which run all that precedes the search, and the peers' backbones'."""
    sequences = []
    for paragraph in paragraphs:
        sequences += trained_models.backbone_inputs(model, paragraph)
    passes = trained_models.our_encoder_passes(model, paragraphs)
    for dtype in [dtype for dtype, _ in passes]:
        passes[dtype, "torch"] = in_torch(model.spec, sequences, dtype)
        if dtype == "int8" and importlib.util.find_spec("onnxruntime"):
            passes[dtype, "onnxruntime"] = in_onnx_runtime(model.spec, sequences)
    return passes


def rows(paragraphs: list[list[str]], repeats: int) -> Iterator[Row]:
    """Time the two bundled encoders, each in turns with its peers."""
    return trained_models.time_encoders(paragraphs, repeats, _all_passes)


def main(path: str) -> None:
    paragraphs = trained_models.first_paragraphs(path)
    found = {"encoders": list(rows(paragraphs, _REPEATS)), "processor": measure.processor()}
    (published.MEASUREMENTS / "encoders.json").write_text(json.dumps(found, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
