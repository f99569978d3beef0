"""Directions that are made from other directions, by changing how they score."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from boid_jax.search.meshes import take
from boid_jax.search.protocol import Direction, History, Position, Scores, Task, is_dead


def with_noise(direction: Direction, key: PRNGKeyArray, size: int) -> Direction:
    """Add Gumbel noise for each step and item, so that a greedy search draws a sample."""
    noise = jax.random.gumbel(key, (size, size))
    return _with_bias(direction, lambda position: take(noise[position.step], position.candidates))


def with_constraints(direction: Direction, task: Task) -> Direction:
    """Forbid each item until all those that `task.precedes` puts before it have been placed."""
    limited = _with_bias(direction, lambda position: jnp.where(task.waiting(position), -jnp.inf, 0))
    return limited._replace(finite=False)


def with_partner(direction: Direction, fixed_history: History | None) -> Direction:
    """Make a direction always read `fixed_history` as the history of the opposite direction.

    The result interacts with no other direction, so it can be searched by itself.
    """

    def score(state: PyTree, position: Position, _: History | None) -> Scores:
        return direction.score(state, position, fixed_history)

    return direction._replace(trace=None, score=score)


def with_temperature(direction: Direction, temperature: Float[Array, ""]) -> Direction:
    """Divide every logit by the temperature. The result can still be passed through `jax.jit`."""
    return direction._replace(score=Partial(_tempered, direction.score, temperature))


def _tempered(
    score: Callable[[PyTree, Position, History | None], Scores],
    temperature: Float[Array, ""],
    state: PyTree,
    position: Position,
    history: History | None,
) -> Scores:
    """Return what `score` gives, with each finite logit divided by the temperature."""
    logits, gate = score(state, position, history)
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    # Dividing an infinite logit would make the temperature's gradient NaN.
    finite = jnp.isfinite(logits) & ~is_dead(logits)
    divided = jnp.where(finite, logits, 0) / temperature
    return Scores(jnp.where(finite, divided, logits), gate)


def _with_bias(
    direction: Direction, bias: Callable[[Position], Float[Array, " candidates"]]
) -> Direction:
    """Return the direction with `bias(position)` added to its logits at each step."""

    def score(state: PyTree, position: Position, history: History | None) -> Scores:
        logits, gate = direction.score(state, position, history)
        return Scores(logits + bias(position), gate)

    return direction._replace(score=score)
