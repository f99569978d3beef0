"""A BERT as a cross-encoder of `[CLS] a [SEP] b [SEP]`. Pairs share rows, so little is padding."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import BertShape
from boid_jax.models.backbones.bert import Bert
from boid_jax.models.pairs import Pair
from boid_jax.nn.layers import mask_bias, masked_mean

VIEWS = 6
"""A pair's features are the pooled and plain `[CLS]`, and each sentence's mean and first token."""
WIDTH, SHORT_WIDTH = 160, 112
"""The tokens in a row. A row that is only padding past the short width may be cut to it."""
SLOTS = 8
"""The most pairs in a row."""


class PackedRow(NamedTuple):
    """Pairs laid end to end. `slots` numbers each token's pair, and is -1 in the padding."""

    tokens: Int[np.ndarray, "*rows w"]
    positions: Int[np.ndarray, "*rows w"]
    segments: Int[np.ndarray, "*rows w"]
    slots: Int[np.ndarray, "*rows w"]


def packed_size(pair: Pair, shape: BertShape) -> int:
    """Return how many tokens a pair takes in a row, with its special tokens."""
    first, second = pair
    special_tokens = 2 + shape.separators  # [CLS], the final [SEP], and those between
    return len(first) + len(second) + special_tokens


def pack_row(pairs: Sequence[Pair], shape: BertShape) -> PackedRow:
    """Lay pairs end to end in one row, each as `[CLS] a [SEP] b [SEP]`. They must fit."""
    tokens, positions, segments = np.zeros((3, WIDTH), np.int32)
    slots = np.full(WIDTH, -1, np.int32)
    middle = [shape.sep_id] * shape.separators
    start = 0
    for slot, (a, b) in enumerate(pairs):
        end = start + packed_size((a, b), shape)
        tokens[start:end] = np.concatenate([[shape.cls_id], a, middle, b, [shape.sep_id]])
        positions[start:end] = np.arange(end - start)
        second_segment = start + len(a) + 2  # after [CLS], a and one [SEP]
        segments[second_segment:end] = 1
        slots[start:end] = slot
        start = end
    return PackedRow(tokens, positions, segments, slots)


def pack(pairs: Sequence[Pair], shape: BertShape) -> tuple[PackedRow, list[int]]:
    """Pack pairs into few rows: longest first, each into the first row that has room.

    Returns:
        The rows, stacked in one `PackedRow`, and each pair's place as `row * SLOTS + slot`.
    """
    sizes = [packed_size(pair, shape) for pair in pairs]
    rows: list[list[Pair]] = [[] for _ in pairs]  # At worst, each pair needs a row of its own.
    room = np.full(len(pairs), WIDTH)
    places = [0] * len(pairs)
    for index in sorted(range(len(pairs)), key=lambda i: -sizes[i]):
        has_room = room >= sizes[index]
        row = int(has_room.argmax())
        places[index] = row * SLOTS + len(rows[row])
        rows[row].append(pairs[index])
        room[row] -= sizes[index]
        if len(rows[row]) == SLOTS:
            room[row] = 0
    packed = np.array([pack_row(row, shape) for row in rows if row], np.int32)
    # The array is [row, field, token]. The reshape gives it those axes even if there are no rows.
    packed = packed.reshape(-1, len(PackedRow._fields), WIDTH)
    return PackedRow(*packed.swapaxes(0, 1)), places


def pair_features(
    bert: Bert, row: PackedRow, perturbation: Array | float = 0.0
) -> Float[Array, "slots features"]:
    """Run BERT on a row of packed sentence pairs, and return each pair's features.

    The features are the state of `[CLS]`, with and without BERT's pooler, and each sentence's mean
    state and first word's state. The last layer runs only for `[CLS]`, so the sentences' states
    come from the layer below.
    """
    tokens, positions, segments, slots = map(jnp.asarray, row)
    # `slots` says which of the row's pairs each token belongs to.
    in_pair = slots == jnp.arange(SLOTS)[:, None]  # [pair, token]
    cls_indices = in_pair.argmax(1)  # This finds each pair's first token, which is its [CLS].
    within_pairs = mask_bias(slots[:, None] == slots)
    vectors = bert.embed(tokens) + perturbation
    states, cls = bert.last_layer_at(vectors, positions, segments, within_pairs, cls_indices)

    is_word = in_pair & (positions > 0) & (tokens != bert.shape.sep_id)
    sentence_masks = [is_word & (segments == segment) for segment in (0, 1)]
    means = [masked_mean(states, mask) for mask in sentence_masks]
    first_words = [states[mask.argmax(1)] for mask in sentence_masks]
    return jnp.concatenate([bert.pool(cls), cls, *means, *first_words], 1)
