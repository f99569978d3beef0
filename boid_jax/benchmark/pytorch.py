"""Baselines in eager PyTorch. torch is optional, so only the benchmark imports this, and late."""

import jax
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from boid_jax.benchmark.workload import Group, Implementation, Subject
from boid_jax.models.model import Params
from boid_jax.runtime import backend

_ROWS = 512  # paragraphs times beams in a batch, on a CPU
DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
DEVICE_NAME = torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu"


def tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(DEVICE)


def set_lstm(lstm: nn.Module, suffix: str, inputs: Tensor, recurrent: Tensor, bias: Tensor) -> None:
    """Give a torch LSTM our weights. Its gates are in another order, and it has a second bias."""
    ours = {"weight_ih": inputs, "weight_hh": recurrent, "bias_ih": bias}
    for name, value in ours.items():
        input_, output, forget, update = value.chunk(4, -1)
        turned = torch.cat([input_, forget, update, output], -1).t()
        getattr(lstm, name + suffix).data = turned.contiguous()
    opens_forget = tensor(np.arange(len(bias)) // len(recurrent) == 1).float()
    getattr(lstm, f"bias_hh{suffix}").requires_grad_(False).data = opens_forget


class _Pointer(nn.Module):
    """The one-way LSTM pointer, on our weights."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        w = {path.split("/")[-1]: tensor(np.array(value)) for path, value in params.items()}
        size = len(w["g"])
        self.cell = nn.LSTMCell(size, size)
        set_lstm(self.cell, "", w["forward_input"], w["forward_recurrent"], w["forward_bias"])
        self.w1, self.w2, self.g = w["w1"], w["w2"], w["g"]

    @torch.inference_mode()
    def one(
        self, sentences: Float[Tensor, "n d"], start: Float[Tensor, " d"], beam_size: int
    ) -> list[int]:
        """A beam search over one paragraph, with the hypotheses as a batch."""
        count, keys = len(sentences), sentences @ self.w1
        x, state = torch.zeros_like(start[None]), (start[None], torch.zeros_like(start[None]))
        scores, orders = start.new_zeros(1), start.new_zeros(1, 0, dtype=torch.long)
        for step in range(count):
            hidden, cell = self.cell(x, state)
            logits = torch.tanh(keys + (hidden @ self.w2)[:, None]) @ self.g
            totals = scores[:, None] + logits.scatter(1, orders, -torch.inf).log_softmax(-1)
            scores, chosen = totals.flatten().topk(min(beam_size, len(scores) * (count - step)))
            parents, placed = chosen // count, chosen % count
            orders = torch.cat([orders[parents], placed[:, None]], 1)
            x, state = sentences[placed], (hidden[parents], cell[parents])
        return orders[0].tolist()

    @torch.inference_mode()
    def many(
        self, sentences: Float[Tensor, "b n d"], start: Float[Tensor, "b d"], beam_size: int
    ) -> Int[Tensor, "b n"]:
        """The same, over paragraphs of one length and their hypotheses."""
        batch, count, size = sentences.shape
        keys, rows = (sentences @ self.w1)[:, None], torch.arange(batch, device=DEVICE)[:, None]
        x, state = torch.zeros_like(start), (start, torch.zeros_like(start))
        scores, orders = start.new_zeros(batch, 1), start.new_zeros(batch, 1, 0, dtype=torch.long)
        for step in range(count):
            hidden, cell = self.cell(x, state)
            logits = (keys + (hidden @ self.w2).view(batch, -1, 1, size)).tanh_() @ self.g
            totals = scores[..., None] + logits.scatter(2, orders, -torch.inf).log_softmax(-1)
            width = scores.shape[1]
            scores, chosen = totals.flatten(1).topk(min(beam_size, width * (count - step)))
            parents, placed = chosen // count, chosen % count
            orders = torch.cat([orders[rows, parents], placed[..., None]], 2)
            flat = (rows * width + parents).flatten()
            x, state = sentences[rows, placed].flatten(0, 1), (hidden[flat], cell[flat])
        return orders[:, 0]


def torch_loop(subject: Subject, beam_size: int, batched: bool) -> Implementation:
    pointer = _Pointer(subject.params)

    def run(group: Group) -> np.ndarray:
        paragraphs = zip(*map(tensor, group), strict=True)
        return np.array(
            [pointer.one(sentences, start, beam_size) for sentences, start in paragraphs]
        )

    return lambda groups: list(map(run, groups))


def torch_batched(subject: Subject, beam_size: int, batched: bool) -> Implementation:
    pointer, batch = (
        _Pointer(subject.params),
        max(1, _ROWS * backend.current().batch_scale // beam_size),
    )

    def run(group: Group) -> np.ndarray:
        batches = zip(*(tensor(x).split(batch) for x in group), strict=True)
        found = [pointer.many(sentences, start, beam_size) for sentences, start in batches]
        return torch.cat(found).cpu().numpy()

    return lambda groups: list(map(run, groups))
