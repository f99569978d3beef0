"""`Orders`: the distribution that one decoder, or two, define over the orders of some items."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from boid_jax.search.directions import with_temperature
from boid_jax.search.eager import Skeleton, has_callers_functions, split_static
from boid_jax.search.forcing import Forced, Steps
from boid_jax.search.nbest import NBest, merge
from boid_jax.search.protocol import Direction, Task, is_dead
from boid_jax.search.slots import NO_ITEM, Slots, check_pairs
from boid_jax.search.ways import Ways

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

    An order lists the items' indices from first to last, `[n]`, and then the padding's. From a
    `PointerDecoder` with `stop=True`, it lists the chosen items, and then -1. With two directions,
    the distribution is an even mixture of theirs.

    The methods work under `jax.jit`, `jax.vmap`, `jax.grad`, `jax.pmap` and `jax.shard_map`.
    Outside `jax.jit`, each compiles once for the same shapes, or once for each `Orders` if it has
    functions of yours, such as a rule's. A jitted function may also take or return an `Orders`,
    unless its directions close over traced arrays.

    Attributes:
        directions: One decoder, or a forward and a backward one.
        task: The items. Its `precedes` is part of the distribution: each step's softmax covers
            only the items that may come next.
        backward: Whether a lone direction places the last item first.
        slots: Where each item lies among the task's slots, which `PointerDecoder` fills in. If
            None, an item's index is its slot.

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
        self,
        directions: Sequence[Direction],
        task: Task,
        *,
        backward: bool = False,
        slots: Slots | None = None,
    ) -> None:
        """Wrap decoders that are bound to the items already."""
        if len(directions) not in (1, 2) or (backward and len(directions) == 2):
            raise ValueError("Orders takes one direction, or a forward and then a backward one")
        self.directions = tuple(directions)
        self.task = task
        self.backward = backward
        self.slots = slots
        self._identity = object()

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
            order: The true order. Each step that repeats an item, is out of range or makes a
                forbidden move adds a huge penalty, `-DEAD`. A set with no items has a loss of 0.
            history: What each direction reads of the other, as in `teacher_force`.
            key: The random key of a sampled history.
            per_step: Whether to divide by the number of items, as Bai et al. do. Eq. 18 of Gong
                et al. does not.
        """
        total = -self.teacher_force(order, history=history, key=key).log_probs.sum()
        stop_action_count = 1 if self.task.stop else 0
        item_count = self.task.length - stop_action_count
        return total / jnp.maximum(item_count, 1) if per_step else total

    def log_prob(
        self, order: Int[ArrayLike, " n"], *, combine: str = "mixture"
    ) -> Float[Array, ""]:
        """Return an order's log probability.

        It is `DEAD` or less if the order makes a forbidden move, repeats an item, or has an index
        that is no real item's. Without a stop action, what stands in the padding's places is
        ignored.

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

        With one direction, the scores are those of `log_prob`. With two they are not: an order
        scores the higher of what the two beams gave it.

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
            `min(k, n!)` rows, best first, with no order twice. If fewer orders are found, the rows
            left over score `DEAD`. With a stop action, there are `min(k, (n + 1)!)` rows, and
            those left over hold -1.

        Raises:
            ValueError: If `k` is below 1, or `hard` goes with one direction or with constraints.
        """
        beams = self.beams(
            k, precedes, hard, reduction=reduction, partners=partners, compact=compact
        )
        rows = beams.scores.shape[1]
        orders, scores = jax.tree.map(lambda x: x[:rows], merge(beams))
        # A dead row gets the slots in ascending order. With a stop action, that order stops at
        # once, and so is all -1.
        placeholder = self._to_items(jnp.arange(self.task.size))
        return NBest(jnp.where(is_dead(scores)[:, None], placeholder, orders), scores)

    def sample(self, key: PRNGKeyArray) -> Int[Array, " n"]:
        """Draw an order, with the probability that `log_prob` gives it.

        Args:
            key: A random key.

        Returns:
            The order. It is all -1 if the draw met a dead end, where every move is forbidden, or
            if a logit was NaN.

        Raises:
            ValueError: If a direction is not `normalised`, and so defines no probabilities.
        """
        self._check_normalised("sample")
        order, score = self._ways.sample(key)
        return jnp.where(is_dead(score) | jnp.isnan(score), NO_ITEM, self._to_items(order))

    def tempered(self, temperature: Float[ArrayLike, ""]) -> "Orders":
        """Return the distribution in which every logit is divided by a temperature.

        Args:
            temperature: A number above 0. Below 1 it sharpens each step's softmax, and above 1 it
                flattens it. Forbidden moves stay forbidden.

        Raises:
            ValueError: If the temperature is no scalar, or is known and is not above 0.
        """
        is_known = not isinstance(temperature, jax.core.Tracer)
        if np.ndim(temperature) or (is_known and not np.greater(temperature, 0)):
            raise ValueError(
                f"the temperature is {temperature}, and must be one number above 0; top_k(1) gives "
                "the greedy order"
            )
        temperature = jnp.asarray(temperature, float)
        directions = [with_temperature(direction, temperature) for direction in self.directions]
        return Orders(directions, self.task, backward=self.backward, slots=self.slots)

    def entropy_along(self, order: Int[ArrayLike, " n"]) -> Float[Array, ""]:
        """Return the sum of each step's entropy along an order, in nats.

        Its mean over samples is the distribution's entropy. Its gradient holds the order fixed, and
        so is only a part of the entropy's gradient.

        With two directions, each one's sum is weighted by the posterior probability that it drew
        this order. The KL divergence of that posterior from the even prior is then added.

        Args:
            order: The order to follow, which is usually a sample.

        Raises:
            ValueError: If a direction is not `normalised`, and so defines no probabilities.
        """
        self._check_normalised("entropy_along")
        steps = self._follow(order, history="predicted", key=None)
        entropies = steps.entropies.sum(-1)
        log_posterior = jax.nn.log_softmax(steps.log_probs.sum(-1))
        log_prior = -math.log(len(self.directions))
        return (jnp.exp(log_posterior) * (entropies + log_posterior - log_prior)).sum()

    def teacher_force(
        self,
        order: Int[ArrayLike, " n"],
        *,
        history: str = "predicted",
        key: PRNGKeyArray | None = None,
    ) -> Forced:
        """Return each direction's log probability and gate at each of its steps, `[directions, n]`.

        A stop action is a step too, so `PointerDecoder` with `stop=True` has n + 1 of them.

        Args:
            order: The order to follow.
            history: What each direction reads of the other. "gold" is its history along `order`,
                as in the paper's training; past the middle, that holds the answer. "predicted" is
                its greedy history, and "sampled" is one drawn with `key`.
            key: The random key of a sampled history.
        """
        steps = self._follow(order, history, key)
        return Forced(steps.log_probs, steps.gates)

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
        if precedes is not None:
            precedes = jnp.asarray(precedes, bool)
            check_pairs("precedes", precedes, self._size)
            precedes = precedes if self.slots is None else self.slots.pairs(precedes)
        if not hard:
            found = self._ways.beams(k, precedes, **options)
        elif len(self.directions) == 2 and precedes is None and self.task.precedes is None:
            found = self._ways.hard_beam(k, options.get("compact", False))
        else:
            raise ValueError("the hard search needs two directions, and takes no constraints")
        return found._replace(orders=self._to_items(found.orders))

    @property
    def _ways(self) -> Ways:
        """The directions and the task, as the `Ways` whose methods are compiled and cached."""
        # A user's function may read a variable that changes between one `Orders` and the next. So
        # an `Orders` with such a function owns its compiled programs, and does not share them.
        owner = self._identity if has_callers_functions(self.directions) else None
        return Ways(self.directions, self.task, self.backward, owner)

    @property
    def _size(self) -> int:
        """The length of an order, n."""
        return self.task.size if self.slots is None else len(self.slots.items)

    def _to_items(self, orders: Int[Array, "*rows slots"]) -> Int[Array, "*rows n"]:
        return orders if self.slots is None else self.slots.to_items(orders)

    def _follow(self, order: Int[ArrayLike, " n"], history: str, key: PRNGKeyArray | None) -> Steps:
        """Check the arguments of teacher forcing, and run it."""
        _check_choice("history", history, _HISTORIES)
        if history == "sampled" and key is None:
            raise ValueError("history='sampled' needs a key")
        order = jnp.asarray(order)
        if order.shape != (self._size,):
            raise ValueError(
                f"the order has shape {order.shape}, and must have {(self._size,)}, with its "
                "padding; use jax.vmap for several orders"
            )
        if not jnp.issubdtype(order.dtype, jnp.integer):
            raise ValueError(f"the order has dtype {order.dtype}, and must hold integer indices")
        order = order.astype(jnp.int32)
        order = order if self.slots is None else self.slots.to_slots(order)
        return self._ways.follow(order, history, key)

    def _check_normalised(self, method: str) -> None:
        if not all(direction.normalised for direction in self.directions):
            raise ValueError(f"{method} needs directions with normalised=True")

    def tree_flatten(self) -> tuple[list[Any], Skeleton]:
        """Return the arrays, and apart from them the functions and flags, which are static."""
        fields = (self.directions, self.task, self.backward, self.slots)
        return split_static(fields, _is_function_or_flag)

    @classmethod
    def tree_unflatten(cls, skeleton: Skeleton, arrays: Sequence[Any]) -> "Orders":
        """Undo `tree_flatten`."""
        directions, task, backward, slots = skeleton.filled(arrays)
        return cls(directions, task, backward=backward, slots=slots)


def _is_function_or_flag(leaf: Any) -> bool:
    """Whether a leaf of an `Orders` is a function or a bool, and so is static.

    The test is for these types and not for arrays, because JAX sometimes replaces a tree's arrays
    by stand-ins, such as shapes or axes, which must stay leaves.
    """
    return callable(leaf) or isinstance(leaf, bool)


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, and must be one of {', '.join(choices)}")
