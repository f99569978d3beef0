"""Teacher forcing: the log probability and the entropy of each step of a given order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.search.meshes import scan
from boid_jax.search.protocol import (
    DEAD,
    STOP_SLOT,
    Direction,
    History,
    Position,
    Task,
    unscored_steps,
)


class Forced(NamedTuple):
    """What teacher forcing finds at each step of an order.

    Attributes:
        log_probs: The log probability of the step's item, `[..., n]`. Padding scores 0. An item
            that is forbidden, repeated or out of range scores `DEAD`.
        gates: BOID's gate (eq. 8 of Bai et al.), `[..., n]`, or 0 where there is none.
    """

    log_probs: Float[Array, "... n"]
    gates: Float[Array, "... n"]


class Steps(NamedTuple):
    """The fields of `Forced`, and the entropy of the softmax at each step."""

    log_probs: Float[Array, "... n"]
    gates: Float[Array, "... n"]
    entropies: Float[Array, "... n"]


def unroll(direction: Direction, order: Int[Array, " n"]) -> PyTree[Array, "n ..."]:
    """Return the decoder's state before each of the n steps that place the items in this order."""

    def step(state: PyTree, item: Int[Array, ""]) -> tuple[PyTree, PyTree]:
        return direction.advance(state, item), state

    last_state, earlier_states = scan(step, direction.start, _in_range(order)[:-1])
    return jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), earlier_states, last_state)


def history_of(
    direction: Direction, order: Int[Array, " n"], states: PyTree[Array, "n ..."]
) -> History | None:
    """Return what the other direction may read of a decoder that went through these states.

    The result is a `History` with one partner, or None if the directions do not interact.
    """
    if direction.trace is None:
        return None
    history = History(_in_range(order), jax.vmap(direction.trace)(states))
    return jax.tree.map(lambda x: x[None], history)  # This adds the axis over the partners.


def force(
    direction: Direction,
    task: Task,
    order: Int[Array, " n"],
    states: PyTree[Array, "n ..."],
    other_history: History | None,
) -> Steps:
    """Teacher-force a decoder along an order, and return each step's score, gate and entropy.

    `states` holds the decoder's state before each step, so all the steps are scored at once.
    `other_history` is the opposite direction's, of which each step sees only the earlier steps.
    """
    slots = jnp.arange(task.size)
    steps = slots  # An order has one step for each slot.
    step_places_slot = order[:, None] == slots  # [step, slot]
    # The step that first places each slot, or `task.size` if the order leaves the slot out.
    placed_at = jnp.where(step_places_slot, steps[:, None], task.size).min(0)
    last_step = task.length - 1
    if task.stop:
        last_step = jnp.minimum(last_step, placed_at[STOP_SLOT])
    last_scored = jnp.minimum(last_step, task.length - 1 - unscored_steps(direction))

    def score_step(state: PyTree, step: Int[Array, ""], item: Int[Array, ""]) -> Steps:
        unplaced = (placed_at >= step) & (slots < task.length)
        position = Position(step, slots, unplaced)
        is_allowed = unplaced & ~task.stops_too_early(position)
        is_chosen: Bool[Array, " n"] = is_allowed & (slots == item)

        # The scores have a row for each hypothesis in the history, and here there is just one.
        scores = direction.score(state, position, other_history)
        log_probs = direction.log_probs(scores.logits[0], is_allowed)
        log_prob = jnp.where(is_chosen, log_probs, 0).sum()
        entropy = -(jnp.exp(log_probs) * log_probs).sum()
        gate = jnp.zeros(()) if scores.gate is None else scores.gate[0]

        # No slot is chosen if the order's item is repeated, out of range, or a stop too early.
        is_scored = (step <= last_scored) & is_chosen.any()
        is_mistake = (step <= last_step) & ~is_chosen.any()
        log_prob = jnp.where(is_scored, log_prob, 0)
        log_prob = jnp.where(is_mistake, DEAD, log_prob)
        return Steps(log_prob, gate, jnp.where(is_scored, entropy, 0))

    return jax.vmap(score_step)(states, steps, order)


def _in_range(order: Int[Array, " n"]) -> Int[Array, " n"]:
    """Clip an order's indices into range, since a decoder may use them with no bounds check."""
    return jnp.clip(order, 0, len(order) - 1)
