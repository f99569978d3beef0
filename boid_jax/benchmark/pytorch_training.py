"""Baseline: ATTNet's whole training step in idiomatic PyTorch, from our weights and batches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.utils import rnn

from boid_jax.benchmark.pytorch import DEVICE, set_lstm, tensor
from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.data.batches import Batch
from boid_jax.models.model import Params


class Paragraphs(NamedTuple):
    """A batch as PyTorch likes it: packed words, and no more slots than its longest paragraph's."""

    ids: rnn.PackedSequence
    mask: Bool[Tensor, "batch n"]
    order: Int[Tensor, "batch n"]


def convert(batch: Batch) -> Paragraphs:
    """Convert one of our batches, and drop its padding."""
    ids, sizes = (x[batch.real] for x in batch.inputs)
    sentences = [
        tensor(sentence).long()
        for row, own in zip(ids, sizes, strict=True)
        for sentence in np.split(row, np.cumsum(own[own > 0]))[:-1]
    ]
    longest = (sizes > 0).sum(1).max()
    mask, order = sizes[:, :longest] > 0, batch.targets[batch.real, :longest]
    packed = rnn.pack_sequence(sentences, enforce_sorted=False)
    return Paragraphs(packed, tensor(mask), tensor(order).long())


class AttNet(nn.Module):
    """A BiLSTM over words, self-attention over sentences, and an LSTM pointer."""

    def __init__(self, spec: ModelSpec, params: Params) -> None:
        super().__init__()
        w, size = {path: tensor(np.array(x)) for path, x in params.items()}, spec.hidden_size
        self.word_dropout, self.drop = spec.word_dropout, nn.Dropout(spec.dropout)
        self.words = nn.Embedding.from_pretrained(w["sentence_encoder/words"], freeze=False)
        self.reader = nn.LSTM(spec.embedding_size, spec.encoder_size, bidirectional=True)
        for way, suffix in (("forward", "_l0"), ("backward", "_l0_reverse")):
            names = ("input/kernel", "recurrent", "input/bias")
            set_lstm(self.reader, suffix, *(w[f"sentence_encoder/{way}_{x}"] for x in names))

        def load(weight: Tensor, bias: Tensor, name: str) -> None:
            path = f"paragraph_encoder/blocks/{name}"
            matrix = w[f"{path}/kernel" if "Dense" in name else f"{path}/scale"]
            weight.data, bias.data = matrix.t().contiguous(), w[f"{path}/bias"]

        block = nn.TransformerEncoderLayer(
            size, spec.heads, 2 * size, 0.0, layer_norm_eps=1e-6, batch_first=True, norm_first=True
        )
        block.dropout1 = block.dropout2 = self.drop
        norm = nn.LayerNorm(size, 1e-6)
        self.blocks = nn.TransformerEncoder(block, spec.layers, norm, enable_nested_tensor=False)
        load(norm.weight, norm.bias, f"LayerNorm_{2 * spec.layers}")
        for depth, layer in enumerate(self.blocks.layers):
            attention = layer.self_attn
            load(attention.in_proj_weight, attention.in_proj_bias, f"Dense_{4 * depth}")
            for i, dense in enumerate((attention.out_proj, layer.linear1, layer.linear2), 1):
                load(dense.weight, dense.bias, f"Dense_{4 * depth + i}")
            for i, own in enumerate((layer.norm1, layer.norm2)):
                load(own.weight, own.bias, f"LayerNorm_{2 * depth + i}")

        self.decoder = nn.LSTM(size, size, batch_first=True)
        names = ("input", "recurrent", "bias")
        set_lstm(self.decoder, "_l0", *(w[f"decoder/forward_{x}"] for x in names))
        self.w1, self.w2, self.g = (nn.Parameter(w[f"pointer/{x}"]) for x in ("w1", "w2", "g"))
        self.to(DEVICE)

    def forward(self, batch: Paragraphs) -> Float[Tensor, ""]:
        """Return the mean loss of the paragraphs."""
        packed, mask, order = batch
        ids = packed.data
        if self.training and self.word_dropout:
            ids = ids.masked_fill(torch.rand_like(ids, dtype=torch.float) < self.word_dropout, 1)
        _, (states, _) = self.reader(packed._replace(data=self.drop(self.words(ids))))
        vectors = self.drop(torch.cat(tuple(states), -1))
        sentences = vectors.new_zeros(*mask.shape, vectors.shape[-1]).index_put((mask,), vectors)
        attended, lengths = self.blocks(sentences, src_key_padding_mask=~mask), mask.sum(1)
        start = ((attended * mask[..., None]).sum(1) / lengths[:, None])[None]

        # With the sentences in their true order, step i is to point at slot i.
        ordered = sentences.take_along_dim(order[..., None], 1)
        inputs = nn.functional.pad(ordered[:, :-1], (0, 0, 1, 0))
        hidden, _ = self.decoder(inputs, (start, torch.zeros_like(start)))
        logits = torch.tanh((ordered @ self.w1)[:, None] + (hidden @ self.w2)[:, :, None]) @ self.g
        unplaced = mask[:, None].expand_as(logits).triu()
        log_probs = logits.masked_fill(~unplaced, -1e9).log_softmax(-1).diagonal(0, 1, 2)
        return -((log_probs * mask).sum(1) / lengths).mean()


def make_step(network: AttNet, settings: TrainSpec) -> Callable[[Paragraphs], Tensor]:
    """Return a step that, like ours, clips the gradient, updates and keeps a moving average."""
    weights = [x for x in network.parameters() if x.requires_grad]
    rate, averaged = settings.learning_rate, [x.detach().clone() for x in weights]
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        decay = settings.weight_decay
        optimizer = torch.optim.AdamW(weights, rate, eps=1e-6, weight_decay=decay, fused=True)
    else:
        optimizer = torch.optim.Adadelta(weights, rate, 0.95, weight_decay=settings.l2)
    update_average = torch.optim.swa_utils.get_ema_multi_avg_fn(settings.average)

    def step(batch: Paragraphs) -> Tensor:
        optimizer.zero_grad()
        # On a GPU, our training multiplies in TF32. The decoders, on both sides, do not.
        torch.backends.cuda.matmul.allow_tf32 = True
        loss = network(batch)
        loss.backward()
        torch.backends.cuda.matmul.allow_tf32 = False
        nn.utils.clip_grad_norm_(weights, settings.clip_norm)
        optimizer.step()
        if settings.average:
            update_average(averaged, weights, None)
        return loss.detach()

    return step
