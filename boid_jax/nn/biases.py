"""Decoders that are made from other decoders, by adding to their logits."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from boid_jax.nn.pointer import Decoder, Reading
from boid_jax.search import Position
from boid_jax.search.meshes import call_with_own_tables, take
from boid_jax.search.slots import Slots


class Rule(NamedTuple):
    """Says which items may come next, from a state of your own. The softmax covers only those.

    Both functions must be pure, as under `jax.jit`. They see the items in the sequence in which
    they are decoded. A rule does not govern the stop action, which is open after the first item.

    Attributes:
        start: The state before the first item: any tree of arrays and numbers.
        advance: `advance(state, item)` is the state once the item with that index is chosen.
        allowed: `allowed(state)` says whether each of the n items may come next, `[n]`. Padding
            and the items that are chosen already are ruled out in any case.

    Examples:
        A knapsack that holds a weight of 5:

        >>> import jax.numpy as jnp
        >>> from boid_jax.nn import Rule
        >>> weights = jnp.array([1.0, 2.0, 3.0, 4.0])
        >>> fits = Rule(
        ...     start=0.0,
        ...     advance=lambda load, item: load + weights[item],
        ...     allowed=lambda load: load + weights <= 5,
        ... )
        >>> fits.allowed(fits.advance(fits.start, 2)).tolist()
        [True, True, False, False]
    """

    start: PyTree
    advance: Callable[[PyTree, Int[Array, ""]], PyTree]
    allowed: Callable[[PyTree], Bool[ArrayLike, " n"]]


def with_pair_logits(decoder: Decoder, pair_logits: Float[Array, "n n"]) -> Decoder:
    """Add `pair_logits[i, j]` to the logit of j at the step after the decoder has placed i."""
    start = jnp.zeros(len(pair_logits), pair_logits.dtype)
    return _with_bias(decoder, start, Partial(_row_of, pair_logits), Partial(_itself))


def with_rule(decoder: Decoder, rule: Rule, slots: Slots) -> Decoder:
    """Forbid what a rule does not allow. The rule speaks of items, and the decoder of slots."""
    start = _checked_start(rule, len(slots.items))
    advance = Partial(_advance_rule, rule.advance, slots)
    return _with_bias(decoder, start, advance, Partial(_rule_bias, rule.allowed, slots))


def _row_of(
    table: Float[Array, "n n"], _: Float[Array, " n"], placed: Int[Array, ""]
) -> Float[Array, " n"]:
    """Return the next step's bias, which is the table's row for the item just placed."""
    return take(table, placed)


def _itself(bias: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return the bias of a state that is a bias already."""
    return bias


def _checked_start(rule: Rule, count: int) -> PyTree:
    """Return the rule's first state in the types of its later ones, so that 0 can start a sum."""
    start = jax.tree.map(jnp.asarray, rule.start)
    later = jax.eval_shape(rule.advance, start, jnp.int32(0))
    if _shapes_by_path(start) != _shapes_by_path(later):
        raise ValueError(
            f"the rule starts from {jax.eval_shape(lambda: start)}, and its advance returns "
            f"{later}; their structures and shapes must be the same"
        )
    start = jax.tree.map(lambda first, then: first.astype(then.dtype), start, later)
    allowed = jax.eval_shape(lambda state: jnp.asarray(rule.allowed(state)), start)
    if allowed.shape != (count,) or allowed.dtype != bool:
        raise ValueError(
            f"the rule's allowed returns {allowed.dtype} of shape {allowed.shape}, and must return "
            f"a bool for each of the {count} items"
        )
    return start


def _shapes_by_path(state: PyTree) -> dict[tuple, tuple[int, ...]]:
    return {path: leaf.shape for path, leaf in jax.tree.leaves_with_path(state)}


def _advance_rule(advance: Callable, slots: Slots, state: PyTree, placed: Int[Array, ""]) -> PyTree:
    """Advance a rule's state by the item in the slot that was just placed."""
    return call_with_own_tables(advance, state, slots.item_in(placed))


def _rule_bias(allowed: Callable, slots: Slots, state: PyTree) -> Float[Array, " slots"]:
    """Return 0 for each slot that a rule allows in this state, and `-inf` for the others."""
    is_allowed = slots.rows(jnp.asarray(call_with_own_tables(allowed, state)), at_stop=True)
    return jnp.where(is_allowed, 0.0, -jnp.inf)


def _with_bias(decoder: Decoder, start: PyTree, advance: Partial, bias: Partial) -> Decoder:
    """Keep a second state beside the decoder's, and add `bias(state)`, `[n]`, to the logits."""
    return Decoder(
        start=(decoder.start, start),
        advance=Partial(_advance_both, decoder.advance, advance),
        query=None if decoder.query is None else Partial(_query_of_first, decoder.query),
        read=Partial(_read_with_bias, decoder.read, bias),
        normalised=decoder.normalised,
    )


def _advance_both(
    advance_first: Callable, advance_second: Callable, states: tuple, placed: Int[Array, ""]
) -> tuple:
    first, second = states
    return advance_first(first, placed), advance_second(second, placed)


def _query_of_first(query: Callable, states: tuple) -> Float[Array, " d"]:
    return query(states[0])


def _read_with_bias(read: Callable, bias: Callable, states: tuple, position: Position) -> Reading:
    """Return the `Reading` of the first state, with the second state's bias added."""
    first, second = states
    reading = read(first, position)
    added = take(bias(second), position.candidates)
    return reading._replace(bias=added if reading.bias is None else reading.bias + added)
