"""The inputs and weights that every implementation gets, and our own implementation."""

import collections
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.inference import shapes
from boid_jax.inference.predictor import Predictor
from boid_jax.models import model
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.search.beam import NBest

MIXED = (2, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 9, 10, 13, 15)


class Group(NamedTuple):
    """Encoded paragraphs of one length."""

    sentences: Float[np.ndarray, "count n d"]
    start: Float[np.ndarray, "count d"]


Implementation = Callable[[list[Group]], list[Int[np.ndarray, "count n"]]]
"""Gives the best order of each paragraph of each group."""


@functools.cache
def _noise(count: int) -> Float[np.ndarray, " count"]:
    return np.random.default_rng(count).standard_normal(count, np.float32)


def random_groups(lengths: list[int], size: int, rng: np.random.Generator) -> list[Group]:
    def normal(*shape: int) -> np.ndarray:
        """From a random place in one long draw, since drawing takes longer than searching."""
        count = math.prod(shape)
        noise = _noise(1 << max(count.bit_length() + 1, 20))
        return noise[rng.integers(len(noise) - count) :][:count].reshape(shape)

    counts = sorted(collections.Counter(lengths).items())
    return [Group(normal(count, length, size), normal(count, size)) for length, count in counts]


def random_decoder(decoder: str, size: int, seed: int) -> tuple[ModelSpec, Params]:
    """ATTNet's LSTM pointer, alone (`one_way`) or under BOID, with freshly initialised weights."""
    both = {"direction": "both", "partner": "gold"} if decoder == "boid" else {}
    spec = ModelSpec("cbow", "none", hidden_size=size, vocab_size=2, **both)  # type: ignore[arg-type]
    return spec, jax.jit(model.initialise, static_argnums=0)(spec, jax.random.key(seed))


def through_buckets(
    search: Callable[[Encoded], NBest], size_of: Callable[[int], int]
) -> Implementation:
    """Pad each group to the length that users' paragraphs get, search, and take the best order."""

    def run(groups: list[Group]) -> list[np.ndarray]:
        found = []
        for sentences, start in groups:
            count, length, _ = sentences.shape
            if padding := size_of(length) - length:
                sentences = np.pad(sentences, ((0, 0), (0, padding), (0, 0)))
            mask = np.broadcast_to(np.arange(length + padding) < length, sentences.shape[:2])
            orders, scores = search(Encoded(sentences, sentences, mask, start))  # type: ignore[arg-type]
            found.append(
                np.asarray(orders[np.arange(count), scores[:, :, 0].argmax(1), 0, :length])
            )
        return found

    return run


def ours(
    spec: ModelSpec, params: Params, beam_size: int, batched: bool, partners: int = 0
) -> Implementation:
    """With the programs of a very long file, or else those of one paragraph."""
    predictor = Predictor(spec, params, DecodeSpec(beam_size, partners=partners))
    count = math.inf if batched else 1
    shape = functools.cache(lambda n: shapes.for_search(spec, predictor.decode, n, count))
    return through_buckets(
        lambda found: predictor.search(shape(found.mask.shape[1]), found),
        lambda length: shape(length).sentences,
    )
