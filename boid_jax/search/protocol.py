"""What the searches ask of a model. Everything is written for one problem and one hypothesis."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.search.meshes import take

DEAD = -(2.0**100)
"""The score of what cannot be chosen, about -1e30. Any score below half of it counts as such.

It is finite, so that no mask can make a NaN, and it is exact in float32.
"""
STOP_SLOT = 0


class History(NamedTuple):
    """What the other direction's hypotheses, the partners, have done so far.

    Only the steps before `Position.step` are filled in.

    Attributes:
        sentences: The item that each partner placed at each step, `[partners, steps]`.
        traces: The `Direction.trace` of each partner's state at each step. Every array in it has
            the leading axes `[partners, steps]`.
    """

    sentences: Int[Array, "partners steps"]
    traces: PyTree[Float[Array, "partners steps ..."]]


class Position(NamedTuple):
    """Where a hypothesis stands.

    Attributes:
        step: How many items it has placed, as a scalar.
        candidates: The indices of the items to score, `[candidates]`. They include every unplaced
            item; the search ignores the scores of any others.
        unplaced: Whether each of the n slots holds an item that is still to be placed, `[n]`.
    """

    step: Int[Array, ""]
    candidates: Int[Array, " candidates"]
    unplaced: Bool[Array, " n"]


class Scores(NamedTuple):
    """What `Direction.score` returns.

    Attributes:
        logits: The candidates' scores against each partner, `[partners, candidates]`. A decoder
            that uses no history gives one row. A logit of `-inf` forbids the move.
        gate: BOID's gate for each partner, `[partners]` (eq. 8 of Bai et al.). It is optional,
            and serves only for analysis.
    """

    logits: Float[Array, "partners candidates"]
    gate: Float[Array, " partners"] | None = None


class Direction(NamedTuple):
    """One decoder, bound to one problem. Teacher forcing and the search call the same functions.

    Attributes:
        start: The state at step 0: any tree of arrays.
        advance: `advance(state, item)` is the state after one more item is placed. No partner
            affects it.
        trace: `trace(state)` is what the other direction may see of a state. It is None if the
            directions do not interact.
        score: `score(state, position, history)` gives the candidates' `Scores`. The history is
            None if there is no interaction, and may be None at step 0.
        normalised: Whether the logits go through a softmax over the unplaced items. If False, an
            order scores the plain sum of its logits, the last item's included.
        finite: Whether no logit is ever `-inf`. Under a softmax the last item then has
            probability 1, and the search saves a step.
    """

    start: PyTree
    advance: Callable[[PyTree, Int[Array, ""]], PyTree]
    trace: Callable[[PyTree], PyTree] | None
    score: Callable[[PyTree, Position, History | None], Scores]
    normalised: bool = True
    finite: bool = False

    def log_probs(
        self, logits: Float[Array, "... candidates"], open_: Bool[Array, "... candidates"]
    ) -> Float[Array, "... candidates"]:
        """Turn logits into the scores that the search adds up: eqs. 6 and 12 of Bai et al.

        Args:
            logits: The candidates' logits, `[..., candidates]`.
            open_: Whether each candidate is still unplaced, `[..., candidates]`.

        Returns:
            Scores of the same shape, in float32 or wider. They are `DEAD` for placed and forbidden
            candidates.
        """
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        is_ruled_out = ~open_ | is_dead(logits)
        logits = jnp.where(is_ruled_out, DEAD, logits)
        if not self.normalised:
            return logits
        return jnp.where(is_ruled_out, DEAD, jax.nn.log_softmax(logits))


class Task(NamedTuple):
    """A set of items to order, padded to a fixed number of slots.

    It may be an argument of a jitted function, where `size` and `stop` are static.

    Attributes:
        size: The number of slots, n, as a Python int.
        length: How many of the first slots hold items, as a scalar array.
        precedes: Whether item i must be placed before item j, `[n, n]`, or None.
        stop: Whether slot 0 is the stop action of Gong et al. (section 4.6). The first step's
            softmax leaves it out. All that follows it in an order is left out, like the padding,
            and scores 0.
    """

    size: int
    length: Int[Array, ""]
    precedes: Bool[Array, "n n"] | None = None
    stop: bool = False

    def waiting(self, position: Position) -> Bool[Array, " candidates"]:
        """Return whether each candidate must wait for an item that is still unplaced."""
        if self.precedes is None:
            return jnp.zeros(len(position.candidates), bool)
        # `blocks[i, j]` says that slot i must come before slot j, and is still unplaced.
        blocks = jnp.asarray(self.precedes) & position.unplaced[:, None]
        is_blocked = blocks.any(0)
        return take(is_blocked, position.candidates)

    def stops_too_early(self, position: Position) -> Bool[Array, " candidates"]:
        """Return whether each candidate is the stop action, at a step with no item placed yet."""
        if not self.stop:
            return jnp.zeros(len(position.candidates), bool)
        return (position.candidates == STOP_SLOT) & (position.step == 0)


jax.tree_util.register_pytree_node(
    Task,
    lambda task: ((task.length, task.precedes), (task.size, task.stop)),
    lambda static, arrays: Task(static[0], *arrays, static[1]),  # type: ignore[call-arg]
)


def is_dead(scores: Float[Array | np.ndarray, "*shape"]) -> Bool[Array | np.ndarray, "*shape"]:
    """Return whether each score is so low that it rules its choice out.

    A NaN counts as live, so that it reaches the caller and is noticed.
    """
    return scores <= DEAD / 2


def unscored_steps(direction: Direction) -> int:
    """Return how many steps at the end of an order need no score: 1 or 0.

    Under a softmax the last item has probability 1, unless the direction can forbid it.
    """
    return int(direction.normalised and direction.finite)


def reverse_order(order: Int[Array, "... n"], task: Task) -> Int[Array, "... n"]:
    """Reverse the items that an order chooses, and leave the rest of the order in place.

    The rest is the padding. With a stop action, it is that action and all that follows it.
    """
    steps = jnp.arange(task.size)
    if task.stop:
        chosen_count = jnp.argmax(order == STOP_SLOT, axis=-1, keepdims=True)
    else:
        chosen_count = task.length
    source_steps = jnp.where(steps < chosen_count, chosen_count - 1 - steps, steps)
    take_in_each_order = jnp.vectorize(take, signature="(n),(n)->(n)")
    return take_in_each_order(order, source_steps)
