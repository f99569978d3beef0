"""Baseline: the training step of ATTNet, or ATTNet+BOID, in idiomatic PyTorch from our weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.utils import rnn

from boid_jax.benchmark.pytorch import DEVICE, set_lstm, tensor
from boid_jax.config.limits import MAX_SENTENCES
from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.data.batches import Batch
from boid_jax.models.model import Params
from boid_jax.nn.layers import sinusoids


class Paragraphs(NamedTuple):
    """A batch as PyTorch likes it: packed words, and no more slots than its longest paragraph's."""

    ids: rnn.PackedSequence
    mask: Bool[Tensor, "batch n"]
    order: Int[Tensor, "batch n"]


def convert(batch: Batch) -> Paragraphs:
    """Convert one of our batches, and drop its padding."""
    paragraphs = list(filter(None, batch.inputs.paragraphs()))
    sentences = [tensor(sentence).long() for own in paragraphs for sentence in own]
    lengths = np.array(list(map(len, paragraphs)))
    mask = np.arange(lengths.max()) < lengths[:, None]
    order = batch.targets[batch.real, : lengths.max()]
    packed = rnn.pack_sequence(sentences, enforce_sorted=False)
    return Paragraphs(packed, tensor(mask), tensor(order).long())


class Interaction(nn.Module):
    """Eqs. 7 to 18 of Bai et al., for all steps at once, with the partner's true history."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        names = ("w4", "w5", "wm", "gate", "gate_bias")
        own = [nn.Parameter(weights[f"interaction/{name}"]) for name in names]
        self.w4, self.w5, self.wm, self.gate, self.gate_bias = own
        self.positions = tensor(np.array(sinusoids(jnp.arange(MAX_SENTENCES), len(self.wm))))

    def forward(
        self,
        ordered: list[Float[Tensor, "batch n d"]],
        states: list[Float[Tensor, "batch n d"]],
        places: list[Int[Tensor, "batch n"]],
    ) -> list[Float[Tensor, "batch n d"]]:
        """Return each direction's queries, given its sentences, states and steps' places."""
        count, queries = places[0].shape[1], []
        earlier = torch.ones(count, count, dtype=torch.bool, device=DEVICE).tril(-1)
        for own, other in ((0, 1), (1, 0)):
            keys = (ordered[other] + self.positions[places[other]]) @ self.w4
            asked = (states[own] + self.positions[places[own]]) @ self.w5
            energies = torch.tanh(keys[:, None] + asked[:, :, None]) @ self.wm
            weights = energies.masked_fill(~earlier, -1e9).softmax(-1) * earlier
            memory = weights @ states[other]
            gate = torch.sigmoid(torch.cat([states[own], memory], -1) @ self.gate + self.gate_bias)
            queries.append(torch.lerp(states[own], memory, gate[..., None]))
        return queries


class AttNet(nn.Module):
    """A BiLSTM over words, self-attention over sentences, and one LSTM pointer or BOID's two."""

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

        self.decoders = nn.ModuleList()
        for way in spec.directions:
            decoder = nn.LSTM(size, size, batch_first=True)
            self.decoders.append(decoder)
            names = ("input", "recurrent", "bias")
            set_lstm(decoder, "_l0", *(w[f"decoder/{way}_{x}"] for x in names))
        self.interaction = Interaction(w) if spec.partner == "gold" else None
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

        # With the sentences in a direction's order, its step i is to point at slot i.
        steps = torch.arange(mask.shape[1], device=DEVICE)
        places = [steps.expand_as(mask), (lengths[:, None] - 1 - steps).clamp(min=0)]
        ordered, states = [], []
        for decoder, own in zip(self.decoders, places, strict=False):
            ordered.append(sentences.take_along_dim(order.take_along_dim(own, 1)[..., None], 1))
            inputs = nn.functional.pad(ordered[-1][:, :-1], (0, 0, 1, 0))
            states.append(decoder(inputs, (start, torch.zeros_like(start)))[0])
        if self.interaction:
            states = self.interaction(ordered, states, places)
        losses = [self._loss(*each, mask) for each in zip(ordered, states, strict=True)]
        return (sum(losses) / lengths).mean()

    def _loss(
        self,
        ordered: Float[Tensor, "batch n d"],
        queries: Float[Tensor, "batch n d"],
        mask: Bool[Tensor, "batch n"],
    ) -> Float[Tensor, " batch"]:
        projected = (ordered @ self.w1)[:, None] + (queries @ self.w2)[:, :, None]
        logits = torch.tanh(projected) @ self.g
        unplaced = mask[:, None].expand_as(logits).triu()
        log_probs = logits.masked_fill(~unplaced, -1e9).log_softmax(-1).diagonal(0, 1, 2)
        return -(log_probs * mask).sum(1)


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
