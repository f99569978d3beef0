"""Token saliency for a model that reads ahead: the gradient is carried on through the backbone."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from boid_jax.config.spec import ModelSpec
from boid_jax.inference.readings import PairReader, texts_of
from boid_jax.models import model, objective, pairs
from boid_jax.models.backbones import reader
from boid_jax.models.model import Params
from boid_jax.models.records import ReadTokens, Tokens
from boid_jax.search.forcing import Forced


@functools.partial(jax.jit, static_argnums=0)
def _to_inputs(
    spec: ModelSpec, params: Params, tokens: ReadTokens, order: Int[Array, " n"]
) -> tuple[tuple[Float[Array, "n w e"], Float[Array, "n p features"]], Forced]:
    """Each step's probability's gradient by the word vectors, and by the readings."""

    def chances(nudge: Array, readings: Array) -> tuple[Float[Array, " n"], Forced]:
        paragraph = model.encode(spec, params, tokens._replace(readings=readings), nudge=nudge)
        steps = objective.follow(spec, params, paragraph, order)
        return jnp.exp(steps.log_probs[0]), steps

    inputs = jnp.zeros((len(tokens.ids), spec.word_size)), tokens.readings.astype(float)
    _, pull_back, steps = jax.vjp(chances, *inputs, has_aux=True)
    return jax.lax.map(pull_back, jnp.eye(len(order))), steps


@functools.partial(jax.jit, static_argnums=0)
def _to_words(
    spec: ModelSpec, params: Params, row: reader.Row, gradients: Float[Array, "n slots features"]
) -> Float[Array, "n width e"]:
    nudge = jnp.zeros((len(row.tokens), spec.word_size))
    _, pull_back = jax.vjp(functools.partial(model.read, spec, params, row), nudge)
    return jax.lax.map(lambda gradient: pull_back(gradient)[0], gradients)


def through_readings(
    spec: ModelSpec,
    params: Params,
    sentences: list[pairs.Sentence],
    packed: Tokens,
    order: Int[np.ndarray, " n"],
) -> tuple[Float[np.ndarray, "n w"], Forced]:
    """As `saliency.token_saliency`. A token's gradient is the sum over the pairs that hold it."""
    assert spec.bert is not None
    ends = np.cumsum(list(map(len, sentences)))
    tokens = jax.tree.map(lambda x: x[0], PairReader(spec, params).attach(packed, [sentences]))
    (by_word, by_pair), steps = jax.tree.map(np.array, _to_inputs(spec, params, tokens, order))

    chosen = tokens.pairs[: pairs.most(len(sentences))]
    rows, places = reader.pack(texts_of(sentences, chosen), spec.bert)
    # The same rows, with each token's place in the paragraph for its id, and the markers at -1.
    numbered = texts_of(np.split(np.arange(ends[-1]), ends[:-1]), chosen)
    sources = reader.pack(numbered, dataclasses.replace(spec.bert, cls_id=-1, sep_id=-1))[0].tokens
    choices = len(sentences) - 1  # The last step is forced.
    by_slot = np.zeros((choices, len(sources) * reader.SLOTS, by_pair.shape[-1]), np.float32)
    by_slot[:, places] = by_pair[:choices, : len(chosen)]
    weights = jax.device_put(model.backbone_weights(params))
    for index, gradients in enumerate(np.split(by_slot, len(sources), axis=1)):
        row, source = reader.Row(*(x[index] for x in rows)), sources[index]
        real = (source >= 0) & (row.slots >= 0)
        found = np.asarray(_to_words(spec, weights, row, gradients))
        np.add.at(by_word[:choices].swapaxes(0, 1), source[real], found[:, real].swapaxes(0, 1))
    return np.linalg.norm(by_word, axis=-1), steps
