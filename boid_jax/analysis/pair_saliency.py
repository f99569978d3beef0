"""Carries the gradients of pair features on through the cross-encoder, to the word vectors."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from boid_jax.config.spec import ModelSpec
from boid_jax.models import model, pairs
from boid_jax.models.backbones import cross_encoder
from boid_jax.models.backbones.cross_encoder import SLOTS, PackedRow
from boid_jax.runtime import jit_cache
from boid_jax.text.preprocessing import Sentence


def through_cross_encoder(
    spec: ModelSpec,
    params: model.Params,
    sentences: list[Sentence],
    by_word: Float[np.ndarray, "n w e"],
    by_pair: Float[np.ndarray, "n p features"],
) -> Float[np.ndarray, "n w e"]:
    """Add to each token's gradients those that reach it through the pairs that hold it."""
    assert spec.bert is not None
    chosen = pairs.choose(sentences)
    rows, places = cross_encoder.pack(pairs.gather(sentences, chosen), spec.bert)

    # Pack the same rows again, with each token's index in the paragraph, and -1 for special ones.
    ends = np.cumsum(list(map(len, sentences)))
    numbered = pairs.gather(np.split(np.arange(ends[-1]), ends[:-1]), chosen)
    unmarked = dataclasses.replace(spec.bert, cls_id=-1, sep_id=-1)
    sources = cross_encoder.pack(numbered, unmarked)[0].tokens

    choices = len(sentences) - 1  # The last step is forced.
    by_slot = np.zeros((choices, len(sources) * SLOTS, by_pair.shape[-1]), np.float32)
    by_slot[:, places] = by_pair[:choices, : len(chosen)]
    weights, total = jax.device_put(model.backbone_weights(params)), by_word.copy()
    for index, gradients in enumerate(np.split(by_slot, len(sources), axis=1)):
        row, source = PackedRow(*(x[index] for x in rows)), sources[index]
        real = (source >= 0) & (row.slots >= 0)
        by_token = np.asarray(jit_cache.run(_pull_back_row, spec, weights, row, gradients))
        np.add.at(total[:choices].swapaxes(0, 1), source[real], by_token[:, real].swapaxes(0, 1))
    return total


def _pull_back_row(
    spec: ModelSpec,
    params: model.Params,
    row: PackedRow,
    gradients: Float[Array, "n slots features"],
) -> Float[Array, "n width e"]:
    zeros = jnp.zeros((len(row.tokens), spec.word_size))
    _, pull_back = jax.vjp(functools.partial(model.pair_features, spec, params, row), zeros)
    return jax.lax.map(lambda gradient: pull_back(gradient)[0], gradients)
