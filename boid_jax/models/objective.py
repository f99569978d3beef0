"""What a model computes for one encoded paragraph: its best orders, an order's score, its loss."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from boid_jax.config.spec import ModelSpec
from boid_jax.models.model import Params, bind_decoders
from boid_jax.models.records import Encoded
from boid_jax.search.beam import NBest, beam_search
from boid_jax.search.forcing import Forced, force, history_of, unroll
from boid_jax.search.hard import hard_search
from boid_jax.search.protocol import DEAD, Direction, History, Position, Scores, Task, reverse_order


def _task(spec: ModelSpec, paragraph: Encoded, precedes: Bool[Array, "n n"] | None = None) -> Task:
    return Task(len(paragraph.mask), paragraph.mask.sum(), precedes, spec.stop)


def _turn(order: Int[Array, "... n"], task: Task, way: str) -> Int[Array, "... n"]:
    """From reading order to a direction's sequence of decoding, or back."""
    return order if way == "forward" else reverse_order(order, task)


def _stack(records: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *records)


def search(
    spec: ModelSpec,
    params: Params,
    paragraph: Encoded,
    precedes: Bool[Array, "n n"] | None,
    beam_size: int,
    *,
    reduction: str = "marginal",
    hard: bool = False,
    partners: int = 0,
    compact: bool = False,
) -> NBest:
    """Return each direction's n-best list, `[direction, k, n]`, in reading order.

    With `hard`, the directions take turns and give one list. `beam_search` has the other options.
    """
    directions, task = bind_decoders(spec, params, paragraph), _task(spec, paragraph, precedes)
    if hard:
        return _stack([hard_search(directions[0], directions[1], task, beam_size, compact)])
    tasks = [task] * len(directions)
    if precedes is not None:
        # The stop action ends both directions, so its column is not transposed.
        stops = precedes & (jnp.arange(task.size) == 0) & spec.stop
        backward = task._replace(precedes=(precedes & ~stops).T | stops)
        tasks = [task if way == "forward" else backward for way in spec.directions]
    beams = beam_search(
        directions, tasks, beam_size, reduction=reduction, partners=partners, compact=compact
    )
    ways = zip(beams, spec.directions, strict=True)
    return _stack([NBest(_turn(beam.orders, task, way), beam.scores) for beam, way in ways])


def _sampling(direction: Direction, noise: Float[Array, "n n"]) -> Direction:
    """With Gumbel noise for each step and sentence, a greedy search draws a sample."""

    def score(state: PyTree, position: Position, history: History | None) -> Scores:
        logits, gate = direction.score(state, position, history)
        return Scores(logits + noise[position.step][position.candidates], gate)

    return direction._replace(score=score)


def teacher_force(
    spec: ModelSpec,
    params: Params,
    paragraph: Encoded,
    order: Int[Array, " n"],
    gold: bool = False,
    key: PRNGKeyArray | None = None,
) -> Forced:
    """Return each direction's log probabilities and gates along an order, `[direction, n]`.

    With `gold`, a direction reads the other's history along the same order, as in the paper's
    training. Past the middle, that history holds the answer. Otherwise it reads the other's greedy
    history, or with a `key` a sampled one. Neither depends on `order`, so the probabilities of all
    orders sum to 1.
    """
    directions, task = bind_decoders(spec, params, paragraph), _task(spec, paragraph)
    orders = seen = [_turn(order, task, way) for way in spec.directions]
    states = seen_states = list(map(unroll, directions, orders))
    if spec.partner != "none" and not gold:
        fixed = bind_decoders(spec, *jax.lax.stop_gradient((params, paragraph)))
        if key is not None:
            fixed = list(map(_sampling, fixed, jax.random.gumbel(key, (2, task.size, task.size))))
        seen = [found.orders[0] for found in beam_search(fixed, [task, task], 1, compact=True)]
        seen_states = list(map(unroll, directions, seen))
    partners = list(map(history_of, directions, seen, seen_states))[::-1]
    ways = range(len(directions))
    return _stack([force(directions[i], task, orders[i], states[i], partners[i]) for i in ways])


def intruder_log_probs(paragraph: Encoded) -> Float[Array, " n+1"]:
    """Return the log probability that each sentence is the intruder, and last, that none is."""
    assert paragraph.intruders is not None
    return jax.nn.log_softmax(jnp.append(jnp.where(paragraph.mask, paragraph.intruders, DEAD), 0))


def loss(
    spec: ModelSpec,
    params: Params,
    paragraph: Encoded,
    order: Int[Array, " n"],
    intruded: Bool[ArrayLike, ""] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """Eq. 19 of Bai et al. or eq. 18 of Gong et al., plus BERSON's loss on pairs.

    If `intruded`, the last sentence is an intruder: the model must pick it, and order the rest.
    `key` draws the history of a `sampled` partner.
    """
    if intruded is not None:
        length = paragraph.mask.sum() - intruded
        missed = -intruder_log_probs(paragraph)[jnp.where(intruded, length, -1)]
        rest = paragraph._replace(mask=jnp.arange(len(order)) < length)
        return loss(spec, params, rest, order, key=key) + spec.intruder_loss * missed
    gold = spec.partner in ("gold", "masked")
    key = key if spec.partner == "sampled" else None
    total = -teacher_force(spec, params, paragraph, order, gold, key).log_probs.sum()
    if spec.loss_per_step:
        total /= jnp.maximum(paragraph.mask.sum(), 1)
    if paragraph.before is not None and paragraph.pairs is not None:
        place = jnp.argsort(order)
        kept = place < place[0] if spec.stop else paragraph.mask
        pairs = paragraph.pairs & kept & kept[:, None]
        errors = -jax.nn.log_sigmoid(jnp.where(place[:, None] < place, 1, -1) * paragraph.before)
        total += spec.pair_loss * (errors * pairs).sum() / jnp.maximum(pairs.sum(), 1)
    return total
