"""Times a language model's reading of the default model's best orders, beside transformers."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from boid_jax.benchmark import measure, trained_models
from boid_jax.benchmark.measure import Row
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import tokenise
from boid_jax.nn.llama import PrefixTree
from boid_jax.store.saved import load_model, locate

Texts = list[list[int]]
"""A paragraph's token ids, in each of the orders that are scored."""
_Scorer = Callable[[Texts], Float[np.ndarray, " texts"]]
_PARAGRAPHS = 4  # in a pass


def rows(name: str, paragraphs: list[list[str]], repeats: int) -> Iterator[Row]:
    """Time the language model called `name` on the first few paragraphs.

    Yields:
        A row for us, and two for transformers if it is installed.

    Raises:
        RuntimeError: If transformers gives other log probabilities than we do.
    """
    model = LanguageModel(name)
    work = _shortlists(model, paragraphs[:_PARAGRAPHS])
    scorers: dict[str, _Scorer] = {"boid_jax": model.log_probs}
    if importlib.util.find_spec("transformers") and importlib.util.find_spec("torch"):
        reference = load_reference(model)
        scorers["torch_tree"] = functools.partial(as_a_tree, reference)
        scorers["torch_batched"] = functools.partial(as_a_batch, reference)

    ours, *theirs = (scorer(work[0]) for scorer in scorers.values())
    tolerance = 1e-4 if model.dtype == "float32" else 0.02
    if not all(np.allclose(ours, log_probs, rtol=tolerance) for log_probs in theirs):
        raise RuntimeError(f"our log probabilities are {ours}, and transformers' are {theirs}")

    def score_all(scorer: _Scorer) -> list[np.ndarray]:
        return list(map(scorer, work))

    passes: trained_models.Passes = {}
    for implementation, scorer in scorers.items():
        passes[model.dtype, implementation] = functools.partial(score_all, scorer)
    for row in trained_models.time_passes(name, passes, len(work), repeats):
        yield row | {"device": measure.device_of(row["implementation"])}


def _shortlists(model: LanguageModel, paragraphs: list[list[str]]) -> list[Texts]:
    """Return what a language model reads of each paragraph: the default model's best orders."""
    default = load_model(locate(None, fast=False))
    queries = [tokenise(default, paragraph) for paragraph in paragraphs]
    shortlists = []
    for query, found in zip(queries, Predictor.of(default).predict(queries), strict=True):
        orders, scores = zip(*found.candidates, strict=True)
        best_orders = [orders[i] for i in model.blend.shortlist(scores)]
        shortlists.append(model.tokenise(query.texts, best_orders))
    return shortlists


def load_reference(model: LanguageModel) -> Any:
    """Load a language model a second time, with transformers, in the same precision."""
    import transformers

    from boid_jax.benchmark.pytorch_pointers import DEVICE

    name, revision, _ = model.source
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        name, revision=revision or "main", dtype=model.dtype
    )
    return reference.to(DEVICE).requires_grad_(False)


def as_a_batch(reference: Any, texts: Texts) -> Float[np.ndarray, " texts"]:
    """Return each text's log probability under a transformers model, from one padded batch."""
    import torch

    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
    # The padding needs no mask, since it comes last and a token attends to no later token.
    logits = reference(ids[:, :-1].to(reference.device), use_cache=False).logits

    def log_prob(own_logits: torch.Tensor, text: list[int]) -> float:
        log_probs = own_logits.float().log_softmax(-1)
        next_tokens = text[1:]
        return log_probs[range(len(next_tokens)), next_tokens].sum().item()

    return np.array(list(map(log_prob, logits, texts)))


def as_a_tree(reference: Any, texts: Texts) -> Float[np.ndarray, " texts"]:
    """Return each text's log probability under a transformers model, reading shared starts once.

    The texts form a tree of tokens. Its nodes go in one row, and each attends to its ancestors.
    """
    import torch

    device = reference.device
    length = max(map(len, texts)) - 1  # A text's last token is predicted, and never read.
    tree = PrefixTree.of([text[:-1] for text in texts], (len(texts), length))
    # `paths` is a grid of [texts, length], with the node at each position of each text. For each
    # node, `tokens` has its token, and `flat_indices` has its first index in the flattened grid.
    tokens, paths, flat_indices = (torch.tensor(field, device=device).long() for field in tree)
    positions = flat_indices % length
    # A node's ancestors start the path of the first text that has the node. The rest of that path
    # is replaced by node 0, the start token that all texts share, which every node attends to.
    ancestors = paths[flat_indices // length]
    is_later = torch.arange(length, device=device) > positions[:, None]
    ancestors[is_later] = 0
    attends = torch.zeros(len(tokens), len(tokens), dtype=torch.bool, device=device)
    attends = attends.scatter(1, ancestors, True)
    # The mask's shape is [batch, heads, nodes, nodes], and its first two axes have size 1.
    output = reference(tokens[None], attends[None, None], positions[None], use_cache=False)
    log_probs = output.logits[0].float().log_softmax(-1)

    def log_prob(path: torch.Tensor, text: list[int]) -> float:
        next_tokens = text[1:]
        return log_probs[path[: len(next_tokens)], next_tokens].sum().item()

    return np.array(list(map(log_prob, paths, texts)))
