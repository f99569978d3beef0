"""The steps of inference that run on the device, over a batch. `jit_cache.run` compiles them."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from boid_jax.config.spec import DecodeSpec, ModelSpec
from boid_jax.models import model
from boid_jax.models.model import Params
from boid_jax.models.records import Encoded, Tokens, TokensWithPairs
from boid_jax.nn.layers import map_rows
from boid_jax.search.beam import NBest
from boid_jax.search.forcing import Forced


def encode(spec: ModelSpec, params: Params, inputs: Tokens | TokensWithPairs) -> Encoded:
    """Run the sentence and paragraph encoders."""
    return map_rows(functools.partial(model.encode, spec, params), inputs)


def select_slots(_: None, encoded: Encoded, slots: Int[Array, "batch n"]) -> Encoded:
    """Reorder, pad or cut each paragraph's sentence slots. A slot out of range becomes padding."""

    def select(paragraph: Encoded, own: Int[Array, " n"]) -> Encoded:
        def take(x: Array, axes: int) -> Array:
            for axis in range(axes):
                x = jnp.take(x, own, axis, mode="fill", fill_value=0)
            return x

        return paragraph.along_sentences(take)

    return map_rows(select, encoded, slots)


def rebatch(size: int, batches: list[Encoded]) -> list[Encoded]:
    """Join batches, and divide them into batches of `size`. A remainder is dropped."""
    joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)
    starts = range(0, len(joined.mask) - size + 1, size)
    return [
        jax.tree.map(lambda x, start=start: x[start : start + size], joined) for start in starts
    ]


def search(
    settings: tuple[ModelSpec, DecodeSpec, bool],
    params: Params,
    encoded: Encoded,
    precedes: Bool[Array, "batch n n"] | None,
) -> NBest:
    """Return each paragraph's beams, `[batch, direction, k, n]`."""
    spec, decode, compact = settings

    def search_one(paragraph: Encoded, precedes: Bool[Array, "n n"] | None) -> NBest:
        options = {"reduction": decode.reduction, "partners": decode.partners, "compact": compact}
        orders = model.orders(spec, params, paragraph)
        return orders.beams(decode.beam_size, precedes, decode.search == "hard", **options)

    return map_rows(search_one, encoded, precedes)


def teacher_force(
    spec: ModelSpec, params: Params, encoded: Encoded, orders: Int[Array, "batch k n"]
) -> Forced:
    """Score k orders of each paragraph, step by step: `[batch, k, direction, n]`."""

    def score_one(paragraph: Encoded, order: Int[Array, " n"]) -> Forced:
        return model.orders(spec, params, paragraph).teacher_force(order)

    return map_rows(jax.vmap(score_one, (None, 0)), encoded, orders)
