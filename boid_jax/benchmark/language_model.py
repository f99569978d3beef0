"""Times a language model's reading of the default model's best orders, beside transformers."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from boid_jax.benchmark import encoders, measure
from boid_jax.decode.language_model import LanguageModel
from boid_jax.decode.predictor import Predictor
from boid_jax.decode.queries import tokenise
from boid_jax.nn.llama import PrefixTree
from boid_jax.store.saved import load_model, locate

Texts = list[list[int]]
_PARAGRAPHS = 4  # in a pass


def rows(name: str, paragraphs: list[list[str]], repeats: int) -> Iterator[dict[str, Any]]:
    """Yield a row for us, and two for transformers if it is installed. All must agree."""
    model = LanguageModel(name)
    default = load_model(locate(None, fast=False))
    queries = [tokenise(default, each) for each in paragraphs[:_PARAGRAPHS]]
    work = []
    for query, found in zip(queries, Predictor.of(default).predict(queries), strict=True):
        orders, scores = zip(*found.candidates, strict=True)
        shortlist = [orders[i] for i in model.blend.shortlist(scores)]
        work.append(model.tokenise(query.texts, shortlist))

    scorers: dict[str, Callable[[Texts], np.ndarray]] = {"boid_jax": model.log_probs}
    if importlib.util.find_spec("transformers") and importlib.util.find_spec("torch"):
        reference = load_reference(model)
        scorers["torch_tree"] = functools.partial(as_a_tree, reference)
        scorers["torch_batched"] = functools.partial(as_a_batch, reference)
    ours, *theirs = (scorer(work[0]) for scorer in scorers.values())
    if not all(np.allclose(ours, x, 1e-4 if model.dtype == "float32" else 0.02) for x in theirs):
        raise RuntimeError(f"our log probabilities are {ours}, and transformers' are {theirs}")

    def one_pass(scorer: Callable[[Texts], np.ndarray]) -> list[np.ndarray]:
        return list(map(scorer, work))

    runs: encoders.Runs = {
        (model.dtype, key): functools.partial(one_pass, scorer) for key, scorer in scorers.items()
    }
    for row in encoders.in_turns(name, runs, len(work), repeats):
        yield row | {"device": measure.device_of(row["implementation"])}


def load_reference(model: LanguageModel) -> Any:
    """Return the same model in transformers, in the same precision."""
    import transformers

    from boid_jax.benchmark.pytorch import DEVICE

    name, revision, _ = model.source
    return (
        transformers.AutoModelForCausalLM.from_pretrained(
            name, revision=revision or "main", dtype=model.dtype
        )
        .to(DEVICE)
        .requires_grad_(False)
    )


def as_a_batch(reference: Any, texts: Texts) -> Float[np.ndarray, " texts"]:
    """Score the texts as a padded batch, which is the usual way."""
    import torch

    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
    logits = reference(ids[:, :-1].to(reference.device), use_cache=False).logits
    return np.array(
        [
            row.float().log_softmax(-1)[range(len(text) - 1), text[1:]].sum().item()
            for row, text in zip(logits, texts, strict=True)
        ]
    )


def as_a_tree(reference: Any, texts: Texts) -> Float[np.ndarray, " texts"]:
    """Score the texts as one row, in which each node of their tree attends to its ancestors."""
    import torch

    length = max(map(len, texts)) - 1
    tree = PrefixTree.of([text[:-1] for text in texts], (len(texts), length))
    tokens, paths, places = (torch.tensor(x, device=reference.device).long() for x in tree)
    positions, ancestors = places % length, paths[places // length]
    ancestors[torch.arange(length, device=reference.device) > positions[:, None]] = 0  # the root
    mask = torch.zeros(len(tokens), len(tokens), dtype=torch.bool, device=reference.device)
    mask = mask.scatter(1, ancestors, True)[None, None]
    found = reference(tokens[None], mask, positions[None], use_cache=False)
    table = found.logits[0].float().log_softmax(-1)
    return np.array(
        [
            table[path[: len(text) - 1], text[1:]].sum().item()
            for path, text in zip(paths, texts, strict=True)
        ]
    )
