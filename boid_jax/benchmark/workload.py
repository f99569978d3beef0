"""The inputs and weights that every implementation of a search gets, and our implementation."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.decode import buckets
from boid_jax.decode.buckets import Bucket
from boid_jax.decode.predictor import Predictor
from boid_jax.models import DECODERS, parts
from boid_jax.models.model import Model, Params
from boid_jax.models.records import Encoded
from boid_jax.nn.layers import map_rows
from boid_jax.runtime import jit_cache
from boid_jax.runtime.threads import parallel_map
from boid_jax.search import NBest

MIXED = (2, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 9, 10, 13, 15)
"""The numbers of sentences in the paragraphs that the benchmark calls "mixed"."""
OURS = {"one_way": "lstm", "boid": "lstm_boid"}
"""The benchmark's names for ATTNet's LSTM pointer, alone and under BOID."""
_FEATURE_WIDTH = 32  # of a pair's relations, and of a sentence's topics
_MAX_HEADS = 8
_SMALLEST_POOL = 2**20  # random numbers


class Group(NamedTuple):
    """Encoded paragraphs of one length: their sentences' vectors, and a decoder's first state."""

    sentences: Float[np.ndarray, "count n d"]
    start: Float[np.ndarray, "count d"]


Implementation = Callable[[list[Group]], list[Int[np.ndarray, "count n"]]]
"""Gives the best order of each paragraph of each group."""


@functools.cache
def _noise(count: int) -> Float[np.ndarray, " count"]:
    """Return `count` standard normal numbers, the same ones in every call."""
    return np.random.default_rng(count).standard_normal(count, np.float32)


def random_groups(lengths: list[int], size: int, rng: np.random.Generator) -> list[Group]:
    """Return a paragraph of random vectors of width `size` for each length, grouped by length."""

    def normal(*shape: int) -> np.ndarray:
        """Return a random slice of cached noise. Fresh noise would cost more than the search."""
        needed = math.prod(shape)
        # The pool is over twice the array's size. It is a power of two, so that few are cached.
        pool_size = max(2 ** (needed.bit_length() + 1), _SMALLEST_POOL)
        offset = rng.integers(pool_size - needed)
        return _noise(pool_size)[offset : offset + needed].reshape(shape)

    groups = []
    for length, count in sorted(collections.Counter(lengths).items()):
        groups.append(Group(sentences=normal(count, length, size), start=normal(count, size)))
    return groups


class TimedDecoder(NamedTuple):
    """A decoder with freshly initialised weights.

    Attributes:
        spec: Describes a registered decoder. For a user's module, it only sizes the batches.
        params: The weights.
        module: The user's Flax module, or None for a registered decoder.
    """

    spec: ModelSpec
    params: Params
    module: nn.Module | None = None


def registered(
    name: str, size: int, seed: int, configured: ModelSpec | None = None
) -> TimedDecoder:
    """Initialise a registered decoder.

    Args:
        name: A key of `DECODERS`, with the suffix "_boid" to put it under BOID, or one of `OURS`.
        size: The width of a sentence's vector.
        seed: Decides the weights.
        configured: The config's model. If its decoder is this one, its settings are used.
    """
    full_name = OURS.get(name, name)  # "one_way" stands for "lstm", and "boid" for "lstm_boid".
    under_boid = full_name not in DECODERS  # A decoder's own name may end in "_boid" too.
    decoder = full_name.removesuffix("_boid") if under_boid else full_name
    heads = math.gcd(size, _MAX_HEADS)  # The number of heads must divide the width.
    spec = ModelSpec(decoder=decoder, hidden_size=size, heads=heads, topics=_FEATURE_WIDTH)
    if under_boid:  # BOID decodes in both directions, and each reads the other's history.
        spec = dataclasses.replace(spec, direction="both", partner="gold")
    if configured and configured.decoder == decoder:
        spec = dataclasses.replace(spec, decoder_settings=configured.decoder_settings)

    # Flax needs an example input to create the weights: here, one paragraph of two sentences.
    sentences = np.zeros((1, 2, size), np.float32)
    batch = _encoded(spec, sentences, mask=np.ones((1, 2), bool), start=sentences[:, 0])
    paragraph = jax.tree.map(lambda field: field[0], batch)
    init = jax.jit(functools.partial(Model(spec).init, method="orders"))
    variables = init(jax.random.key(seed), paragraph)
    return TimedDecoder(spec, traverse_util.flatten_dict(variables.get("params", {}), sep="/"))


def of_module(module: nn.Module, size: int, seed: int) -> TimedDecoder:
    """Initialise a Flax module that maps `(items, mask)` to `Orders`."""
    items = np.zeros((2, size), np.float32)
    mask = np.ones(2, bool)
    variables = jax.jit(module.init)(jax.random.key(seed), items, mask)

    @jax.jit
    def directions_interact(variables: PyTree) -> bool:
        orders: Any = module.apply(variables, items, mask)
        # A direction of decoding keeps a `trace` of its states only if the other one reads them.
        return orders.directions[0].trace is not None

    # The spec does not describe the module. It serves only to choose a batch size, which must be
    # smaller if the forward and backward decoders interact.
    spec = ModelSpec()
    if directions_interact(variables):
        spec = ModelSpec(direction="both", partner="gold")
    return TimedDecoder(spec, variables, module)


def _encoded(
    spec: ModelSpec,
    sentences: Float[np.ndarray, "batch n d"],
    mask: Bool[np.ndarray, "batch n"],
    start: Float[np.ndarray, "batch d"],
) -> Encoded:
    """Return a decoder's input for a batch of paragraphs.

    A decoder may list further inputs in its attribute `needs`. Those get made-up values.
    """
    batch, n = mask.shape
    optional_shapes = {
        "relations": (batch, n, n, _FEATURE_WIDTH),
        "topics": (batch, n, _FEATURE_WIDTH),
        "intruders": (batch, n),
        "before": (batch, n, n),
        "follows": (batch, n, n),
    }
    needs = getattr(parts.chosen(spec, "decoder"), "needs", ())
    fields = {
        name: abs(_noise(math.prod(shape))).reshape(shape)
        for name, shape in optional_shapes.items()
        if name in needs
    }
    if "pairs" in needs:  # a mask of the pairs of two different sentences
        both_real = mask[:, None] & mask[..., None]
        fields["pairs"] = both_real & ~np.eye(n, dtype=bool)
    # The sentences' vectors also serve as the pointer's keys.
    return Encoded(sentences, sentences, mask, start, **fields)  # type: ignore[arg-type]


def through_buckets(
    spec: ModelSpec, search: Callable[[Encoded, Bucket], NBest], bucket_of: Callable[[int], Bucket]
) -> Implementation:
    """Return an implementation that pads and batches its paragraphs as `Orderer` does.

    Args:
        spec: The decoder.
        search: Finds the best orders of one padded batch.
        bucket_of: Gives the padded length and the batch size for a number of sentences.
    """

    def run_group(group: Group) -> Int[np.ndarray, "count n"]:
        count, length, _ = group.sentences.shape
        bucket = bucket_of(length)
        mask = np.tile(np.arange(bucket.sentences) < length, (bucket.batch, 1))

        def run_batch(first: int) -> Int[np.ndarray, "batch n"]:
            sentences = group.sentences[first : first + bucket.batch]
            start = group.start[first : first + bucket.batch]
            empty_rows = bucket.batch - len(start)
            empty_slots = bucket.sentences - length
            if empty_rows or empty_slots:
                sentences = np.pad(sentences, ((0, empty_rows), (0, empty_slots), (0, 0)))
                start = np.pad(start, ((0, empty_rows), (0, 0)))
            found = search(_encoded(spec, sentences, mask, start), bucket)
            return np.asarray(found.orders)[:, 0, :length]  # each paragraph's best, unpadded

        orders = parallel_map(run_batch, range(0, count, bucket.batch))
        return np.concatenate(orders)[:count]

    return lambda groups: list(map(run_group, groups))


def ours(decoder: TimedDecoder, beam_size: int, batched: bool, partners: int = 0) -> Implementation:
    """Return our own beam search for a decoder, as a function to time.

    Args:
        decoder: The decoder and its weights.
        beam_size: How many hypotheses the search keeps.
        batched: Whether to use the batch sizes of a very long file, or those of a lone paragraph.
        partners: Under BOID, how many hypotheses of the other direction each hypothesis attends
            to. 0 means all of them.
    """
    decode = DecodeSpec(beam_size, partners=partners)
    paragraphs_in_call = math.inf if batched else 1

    @functools.cache
    def bucket_of(length: int) -> Bucket:
        return buckets.choose(
            decoder.spec, decode, length, count=paragraphs_in_call, total=paragraphs_in_call
        )

    if decoder.module is None:
        search = _registered_search(Predictor(decoder.spec, decoder.params, decode))
    else:
        search = _module_search(decoder.module, decoder.params, beam_size)
    return through_buckets(decoder.spec, search, bucket_of)


def _registered_search(predictor: Predictor) -> Callable[[Encoded, Bucket], NBest]:
    """Return a function that finds a batch's best orders by the predictor's own search."""

    def search(paragraphs: Encoded, bucket: Bucket) -> NBest:
        best_orders, _by_direction = predictor.search(
            paragraphs, precedes=None, compact=bucket.compact
        )
        return best_orders

    return search


def _module_search(
    module: nn.Module, variables: PyTree, beam_size: int
) -> Callable[[Encoded, Bucket], NBest]:
    """Return a function that finds a batch's best orders by the `top_k` of a user's module."""

    def top_k(compact: bool, variables: PyTree, paragraphs: Encoded) -> NBest:
        def of_paragraph(items: Float[Array, "n d"], mask: Bool[Array, " n"]) -> NBest:
            orders: Any = module.apply(variables, items, mask)
            return orders.top_k(beam_size, compact=compact)

        return map_rows(of_paragraph, paragraphs.sentences, paragraphs.mask)

    return lambda paragraphs, bucket: jit_cache.run(top_k, bucket.compact, variables, paragraphs)
