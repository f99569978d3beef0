"""The inputs and weights that every implementation gets, and our own implementation."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Bool, Float, Int, PyTree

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
OURS = {"one_way": "lstm", "boid": "lstm_boid"}
"""ATTNet's LSTM pointer, alone and under BOID."""
_WIDTH = 32  # of a pair's relations, and of a sentence's topics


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


class Subject(NamedTuple):
    """A decoder with freshly initialised weights. A user's Flax module borrows one of our specs."""

    spec: ModelSpec
    params: Params
    module: nn.Module | None = None


def registered(name: str, size: int, seed: int, own: ModelSpec | None = None) -> Subject:
    """Return a decoder of `DECODERS`, as NAME or NAME_boid. It gets its settings from `own`."""
    name = OURS.get(name, name)
    decoder = name if name in DECODERS else name.removesuffix("_boid")
    spec = ModelSpec(decoder=decoder, hidden_size=size, heads=math.gcd(size, 8), topics=_WIDTH)
    if decoder != name:
        spec = dataclasses.replace(spec, direction="both", partner="gold")
    if own and own.decoder == decoder:
        spec = dataclasses.replace(spec, decoder_settings=own.decoder_settings)
    vectors = np.zeros((1, 2, size), np.float32)
    batch = _encoded(spec, vectors, np.ones((1, 2), bool), vectors[:, 0])
    init = jax.jit(functools.partial(Model(spec).init, method="orders"))
    variables = init(jax.random.key(seed), jax.tree.map(lambda x: x[0], batch))
    return Subject(spec, traverse_util.flatten_dict(variables.get("params", {}), sep="/"))


def of_module(module: nn.Module, size: int, seed: int) -> Subject:
    """Return a Flax module that maps `(items, mask)` to `Orders`."""
    example = np.zeros((2, size), np.float32), np.ones(2, bool)
    variables = jax.jit(module.init)(jax.random.key(seed), *example)
    reads = jax.jit(lambda *x: module.apply(*x).directions[0].trace is not None)  # type: ignore[union-attr]
    both = {"direction": "both", "partner": "gold"} if reads(variables, *example) else {}
    return Subject(ModelSpec(**both), variables, module)  # type: ignore[arg-type]


def _encoded(
    spec: ModelSpec,
    sentences: Float[np.ndarray, "batch n d"],
    mask: Bool[np.ndarray, "batch n"],
    start: Float[np.ndarray, "batch d"],
) -> Encoded:
    """Add random values for whatever else the decoder declares that it needs."""
    batch, n = mask.shape
    shapes = {"relations": (n, n, _WIDTH), "topics": (n, _WIDTH), "intruders": (n,)}
    shapes |= dict.fromkeys(("before", "follows", "pairs"), (n, n))
    needed = shapes.keys() & getattr(parts.chosen(spec, "decoder"), "needs", ())
    fields = {name: _noise(batch * math.prod(shapes[name])) for name in needed}
    fields = {name: abs(x).reshape(batch, *shapes[name]) for name, x in fields.items()}
    if "pairs" in fields:
        fields["pairs"] = mask[:, None] & mask[..., None] & ~np.eye(n, dtype=bool)
    return Encoded(sentences, sentences, mask, start, **fields)  # type: ignore[arg-type]


def through_buckets(
    spec: ModelSpec, search: Callable[[Encoded, Bucket], NBest], bucket_of: Callable[[int], Bucket]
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
            found = search(_encoded(spec, sentences, mask, start), bucket)
            return np.asarray(found.orders)[:, 0, :length]

        return np.concatenate(parallel_map(run_batch, range(0, count, bucket.batch)))[:count]

    return lambda groups: list(map(run_group, groups))


def ours(subject: Subject, beam_size: int, batched: bool, partners: int = 0) -> Implementation:
    """Search with the buckets of a very long file if `batched`, and else those of one paragraph."""
    spec, params, module = subject
    decode, count = DecodeSpec(beam_size, partners=partners), math.inf if batched else 1
    bucket_of = functools.cache(lambda n: buckets.choose(spec, decode, n, count, count))
    if module is None:
        predictor = Predictor(spec, params, decode)
        return through_buckets(
            spec, lambda x, b: predictor.search(x, None, b.compact)[0], bucket_of
        )

    def top_k(compact: bool, variables: PyTree, paragraphs: Encoded) -> NBest:
        def one(items: jax.Array, mask: jax.Array) -> NBest:
            return module.apply(variables, items, mask).top_k(beam_size, compact=compact)  # type: ignore[union-attr]

        return map_rows(one, paragraphs.sentences, paragraphs.mask)

    return through_buckets(spec, lambda x, b: jit_cache.run(top_k, b.compact, params, x), bucket_of)
