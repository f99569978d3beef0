"""Hard bidirectional decoding (section 5.1 of Bai et al.): the two decoders take turns."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from boid_jax.search.beam import beam_search
from boid_jax.search.meshes import take
from boid_jax.search.nbest import NBest
from boid_jax.search.protocol import Direction, History, Position, Scores, Task


def hard_search(
    forward: Direction, backward: Direction, task: Task, beam_size: int, compact: bool = False
) -> NBest:
    """Place the first sentence, the last, the second and so on. Orders are in reading order.

    The decoders share only the mask of placed sentences.
    """

    def pick(head_turn: Array, head: PyTree, tail: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: jnp.where(head_turn, a, b), head, tail)

    def advance(state: PyTree, sentence: Int[Array, ""]) -> PyTree:
        head_turn, head, tail = state
        head = pick(head_turn, forward.advance(head, sentence), head)
        return ~head_turn, head, pick(head_turn, tail, backward.advance(tail, sentence))

    def score(state: PyTree, position: Position, _: History | None) -> Scores:
        head_turn, head, tail = state
        own = position._replace(step=position.step // 2)
        return pick(head_turn, forward.score(head, own, None), backward.score(tail, own, None))

    start = (jnp.array(True), forward.start, backward.start)
    turns = Direction(
        start, advance, None, score, forward.normalised, forward.finite and backward.finite
    )
    (found,) = beam_search([turns], [task], beam_size, compact=compact)
    place = jnp.arange(task.size)
    # The forward decoder fills places at the even steps, and the backward one at the odd steps.
    forward_step = 2 * place
    backward_step = 2 * (task.length - 1 - place) + 1
    step = jnp.minimum(forward_step, backward_step)
    step = jnp.where(place < task.length, step, place)
    return found._replace(orders=take(found.orders.T, step).T)
