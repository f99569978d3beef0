"""What a training step asks of a model: to read a batch's packed words, and a paragraph's loss.

The loss is that of the paragraph's order, with the terms that some models add.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from boid_jax.config.spec import ModelSpec
from boid_jax.models import parts
from boid_jax.models.model import Model, Params, apply
from boid_jax.models.records import Encoded, PackedTokens, Pooled, Tokens
from boid_jax.nn.layers import mask_bias
from boid_jax.search.protocol import STOP_SLOT

_NO_INTRUDER = -1  # the index of the answer that no sentence intrudes, after the sentences


def pool_batch(
    spec: ModelSpec, params: Params, packed: PackedTokens, dropout_key: PRNGKeyArray | None = None
) -> Pooled:
    """Return the sentence vectors of a batch whose sentences are packed into shared rows.

    Each array in the result has a first axis over the paragraphs. With a key, dropout is on.
    """

    def look_up(token: Int[Array, ""], corpus_index: Int[Array, ""]) -> Float[Array, " e"]:
        # A token's dropout depends on its index in the corpus, and not on where it was packed.
        key = None if dropout_key is None else jax.random.fold_in(dropout_key, corpus_index)
        return apply(spec, params, lambda model: model.sentence_encoder.look_up(token), key)

    def topics(row: Tokens) -> Float[Array, "slots topics"]:
        return apply(spec, params, lambda model: model.topics(row))

    # The LSTM scans along the first axis, so the words are looked up as `[w, rows, e]`.
    words = jax.vmap(jax.vmap(look_up))(packed.rows.ids.T, packed.numbers.T)
    pooled = apply(spec, params, lambda model: model.sentence_encoder.read_packed(words, packed))
    if spec.topics:
        topics_by_row = jax.vmap(topics)(packed.rows)
        pooled = pooled._replace(topics=packed.gather(topics_by_row))
    return pooled


def loss(
    spec: ModelSpec,
    params: Params,
    inputs: PyTree,
    targets: PyTree,
    intruded: Bool[ArrayLike, ""] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """Return the loss of one training example, with whatever the parts gave to `add_loss`.

    Args:
        spec: The model.
        params: The model's weights.
        inputs: The sentence encoder's input.
        targets: The true order, or what an encoder's `own_loss` takes.
        intruded: Whether the last sentence is an intruder, if the model looks for one. The model
            must then pick that sentence, and order the rest.
        key: Turns dropout on. If `spec.partner` is "sampled", it also draws the order that each
            direction reads from the other.
    """

    def main_loss(model: Model) -> Float[Array, ""]:
        if parts.has_own_loss(spec):
            return model.sentence_encoder.own_loss(inputs, targets)
        paragraph = model.encode(inputs)
        total = jnp.zeros(())
        if intruded is not None:
            total += spec.intruder_loss * _intruder_loss(paragraph, intruded)
            # An intruder is the last sentence, so a mask that is one shorter hides it.
            length = paragraph.mask.sum() - intruded  # `intruded` counts as 1 or 0.
            paragraph = paragraph._replace(mask=jnp.arange(len(targets)) < length)
        # With two directions, each reads an order from the other. That is the true ("gold") order,
        # unless `spec.partner` asks for one that the model makes itself.
        history = spec.partner if spec.partner in ("predicted", "sampled") else "gold"
        orders = model.orders(paragraph)
        total += orders.loss(targets, history=history, key=key, per_step=spec.loss_per_step)
        return total + spec.pair_loss * _pair_loss(paragraph, targets, spec.stop)

    total, added_losses = apply(spec, params, main_loss, key, mutable="losses")
    return sum(jax.tree.leaves(added_losses), start=total)


def _intruder_loss(paragraph: Encoded, intruded: Bool[ArrayLike, ""]) -> Float[Array, ""]:
    """Return the cross-entropy of picking the intruder, which is the last sentence if `intruded`.

    The softmax has one more answer, whose logit is 0: that no sentence intrudes.
    """
    assert paragraph.intruders is not None
    logits = paragraph.intruders + mask_bias(paragraph.mask)
    log_probs = jax.nn.log_softmax(jnp.append(logits, 0))
    last_sentence = paragraph.mask.sum() - 1
    return -log_probs[jnp.where(intruded, last_sentence, _NO_INTRUDER)]


def _pair_loss(paragraph: Encoded, order: Int[Array, " n"], stop: bool) -> Float[Array, ""]:
    """Return BERSON's loss: the mean cross-entropy of which sentence of each pair comes first.

    With a `stop` action, only the sentences that the order places before the stop count. The loss
    is 0 if the encoder does not judge pairs.
    """
    if paragraph.before is None or paragraph.pairs is None:
        return jnp.zeros(())
    true_positions = jnp.argsort(order)
    is_counted = true_positions < true_positions[STOP_SLOT] if stop else paragraph.mask
    pairs = paragraph.pairs & is_counted & is_counted[:, None]
    true_signs = jnp.where(true_positions[:, None] < true_positions, 1, -1)  # 1 if i is before j
    errors = -jax.nn.log_sigmoid(true_signs * paragraph.before)
    return (errors * pairs).sum() / jnp.maximum(pairs.sum(), 1)
