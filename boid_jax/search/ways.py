"""`Ways`: runs one direction or two over a task, for `Orders`. Its orders list the task's slots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from boid_jax.search.beam import beam_search
from boid_jax.search.directions import with_constraints, with_noise, with_partner
from boid_jax.search.eager import compiled_when_eager
from boid_jax.search.forcing import Steps, force, history_of, unroll
from boid_jax.search.hard import hard_search
from boid_jax.search.nbest import NBest
from boid_jax.search.protocol import STOP_SLOT, Direction, History, Task, reverse_order


class Ways(NamedTuple):
    """The directions of an `Orders`. The methods take and return orders in reading order.

    Attributes:
        directions: One decoder, or a forward and a backward one. A way is an index into these.
        task: The slots, with the constraints that are part of the distribution.
        backward: Whether a lone direction places the last item first.
        owner: Outside `jax.jit`, compiled programs are shared only among `Ways` with equal owners.
    """

    directions: tuple[Direction, ...]
    task: Task
    backward: bool
    owner: object = None

    @compiled_when_eager
    def follow(self, order: Int[Array, " n"], history: str, key: PRNGKeyArray | None) -> Steps:
        """Teacher-force each direction along an order. The results are `[directions, n]`.

        `history` says what each direction reads of the other: its steps along this order ("gold"),
        its greedy steps ("predicted"), or steps drawn with `key` ("sampled").
        """
        slots = jnp.arange(self.task.size)
        order = jnp.where(slots < self.task.length, order, slots)  # The padding stays in place.
        directions = self._constrained_directions()
        orders = [self._reverse_if_backward(way, order) for way in range(len(directions))]
        states = list(map(unroll, directions, orders))
        if history == "gold":
            histories = list(map(history_of, directions, orders, states))
            partners = histories[::-1]  # Each direction reads the other's.
        else:
            partners = self._partner_histories(directions, key if history == "sampled" else None)
        steps = [
            force(direction, self.task, orders[way], states[way], partners[way])
            for way, direction in enumerate(directions)
        ]
        return _stack(steps)

    @compiled_when_eager
    def sample(self, key: PRNGKeyArray) -> tuple[Int[Array, " n"], Float[Array, ""]]:
        """Draw a direction, and return an order drawn from it, with a score.

        The score includes the sampling noise. It is `DEAD` if the draw met a dead end.
        """
        direction_key, noise_key = jax.random.split(key)
        directions = self._constrained_directions()
        drawn = []  # an order and its score for each direction
        for way, partner in enumerate(self._partner_histories(directions)):
            alone = with_partner(directions[way], partner)
            # A greedy search over logits with Gumbel noise draws a sample.
            noisy = with_noise(alone, noise_key, self.task.size)
            (found,) = beam_search([noisy], [self._task_for(way, None)], beam_size=1, compact=True)
            drawn.append((self._reverse_if_backward(way, found.orders[0]), found.scores[0]))
        if len(drawn) == 1:
            return drawn[0]
        is_backward = jax.random.randint(direction_key, (), 0, 2) == 1
        forward, backward = drawn
        return jax.tree.map(lambda f, b: jnp.where(is_backward, b, f), forward, backward)

    @compiled_when_eager
    def beams(self, k: int, precedes: Bool[Array, "n n"] | None, **options: Any) -> NBest:
        """Return each direction's beam, `[directions, k, n]`. The options are `beam_search`'s."""
        tasks = [self._task_for(way, precedes) for way in range(len(self.directions))]
        beams = beam_search(self._constrained_directions(), tasks, k, **options)
        in_reading_order = [
            NBest(self._reverse_if_backward(way, orders), scores)
            for way, (orders, scores) in enumerate(beams)
        ]
        return _stack(in_reading_order)

    @compiled_when_eager
    def hard_beam(self, k: int, compact: bool) -> NBest:
        """Return the one beam in which two directions take turns, `[1, k, n]`."""
        forward, backward = self.directions
        return _stack([hard_search(forward, backward, self.task, k, compact)])

    def _is_backward(self, way: int) -> bool:
        """Whether `self.directions[way]` places the last item first."""
        return way == 1 or self.backward

    def _reverse_if_backward(self, way: int, order: Int[Array, "... n"]) -> Int[Array, "... n"]:
        """Go from reading order to the sequence in which a direction decodes, or back."""
        return reverse_order(order, self.task) if self._is_backward(way) else order

    def _task_for(self, way: int, precedes: Bool[Array, "n n"] | None) -> Task:
        """Return the task for `self.directions[way]`, with `precedes` as its only constraints.

        `precedes[i, j]` says that i comes before j in reading order, so a backward direction gets
        the transpose.
        """
        if precedes is None:
            return self.task._replace(precedes=None)
        precedes = jnp.asarray(precedes, bool)
        if self._is_backward(way):
            # The stop action comes last in both directions, so its column is not transposed.
            before_stop = precedes & (jnp.arange(self.task.size) == STOP_SLOT) & self.task.stop
            between_items = precedes & ~before_stop
            precedes = between_items.T | before_stop
        return self.task._replace(precedes=precedes)

    def _constrained_directions(self) -> list[Direction]:
        """Return the directions, each changed to forbid any move that breaks `task.precedes`."""
        if self.task.precedes is None:
            return list(self.directions)
        return [
            with_constraints(direction, self._task_for(way, self.task.precedes))
            for way, direction in enumerate(self.directions)
        ]

    def _partner_histories(
        self, directions: list[Direction], key: PRNGKeyArray | None = None
    ) -> list[History | None]:
        """Let the directions decode with no order to follow, and return for each the other's steps.

        They decode greedily, or by sampling if there is a key. Each gets None if they do not
        interact.
        """
        if directions[0].trace is None:
            return [None] * len(directions)
        if key is not None:
            keys = jax.random.split(key, len(directions))
            directions = [
                with_noise(direction, own_key, self.task.size)
                for direction, own_key in zip(directions, keys, strict=True)
            ]
        tasks = [self._task_for(way, None) for way in range(len(directions))]
        beams = beam_search(directions, tasks, beam_size=1, compact=True)
        orders = [beam.orders[0] for beam in beams]
        histories = [
            history_of(direction, order, unroll(direction, order))
            for direction, order in zip(directions, orders, strict=True)
        ]
        return histories[::-1]


def _stack(records: Sequence[PyTree]) -> PyTree:
    """Stack records of one structure into one record, whose arrays have a new first axis."""
    return jax.tree.map(lambda *parts: jnp.stack(parts), *records)
