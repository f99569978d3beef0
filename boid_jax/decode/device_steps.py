"""The steps of inference that run on the device, over a batch. `jit_cache.run` compiles them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.models import model
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs
from boid_jax.nn.layers import map_rows
from boid_jax.search import NBest, Orders
from boid_jax.search.nbest import merge


def encode(spec: ModelSpec, params: Params, inputs: Tokens | TokensWithPairs) -> Encoded:
    """Run the sentence and paragraph encoders."""
    return map_rows(functools.partial(model.encode, spec, params), inputs)


def select_slots(_: None, encoded: Encoded, slots: Int[Array, "batch n"]) -> Encoded:
    """Reorder, pad or cut each paragraph's sentence slots. A slot out of range becomes padding.

    The first argument takes the place of the settings that `jit_cache.run` passes.
    """

    def select(paragraph: Encoded, own: Int[Array, " n"]) -> Encoded:
        def take(x: Array, axes: int) -> Array:
            for axis in range(axes):  # A field of sentences has one such axis; one of pairs, two.
                x = jnp.take(x, own, axis, mode="fill", fill_value=0)
            return x

        return paragraph.along_sentences(take)

    return map_rows(select, encoded, slots)


def used_beams(spec: ModelSpec, decode: DecodeSpec) -> slice:
    """Return the beams that give the answer: the direction's that `decode.search` names, or all."""
    if decode.search not in spec.directions:
        return slice(None)
    way = spec.directions.index(decode.search)
    return slice(way, way + 1)


def search(
    settings: tuple[ModelSpec, DecodeSpec, bool],
    params: Params,
    encoded: Encoded,
    precedes: Bool[Array, "batch n n"] | None,
) -> tuple[NBest, NBest]:
    """Search for each paragraph's likeliest orders, under its constraints if there are any.

    The last of the `settings` is `Bucket.compact`.

    Returns:
        The merged beams, `[batch, k, n]`, and each direction's own, `[batch, direction, k, n]`.
    """
    spec, decode, compact = settings
    options = {"reduction": decode.reduction, "partners": decode.partners, "compact": compact}

    def search_one(orders: Orders, own: Bool[Array, "n n"] | None) -> tuple[NBest, NBest]:
        takes_turns = decode.search == "hard"
        beams = orders.beams(decode.beam_size, own, takes_turns, **options)
        used = jax.tree.map(lambda x: x[used_beams(spec, decode)], beams)
        return merge(used), beams

    return _ask_each(search_one, spec, params, encoded, precedes)


def log_probs(
    settings: tuple[ModelSpec, str],
    params: Params,
    encoded: Encoded,
    candidates: Int[Array, "batch k n"],
) -> Float[Array, "batch k"]:
    """Score k orders of each paragraph. The settings say how to combine the directions."""
    spec, combine = settings

    def score(orders: Orders, own: Int[Array, "k n"]) -> Float[Array, " k"]:
        return jax.vmap(functools.partial(orders.log_prob, combine=combine))(own)

    return _ask_each(score, spec, params, encoded, candidates)


def gates(
    spec: ModelSpec, params: Params, encoded: Encoded, answers: Int[Array, "batch 1 n"]
) -> Float[Array, "batch direction n"]:
    """Return BOID's gates along one order of each paragraph."""
    return _ask_each(
        lambda orders, own: orders.teacher_force(own[0]).gates, spec, params, encoded, answers
    )


def _ask_each(
    question: Callable[[Orders, Any], PyTree],
    spec: ModelSpec,
    params: Params,
    encoded: Encoded,
    arguments: PyTree,
) -> PyTree:
    """Call `question(orders, argument)` for each paragraph, in true float32.

    By default a TPU multiplies float32 in bfloat16, and a GPU in TF32.
    """

    def ask(paragraph: Encoded, argument: Any) -> PyTree:
        return question(model.orders(spec, params, paragraph), argument)

    with jax.default_matmul_precision("highest"):
        return map_rows(ask, encoded, arguments)
