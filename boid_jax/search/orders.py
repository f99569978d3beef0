"""`Orders`: the distribution that one decoder, or two, define over the orders of some items."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from boid_jax.search.beam import NBest, beam_search, top_scores
from boid_jax.search.forcing import Forced, force, history_of, unroll
from boid_jax.search.hard import hard_search
from boid_jax.search.protocol import (
    DEAD,
    Direction,
    History,
    Position,
    Scores,
    Task,
    is_dead,
    reverse_order,
)

# Three ways to make one score of the directions' log probabilities.
_COMBINATIONS: dict[str, Callable[[Float[Array, " directions"]], Float[Array, ""]]] = {
    "mixture": lambda log_probs: jax.nn.logsumexp(log_probs) - math.log(len(log_probs)),
    "mean": jnp.mean,
    "max": jnp.max,
}
_HISTORIES = ("gold", "predicted", "sampled")


@jax.tree_util.register_pytree_node_class
class Orders:
    """A distribution over the orders of one set of items.

    An order lists the items' indices from first to last, `[n]`, and then the padding's. With two
    directions, the distribution is an even mixture of theirs.

    The methods work under `jax.jit`, `jax.vmap`, `jax.grad` and `jax.pmap`. A jitted function may
    also take or return an `Orders`, unless its directions close over traced arrays.

    Attributes:
        directions: One decoder, or a forward and a backward one.
        task: The items. Its `precedes` is part of the distribution: each step's softmax covers
            only the items that may come next.
        backward: Whether a lone direction places the last item first.

    Examples:
        Walk along a line from 0, and prefer short steps:

        >>> import jax.numpy as jnp
        >>> from boid_jax.search import Direction, Orders, Scores, Task
        >>> places = jnp.array([3.0, 1.0, 2.0])
        >>> def score(here, position, history):
        ...     return Scores(-abs(places[position.candidates] - here)[None])
        >>> walker = Direction(jnp.float32(0), lambda here, item: places[item], None, score)
        >>> orders = Orders([walker], Task(size=3, length=jnp.int32(3)))
        >>> orders.top_k(2).orders[0].tolist()
        [1, 2, 0]
        >>> round(float(jnp.exp(orders.log_prob(jnp.array([1, 2, 0])))), 2)
        0.49
    """

    def __init__(
        self, directions: Sequence[Direction], task: Task, *, backward: bool = False
    ) -> None:
        """Wrap decoders that are bound to the items already."""
        if len(directions) not in (1, 2) or (backward and len(directions) == 2):
            raise ValueError("Orders takes one direction, or a forward and then a backward one")
        self.directions, self.task, self.backward = tuple(directions), task, backward

    def loss(
        self,
        order: Int[ArrayLike, " n"],
        *,
        history: str = "gold",
        key: PRNGKeyArray | None = None,
        per_step: bool = True,
    ) -> Float[Array, ""]:
        """Return the teacher-forcing loss, summed over the directions: eq. 19 of Bai et al.

        Args:
            order: The true order.
            history: What each direction reads of the other, as in `teacher_force`.
            key: The random key of a sampled history.
            per_step: Whether to divide by the number of items, as Bai et al. do. Eq. 18 of Gong
                et al. does not.
        """
        total = -self.teacher_force(order, history=history, key=key).log_probs.sum()
        return total / jnp.maximum(self.task.length, 1) if per_step else total

    def log_prob(
        self, order: Int[ArrayLike, " n"], *, combine: str = "mixture"
    ) -> Float[Array, ""]:
        """Return an order's log probability, or about `DEAD` if it makes a forbidden move.

        Each direction reads the other's greedy history, which does not depend on `order`. So the
        probabilities of all orders sum to 1, less what forbidden moves lead into dead ends. A
        direction that is not `normalised` gives the plain sum of its logits.

        Args:
            order: The order to score.
            combine: How two directions' scores become one. "mixture" is the log of their mean
                probability. "mean" and "max", of the log probabilities, only rank orders.
        """
        _check_choice("combine", combine, tuple(_COMBINATIONS))
        return _COMBINATIONS[combine](self.teacher_force(order).log_probs.sum(-1))

    def top_k(
        self,
        k: int,
        *,
        precedes: Bool[ArrayLike, "n n"] | None = None,
        reduction: str = "marginal",
        partners: int = 0,
        hard: bool = False,
        compact: bool = True,
    ) -> NBest:
        """Search for the best orders: Algorithm 1 of Bai et al., and then eq. 22.

        With one direction, the scores are those of `log_prob`. With two, an order scores the higher
        of what the two beams gave it.

        Args:
            k: The size of each beam.
            precedes: Whether item i must come before item j, `[n, n]`. Other orders are left out,
                and the rest keep their scores.
            reduction: As in `beam_search`.
            partners: As in `beam_search`.
            hard: Whether the directions take turns in one beam, and share only which items are
                placed (section 5.1 of Bai et al.).
            compact: As in `beam_search`. False compiles more slowly, and runs faster.

        Returns:
            `min(k, n!)` rows, best first, with no order twice. Any spare rows score `DEAD`.

        Raises:
            ValueError: If `k` is below 1, or `hard` goes with one direction or with constraints.
        """
        beams = self.beams(
            k, precedes, hard, reduction=reduction, partners=partners, compact=compact
        )
        orders, scores = jax.tree.map(lambda x: x[: beams.scores.shape[1]], merge(beams))
        return NBest(
            jnp.where(is_dead(scores)[:, None], jnp.arange(self.task.size), orders), scores
        )

    def sample(self, key: PRNGKeyArray) -> Int[Array, " n"]:
        """Draw an order, with the probability that `log_prob` gives it.

        Args:
            key: A random key.

        Raises:
            ValueError: If a direction is not `normalised`, and so defines no probabilities.
        """
        if not all(direction.normalised for direction in self.directions):
            raise ValueError("sample needs directions with normalised=True")
        direction_key, noise_key = jax.random.split(key)
        directions, drawn = self._constrained(), []
        for way, partner in enumerate(self._histories(directions, self._greedy(directions))):
            alone = _with_noise(_with_partner(directions[way], partner), noise_key, self.task.size)
            (found,) = beam_search([alone], [self._task(way, None)], 1, compact=True)
            drawn.append(self._turn(way, found.orders[0]))
        return jax.random.choice(direction_key, jnp.stack(drawn))

    def teacher_force(
        self,
        order: Int[ArrayLike, " n"],
        *,
        history: str = "predicted",
        key: PRNGKeyArray | None = None,
    ) -> Forced:
        """Return each direction's log probability and gate at each of its steps, `[directions, n]`.

        Args:
            order: The order to follow.
            history: What each direction reads of the other. "gold" is its history along `order`,
                as in the paper's training; past the middle, that holds the answer. "predicted" is
                its greedy history, and "sampled" is one drawn with `key`.
            key: The random key of a sampled history.
        """
        _check_choice("history", history, _HISTORIES)
        if history == "sampled" and key is None:
            raise ValueError("history='sampled' needs a key")
        order, slots = jnp.asarray(order), jnp.arange(self.task.size)
        if order.shape != slots.shape:
            raise ValueError(
                f"the order has shape {order.shape}, and must have {slots.shape}, with its "
                "padding; use jax.vmap for several orders"
            )
        order = jnp.where(slots < self.task.length, order, slots)
        directions = self._constrained()
        orders = [self._turn(way, order) for way in range(len(directions))]
        states = list(map(unroll, directions, orders))
        if history == "gold":
            partners = list(map(history_of, directions, orders, states))[::-1]
        else:
            seen = self._greedy(directions, key if history == "sampled" else None)
            partners = self._histories(directions, seen)
        return _stack(list(map(force, directions, [self.task] * 2, orders, states, partners)))

    def beams(
        self,
        k: int,
        precedes: Bool[ArrayLike, "n n"] | None = None,
        hard: bool = False,
        **options: Any,
    ) -> NBest:
        """Return each direction's own beam in reading order, `[directions, k, n]`.

        Args:
            k: The size of each beam.
            precedes: As in `top_k`.
            hard: As in `top_k`. There is then one beam.
            **options: Those of `beam_search`.
        """
        if hard:
            if len(self.directions) < 2 or precedes is not None or self.task.precedes is not None:
                raise ValueError("the hard search needs two directions, and takes no constraints")
            forward, backward = self.directions
            return _stack(
                [hard_search(forward, backward, self.task, k, options.get("compact", False))]
            )
        tasks = [self._task(way, precedes) for way in range(len(self.directions))]
        beams = enumerate(beam_search(self._constrained(), tasks, k, **options))
        return _stack([NBest(self._turn(way, orders), scores) for way, (orders, scores) in beams])

    def _turn(self, way: int, order: Int[Array, "... n"]) -> Int[Array, "... n"]:
        """Go from reading order to the sequence in which a direction decodes, or back."""
        return reverse_order(order, self.task) if way or self.backward else order

    def _task(self, way: int, precedes: Bool[ArrayLike, "n n"] | None) -> Task:
        """Return the task as a direction sees it, under some constraints."""
        if precedes is None:
            return self.task._replace(precedes=None)
        precedes = jnp.asarray(precedes, bool)
        if way or self.backward:
            # The stop action ends both directions, so its column is not transposed.
            stops = precedes & (jnp.arange(self.task.size) == 0) & self.task.stop
            precedes = (precedes & ~stops).T | stops
        return self.task._replace(precedes=precedes)

    def _constrained(self) -> list[Direction]:
        """Return the directions, with the moves forbidden that the task's constraints rule out."""
        if self.task.precedes is None:
            return list(self.directions)
        ways = enumerate(self.directions)
        return [_within(each, self._task(way, self.task.precedes)) for way, each in ways]

    def _greedy(
        self, directions: list[Direction], key: PRNGKeyArray | None = None
    ) -> list[Int[Array, " n"]] | None:
        """Return what each direction places when left to itself, or None if neither is read."""
        if directions[0].trace is None:
            return None
        if key is not None:
            keys = jax.random.split(key, len(directions))
            directions = list(map(_with_noise, directions, keys, [self.task.size] * 2))
        tasks = [self._task(way, None) for way in range(len(directions))]
        return [found.orders[0] for found in beam_search(directions, tasks, 1, compact=True)]

    @staticmethod
    def _histories(
        directions: list[Direction], orders: list[Int[Array, " n"]] | None
    ) -> list[History | None]:
        """Return what each direction reads of the other, if they placed the items like this."""
        if orders is None:
            return [None] * len(directions)
        return list(map(history_of, directions, orders, map(unroll, directions, orders)))[::-1]

    def tree_flatten(self) -> tuple[list[Any], Any]:
        """Return the arrays, and apart from them the functions and flags, which are static."""
        leaves, structure = jax.tree.flatten((self.directions, self.task, self.backward))
        static = tuple(x if callable(x) or isinstance(x, bool) else None for x in leaves)
        return [x for x, s in zip(leaves, static, strict=True) if s is None], (structure, static)

    @classmethod
    def tree_unflatten(cls, rest: Any, arrays: Sequence[Any]) -> "Orders":
        """Undo `tree_flatten`."""
        (structure, static), remaining = rest, iter(arrays)
        leaves = [next(remaining) if x is None else x for x in static]
        directions, task, backward = jax.tree.unflatten(structure, leaves)
        return cls(directions, task, backward=backward)


def merge(beams: NBest) -> NBest:
    """Eq. 22 of Bai et al.: join the beams. An order that both found keeps its higher score.

    Args:
        beams: Each direction's beam in reading order, `[directions, k, n]`.

    Returns:
        All their rows, best first. A repeated order's second row scores `DEAD`.
    """
    orders, scores = beams.orders.reshape(-1, beams.orders.shape[-1]), beams.scores.ravel()
    if len(beams.scores) == 1:
        return NBest(orders, scores)
    scores, rows = top_scores(scores, len(scores))
    orders = orders[rows]
    repeated = jnp.tril((orders[:, None] == orders).all(-1), -1).any(1)
    scores, rows = top_scores(jnp.where(repeated, DEAD, scores), len(scores))
    return NBest(orders[rows], scores)


def _with_bias(
    direction: Direction, bias: Callable[[Position], Float[Array, " candidates"]]
) -> Direction:
    def score(state: PyTree, position: Position, history: History | None) -> Scores:
        logits, gate = direction.score(state, position, history)
        return Scores(logits + bias(position), gate)

    return direction._replace(score=score)


def _with_noise(direction: Direction, key: PRNGKeyArray, size: int) -> Direction:
    """With Gumbel noise for each step and item, a greedy search draws a sample."""
    noise = jax.random.gumbel(key, (size, size))
    return _with_bias(direction, lambda position: noise[position.step][position.candidates])


def _within(direction: Direction, task: Task) -> Direction:
    """Forbid the items that wait for a predecessor."""
    limited = _with_bias(direction, lambda at: jnp.where(task.waiting(at), -jnp.inf, 0))
    return limited._replace(finite=False)


def _with_partner(direction: Direction, partner: History | None) -> Direction:
    """Fix the history that a direction reads, so that it can be searched alone."""
    return direction._replace(
        trace=None, score=lambda state, position, _: direction.score(state, position, partner)
    )


def _stack(records: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *records)


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, and must be one of {', '.join(choices)}")
