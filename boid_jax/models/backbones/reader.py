"""A frozen BERT reads `[CLS] a [SEP] b [SEP]`. Several pairs share a row, so little is padding."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import BertShape
from boid_jax.models.backbones.bert import Bert
from boid_jax.models.layers import mask_bias, masked_mean
from boid_jax.models.pairs import Sentence

VIEWS = 6
"""A reading is the pooled and the plain `[CLS]`, then each sentence's mean and first token."""

WIDTHS, SLOTS = (112, 160), 8
"""A row that is empty past the first width may be cut to it."""
_WIDTH = WIDTHS[-1]


class Row(NamedTuple):
    tokens: Int[np.ndarray, "*rows w"]
    positions: Int[np.ndarray, "*rows w"]
    segments: Int[np.ndarray, "*rows w"]
    slots: Int[np.ndarray, "*rows w"]  # -1 in the padding


def packed_size(pair: tuple[Sentence, Sentence]) -> int:
    """Return how many tokens a pair takes in a row, with its three special tokens."""
    return len(pair[0]) + len(pair[1]) + 3


def pack_row(pairs: Sequence[tuple[Sentence, Sentence]], shape: BertShape) -> Row:
    """Lay pairs end to end in one row. The caller makes sure that they fit."""
    tokens, positions, segments = np.zeros((3, _WIDTH), np.int32)
    slots, start = np.full(_WIDTH, -1, np.int32), 0
    for slot, (a, b) in enumerate(pairs):
        end = start + packed_size((a, b))
        tokens[start:end] = np.concatenate([[shape.cls_id], a, [shape.sep_id], b, [shape.sep_id]])
        positions[start:end] = np.arange(end - start)
        segments[start + len(a) + 2 : end] = 1
        slots[start:end] = slot
        start = end
    return Row(tokens, positions, segments, slots)


def pack(pairs: Sequence[tuple[Sentence, Sentence]], shape: BertShape) -> tuple[Row, list[int]]:
    """Pack pairs into few rows: longest first, each into the first row that has room.

    Returns:
        The rows, and the index of each pair among all the rows' slots.
    """
    sizes = list(map(packed_size, pairs))
    rows: list[list[tuple[Sentence, Sentence]]] = [[] for _ in pairs]
    room, places = np.full(len(pairs), _WIDTH), [0] * len(pairs)
    for index in sorted(range(len(pairs)), key=lambda i: -sizes[i]):
        row = int(np.argmax(room >= sizes[index]))
        places[index] = row * SLOTS + len(rows[row])
        rows[row].append(pairs[index])
        room[row] = 0 if len(rows[row]) == SLOTS else room[row] - sizes[index]
    packed = np.array([pack_row(row, shape) for row in rows if row], np.int32)
    return Row(*packed.reshape(-1, len(Row._fields), _WIDTH).swapaxes(0, 1)), places


def read_row(bert: Bert, row: Row, nudge: Array | float = 0.0) -> Float[Array, "slots views*h"]:
    """The sentences' views come from below the last layer, which runs for `[CLS]` alone."""
    tokens, positions, segments, slots = map(jnp.asarray, row)
    own = slots == jnp.arange(SLOTS)[:, None]
    bias = mask_bias(slots[:, None] == slots)
    vectors = bert.embed(tokens) + nudge
    states, heads = bert.read_rows(vectors, positions, segments, bias, own.argmax(1))
    words = own & (positions > 0) & (tokens != bert.shape.sep_id)
    sides = [words & (segments == side) for side in (0, 1)]
    means = [masked_mean(states, side) for side in sides]
    firsts = [states[side.argmax(1)] for side in sides]
    return jnp.concatenate([bert.pool(heads), heads, *means, *firsts], 1)
