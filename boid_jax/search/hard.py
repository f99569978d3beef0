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
    """Return the best orders of a beam search in which the two decoders take turns.

    They place the first sentence, the last, the second and so on, and share only which sentences
    are placed. The result is in reading order.
    """

    def select(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)

    def advance(state: PyTree, sentence: Int[Array, ""]) -> PyTree:
        is_forward_turn, forward_state, backward_state = state
        advanced = forward.advance(forward_state, sentence)
        forward_state = select(is_forward_turn, advanced, forward_state)
        is_backward_turn = ~is_forward_turn
        advanced = backward.advance(backward_state, sentence)
        backward_state = select(is_forward_turn, backward_state, advanced)
        # The decoder that has just waited takes the next turn.
        return is_backward_turn, forward_state, backward_state

    def score(state: PyTree, position: Position, _: History | None) -> Scores:
        is_forward_turn, forward_state, backward_state = state
        own_position = position._replace(step=position.step // 2)  # Each counts its own steps.
        forward_scores = forward.score(forward_state, own_position, None)
        backward_scores = backward.score(backward_state, own_position, None)
        return select(is_forward_turn, forward_scores, backward_scores)

    start = (jnp.array(True), forward.start, backward.start)
    finite = forward.finite and backward.finite
    alternating = Direction(
        start, advance, trace=None, score=score, normalised=forward.normalised, finite=finite
    )
    (found,) = beam_search([alternating], [task], beam_size, compact=compact)

    # Find the step that filled each place of the reading order. The forward decoder has the even
    # steps and the backward one the odd steps, and a place goes to the one that reaches it first.
    place = jnp.arange(task.size)
    forward_step = 2 * place
    backward_step = 2 * (task.length - 1 - place) + 1
    step = jnp.minimum(forward_step, backward_step)
    step = jnp.where(place < task.length, step, place)  # The padding stays where it is.
    return found._replace(orders=take(found.orders.T, step).T)
