"""Baselines: the one-way LSTM pointer in eager PyTorch, for `decoders.py` and for `core.py`.

torch is optional, so only the benchmark imports this module, and late.
"""

import jax
import numpy as np
import torch
from jaxtyping import Float, Int, PyTree
from torch import Tensor, nn

from boid_jax.benchmark.core import CoreJob, Problems
from boid_jax.benchmark.workload import Group, Implementation, TimedDecoder
from boid_jax.models.model import Params
from boid_jax.runtime import backend

DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
DEVICE_NAME = torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu"
_HYPOTHESES_IN_A_CPU_BATCH = 512
_FLAX_GATES = "ifgo"  # Flax's names for an LSTM's gates, in torch's order


def tensor(array: np.ndarray) -> Tensor:
    """Return a NumPy array as a tensor on PyTorch's device."""
    return torch.from_numpy(array).to(DEVICE)


def set_lstm(lstm: nn.Module, suffix: str, inputs: Tensor, recurrent: Tensor, bias: Tensor) -> None:
    """Give a torch LSTM the weights of one of ours, whose gates are in another order.

    `inputs` and `recurrent` are our kernels for the input and for the hidden state. `suffix` ends
    the names of torch's weights: it is "" in an `LSTMCell`, and "_l0" in an `LSTM`'s first layer.
    """
    ours = {"weight_ih": inputs, "weight_hh": recurrent, "bias_ih": bias}
    for name, value in ours.items():
        input_, output, forget, update = value.chunk(4, -1)
        in_torch_layout = torch.cat([input_, forget, update, output], -1).t()
        getattr(lstm, name + suffix).data = in_torch_layout.contiguous()

    # Our LSTM adds a constant 1 to its forget gate. torch has a second bias, which is frozen here
    # and holds that constant.
    width = len(recurrent)
    constant = np.zeros(4 * width, np.float32)
    constant[width : 2 * width] = 1  # The forget gate is the second of torch's four.
    second_bias = getattr(lstm, f"bias_hh{suffix}")
    second_bias.requires_grad_(False)
    second_bias.data = tensor(constant)


class _TorchPointer(nn.Module):
    """An LSTM cell reads each placed item, and points at the next by additive attention.

    An item's logit is `tanh(item @ w1 + hidden @ w2) @ g`.
    """

    cell: nn.LSTMCell
    w1: Tensor
    w2: Tensor
    g: Tensor

    def beam_search(
        self,
        items: Float[Tensor, "b n d"],
        inputs: Float[Tensor, "b d"],
        state: tuple[Tensor, Tensor] | None,
        beam_size: int,
    ) -> tuple[Int[Tensor, "b k n"], Float[Tensor, "b k"]]:
        """Return the likeliest orders of each set of items, and their log probabilities.

        The LSTM cell starts from `inputs` and `state`. A pointer with the weights `w1`, `w2` and
        `g` scores the items. The last item leaves no choice, so there are n - 1 steps.
        """
        batch, count, width = items.shape
        keys = (items @ self.w1)[:, None]  # [set, 1, item, width]
        set_indices = torch.arange(batch, device=DEVICE)[:, None]
        scores = items.new_zeros(batch, 1)
        orders = items.new_zeros(batch, 1, 0, dtype=torch.long)
        for step in range(count - 1):
            hidden, cell_state = self.cell(inputs, state)
            queries = (hidden @ self.w2).view(batch, -1, 1, width)  # [set, hypothesis, 1, width]
            logits = (keys + queries).tanh_() @ self.g  # [set, hypothesis, item]
            # An item that a hypothesis has placed gets the logit -inf.
            totals = scores[..., None] + logits.scatter_(2, orders, -torch.inf).log_softmax(-1)
            hypotheses = scores.shape[1]
            extensions = hypotheses * (count - step)  # Each hypothesis may add any unplaced item.
            scores, chosen = totals.flatten(1).topk(min(beam_size, extensions))
            # `chosen` indexes each set's flattened grid of [hypothesis, item].
            parents, next_items = chosen // count, chosen % count
            orders = torch.cat([orders[set_indices, parents], next_items[..., None]], 2)
            # The LSTM's batch is flat: the first set's hypotheses, then the second's, and so on.
            flat_parents = (set_indices * hypotheses + parents).flatten()
            inputs = items[set_indices, next_items].flatten(0, 1)
            state = hidden[flat_parents], cell_state[flat_parents]
        # The one unplaced index is the sum of all indices minus the sum of the placed ones.
        left_over = sum(range(count)) - orders.sum(2, keepdim=True)
        return torch.cat([orders, left_over], 2), scores


class _AttNetPointer(_TorchPointer):
    """ATTNet's pointer, on our weights. Its first state is given, and its first input is zero."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        w = {path.split("/")[-1]: tensor(np.array(value)) for path, value in params.items()}
        width = len(w["g"])
        self.cell = nn.LSTMCell(width, width)
        set_lstm(self.cell, "", w["forward_input"], w["forward_recurrent"], w["forward_bias"])
        self.w1, self.w2, self.g = w["w1"], w["w2"], w["g"]

    @torch.inference_mode()
    def best_order(
        self, sentences: Float[Tensor, "n d"], start: Float[Tensor, " d"], beam_size: int
    ) -> list[int]:
        """Return one paragraph's best order, by a beam search whose hypotheses form a batch."""
        count = len(sentences)
        keys = sentences @ self.w1
        inputs = torch.zeros_like(start[None])
        state = start[None], torch.zeros_like(start[None])
        scores = start.new_zeros(1)
        orders = start.new_zeros(1, 0, dtype=torch.long)
        for step in range(count - 1):  # The last sentence is certain.
            hidden, cell = self.cell(inputs, state)
            logits = torch.tanh(keys + (hidden @ self.w2)[:, None]) @ self.g
            # A sentence that a hypothesis has placed is ruled out. `totals` is [hypotheses, n].
            totals = scores[:, None] + logits.scatter(1, orders, -torch.inf).log_softmax(-1)
            unplaced_count = count - step
            extensions = len(scores) * unplaced_count
            scores, chosen = totals.flatten().topk(min(beam_size, extensions))
            # `chosen` indexes the flattened grid of [hypothesis, sentence].
            parents, next_sentences = chosen // count, chosen % count
            orders = torch.cat([orders[parents], next_sentences[:, None]], 1)
            inputs = sentences[next_sentences]
            state = hidden[parents], cell[parents]
        best = orders[0].tolist()
        left_over = sum(range(count)) - sum(best)  # the one index that `best` lacks
        return [*best, left_over]

    @torch.inference_mode()
    def best_orders(
        self, sentences: Float[Tensor, "b n d"], start: Float[Tensor, "b d"], beam_size: int
    ) -> Int[Tensor, "b n"]:
        """Return the best order of each paragraph of a batch. They all have the same length."""
        inputs = torch.zeros_like(start)
        state = start, torch.zeros_like(start)
        orders, _ = self.beam_search(sentences, inputs, state, beam_size)
        return orders[:, 0]


def torch_loop(decoder: TimedDecoder, beam_size: int, batched: bool) -> Implementation:
    """Return a PyTorch search that takes one paragraph at a time.

    `batched` is ignored. It is there because all implementations are built with the same arguments.
    """
    pointer = _AttNetPointer(decoder.params)

    def run_group(group: Group) -> Int[np.ndarray, "count n"]:
        paragraphs = zip(tensor(group.sentences), tensor(group.start), strict=True)
        orders = [pointer.best_order(vectors, start, beam_size) for vectors, start in paragraphs]
        return np.array(orders)

    return lambda groups: list(map(run_group, groups))


def torch_batched(decoder: TimedDecoder, beam_size: int, batched: bool) -> Implementation:
    """Return a PyTorch search that takes paragraphs of one length in batches.

    `batched` is ignored. It is there because all implementations are built with the same arguments.
    """
    pointer = _AttNetPointer(decoder.params)
    hypotheses = _HYPOTHESES_IN_A_CPU_BATCH * backend.current().batch_scale
    batch_size = max(1, hypotheses // beam_size)

    def run_group(group: Group) -> Int[np.ndarray, "count n"]:
        sentences = tensor(group.sentences).split(batch_size)
        starts = tensor(group.start).split(batch_size)
        batches = zip(sentences, starts, strict=True)
        orders = [pointer.best_orders(vectors, start, beam_size) for vectors, start in batches]
        return torch.cat(orders).cpu().numpy()

    return lambda groups: list(map(run_group, groups))


class _CorePointer(_TorchPointer):
    """A one-way `PointerDecoder` with an LSTM, on its weights. It first reads the items' mean."""

    def __init__(self, variables: PyTree) -> None:
        super().__init__()
        cell = variables["params"]["forward"]
        pointer = variables["params"]["pointer"]

        def parameter(array: np.ndarray) -> nn.Parameter:
            return nn.Parameter(tensor(np.array(array)))

        def all_gates(source: str, name: str) -> nn.Parameter:
            """Join the gates' "kernel" or "bias" for the input ("i") or the hidden state ("h")."""
            # Flax has a dense layer for each source and gate: "hf" feeds the state to the gate "f".
            layers = [cell[source + gate] for gate in _FLAX_GATES]
            return parameter(np.concatenate([layer[name].T for layer in layers]))

        self.w1, self.w2, self.g = (parameter(pointer[name]) for name in ("w1", "w2", "g"))
        width = len(self.g)
        # Teacher forcing uses torch's fused LSTM, and decoding uses a cell with the same weights.
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.cell = nn.LSTMCell(width, width)
        weights = {
            "weight_ih": all_gates("i", "kernel"),
            "weight_hh": all_gates("h", "kernel"),
            # Flax's layers for the input have no bias.
            "bias_ih": parameter(np.zeros(len(_FLAX_GATES) * width, np.float32)),
            "bias_hh": all_gates("h", "bias"),
        }
        for name, value in weights.items():
            setattr(self.cell, name, value)
            setattr(self.lstm, f"{name}_l0", value)  # "_l0" is torch's suffix for layer 0.
        self.lstm.flatten_parameters()

    def log_prob(
        self, items: Float[Tensor, "b n d"], orders: Int[Tensor, "b n"]
    ) -> Float[Tensor, " b"]:
        """Return each order's log probability, by teacher forcing with all steps at once.

        The last item is certain, so there are n - 1 steps.
        """
        batch, count, _ = items.shape
        in_order = items[torch.arange(batch, device=DEVICE)[:, None], orders]
        # The first step reads the items' mean, and each later step the item placed before it.
        hidden, _ = self.lstm(torch.cat([items.mean(1, keepdim=True), in_order[:, :-2]], 1))
        queries = hidden @ self.w2
        keys = in_order @ self.w1
        logits = (queries[:, :, None] + keys[:, None]).tanh_() @ self.g
        # With the items in order, step i is to point at item i, and has placed those before it.
        placed = torch.ones(count - 1, count, dtype=torch.bool, device=DEVICE).tril(-1)
        log_probs = logits.masked_fill(placed, -torch.inf).log_softmax(-1)
        return log_probs.diagonal(dim1=1, dim2=2).sum(1)

    @torch.inference_mode()
    def sample(
        self, items: Float[Tensor, "b n d"]
    ) -> tuple[Int[Tensor, "b n"], Float[Tensor, " b"]]:
        """Draw an order of each set, and add up the order's log probability in the same pass."""
        batch, count, _ = items.shape
        keys = items @ self.w1
        rows = torch.arange(batch, device=DEVICE)
        # The argmax of log probabilities plus Gumbel noise is a sample. Minus the log of an
        # exponential variable is such noise. Its axes are [step, set, item].
        gumbel = -items.new_empty(count, batch, count).exponential_().log_()
        placed = items.new_zeros(batch, count, dtype=torch.bool)
        inputs = items.mean(1)
        state = None
        total = items.new_zeros(batch)
        choices = []
        for step in range(count - 1):
            hidden, cell = self.cell(inputs, state)
            logits = (keys + (hidden @ self.w2)[:, None]).tanh_() @ self.g
            log_probs = logits.masked_fill_(placed, -torch.inf).log_softmax(-1)
            chosen = (log_probs + gumbel[step]).argmax(1)
            total += log_probs[rows, chosen]
            placed[rows, chosen] = True
            choices.append(chosen)
            inputs = items[rows, chosen]
            state = hidden, cell
        left_over = placed.byte().argmin(1)  # the one item of each set that is still unplaced
        return torch.stack([*choices, left_over], 1), total

    @torch.inference_mode()
    def top_k(
        self, items: Float[Tensor, "b n d"], beam_size: int
    ) -> tuple[Int[Tensor, "b k n"], Float[Tensor, "b k"]]:
        """Return each set's best orders by beam search, and their log probabilities."""
        return self.beam_search(items, inputs=items.mean(1), state=None, beam_size=beam_size)


def torch_jobs(variables: PyTree, beam_size: int) -> dict[str, CoreJob]:
    """Return the functions "gradient", "sample" and "top_k" of a pointer decoder in PyTorch.

    `variables` are the Flax decoder's weights. Each function returns what its counterpart in
    `core.our_jobs` does, except that the weights' gradients go by torch's names.
    """
    pointer = _CorePointer(variables)

    def gradient(problems: Problems) -> PyTree:
        items = tensor(problems.items).requires_grad_()
        targets = tensor(problems.targets).long()
        pointer.zero_grad()
        # Like `Orders.loss`, this divides by the number of items.
        loss = -pointer.log_prob(items, targets).mean() / targets.shape[1]
        loss.backward()
        by_weights = {name: weight.grad for name, weight in pointer.named_parameters()}
        return loss.item(), (by_weights, items.grad)  # Reading the loss waits for a GPU.

    def sample(problems: Problems) -> PyTree:
        return [result.cpu().numpy() for result in pointer.sample(tensor(problems.items))]

    def top_k(problems: Problems) -> PyTree:
        return [result.cpu().numpy() for result in pointer.top_k(tensor(problems.items), beam_size)]

    return {"gradient": gradient, "sample": sample, "top_k": top_k}
