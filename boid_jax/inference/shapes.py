"""The few shapes to which paragraphs are padded. Each shape is a program to compile."""

import bisect
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.models import parts

_CLOSE = (4, 5, 6, 8, 10, 12, 15, 20, 28, 40)
_UNROLLED_FROM = 30_000  # paragraphs × sentences × rows, at which running outweighs compiling
_MOST_SPARE_SENTENCES = 128
_SHARING_ROWS = 3


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_scale() -> int:
    """An accelerator wants larger batches than a CPU's caches do."""
    return 1 if on_cpu() else 16


def loose_size(length: int) -> int:
    return max(8, 1 << (length - 1).bit_length())


def close_size(length: int) -> int:
    """For work that padding would cost dearly. On an accelerator, compiling costs more."""
    if length > _CLOSE[-1] or not on_cpu():
        return loose_size(length)
    return _CLOSE[bisect.bisect_left(_CLOSE, length)]


class EncoderShape(NamedTuple):
    sentences: int
    tokens: int
    batch: int


def for_encoder(spec: ModelSpec, sentences: int, tokens: int, batched: bool) -> EncoderShape:
    """For a backbone on a CPU it follows from the paragraph alone, as narrow numbers need."""
    heavy = on_cpu() and spec.bert is not None and not parts.reads_ahead(spec)
    if getattr(parts.chosen(spec, "sentence_encoder"), "costs_by_token", False):
        size, width = _ladder(sentences, tokens, fine=heavy)
        width = min(width, max(tokens, size * spec.max_tokens))
    else:
        size = close_size(sentences)
        width = size * (min(32, spec.max_tokens) if tokens <= 32 * size else spec.max_tokens)
    batch = -(-128 * batch_scale() // size) if batched and not heavy else 1
    return EncoderShape(size, width, batch)


def _ladder(sentences: int, tokens: int, fine: bool) -> tuple[int, int]:
    """Sentences and tokens rise together. Their sum is round, since each sentence gets a marker."""
    total = 64 if sentences <= 8 else 16 * min(loose_size(sentences), _MOST_SPARE_SENTENCES)
    while True:
        power = 1 << total.bit_length() - 1
        size = max(loose_size(sentences), min(power // 16, _MOST_SPARE_SENTENCES))
        if total - size >= tokens:
            return size, total - size
        total += max(32, power // (4 if total < 384 else 2)) if fine else power


def for_rows(
    rows: Int[np.ndarray, " rows"], dtype: str
) -> list[tuple[Int[np.ndarray, " rows"], int]]:
    """A frozen backbone's rows of one width, in parts that each have a batch size.

    XLA lays a matrix out anew for each product. In float32 that is worth sharing among rows.
    """
    if not on_cpu() or dtype != "float32" or len(rows) < 2 * _SHARING_ROWS:
        return [(rows, batch_scale())]
    few, many = np.split(rows, [len(rows) % _SHARING_ROWS])
    return [(many, _SHARING_ROWS), (few, 1)] if len(few) else [(many, _SHARING_ROWS)]


class SearchShape(NamedTuple):
    sentences: int
    batch: int
    compact: bool


def for_search(spec: ModelSpec, decode: DecodeSpec, length: int, count: float) -> SearchShape:
    """The search for `count` paragraphs that share the `close_size` of this length."""
    size = close_size(length)
    rows = min(decode.beam_size, math.factorial(size))
    if count == 1 or (on_cpu() and count * size * max(rows, 4) < _UNROLLED_FROM):
        return SearchShape(loose_size(length), 1, compact=True)
    # Enough paragraphs to fill the matrix products, and few enough to bound the K² arrays.
    partners = min(rows, decode.partners or rows) if spec.partner != "none" else 1
    batch = max(1, min(256 // rows, 1024 // (rows * partners), 128, 16_384 // size**2))
    return SearchShape(size, batch * batch_scale(), compact=not on_cpu())
