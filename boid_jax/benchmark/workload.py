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
from boid_jax.inference import buckets
from boid_jax.inference.buckets import Bucket
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.threads import parallel_map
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
    search: Callable[[Encoded, Bucket], NBest], bucket_of: Callable[[int], Bucket]
) -> Implementation:
    """Pad and batch each group as users' paragraphs are, search, and take the best order."""

    def run_group(group: Group) -> np.ndarray:
        count, length, _ = group.sentences.shape
        bucket = bucket_of(length)
        mask = np.tile(np.arange(bucket.sentences) < length, (bucket.batch, 1))

        def run_batch(first: int) -> np.ndarray:
            sentences, start = (x[first : first + bucket.batch] for x in group)
            missing = bucket.batch - len(start)
            if missing or bucket.sentences > length:
                sentences = np.pad(
                    sentences, ((0, missing), (0, bucket.sentences - length), (0, 0))
                )
                start = np.pad(start, ((0, missing), (0, 0)))
            found = search(Encoded(sentences, sentences, mask, start), bucket)  # type: ignore[arg-type]
            return np.asarray(found.orders)[:, 0, :length]

        return np.concatenate(parallel_map(run_batch, range(0, count, bucket.batch)))[:count]

    return lambda groups: list(map(run_group, groups))


def ours(
    spec: ModelSpec, params: Params, beam_size: int, batched: bool, partners: int = 0
) -> Implementation:
    """Search with the buckets of a very long file if `batched`, and else those of one paragraph."""
    predictor = Predictor(spec, params, DecodeSpec(beam_size, partners=partners))
    count = math.inf if batched else 1
    return through_buckets(
        lambda encoded, bucket: predictor.search(encoded, None, bucket.compact)[0],
        functools.cache(lambda n: buckets.choose(spec, predictor.decode, n, count, count)),
    )
