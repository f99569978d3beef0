"""The training loss of one paragraph: its order's, and the terms that some models add."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from boid_jax.config.spec import ModelSpec
from boid_jax.models import parts
from boid_jax.models.model import Model, Params, apply
from boid_jax.models.records import Encoded, PackedTokens, Pooled, Tokens
from boid_jax.nn.layers import mask_bias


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
        params: Its weights.
        inputs: The sentence encoder's input.
        targets: The true order, or what an encoder's `own_loss` takes.
        intruded: Whether the last sentence is an intruder, if the model looks for one. It must
            then pick that sentence, and order the rest.
        key: Turns dropout on, and draws the history of a `sampled` partner.
    """

    def main_loss(model: Model) -> Float[Array, ""]:
        if parts.has_own_loss(spec):
            return model.sentence_encoder.own_loss(inputs, targets)
        paragraph, total = model.encode(inputs), jnp.zeros(())
        if intruded is not None:
            total += spec.intruder_loss * _intruder_loss(paragraph, intruded)
            length = paragraph.mask.sum() - intruded
            paragraph = paragraph._replace(mask=jnp.arange(len(targets)) < length)
        history = spec.partner if spec.partner in ("predicted", "sampled") else "gold"
        orders = model.orders(paragraph)
        total += orders.loss(targets, history=history, key=key, per_step=spec.loss_per_step)
        return total + spec.pair_loss * _pair_loss(paragraph, targets, spec.stop)

    total, added = apply(spec, params, main_loss, key, mutable="losses")
    return sum(jax.tree.leaves(added), total)


def _intruder_loss(paragraph: Encoded, intruded: Bool[ArrayLike, ""]) -> Float[Array, ""]:
    """A softmax is to pick the last sentence, or else the answer that none intrudes."""
    assert paragraph.intruders is not None
    log_probs = jax.nn.log_softmax(jnp.append(paragraph.intruders + mask_bias(paragraph.mask), 0))
    return -log_probs[jnp.where(intruded, paragraph.mask.sum() - 1, -1)]


def _pair_loss(paragraph: Encoded, order: Int[Array, " n"], stop: bool) -> Float[Array, ""]:
    """BERSON's loss: the mean cross-entropy of which sentence of each pair comes first."""
    if paragraph.before is None or paragraph.pairs is None:
        return jnp.zeros(())
    place = jnp.argsort(order)
    kept = place < place[0] if stop else paragraph.mask
    pairs = paragraph.pairs & kept & kept[:, None]
    errors = -jax.nn.log_sigmoid(jnp.where(place[:, None] < place, 1, -1) * paragraph.before)
    return (errors * pairs).sum() / jnp.maximum(pairs.sum(), 1)


def pool_batch(
    spec: ModelSpec, params: Params, packed: PackedTokens, dropout_key: PRNGKeyArray | None = None
) -> Pooled:
    """Return each paragraph's pooled sentences, along a new first axis."""

    def look_up(token: Int[Array, ""], number: Int[Array, ""]) -> Float[Array, " e"]:
        key = None if dropout_key is None else jax.random.fold_in(dropout_key, number)
        return apply(spec, params, lambda model: model.sentence_encoder.look_up(token), key)

    def topics(row: Tokens) -> Float[Array, "slots topics"]:
        return apply(spec, params, lambda model: model.topics(row))

    # A scan wants the words' axis first, so they are looked up in that layout.
    words = jax.vmap(jax.vmap(look_up))(packed.rows.ids.T, packed.numbers.T)
    pooled = apply(spec, params, lambda model: model.sentence_encoder.read_packed(words, packed))
    if spec.topics:
        pooled = pooled._replace(topics=packed.gather(jax.vmap(topics)(packed.rows)))
    return pooled
