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
    """Time the language model `name` as it scores candidate orders of the first few paragraphs.

    Yields:
        A row for our implementation, and two for the transformers library if it is installed.

    Raises:
        RuntimeError: If transformers gives other log probabilities than we do.
    """
    model = LanguageModel(name)
    texts_by_paragraph = _shortlists(model, paragraphs[:_PARAGRAPHS])
    scorers: dict[str, _Scorer] = {"boid_jax": model.log_probs}
    if importlib.util.find_spec("transformers") and importlib.util.find_spec("torch"):
        reference = load_reference(model)
        scorers["torch_tree"] = functools.partial(as_a_tree, reference)
        scorers["torch_batched"] = functools.partial(as_a_batch, reference)

    ours, *theirs = (scorer(texts_by_paragraph[0]) for scorer in scorers.values())
    tolerance = 1e-4 if model.dtype == "float32" else 0.02
    if not all(np.allclose(ours, log_probs, rtol=tolerance) for log_probs in theirs):
        raise RuntimeError(f"our log probabilities are {ours}, and transformers' are {theirs}")

    def score_all(scorer: _Scorer) -> list[np.ndarray]:
        return list(map(scorer, texts_by_paragraph))

    passes: trained_models.Passes = {}
    for implementation, scorer in scorers.items():
        passes[model.dtype, implementation] = functools.partial(score_all, scorer)
    for row in trained_models.time_passes(name, passes, len(texts_by_paragraph), repeats):
        yield row | {"device": measure.device_of(row["implementation"])}


def _shortlists(model: LanguageModel, paragraphs: list[list[str]]) -> list[Texts]:
    """Return each paragraph's candidate orders, as token ids for the language model to score.

    The candidates are the best orders that the default ordering model finds.
    """
    bundled_folder = locate(path=None, fast=False)
    ordering_model = load_model(bundled_folder)
    queries = [tokenise(ordering_model, paragraph) for paragraph in paragraphs]
    predictions = Predictor.of(ordering_model).predict(queries)
    shortlists = []
    for query, prediction in zip(queries, predictions, strict=True):
        orders, scores = zip(*prediction.candidates, strict=True)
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
    # `tokens` has each node's token. `paths` is [texts, length], with the node at each position of
    # each text. `flat_indices` has each node's first occurrence, as `text * length + position`.
    tokens, paths, flat_indices = (torch.tensor(field, device=device).long() for field in tree)
    positions = flat_indices % length
    text_of_node = flat_indices // length
    # A node's ancestors are its text's path, up to the node's own position. The later entries are
    # overwritten with the root, node 0, which is an ancestor of every node.
    ancestors = paths[text_of_node]  # [nodes, length]
    is_later = torch.arange(length, device=device) > positions[:, None]
    ancestors[is_later] = 0
    attends = torch.zeros(len(tokens), len(tokens), dtype=torch.bool, device=device)
    attends = attends.scatter(1, ancestors, True)  # Row i is true at each of node i's ancestors.
    # The mask's shape is [batch, heads, nodes, nodes], and its first two axes have size 1.
    output = reference(tokens[None], attends[None, None], positions[None], use_cache=False)
    log_probs = output.logits[0].float().log_softmax(-1)

    def log_prob(path: torch.Tensor, text: list[int]) -> float:
        next_tokens = text[1:]
        return log_probs[path[: len(next_tokens)], next_tokens].sum().item()

    return np.array(list(map(log_prob, paths, texts)))
