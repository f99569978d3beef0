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
    # The added state is the bias itself: zeros at first, and then the row of the last item placed.
    start = jnp.zeros(len(pair_logits), pair_logits.dtype)
    return _with_bias(decoder, start, advance=Partial(_row_of, pair_logits), bias=Partial(_itself))


def with_rule(decoder: Decoder, rule: Rule, slots: Slots) -> Decoder:
    """Return a decoder that may only choose the items that a rule allows.

    The rule uses the caller's item indices and the decoder uses slots, so `slots` translates.
    """
    start = _checked_start(rule, len(slots.items))
    advance = Partial(_advance_rule, rule.advance, slots)
    return _with_bias(decoder, start, advance, Partial(_rule_bias, rule.allowed, slots))


def _row_of(
    table: Float[Array, "n n"], _: Float[Array, " n"], placed: Int[Array, ""]
) -> Float[Array, " n"]:
    """Return the next step's bias, which is the table's row for the item just placed."""
    return take(table, placed)


def _itself(bias: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return the argument. This is `_with_bias`'s `bias` function where the state is the bias."""
    return bias


def _checked_start(rule: Rule, count: int) -> PyTree:
    """Check a rule over `count` items, and return its first state.

    The state is cast to the dtypes that `rule.advance` returns, because a scan's carry must keep
    its type. A sum of floats can then start from the integer 0.
    """
    start = jax.tree.map(jnp.asarray, rule.start)
    later = jax.eval_shape(rule.advance, start, jnp.int32(0))
    if _shapes_by_path(start) != _shapes_by_path(later):
        raise ValueError(
            f"the rule starts from {jax.eval_shape(lambda: start)}, and its advance returns "
            f"{later}; their structures and shapes must be the same"
        )
    start = jax.tree.map(lambda leaf, later_leaf: leaf.astype(later_leaf.dtype), start, later)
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
    item_is_allowed = jnp.asarray(call_with_own_tables(allowed, state))
    slot_is_allowed = slots.rows(item_is_allowed, at_stop=True)  # A rule cannot forbid stopping.
    return jnp.where(slot_is_allowed, 0.0, -jnp.inf)


def _with_bias(decoder: Decoder, start: PyTree, advance: Partial, bias: Partial) -> Decoder:
    """Return a decoder that adds a bias, `[n]`, to another decoder's logits at each step.

    The bias is `bias(bias_state)`. That state begins as `start` and is updated by
    `advance(bias_state, placed)`. The new decoder's state is `(decoder_state, bias_state)`.
    """
    return Decoder(
        start=(decoder.start, start),
        advance=Partial(_advance_both, decoder.advance, advance),
        query=None if decoder.query is None else Partial(_query_of_decoder, decoder.query),
        read=Partial(_read_with_bias, decoder.read, bias),
        normalised=decoder.normalised,
    )


def _advance_both(
    advance_decoder: Callable, advance_bias: Callable, states: tuple, placed: Int[Array, ""]
) -> tuple:
    """Advance a decoder's state and its bias's state by the item that was just placed."""
    decoder_state, bias_state = states
    return advance_decoder(decoder_state, placed), advance_bias(bias_state, placed)


def _query_of_decoder(query: Callable, states: tuple) -> Float[Array, " d"]:
    """Return the query of a decoder whose state is paired with a bias's state."""
    decoder_state, _ = states
    return query(decoder_state)


def _read_with_bias(read: Callable, bias: Callable, states: tuple, position: Position) -> Reading:
    """Return what a decoder's `read` adds to the candidates' scores, with one more bias added."""
    decoder_state, bias_state = states
    reading = read(decoder_state, position)
    added = take(bias(bias_state), position.candidates)
    return reading._replace(bias=added if reading.bias is None else reading.bias + added)
