"""Baseline: BOID's equations as printed, jitted and vmapped, with sentences projected once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.benchmark.workload import Implementation, Subject, through_buckets
from boid_jax.decode import buckets
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded
from boid_jax.nn.layers import masked_softmax, sinusoids
from boid_jax.nn.recurrence import lstm_cell
from boid_jax.runtime import jit_cache
from boid_jax.search import NBest
from boid_jax.search.protocol import DEAD, Task, reverse_order

_WAYS = ("forward", "backward")


class _Beam(NamedTuple):
    scores: Float[Array, " k"]
    orders: Int[Array, "k n"]
    placed: Bool[Array, "k n"]
    hidden: Float[Array, "k d"]
    cell: Float[Array, "k d"]
    history: Float[Array, "k n d"]


def _search(beam_size: int, params: Params, paragraph: Encoded) -> NBest:
    w = {path.split("/")[-1]: value for path, value in params.items()}
    size, width = paragraph.sentences.shape
    length, steps = paragraph.mask.sum(), jnp.arange(size)
    keys, remembered = paragraph.keys @ w["w1"], paragraph.sentences @ w["w4"]
    inputs = {way: paragraph.sentences @ w[f"{way}_input"] for way in _WAYS}
    t = sinusoids(steps, width)
    places = {"forward": t, "backward": t[jnp.maximum(length - 1 - steps, 0)]}
    remembered_places = {way: places[way] @ w["w4"] for way in _WAYS}

    def extend(way: str, other_way: str, beam: _Beam, other: _Beam, i: Array) -> _Beam:
        x = jnp.where(i > 0, inputs[way][beam.orders[:, i - 1]], 0)
        hidden, cell = lstm_cell(
            x + beam.hidden @ w[f"{way}_recurrent"] + w[f"{way}_bias"], beam.cell
        )

        def pair(h: Array, placed: Array, order: Array, history: Array) -> Float[Array, " n"]:
            asked = (h + places[way][i]) @ w["w5"]
            energies = (
                jnp.tanh(remembered[order] + remembered_places[other_way] + asked) @ w["wm"]
            )  # 15
            m = masked_softmax(energies, steps < i) @ history  # 13, 14
            gate = jax.nn.sigmoid(jnp.concatenate([h, m]) @ w["gate"] + w["gate_bias"])  # 8
            u = jnp.tanh(keys + ((1 - gate) * h + gate * m) @ w["w2"]) @ w["g"]  # 7
            return jax.nn.log_softmax(jnp.where(placed | ~paragraph.mask, DEAD, u))

        all_pairs = jax.vmap(jax.vmap(pair, (None, None, 0, 0)), (0, 0, None, None))
        log_probs = all_pairs(hidden, beam.placed, other.orders, other.history)
        gains = jax.nn.logsumexp(log_probs + jax.nn.log_softmax(other.scores)[:, None], axis=1)
        gains = jnp.where(i < length, gains, jnp.where(steps == i, 0, DEAD))
        scores, chosen = jax.lax.top_k(
            jnp.maximum(beam.scores[:, None] + gains, DEAD).ravel(), beam_size
        )
        parents, sentences = jnp.divmod(chosen, size)
        return _Beam(
            scores,
            beam.orders[parents].at[:, i].set(sentences),
            beam.placed[parents] | (steps == sentences[:, None]),
            hidden[parents],
            cell[parents],
            beam.history.at[:, i].set(hidden)[parents],
        )

    def step(beams: tuple[_Beam, _Beam], i: Array) -> tuple[tuple[_Beam, _Beam], None]:
        head, tail = beams
        return (
            extend("forward", "backward", head, tail, i),
            extend("backward", "forward", tail, head, i),
        ), None

    assert paragraph.start is not None
    root = _Beam(
        jnp.full(beam_size, DEAD).at[0].set(0),
        jnp.zeros((beam_size, size), jnp.int32),
        jnp.zeros((beam_size, size), bool),
        jnp.tile(paragraph.start, (beam_size, 1)),
        jnp.zeros((beam_size, width)),
        jnp.zeros((beam_size, size, width)),
    )
    (head, tail), _ = jax.lax.scan(step, (root, root), steps)
    orders = jnp.stack([head.orders[0], reverse_order(tail.orders[0], Task(size, length))])
    scores = jnp.stack([head.scores[0], tail.scores[0]])
    best = scores.argmax(keepdims=True)  # 22
    return NBest(orders[best], scores[best])


def _batch(beam_size: int, params: Params, paragraphs: Encoded) -> NBest:
    return jax.vmap(functools.partial(_search, beam_size, params))(paragraphs)


def literal_batch_size(beam_size: int) -> int:
    return max(1, 64 // beam_size**2)


def literal(subject: Subject, beam_size: int, batched: bool) -> Implementation:
    """It runs with the same padding, compiler options and threads as our batches."""
    weights = subject.params

    batch = literal_batch_size(beam_size) if batched else 1

    def search(paragraphs: Encoded, bucket: buckets.Bucket) -> NBest:
        return jax.tree.map(np.asarray, jit_cache.run(_batch, beam_size, weights, paragraphs))

    return through_buckets(
        subject.spec, search, lambda n: buckets.Bucket(buckets.fine_size(n), batch, True)
    )
