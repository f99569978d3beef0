"""Teacher forcing: the log probability of each step of a given order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from boid_jax.search.protocol import Direction, History, Position, Task, unscored_steps


class Forced(NamedTuple):
    """What teacher forcing finds at each step of an order.

    Attributes:
        log_probs: The log probability of the step's item, `[..., n]`. Padding scores 0.
        gates: BOID's gate (eq. 8 of Bai et al.), `[..., n]`, or 0 where there is none.
    """

    log_probs: Float[Array, "... n"]
    gates: Float[Array, "... n"]


def unroll(direction: Direction, order: Int[Array, " n"]) -> PyTree[Array, "n ..."]:
    """The state at each step, if the sentences are placed in this order."""

    def step(state: PyTree, sentence: Int[Array, ""]) -> tuple[PyTree, PyTree]:
        return direction.advance(state, sentence), state

    last, states = jax.lax.scan(step, direction.start, order[:-1])
    return jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), states, last)


def history_of(
    direction: Direction, order: Int[Array, " n"], states: PyTree[Array, "n ..."]
) -> History | None:
    """Return one hypothesis as the other direction sees it, or None if it sees nothing."""
    if direction.trace is None:
        return None
    return jax.tree.map(lambda x: x[None], History(order, jax.vmap(direction.trace)(states)))


def force(
    direction: Direction,
    task: Task,
    order: Int[Array, " n"],
    states: PyTree[Array, "n ..."],
    partner: History | None,
) -> Forced:
    """Score all the steps at once. At each, the decoder sees only the partner's earlier steps."""
    slots = jnp.arange(task.size)
    placed_at = jnp.argsort(order)
    last_scored = task.length - 1 - unscored_steps(direction)
    if task.stop:
        last_scored = jnp.minimum(last_scored, placed_at[0])

    def at(state: PyTree, step: Int[Array, ""], sentence: Int[Array, ""]) -> Forced:
        unplaced = (placed_at >= step) & (slots < task.length)
        scores = direction.score(state, Position(step, slots, unplaced), partner)
        log_prob = direction.log_probs(scores.logits[0], unplaced)[sentence]
        gate = jnp.zeros(()) if scores.gate is None else scores.gate[0]
        return Forced(jnp.where(step <= last_scored, log_prob, 0.0), gate)

    return jax.vmap(at)(states, slots, order)
