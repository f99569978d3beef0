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
        directions: One decoder, or a forward and a backward one.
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

        Each direction reads the steps of the opposite one. `history` says which steps: those along
        this order ("gold"), greedy ones ("predicted"), or ones drawn with `key` ("sampled").
        """
        slots = jnp.arange(self.task.size)
        order = jnp.where(slots < self.task.length, order, slots)  # The padding stays in place.
        directions = self._constrained_directions()
        orders = [self._reverse_if_backward(index, order) for index in range(len(directions))]
        states = list(map(unroll, directions, orders))
        if history == "gold":
            own_histories = list(map(history_of, directions, orders, states))
            histories_to_read = own_histories[::-1]  # Forward reads backward, and the reverse.
        else:
            sampling_key = key if history == "sampled" else None
            histories_to_read = self._decode_histories_to_read(directions, sampling_key)
        steps = [
            force(direction, self.task, orders[index], states[index], histories_to_read[index])
            for index, direction in enumerate(directions)
        ]
        return _stack(steps)

    @compiled_when_eager
    def sample(self, key: PRNGKeyArray) -> tuple[Int[Array, " n"], Float[Array, ""]]:
        """Sample an order from each direction, and return one of them at random, with its score.

        The score includes the sampling noise. It is `DEAD` if the draw met a dead end.
        """
        direction_key, noise_key = jax.random.split(key)
        directions = self._constrained_directions()
        histories_to_read = self._decode_histories_to_read(directions)
        drawn = []  # an order and its score for each direction
        for index, direction in enumerate(directions):
            # With the opposite direction's greedy history fixed, this one needs no joint search.
            with_fixed_history = with_partner(direction, histories_to_read[index])
            # A greedy search over logits with Gumbel noise draws a sample.
            noisy = with_noise(with_fixed_history, noise_key, self.task.size)
            task = self._task_for(index, precedes=None)  # The direction holds the constraints.
            (found,) = beam_search([noisy], [task], beam_size=1, compact=True)
            order = self._reverse_if_backward(index, found.orders[0])
            drawn.append((order, found.scores[0]))
        if len(drawn) == 1:
            return drawn[0]
        is_backward = jax.random.randint(direction_key, (), 0, 2) == 1
        forward, backward = drawn
        return jax.tree.map(lambda f, b: jnp.where(is_backward, b, f), forward, backward)

    @compiled_when_eager
    def beams(self, k: int, precedes: Bool[Array, "n n"] | None, **options: Any) -> NBest:
        """Return each direction's beam, `[directions, k, n]`. The options are `beam_search`'s."""
        tasks = [self._task_for(index, precedes) for index in range(len(self.directions))]
        beams = beam_search(self._constrained_directions(), tasks, k, **options)
        in_reading_order = [
            NBest(self._reverse_if_backward(index, orders), scores)
            for index, (orders, scores) in enumerate(beams)
        ]
        return _stack(in_reading_order)

    @compiled_when_eager
    def hard_beam(self, k: int, compact: bool) -> NBest:
        """Return the one beam in which two directions take turns, `[1, k, n]`."""
        forward, backward = self.directions
        return _stack([hard_search(forward, backward, self.task, k, compact)])

    def _is_backward(self, index: int) -> bool:
        """Whether `self.directions[index]` places the last item first."""
        return index == 1 or self.backward

    def _reverse_if_backward(self, index: int, order: Int[Array, "... n"]) -> Int[Array, "... n"]:
        """Go from reading order to the sequence in which a direction decodes, or back."""
        return reverse_order(order, self.task) if self._is_backward(index) else order

    def _task_for(self, index: int, precedes: Bool[Array, "n n"] | None) -> Task:
        """Return the task for `self.directions[index]`, with `precedes` as its only constraints.

        `precedes[i, j]` says that i comes before j in reading order, so a backward direction gets
        the transpose.
        """
        if precedes is None:
            return self.task._replace(precedes=None)
        precedes = jnp.asarray(precedes, bool)
        if self._is_backward(index):
            # The stop action comes last in both directions, so its column is not transposed.
            is_stop_column = jnp.arange(self.task.size) == STOP_SLOT
            before_stop = precedes & is_stop_column & self.task.stop  # all False without a stop
            between_items = precedes & ~before_stop
            precedes = between_items.T | before_stop
        return self.task._replace(precedes=precedes)

    def _constrained_directions(self) -> list[Direction]:
        """Return the directions, each changed to forbid any move that breaks `task.precedes`."""
        if self.task.precedes is None:
            return list(self.directions)
        return [
            with_constraints(direction, self._task_for(index, self.task.precedes))
            for index, direction in enumerate(self.directions)
        ]

    def _decode_histories_to_read(
        self, directions: list[Direction], key: PRNGKeyArray | None = None
    ) -> list[History | None]:
        """Decode in both directions, and return the history that each direction is to read.

        The forward direction reads the backward one's history, and the reverse. The decoding is
        greedy, or sampled if there is a key. If the directions do not interact, each reads None.
        """
        directions_interact = directions[0].trace is not None
        if not directions_interact:
            return [None] * len(directions)
        if key is not None:
            keys = jax.random.split(key, len(directions))
            directions = [
                with_noise(direction, own_key, self.task.size)
                for direction, own_key in zip(directions, keys, strict=True)
            ]
        tasks = [self._task_for(index, precedes=None) for index in range(len(directions))]
        beams = beam_search(directions, tasks, beam_size=1, compact=True)
        orders = [beam.orders[0] for beam in beams]
        own_histories = [
            history_of(direction, order, unroll(direction, order))
            for direction, order in zip(directions, orders, strict=True)
        ]
        return own_histories[::-1]


def _stack(records: Sequence[PyTree]) -> PyTree:
    """Stack records of one structure into one record, whose arrays have a new first axis."""
    return jax.tree.map(lambda *parts: jnp.stack(parts), *records)
