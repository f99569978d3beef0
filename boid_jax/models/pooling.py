"""Reads the packed rows of a whole batch, and gathers what each paragraph needs of them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from boid_jax.config.spec import ModelSpec
from boid_jax.models import parts, shared_words
from boid_jax.models.encoders.cohesion import CohesionEncoder
from boid_jax.models.model import Params, apply
from boid_jax.models.records import PackedTokens, Pooled, Tokens


def pool_batch(
    spec: ModelSpec, params: Params, packed: PackedTokens, dropout_key: PRNGKeyArray | None = None
) -> Pooled:
    """Return each paragraph's pooled sentences, along a new first axis."""

    def look_up(token: Int[Array, ""], number: Int[Array, ""]) -> Float[Array, " e"]:
        key = None if dropout_key is None else jax.random.fold_in(dropout_key, number)
        return apply(spec, params, lambda model: model.sentence_encoder.look_up(token), key)

    def read(words: Float[Array, "w e"], row: Tokens) -> Pooled:
        return apply(spec, params, lambda model: model.sentence_encoder.read(words, row))

    def topics(row: Tokens) -> Float[Array, "slots topics"]:
        return apply(spec, params, lambda model: model.topics(row))

    # A scan wants the words' axis first, so they are looked up in that layout.
    words = jax.vmap(jax.vmap(look_up))(packed.rows.ids.T, packed.numbers.T)
    if issubclass(parts.chosen(spec, "sentence_encoder"), CohesionEncoder):
        pooled = _with_relations(spec, params, packed, words)
    else:
        pooled = packed.gather(jax.vmap(read, in_axes=(1, 0))(words, packed.rows))
    if spec.topics:
        pooled = pooled._replace(topics=packed.gather(jax.vmap(topics)(packed.rows)))
    return pooled


def _with_relations(
    spec: ModelSpec, params: Params, packed: PackedTokens, words: Float[Array, "w rows e"]
) -> Pooled:
    """Do what `CohesionEncoder.read` does, for paragraphs whose sentences lie in many rows."""
    ids, owners, (paragraphs, n) = packed.rows.ids.T, packed.owners.T, packed.places.shape
    matches = apply(
        spec,
        params,
        lambda model: model.sentence_encoder.match(ids.ravel(), owners.ravel(), paragraphs, n),
    )

    def read(*row: Array | Tokens) -> tuple[Pooled, Float[Array, "w 2*r"]]:
        return apply(spec, params, lambda model: model.sentence_encoder.read_marked(*row))

    others = matches.other_sentences.reshape(ids.shape)
    pooled, marks = jax.vmap(read, in_axes=(1, 0, 1), out_axes=(0, 1))(words, packed.rows, others)
    relations = shared_words.relate(matches, jnp.reshape(marks, (ids.size, -1)), paragraphs)
    return packed.gather(pooled)._replace(relations=relations)
