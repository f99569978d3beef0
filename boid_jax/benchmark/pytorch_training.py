"""Baseline: the training step of ATTNet, or ATTNet+BOID, in idiomatic PyTorch from our weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.utils import rnn

from boid_jax.benchmark.pytorch_pointers import DEVICE, set_lstm, tensor
from boid_jax.config.limits import MAX_SENTENCES
from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.data.batches import Batch
from boid_jax.models.model import Params
from boid_jax.nn.layers import sinusoids

_UNKNOWN_WORD = 1  # the id that word dropout puts in a word's place
_MASKED = -1e9  # a logit that gets no probability


class TorchBatch(NamedTuple):
    """A batch for PyTorch, with packed words, and padded only to its longest paragraph."""

    ids: rnn.PackedSequence
    mask: Bool[Tensor, "batch n"]
    order: Int[Tensor, "batch n"]


def convert(batch: Batch) -> TorchBatch:
    """Convert one of our batches, and drop its padding."""
    # Empty paragraphs pad the batch. `batch.real` is true for the others.
    paragraphs = [paragraph for paragraph in batch.inputs.paragraphs() if paragraph]
    sentences = [tensor(sentence).long() for paragraph in paragraphs for sentence in paragraph]
    lengths = np.array(list(map(len, paragraphs)))
    longest = lengths.max()
    mask = np.arange(longest) < lengths[:, None]
    order = batch.targets[batch.real, :longest]  # [paragraphs, sentences]
    packed = rnn.pack_sequence(sentences, enforce_sorted=False)
    return TorchBatch(packed, tensor(mask), tensor(order).long())


class TorchInteraction(nn.Module):
    """Eqs. 7 to 18 of Bai et al., for all steps at once, with the partner's true history."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.w4 = nn.Parameter(weights["interaction/w4"])
        self.w5 = nn.Parameter(weights["interaction/w5"])
        self.wm = nn.Parameter(weights["interaction/wm"])
        self.gate = nn.Parameter(weights["interaction/gate"])
        self.gate_bias = nn.Parameter(weights["interaction/gate_bias"])
        self.sinusoids = tensor(np.array(sinusoids(jnp.arange(MAX_SENTENCES), len(self.wm))))

    def forward(
        self,
        ordered: list[Float[Tensor, "batch n d"]],
        states: list[Float[Tensor, "batch n d"]],
        positions: list[Int[Tensor, "batch n"]],
    ) -> list[Float[Tensor, "batch n d"]]:
        """Mix each direction's states with what it reads of the other direction's earlier steps.

        Args:
            ordered: For each direction, the sentences in the order in which it places them.
            states: For each direction, its LSTM's output at each step.
            positions: For each direction, the position in the paragraph that each step fills.

        Returns:
            For each direction, the pointer's query at each step.
        """
        count = positions[0].shape[1]
        earlier = torch.ones(count, count, dtype=torch.bool, device=DEVICE).tril(-1)
        queries = []
        for own, other in ((0, 1), (1, 0)):
            keys = (ordered[other] + self.sinusoids[positions[other]]) @ self.w4
            attention_queries = (states[own] + self.sinusoids[positions[own]]) @ self.w5
            # The energies are [batch, own step, other direction's step].
            energies = torch.tanh(keys[:, None] + attention_queries[:, :, None]) @ self.wm
            # The first step has nothing to attend to. Multiplying by `earlier` zeroes its weights.
            weights = energies.masked_fill(~earlier, _MASKED).softmax(-1) * earlier
            memory = weights @ states[other]
            gate = torch.sigmoid(torch.cat([states[own], memory], -1) @ self.gate + self.gate_bias)
            queries.append(torch.lerp(states[own], memory, gate[..., None]))
        return queries


def _word_reader(spec: ModelSpec, weights: dict[str, Tensor]) -> nn.LSTM:
    """Return the BiLSTM over a sentence's words, with our weights."""
    reader = nn.LSTM(spec.embedding_size, spec.encoder_size, bidirectional=True)
    for direction, suffix in (("forward", "_l0"), ("backward", "_l0_reverse")):
        path = f"sentence_encoder/{direction}"
        set_lstm(
            reader,
            suffix,
            inputs=weights[f"{path}_input/kernel"],
            recurrent=weights[f"{path}_recurrent"],
            bias=weights[f"{path}_input/bias"],
        )
    return reader


def _self_attention(spec: ModelSpec, weights: dict[str, Tensor]) -> nn.TransformerEncoder:
    """Return the self-attention over a paragraph's sentences, with our weights."""
    size = spec.hidden_size
    block = nn.TransformerEncoderLayer(
        size,
        spec.heads,
        dim_feedforward=2 * size,
        dropout=0.0,
        layer_norm_eps=1e-6,
        batch_first=True,
        norm_first=True,
    )
    # As in our Flax model, dropout applies only to what a layer adds to the residual stream.
    block.dropout1 = block.dropout2 = nn.Dropout(spec.dropout)
    last_norm = nn.LayerNorm(size, eps=1e-6)
    encoder = nn.TransformerEncoder(block, spec.layers, last_norm, enable_nested_tensor=False)

    # Our weights are named Dense_0, Dense_1... and LayerNorm_0... in the order in which they run.
    # So torch's modules are listed in that order.
    denses = []
    norms = []
    for layer in encoder.layers:
        attention = layer.self_attn
        denses.append((attention.in_proj_weight, attention.in_proj_bias))
        for dense in (attention.out_proj, layer.linear1, layer.linear2):
            denses.append((dense.weight, dense.bias))
        norms += [layer.norm1, layer.norm2]
    norms.append(last_norm)

    for number, (kernel, bias) in enumerate(denses):
        path = f"paragraph_encoder/blocks/Dense_{number}"
        kernel.data = weights[f"{path}/kernel"].t().contiguous()
        bias.data = weights[f"{path}/bias"]
    for number, norm in enumerate(norms):
        path = f"paragraph_encoder/blocks/LayerNorm_{number}"
        norm.weight.data = weights[f"{path}/scale"]
        norm.bias.data = weights[f"{path}/bias"]
    return encoder


def _decoder(size: int, direction: str, weights: dict[str, Tensor]) -> nn.LSTM:
    """Return the pointer's "forward" or "backward" LSTM, with our weights."""
    decoder = nn.LSTM(size, size, batch_first=True)
    set_lstm(
        decoder,
        "_l0",
        inputs=weights[f"decoder/{direction}_input"],
        recurrent=weights[f"decoder/{direction}_recurrent"],
        bias=weights[f"decoder/{direction}_bias"],
    )
    return decoder


class TorchAttNet(nn.Module):
    """A BiLSTM over words, self-attention over sentences, and one LSTM pointer or BOID's two."""

    def __init__(self, spec: ModelSpec, params: Params) -> None:
        super().__init__()
        weights = {path: tensor(np.array(value)) for path, value in params.items()}
        self.word_dropout = spec.word_dropout
        self.drop = nn.Dropout(spec.dropout)
        self.words = nn.Embedding.from_pretrained(weights["sentence_encoder/words"], freeze=False)
        self.reader = _word_reader(spec, weights)
        self.blocks = _self_attention(spec, weights)
        self.decoders = nn.ModuleList(
            _decoder(spec.hidden_size, direction, weights) for direction in spec.directions
        )
        is_boid = spec.partner == "gold"  # Each decoder reads the other's true history.
        self.interaction = TorchInteraction(weights) if is_boid else None
        self.w1 = nn.Parameter(weights["pointer/w1"])
        self.w2 = nn.Parameter(weights["pointer/w2"])
        self.g = nn.Parameter(weights["pointer/g"])
        self.to(DEVICE)

    def forward(self, batch: TorchBatch) -> Float[Tensor, ""]:
        """Return the mean loss of the paragraphs."""
        packed, mask, order = batch
        sentences = self._encode_sentences(packed, mask)
        attended = self.blocks(sentences, src_key_padding_mask=~mask)
        lengths = mask.sum(1)
        paragraphs = (attended * mask[..., None]).sum(1) / lengths[:, None]
        start = paragraphs[None]  # an LSTM's first hidden state, with an axis for its one layer

        steps = torch.arange(mask.shape[1], device=DEVICE)
        # Each step of a decoder fills one position in the paragraph. The backward steps over
        # padding would get negative positions, so they are clamped.
        forward_positions = steps.expand_as(mask)
        backward_positions = (lengths[:, None] - 1 - steps).clamp(min=0)
        positions = [forward_positions, backward_positions]
        ordered = []
        queries = []
        # A one-way model has only one decoder, which leaves the backward positions unused.
        for decoder, own_positions in zip(self.decoders, positions, strict=False):
            targets = order.take_along_dim(own_positions, 1)
            in_order = sentences.take_along_dim(targets[..., None], 1)
            # The first step reads zeros, and each later step the sentence placed before it.
            one_step_in_front = (0, 0, 1, 0)  # torch lists the padding from the last axis back.
            inputs = nn.functional.pad(in_order[:, :-1], one_step_in_front)
            states, _ = decoder(inputs, (start, torch.zeros_like(start)))
            ordered.append(in_order)
            queries.append(states)
        if self.interaction:
            queries = self.interaction(ordered, queries, positions)
        losses = [
            self._loss(in_order, own_queries, mask)
            for in_order, own_queries in zip(ordered, queries, strict=True)
        ]
        return (sum(losses) / lengths).mean()

    def _encode_sentences(
        self, packed: rnn.PackedSequence, mask: Bool[Tensor, "batch n"]
    ) -> Float[Tensor, "batch n d"]:
        """Return the BiLSTM's two last states for each sentence, and zeros for padding."""
        ids = packed.data
        if self.training and self.word_dropout:
            is_dropped = torch.rand_like(ids, dtype=torch.float) < self.word_dropout
            ids = ids.masked_fill(is_dropped, _UNKNOWN_WORD)
        packed_embeddings = packed._replace(data=self.drop(self.words(ids)))
        _outputs, (last_states, _last_cells) = self.reader(packed_embeddings)
        forward_states, backward_states = last_states  # Each is [real sentences, d / 2].
        vectors = self.drop(torch.cat([forward_states, backward_states], -1))
        padded = vectors.new_zeros(*mask.shape, vectors.shape[-1])
        return padded.index_put((mask,), vectors)

    def _loss(
        self,
        ordered: Float[Tensor, "batch n d"],
        queries: Float[Tensor, "batch n d"],
        mask: Bool[Tensor, "batch n"],
    ) -> Float[Tensor, " batch"]:
        """Return each paragraph's negative log likelihood in one direction.

        The sentences are in that direction's order, so step i is to point at sentence i.
        """
        projected = (ordered @ self.w1)[:, None] + (queries @ self.w2)[:, :, None]
        logits = torch.tanh(projected) @ self.g
        # The logits are [batch, step, sentence], and step i may choose sentence i or a later one.
        unplaced = mask[:, None].expand_as(logits).triu()
        log_probs = logits.masked_fill(~unplaced, _MASKED).log_softmax(-1)
        return -(log_probs.diagonal(dim1=1, dim2=2) * mask).sum(1)


def make_step(network: TorchAttNet, settings: TrainSpec) -> Callable[[TorchBatch], Tensor]:
    """Return a step that, like ours, clips the gradient, updates and keeps a moving average."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    averaged = [weight.detach().clone() for weight in weights]
    rate = settings.learning_rate
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        decay = settings.weight_decay
        optimizer = torch.optim.AdamW(weights, rate, eps=1e-6, weight_decay=decay, fused=True)
    else:
        optimizer = torch.optim.Adadelta(weights, rate, rho=0.95, weight_decay=settings.l2)
    update_average = torch.optim.swa_utils.get_ema_multi_avg_fn(settings.average)

    def step(batch: TorchBatch) -> Tensor:
        optimizer.zero_grad()
        # On a GPU, our training multiplies in TF32, so PyTorch's does too. TF32 is then switched
        # off, because the benchmark times the decoders in full float32.
        torch.backends.cuda.matmul.allow_tf32 = True
        loss = network(batch)
        loss.backward()
        torch.backends.cuda.matmul.allow_tf32 = False
        nn.utils.clip_grad_norm_(weights, settings.clip_norm)
        optimizer.step()
        if settings.average:
            update_average(averaged, weights, None)  # The last argument, a count, is ignored.
        return loss.detach()

    return step
