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


def pack(pairs: Sequence[tuple[Sentence, Sentence]], shape: BertShape) -> tuple[Row, list[int]]:
    """Rows filled longest pair first, and each pair's place among all the rows' slots."""
    sizes = [len(a) + len(b) + 3 for a, b in pairs]
    rows = np.zeros((4, len(pairs), _WIDTH), np.int32)
    rows[3] = -1
    used, held, places = np.zeros(len(pairs), int), np.zeros(len(pairs), int), [0] * len(pairs)
    for index in sorted(range(len(pairs)), key=lambda i: -sizes[i]):
        (a, b), size = pairs[index], sizes[index]
        row = int(np.argmax((used + size <= _WIDTH) & (held < SLOTS)))
        tokens = np.concatenate([[shape.cls_id], a, [shape.sep_id], b, [shape.sep_id]])
        steps = np.arange(size)
        rows[:3, row, used[row] : used[row] + size] = tokens, steps, steps > len(a) + 1
        rows[3, row, used[row] : used[row] + size] = held[row]
        places[index] = row * SLOTS + held[row]
        used[row] += size
        held[row] += 1
    return Row(*rows[:, used > 0]), places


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
