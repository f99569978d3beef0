"""Beam search in one direction, and the K² search of Bai et al.'s Algorithm 1.

Greedy search is a beam of 1. Work that cannot change the result is left out: the beam has only
the rows that can be live, only unplaced items are scored, and a last item that is certain is
placed without a score.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.search.meshes import largest, repeat, scan, take
from boid_jax.search.nbest import NBest, top_scores
from boid_jax.search.protocol import (
    DEAD,
    STOP_SLOT,
    Direction,
    History,
    Position,
    Task,
    is_dead,
    unscored_steps,
)

REDUCTIONS = ("marginal", "max")
_MIN_STEPS_FOR_TWO_SCANS = 4


class _Beam(NamedTuple):
    """Hypotheses that have chosen their latest sentence and not yet advanced by it."""

    scores: Float[Array, " k"]
    orders: Int[Array, "k n"]
    remaining: Int[Array, "k candidates"]  # the unplaced slots, ascending
    parents: Int[Array, " k"]  # rows of `states`
    states: PyTree
    traces: PyTree[Float[Array, "k steps ..."]]


def beam_search(
    directions: Sequence[Direction],
    tasks: Sequence[Task],
    beam_size: int,
    *,
    reduction: str = "marginal",
    partners: int = 0,
    compact: bool = False,
) -> list[NBest]:
    """Find the best orders, in one direction or in two that read each other's history.

    With two directions, this is Algorithm 1 of Bai et al.: each of one beam's K hypotheses is
    scored against each of the other's K. It is written for one problem, and works under `jax.jit`
    and `jax.vmap`.

    Args:
        directions: One or two decoders.
        tasks: The problem as each direction sees it. They have the same `size`.
        beam_size: The number of hypotheses to keep, K. A beam of 1 is greedy search.
        reduction: How a hypothesis's scores against its partners become one. "marginal" averages
            the probabilities, weighted by the partners' own, and "max" takes the best.
        partners: If above 0, only so many of the other beam's best hypotheses are partners.
        compact: Whether to run all steps as one scan over a full beam. That finds the same orders
            and compiles several times as fast, but runs more slowly.

    Returns:
        An `NBest` for each direction, with `min(beam_size, size!)` rows.

    Raises:
        ValueError: If `beam_size` is below 1, or `reduction` is unknown.

    Examples:
        Walk along a line from 0, and prefer short steps:

        >>> import jax.numpy as jnp
        >>> from boid_jax.search import Direction, Scores, Task, beam_search
        >>> places = jnp.array([3.0, 1.0, 2.0])
        >>> def score(here, position, history):
        ...     return Scores(-abs(places[position.candidates] - here)[None])
        >>> walker = Direction(jnp.float32(0), lambda here, item: places[item], None, score)
        >>> (best,) = beam_search([walker], [Task(size=3, length=jnp.int32(3))], beam_size=2)
        >>> best.orders[0].tolist()
        [1, 2, 0]
    """
    if beam_size < 1:
        raise ValueError(f"beam_size is {beam_size}, and must be at least 1")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction is {reduction!r}, and must be one of {', '.join(REDUCTIONS)}")
    size = tasks[0].size
    unscored = min(map(unscored_steps, directions))
    max_steps = size - unscored
    compact &= size > 2  # A search of one or two steps is short enough without a scan.
    beam_size = min(beam_size, math.factorial(size))
    beams = [_root(direction, size, beam_size if compact else 1) for direction in directions]

    partner_count = partners or beam_size

    def extend(beams: list[_Beam], index: Int[Array, ""], first: bool = False) -> list[_Beam]:
        """Extend each direction's beam by one item, against the other direction's best rows."""
        others = [_best(beam, partner_count) for beam in beams[::-1]]
        return [
            _step(direction, task, beam, other, index, first, compact, beam_size, reduction)
            for direction, task, beam, other in zip(directions, tasks, beams, others, strict=True)
        ]

    def scan_step(beams: list[_Beam], index: Int[Array, ""]) -> tuple[list[_Beam], None]:
        return extend(beams, index), None

    if compact:
        longest = largest(jnp.max(jnp.array([task.length for task in tasks])))
        needed_steps = jnp.maximum(longest - unscored, 0)
        beams = [_resize(beam, candidates=size, steps=max_steps) for beam in beams]
        beams = repeat(extend, beams, needed_steps, max_steps)
        return [_finish(beam, needed_steps) for beam in beams]
    for start, end in _phases(size, max_steps, beam_size):
        beams = [_resize(beam, candidates=size - start, steps=end) for beam in beams]
        if end - start == 1:
            beams = extend(beams, jnp.int32(start), first=start == 0)
        else:
            beams, _ = scan(scan_step, beams, jnp.arange(start, end))
    return [_finish(beam, max_steps) for beam in beams]


def _finish(beam: _Beam, steps: Int[Array, ""] | int) -> NBest:
    """Return a beam's orders and scores, once its search has run for `steps` steps.

    Each order is completed by the slots that it has not placed, in ascending order.
    """
    # For each place of an order, its index into `beam.remaining`. It is negative if already filled.
    leftover_index = jnp.arange(beam.orders.shape[1]) - steps
    remaining_by_index = beam.remaining.T  # [index, hypothesis], since `take` indexes axis 0
    last_index = len(remaining_by_index) - 1
    index_in_range = jnp.clip(leftover_index, 0, last_index)
    leftovers = take(remaining_by_index, index_in_range).T  # [hypothesis, place]
    return NBest(jnp.where(leftover_index < 0, beam.orders, leftovers), beam.scores)


def _phases(size: int, steps: int, beam_size: int) -> list[tuple[int, int]]:
    """Divide a search's steps into ranges `(start, end)`, within which the arrays keep one shape.

    `size` is the number of slots. While the beam grows to `beam_size`, each step is a range of its
    own. The steps after that form one range, or two if there are many, since the second can score
    fewer candidates. The last step stands alone, so that the compiler can drop the work that only
    prepares for a further step.
    """
    last = steps - 1
    # After i steps there are perm(size, i) partial orders with which to fill the beam.
    steps_to_fill = next((i for i in range(size) if math.perm(size, i) >= beam_size), size)
    # A beam's `states` are those of its parents, so they reach their full size one step later.
    first_scanned = steps_to_fill + 1
    # A cut is a step at which one range ends and the next starts.
    cuts_while_growing = [cut for cut in range(first_scanned + 1) if cut <= last]
    cuts = {*cuts_while_growing, last, steps}
    if last - first_scanned >= _MIN_STEPS_FOR_TWO_SCANS:
        cuts.add((first_scanned + last) // 2)
    # In a search of no steps, `last` is negative.
    return list(itertools.pairwise(sorted(cut for cut in cuts if cut >= 0)))


def _root(direction: Direction, size: int, rows: int) -> _Beam:
    """Return a beam of `rows` empty hypotheses over `size` slots, as it is before the first step.

    Only the first row is live, or the search would find each order once for every row. The traces
    are `[rows, steps, ...]`, with no steps yet.
    """
    trace_shapes = jax.eval_shape(direction.trace, direction.start) if direction.trace else None
    return _Beam(
        scores=jnp.asarray(np.where(np.arange(rows) == 0, 0, DEAD), float),
        orders=jnp.zeros((rows, size), jnp.int32),
        remaining=jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (rows, size)),
        parents=jnp.zeros(rows, jnp.int32),
        states=jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), direction.start),
        traces=jax.tree.map(lambda x: jnp.zeros((rows, 0, *x.shape), x.dtype), trace_shapes),
    )


def _best(beam: _Beam, count: int) -> _Beam:
    """Cut a beam down to its best `count` hypotheses, its first rows, to serve as partners.

    Only the fields that the other direction reads are cut.
    """
    scores, orders, traces = jax.tree.map(
        lambda x: x[:count], (beam.scores, beam.orders, beam.traces)
    )
    return beam._replace(scores=scores, orders=orders, traces=traces)


def _resize(beam: _Beam, candidates: int, steps: int) -> _Beam:
    """Return the beam with `remaining` cut to `candidates` columns, and `traces` `steps` long."""

    def pad_steps(x: Float[Array, "k steps ..."]) -> Array:
        padding = [(0, 0)] * x.ndim
        padding[1] = (0, steps - x.shape[1])
        return jnp.pad(x, padding)

    traces = jax.tree.map(pad_steps, beam.traces)
    return beam._replace(remaining=beam.remaining[:, :candidates], traces=traces)


def _rows(tree: PyTree, rows: Int[Array, " k"]) -> PyTree:
    """Return these rows of each array in a tree. An array with one row has that row repeated."""

    def select(x: Array) -> Array:
        if len(x) == 1:
            return jnp.broadcast_to(x, (len(rows), *x.shape[1:]))
        return take(x, rows)

    return jax.tree.map(select, tree)


def _step(
    direction: Direction,
    task: Task,
    beam: _Beam,
    other: _Beam,
    step: Int[Array, ""],
    first: bool,
    compact: bool,
    beam_size: int,
    reduction: str,
) -> _Beam:
    """Extend each hypothesis by each unplaced item, and return the best `beam_size` of them.

    This is lines 3 and 4 of Algorithm 1 of Bai et al. `other` is the other direction's beam, as it
    stood before this step. `first` says that this is step 0. A `compact` search runs all its steps
    in one scan and never sets `first`, so it tests for step 0 at run time.
    """
    # Advance each hypothesis's state by the item that it chose in the previous step.
    states = beam.states
    if not first:
        states = jax.vmap(direction.advance)(_rows(states, beam.parents), beam.orders[:, step - 1])
    if compact:
        states = jax.tree.map(lambda old, new: jnp.where(step == 0, old, new), beam.states, states)
    history = _history(other, compact) if direction.trace and not first else None

    def score_remaining(
        state: PyTree, remaining: Int[Array, " candidates"]
    ) -> Float[Array, " candidates"]:
        """Return what placing each of its remaining slots would add to a hypothesis's score."""
        slots = jnp.arange(task.size)
        # `remaining` lists the unplaced slots first, and the rest of its entries are padding.
        is_real = jnp.arange(len(remaining)) < task.length - step
        entry_is_slot = remaining[:, None] == slots  # [entry of `remaining`, slot]
        unplaced = (entry_is_slot & is_real[:, None]).any(0)
        # A compact search scores all the slots, in the same sequence for every hypothesis, so that
        # the hypotheses share the work that depends on the candidate alone.
        candidates, is_allowed = (slots, unplaced) if compact else (remaining, is_real)
        position = Position(step, candidates, unplaced)
        is_allowed &= ~task.stops_too_early(position)
        logits = direction.score(state, position, history).logits
        log_probs = _reduce(direction.log_probs(logits, is_allowed), other.scores, reduction)
        # Constraints apply after the softmax, so an order keeps the score that the model gives it.
        log_probs = jnp.where(is_allowed & ~task.waiting(position), log_probs, DEAD)
        if compact:  # Go from a score for each slot to one for each entry of `remaining`.
            log_probs = jnp.where(is_real, take(log_probs, remaining), DEAD)
        # A hypothesis that has ended can only take its first remaining slot, at no cost.
        only_first = jnp.where(jnp.arange(len(remaining)) == 0, 0.0, DEAD)
        return jnp.where(_has_ended(direction, task, step, remaining), only_first, log_probs)

    gains = jax.vmap(score_remaining)(states, beam.remaining)
    dead = is_dead(beam.scores)[:, None] | is_dead(gains)
    totals = jnp.where(dead, DEAD, beam.scores[:, None] + gains)  # [hypothesis, remaining slot]
    scores, best = top_scores(totals.ravel(), min(beam_size, totals.size))
    # Each new hypothesis extends a parent, by the slot in one column of the parent's `remaining`.
    parents, columns = jnp.divmod(best.astype(jnp.int32), totals.shape[1])

    traces = beam.traces
    if direction.trace:
        latest = jax.vmap(direction.trace)(states)
        traces = jax.tree.map(lambda x, new: x.at[:, step].set(new), traces, latest)
    orders, remaining, traces = _rows((beam.orders, beam.remaining, traces), parents)
    orders, remaining = _place_chosen(orders, remaining, columns, step)
    return _Beam(scores, orders, remaining, parents, states, traces)


def _history(beam: _Beam, compact: bool) -> History:
    """Return a beam's hypotheses as the `History` that the other direction reads."""
    any_trace = jax.tree.leaves(beam.traces)[0]  # Each is [hypothesis, step, ...].
    allotted_steps = any_trace.shape[1]
    # The last step's trace is still empty. A compact search would save too little by cutting it.
    steps = allotted_steps if compact else allotted_steps - 1
    traces = jax.tree.map(lambda x: x[:, :steps], beam.traces)
    return History(beam.orders[:, :steps], traces)


def _place_chosen(
    orders: Int[Array, "k n"],
    remaining: Int[Array, "k candidates"],
    columns: Int[Array, " k"],
    step: Int[Array, ""],
) -> tuple[Int[Array, "k n"], Int[Array, "k candidates"]]:
    """Move `remaining[row, columns[row]]` to `orders[row, step]`, and return both new arrays.

    The later entries of `remaining` move left by one, to close the gap.
    """
    # How far each entry of `remaining` lies to the right of its row's chosen column.
    offsets = jnp.arange(remaining.shape[1]) - columns[:, None]
    only_chosen = jnp.where(offsets == 0, remaining, 0)
    chosen = only_chosen.sum(1, keepdims=True, dtype=jnp.int32)  # each row's chosen slot, [k, 1]
    is_this_step = jnp.arange(orders.shape[1]) == step
    orders = jnp.where(is_this_step, chosen, orders)
    is_before_chosen = offsets < 0
    moved_left = jnp.roll(remaining, -1, axis=1)
    remaining = jnp.where(is_before_chosen, remaining, moved_left)
    return orders, remaining


def _reduce(
    log_probs: Float[Array, "partners candidates"],
    partner_scores: Float[Array, " partners"],
    reduction: str,
) -> Float[Array, " candidates"]:
    """Turn a hypothesis's scores against each partner into one score for each candidate.

    The partners are the other direction's hypotheses. "max" takes the best score against a live
    one, and "marginal" averages the probabilities, weighted by the partners' own.
    """
    if len(log_probs) == 1:
        return log_probs[0]
    if reduction == "max":
        return jnp.where(is_dead(partner_scores)[:, None], DEAD, log_probs).max(0)
    return jax.nn.logsumexp(log_probs + jax.nn.log_softmax(partner_scores)[:, None], axis=0)


def _has_ended(
    direction: Direction, task: Task, step: Int[Array, ""], remaining: Int[Array, " candidates"]
) -> Bool[Array, ""]:
    """Whether a hypothesis has no choice left, so that its remaining slots follow in turn."""
    is_past_scored_steps = step >= task.length - unscored_steps(direction)
    if not task.stop:
        return is_past_scored_steps
    # `remaining` ascends, so the stop action is its first entry until it has been chosen.
    has_stopped = remaining[0] != STOP_SLOT
    return is_past_scored_steps | has_stopped
