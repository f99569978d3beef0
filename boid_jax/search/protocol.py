"""What the searches ask of a model. Everything is written for one paragraph and one hypothesis."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

DEAD = -1e9
"""The score of what cannot be chosen. It is finite, so that no mask can make a NaN."""


class History(NamedTuple):
    """What the hypotheses of one direction have done so far, as the other direction sees it."""

    sentences: Int[Array, "partners steps"]
    traces: PyTree[Float[Array, "partners steps ..."]]


class Position(NamedTuple):
    """Where a hypothesis stands. `step` counts from 0."""

    step: Int[Array, ""]
    candidates: Int[Array, " candidates"]
    unplaced: Bool[Array, " n"]


class Scores(NamedTuple):
    logits: Float[Array, "partners candidates"]
    gate: Float[Array, " partners"]


class Direction(NamedTuple):
    """One decoder, bound to one paragraph. Teacher forcing and search call the same functions.

    Attributes:
        start: The state at step 0.
        advance: The state after one more sentence is placed. No partner affects it.
        trace: What a state leaves in the history; None if the other direction never reads it.
        score: Logits against each partner. With no history, there is one row.
        normalised: Whether the logits need a softmax over the unplaced sentences.
    """

    start: PyTree
    advance: Callable[[PyTree, Int[Array, ""]], PyTree]
    trace: Callable[[PyTree], PyTree] | None
    score: Callable[[PyTree, Position, History | None], Scores]
    normalised: bool = True

    def log_probs(
        self, logits: Float[Array, "... candidates"], open_: Bool[Array, "... candidates"]
    ) -> Float[Array, "... candidates"]:
        """Eqs. 6 and 12 of Bai et al., over the candidates that are not yet placed."""
        logits = jnp.where(open_, logits, DEAD)
        return jax.nn.log_softmax(logits) if self.normalised else logits


class Task(NamedTuple):
    """A paragraph to order: its first `length` of `size` slots hold sentences.

    Attributes:
        precedes: Whether i must be placed before j.
        stop: Whether slot 0 is the stop action of Gong et al. (section 4.6). All that follows it
            in an order is left out, like the padding, at log probability 0.
    """

    size: int
    length: Int[Array, ""]
    precedes: Bool[Array, "n n"] | None = None
    stop: bool = False


def reverse_order(order: Int[Array, "... n"], task: Task) -> Int[Array, "... n"]:
    """Turn an order round. The stop action, what it leaves out and the padding stay behind."""
    steps = jnp.arange(task.size)
    kept = jnp.argmax(order == 0, axis=-1, keepdims=True) if task.stop else task.length
    source = jnp.where(steps < kept, kept - 1 - steps, steps)
    return jnp.take_along_axis(order, jnp.broadcast_to(source, order.shape), axis=-1)
