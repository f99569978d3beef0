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
        """Teacher-force each direction along an order. The results are `[directions, n]`."""
        slots = jnp.arange(self.task.size)
        order = jnp.where(slots < self.task.length, order, slots)
        directions = self._constrained()
        orders = [self._turn(way, order) for way in range(len(directions))]
        states = list(map(unroll, directions, orders))
        if history == "gold":
            partners = list(map(history_of, directions, orders, states))[::-1]
        else:
            partners = self._own_histories(directions, key if history == "sampled" else None)
        steps = [
            force(direction, self.task, orders[way], states[way], partners[way])
            for way, direction in enumerate(directions)
        ]
        return _stack(steps)

    @compiled_when_eager
    def sample(self, key: PRNGKeyArray) -> tuple[Int[Array, " n"], Float[Array, ""]]:
        """Draw a direction, and an order from it. The score is `DEAD` if it met a dead end."""
        direction_key, noise_key = jax.random.split(key)
        directions, drawn = self._constrained(), []
        for way, partner in enumerate(self._own_histories(directions)):
            alone = with_noise(with_partner(directions[way], partner), noise_key, self.task.size)
            (found,) = beam_search([alone], [self._task(way, None)], 1, compact=True)
            drawn.append((self._turn(way, found.orders[0]), found.scores[0]))
        if len(drawn) == 1:
            return drawn[0]
        is_backward = jax.random.randint(direction_key, (), 0, 2) == 1
        return jax.tree.map(lambda first, second: jnp.where(is_backward, second, first), *drawn)

    @compiled_when_eager
    def beams(self, k: int, precedes: Bool[Array, "n n"] | None, **options: Any) -> NBest:
        """Return each direction's beam, `[directions, k, n]`. The options are `beam_search`'s."""
        tasks = [self._task(way, precedes) for way in range(len(self.directions))]
        beams = enumerate(beam_search(self._constrained(), tasks, k, **options))
        return _stack([NBest(self._turn(way, orders), scores) for way, (orders, scores) in beams])

    @compiled_when_eager
    def hard_beam(self, k: int, compact: bool) -> NBest:
        """Return the one beam in which two directions take turns, `[1, k, n]`."""
        forward, backward = self.directions
        return _stack([hard_search(forward, backward, self.task, k, compact)])

    def _turn(self, way: int, order: Int[Array, "... n"]) -> Int[Array, "... n"]:
        """Go from reading order to the sequence in which a direction decodes, or back."""
        return reverse_order(order, self.task) if way or self.backward else order

    def _task(self, way: int, precedes: Bool[Array, "n n"] | None) -> Task:
        """Return the task as a direction sees it, under some constraints."""
        if precedes is None:
            return self.task._replace(precedes=None)
        precedes = jnp.asarray(precedes, bool)
        if way or self.backward:
            # The stop action ends both directions, so its column is not transposed.
            stops = precedes & (jnp.arange(self.task.size) == STOP_SLOT) & self.task.stop
            precedes = (precedes & ~stops).T | stops
        return self.task._replace(precedes=precedes)

    def _constrained(self) -> list[Direction]:
        """Return the directions, with the moves forbidden that the task's constraints rule out."""
        if self.task.precedes is None:
            return list(self.directions)
        return [
            with_constraints(direction, self._task(way, self.task.precedes))
            for way, direction in enumerate(self.directions)
        ]

    def _own_histories(
        self, directions: list[Direction], key: PRNGKeyArray | None = None
    ) -> list[History | None]:
        """Return what each direction reads of the other, when both are left to themselves.

        They decode greedily, or by sampling if there is a key.
        """
        if directions[0].trace is None:
            return [None] * len(directions)
        if key is not None:
            keys = jax.random.split(key, len(directions))
            directions = [
                with_noise(direction, own_key, self.task.size)
                for direction, own_key in zip(directions, keys, strict=True)
            ]
        tasks = [self._task(way, None) for way in range(len(directions))]
        orders = [found.orders[0] for found in beam_search(directions, tasks, 1, compact=True)]
        histories = [
            history_of(direction, order, unroll(direction, order))
            for direction, order in zip(directions, orders, strict=True)
        ]
        return histories[::-1]


def _stack(records: Sequence[PyTree]) -> PyTree:
    """Stack records of one structure into one record, whose arrays have a new first axis."""
    return jax.tree.map(lambda *parts: jnp.stack(parts), *records)
