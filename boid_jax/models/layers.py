"""Small pieces that several encoders and decoders share."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.config.spec import ModelSpec
from boid_jax.search.protocol import DEAD


class Part(nn.Module):
    """A module configured by the model's spec. Dropout is on when a `dropout` key is given.

    Attributes:
        gives: The optional fields of `Encoded` that an encoder fills in, or "pointer" for a decoder
            with a query. A part that does not say is judged by what it returns.
        needs: The fields that it reads, and what it asks of the spec; see `models.needs`.
        fixed: Whether training leaves its weights alone.
        costs_by_token: Whether a sentence encoder's time goes by its tokens, not its sentences.
        reads_ahead: Whether a sentence encoder takes `ReadTokens`.
    """

    spec: ModelSpec

    gives: ClassVar[tuple[str, ...] | None] = None
    needs: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[bool] = False
    costs_by_token: ClassVar[bool] = False
    reads_ahead: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        if "__call__" in vars(cls) and "gives" not in vars(cls):
            cls.gives = None  # What its parent's `__call__` gave says nothing of its own.
        super().__init_subclass__(**options)

    @property
    def training(self) -> bool:
        return self.has_rng("dropout")

    def drop(self, x: Array) -> Array:
        return dropout(self, x, self.spec.dropout)

    def matrix(self, name: str, *shape: int) -> Array:
        """A bare weight, for use inside a scan or a returned function, where modules cannot go."""
        initializer = nn.initializers.normal(shape[0] ** -0.5)
        return self.param(name, initializer, shape)


def dropout(module: nn.Module, x: Array, rate: float) -> Array:
    if not rate or not module.has_rng("dropout"):
        return x
    return jnp.where(
        jax.random.bernoulli(module.make_rng("dropout"), rate, x.shape), 0, x / (1 - rate)
    )


def lstm_cell(
    gates: Float[Array, "... 4*d"], cell: Float[Array, "... d"]
) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
    """Eqs. 11 to 13 of Gong et al., from the summed projections. The forget gate starts open."""
    input_, output, forget, update = jnp.split(gates, 4, axis=-1)
    cell = cell * nn.sigmoid(forget + 1) + jnp.tanh(update) * nn.sigmoid(input_)
    return nn.sigmoid(output) * jnp.tanh(cell), cell


def run_lstm(
    inputs: Float[Array, "steps e"],
    projection: nn.Dense,
    recurrent: Float[Array, "d 4*d"],
    restart: Bool[Array, " steps"],
    reverse: bool = False,
) -> Float[Array, "steps d"]:
    """The hidden states, from zero at each `restart`.

    Arrays over all steps do not fit a CPU's cache. So each step projects its own input, and the
    gradient keeps only that product and works out the rest again.
    """
    projection(inputs[:0])  # This makes its weights.
    weights = projection.variables["params"]
    joined = jnp.concatenate([weights["kernel"], recurrent])

    def step(
        state: tuple[Array, Array], item: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        x, fresh = item
        hidden, cell = (jnp.where(fresh, 0, part) for part in state)
        hidden, cell = lstm_cell(jnp.concatenate([x, hidden]) @ joined + weights["bias"], cell)
        return (hidden, cell), hidden

    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    zero = jnp.zeros(len(recurrent), inputs.dtype)
    return jax.lax.scan(step, (zero, zero), (inputs, restart), reverse=reverse)[1]


def masked_softmax(
    logits: Float[Array, "... m"], mask: Bool[Array, "... m"]
) -> Float[Array, "... m"]:
    """All zero where nothing is unmasked."""
    return jnp.where(mask, nn.softmax(jnp.where(mask, logits, DEAD)), 0)


def masked_mean(x: Float[Array, "m d"], mask: Bool[Array, "... m"]) -> Float[Array, "... d"]:
    weights = mask.astype(x.dtype)
    return weights @ x / jnp.maximum(weights.sum(-1, keepdims=True), 1)


def attend(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    values: Float[Array, "k d"],
    bias: Float[Array, "#q k"],
    heads: int,
) -> Float[Array, "q d"]:
    """Multi-head scaled dot-product attention."""
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (queries, keys, values))
    logits = (q * q.shape[-1] ** -0.5) @ k.swapaxes(1, 2) + bias.astype(q.dtype)
    return (nn.softmax(logits) @ v).swapaxes(0, 1).reshape(queries.shape)


def mask_bias(mask: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(mask, 0.0, DEAD)


def sinusoids(positions: Int[Array, "*shape"], size: int) -> Float[Array, "*shape size"]:
    """Position embeddings that exist for any length."""
    index = np.arange(size)
    rates, phases = 200.0 ** (-(index // 2 * 2) / size), index % 2 * np.pi / 2
    return jnp.sin(positions[..., None] * rates + phases)


def take(table: Float[Array, "n ..."], rows: Int[Array, "..."]) -> Float[Array, "..."]:
    """Rows that are known to exist, fetched without a bounds check."""
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
