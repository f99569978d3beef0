"""The work that a backbone cannot avoid, and how near to the machine's limit it does it."""

import functools
from collections.abc import Callable

from boid_jax.benchmark import measure
from boid_jax.decode import precision
from boid_jax.models import pairs, parts
from boid_jax.orderer import Orderer
from boid_jax.store.saved import SavedModel
from boid_jax.text.preprocessing import Sentence


def sequences(model: SavedModel, text: list[str]) -> list[list[int]]:
    """Return the sequences that a bundled model's backbone encodes for a paragraph."""
    shape, tokens = model.spec.bert, sentences(model, text)
    assert shape is not None
    if not parts.uses_pair_features(model.spec):
        return [[token for each in tokens for token in (shape.cls_id, *each)]]
    chosen = pairs.gather(tokens, pairs.choose(tokens))
    return [[shape.cls_id, *a, shape.sep_id, *b, shape.sep_id] for a, b in chosen]


def sentences(model: SavedModel, text: list[str]) -> list[Sentence]:
    """Tokenise a paragraph."""
    return list(map(model.preprocessor.truncate, model.preprocessor.tokenise(text), text))


def needed_gflop(model: SavedModel, text: list[str]) -> float:
    """The products with the backbone's weights, for real tokens. Padding and attention are free."""
    shape = model.spec.bert
    assert shape is not None
    square, wide = shape.hidden_size**2, shape.hidden_size * shape.intermediate_size
    layer = 4 * square + 2 * wide
    last = 2 * square if parts.uses_pair_features(model.spec) else layer  # only keys and values
    return 2 * sum(map(len, sequences(model, text))) * ((shape.layers - 1) * layer + last) / 1e9


def measures(model: SavedModel, text: Callable[[], list[str]]) -> dict[str, Callable[[], float]]:
    """In each precision that the machine has: the rate from text to order, and its best rate."""

    def rate(orderer: Orderer) -> float:
        own = text()
        return needed_gflop(model, own) / measure.seconds(orderer.order, own)

    found: dict[str, Callable[[], float]] = {}
    for dtype in dict.fromkeys(map(precision.available, ("float32", "bfloat16", model.spec.dtype))):
        orderer = Orderer(model, dtype)
        found[f"one_paragraph_gflops_{dtype}"] = functools.partial(rate, orderer)
        found[f"matmul_gflops_{dtype}"] = functools.partial(measure.matmul_gflops, dtype)
    return found
