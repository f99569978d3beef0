"""The few shapes to which paragraphs are padded. Each shape is compiled once."""

import bisect
import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.models import parts
from boid_jax.text.preprocessing import Sentence

_FINE_SIZES = (4, 5, 6, 8, 10, 12, 15, 20, 28, 40)
_UNROLLED_FROM = 30_000  # paragraphs × sentences × hypotheses, where running outweighs compiling
_BATCHED_FROM = 128  # paragraphs in a call, where batching the encoder repays its compilation
_ENCODER_SLOTS = 128  # sentences in a batch of the encoder, on a CPU
_MAX_SPARE_SENTENCES = 128


class Bucket(NamedTuple):
    """How some paragraphs are padded and batched.

    Attributes:
        sentences: The number of sentence slots in the search.
        batch: The paragraphs in one call of the search.
        compact: Whether the search is one scan, which compiles faster and runs more slowly.
        encoder_batch: The paragraphs in one call of the encoder.
    """

    sentences: int
    batch: int
    compact: bool
    encoder_batch: int = 1

    @property
    def chunk(self) -> int:
        """How many paragraphs are encoded and searched together: a whole number of batches."""
        return max(self.batch, self.encoder_batch // self.batch * self.batch)


def on_cpu() -> bool:
    """Whether JAX has no accelerator."""
    return jax.default_backend() == "cpu"


def batch_scale() -> int:
    """Return how many times larger than a CPU's the batches should be."""
    return 1 if on_cpu() else 16


def coarse_size(length: int) -> int:
    """Round a number of sentences up to a power of two, and to at least 8."""
    return max(8, 1 << (length - 1).bit_length())


def fine_size(length: int) -> int:
    """Round a number of sentences up by little, unless an accelerator makes padding cheap."""
    if length > _FINE_SIZES[-1] or not on_cpu():
        return coarse_size(length)
    return _FINE_SIZES[bisect.bisect_left(_FINE_SIZES, length)]


def plan(
    spec: ModelSpec, decode: DecodeSpec, paragraphs: Sequence[Sequence[Sentence]]
) -> Iterator[tuple[Bucket, list[int]]]:
    """Group the paragraphs of two or more sentences into chunks, and yield each one's indices."""
    rows = [row for row, paragraph in enumerate(paragraphs) if len(paragraph) > 1]
    counts = collections.Counter(fine_size(len(paragraphs[row])) for row in rows)
    members = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: sum(map(len, paragraphs[row]))):
        length = len(paragraphs[row])
        members[choose(spec, decode, length, counts[fine_size(length)], len(rows))].append(row)
    for bucket, own in members.items():
        for start in range(0, len(own), bucket.chunk):
            yield bucket, own[start : start + bucket.chunk]


def choose(spec: ModelSpec, decode: DecodeSpec, length: int, count: float, total: float) -> Bucket:
    """Return the bucket of a paragraph.

    Args:
        spec: The model.
        decode: The search's settings.
        length: The paragraph's number of sentences.
        count: How many paragraphs of the call have the same `fine_size`.
        total: How many paragraphs the call has.
    """
    size = fine_size(length)
    beam = min(decode.beam_size, math.factorial(size))
    if count == 1 or (on_cpu() and count * size * max(beam, 4) < _UNROLLED_FROM):
        bucket = Bucket(coarse_size(length), 1, compact=True)
    else:
        # Enough paragraphs to fill the matrix products, and few enough to bound the K² arrays.
        partners = 1 if spec.partner == "none" else min(beam, decode.partners or beam)
        batch = min(256 // beam, 1024 // (beam * partners), 128, 16_384 // size**2)
        bucket = Bucket(size, max(1, batch) * batch_scale(), compact=not on_cpu())
    if _runs_backbone_on_cpu(spec) or (total < _BATCHED_FROM and bucket.batch == 1):
        return bucket
    wanted = max(1, _ENCODER_SLOTS * batch_scale() // coarse_size(length))
    chunk = bucket._replace(encoder_batch=wanted).chunk
    return bucket._replace(encoder_batch=math.ceil(chunk / math.ceil(chunk / wanted)))


def _runs_backbone_on_cpu(spec: ModelSpec) -> bool:
    """One paragraph then fills the cores, and its shape must not depend on other paragraphs."""
    return on_cpu() and spec.bert is not None and not parts.uses_pair_features(spec)


def encoder_shape(spec: ModelSpec, sentences: int, tokens: int) -> tuple[int, int]:
    """Return the numbers of sentences and tokens to which the encoder's input is padded."""
    if not getattr(parts.chosen(spec, "sentence_encoder"), "costs_by_token", False):
        size = fine_size(sentences)
        per_sentence = min(32, spec.max_tokens) if tokens <= 32 * size else spec.max_tokens
        return size, size * per_sentence

    # Sentences and tokens grow together. Their sum is round, since each sentence gets a marker.
    total = 64 if sentences <= 8 else 16 * min(coarse_size(sentences), _MAX_SPARE_SENTENCES)
    while True:
        power = 1 << (total.bit_length() - 1)
        size = max(coarse_size(sentences), min(power // 16, _MAX_SPARE_SENTENCES))
        if total - size >= tokens:
            return size, min(total - size, max(tokens, size * spec.max_tokens))
        small_step = max(32, power // (4 if total < 384 else 2))
        total += small_step if _runs_backbone_on_cpu(spec) else power
