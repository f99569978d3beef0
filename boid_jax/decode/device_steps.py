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
    """Index each paragraph's encoded sentences by its row of `slots`.

    An index out of range gives padding, so this can reorder, pad or cut. The first argument is
    unused: `jit_cache.run` always passes static settings there.
    """

    def select(paragraph: Encoded, indices: Int[Array, " n"]) -> Encoded:
        def take(x: Array, sentence_axes: int) -> Array:
            for axis in range(sentence_axes):  # An array over pairs of sentences has two.
                x = jnp.take(x, indices, axis, mode="fill", fill_value=0)
            return x

        return paragraph.along_sentences(take)

    return map_rows(select, encoded, slots)


def used_beams(spec: ModelSpec, decode: DecodeSpec) -> slice:
    """Return which beams may give the answer, as a slice over the model's decoding directions.

    If `decode.search` names one direction, only its beam is used. Otherwise all of them are.
    """
    if decode.search in spec.directions:
        index = spec.directions.index(decode.search)
        return slice(index, index + 1)
    return slice(None)


def search(
    settings: tuple[ModelSpec, DecodeSpec, bool],
    params: Params,
    encoded: Encoded,
    precedes: Bool[Array, "batch n n"] | None,
) -> tuple[NBest, NBest]:
    """Search for each paragraph's likeliest orders, under its constraints if there are any.

    Args:
        settings: The model, the search's settings, and whether the search is compact: one scan,
            which compiles faster and runs more slowly.
        params: The weights.
        encoded: The paragraphs.
        precedes: Whether sentence i must come before sentence j.

    Returns:
        The merged beams, `[batch, k, n]`, and each direction's own, `[batch, direction, k, n]`.
    """
    spec, decode, compact = settings
    options = {"reduction": decode.reduction, "partners": decode.partners, "compact": compact}

    def search_one(orders: Orders, rules: Bool[Array, "n n"] | None) -> tuple[NBest, NBest]:
        directions_take_turns = decode.search == "hard"
        beams = orders.beams(decode.beam_size, rules, directions_take_turns, **options)
        used = jax.tree.map(lambda x: x[used_beams(spec, decode)], beams)
        return merge(used), beams

    return _map_paragraphs(search_one, spec, params, encoded, precedes)


def log_probs(
    settings: tuple[ModelSpec, str],
    params: Params,
    encoded: Encoded,
    candidates: Int[Array, "batch k n"],
) -> Float[Array, "batch k"]:
    """Return the log probabilities of k candidate orders of each paragraph.

    `settings` holds the model, and how its two directions' scores are combined, such as "mean".
    """
    spec, combine = settings

    def score(distribution: Orders, orders: Int[Array, "k n"]) -> Float[Array, " k"]:
        return jax.vmap(functools.partial(distribution.log_prob, combine=combine))(orders)

    return _map_paragraphs(score, spec, params, encoded, candidates)


def gates(
    spec: ModelSpec, params: Params, encoded: Encoded, answers: Int[Array, "batch 1 n"]
) -> Float[Array, "batch direction n"]:
    """Return the value of BOID's gate at each step of one given order of each paragraph."""

    def gates_of(distribution: Orders, answer: Int[Array, "1 n"]) -> Float[Array, "direction n"]:
        return distribution.teacher_force(answer[0]).gates

    return _map_paragraphs(gates_of, spec, params, encoded, answers)


def _map_paragraphs(
    function: Callable[[Orders, Any], PyTree],
    spec: ModelSpec,
    params: Params,
    encoded: Encoded,
    arguments: PyTree,
) -> PyTree:
    """Call `function` with each paragraph's distribution over orders, and its row of `arguments`.

    Matrices are multiplied in true float32. By default a TPU would use bfloat16, and a GPU TF32.
    """

    def apply(paragraph: Encoded, argument: Any) -> PyTree:
        return function(model.orders(spec, params, paragraph), argument)

    with jax.default_matmul_precision("highest"):
        return map_rows(apply, encoded, arguments)
