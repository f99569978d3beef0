"""How near to the machine's limit a model that reads pairs comes, on one paragraph."""

import dataclasses
import functools
from collections.abc import Callable

from boid_jax.benchmark import measure
from boid_jax.inference import precision
from boid_jax.inference.inputs import Tokeniser
from boid_jax.inference.readings import texts_of
from boid_jax.inference.saved import SavedModel
from boid_jax.models import pairs
from boid_jax.orderer import Orderer


def needed_gflop(model: SavedModel, text: list[str]) -> float:
    """The products with the backbone's weights, for real tokens. Padding and attention are free."""
    shape = model.spec.bert
    assert shape is not None
    sentences = Tokeniser(model.tokenizer, model.spec.max_tokens)(text).tokens
    tokens = sum(len(a) + len(b) + 3 for a, b in texts_of(sentences, pairs.choose(sentences)))
    square, wide = shape.hidden_size**2, shape.hidden_size * shape.intermediate_size
    # The last layer makes only keys and values.
    return 2 * tokens * ((shape.layers - 1) * (4 * square + 2 * wide) + 2 * square) / 1e9


def measures(model: SavedModel, text: Callable[[], list[str]]) -> dict[str, Callable[[], float]]:
    """In each precision that the machine has: the rate from text to order, and its best rate."""

    def rate(orderer: Orderer) -> float:
        sentences = text()
        return needed_gflop(model, sentences) / measure.seconds(orderer.order, sentences)

    found: dict[str, Callable[[], float]] = {}
    for dtype in dict.fromkeys(map(precision.available, ("float32", "bfloat16", model.spec.dtype))):
        spec = dataclasses.replace(model.spec, dtype=dtype)
        orderer = Orderer(dataclasses.replace(model, spec=spec))
        found[f"one_paragraph_gflops_{dtype}"] = functools.partial(rate, orderer)
        found[f"matmul_gflops_{dtype}"] = functools.partial(measure.matmul_gflops, dtype)
    return found
