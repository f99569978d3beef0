"""Small pieces that several encoders and decoders share."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from boid_jax.config.spec import ModelSpec
from boid_jax.search.protocol import DEAD

_BLOCK = 128


class Module(nn.Module):
    """Flax traces a weight's initialiser at every use, for its shape, and that slows the start."""

    @nn.nowrap
    def param(self, name: str, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        if self.has_variable("params", name):
            return self.get_variable("params", name)
        return super().param(name, *arguments, **options)


class Dense(Module, nn.Dense):
    pass


class Part(Module):
    """A module configured by the model's spec. Dropout is on when a `dropout` key is given.

    A sentence encoder with a method `own_loss(tokens, order)` trains by that alone.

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

    def matrix(self, name: str, *shape: int, gain: float = 1.0) -> Array:
        """A bare weight, for use inside a scan or a returned function, where modules cannot go."""
        initializer = nn.initializers.normal(gain * shape[0] ** -0.5)
        return self.param(name, initializer, shape)

    def lstm(self, prefix: str, width: int, size: int) -> Callable[..., Float[Array, "steps d"]]:
        """An LSTM, as a pure function of `inputs`, `restart` and `reverse`."""
        projection = Dense(4 * size, name=f"{prefix}input")
        projection(jnp.zeros(width))  # This makes its weights.
        own, recurrent = (
            projection.variables["params"],
            self.matrix(f"{prefix}recurrent", size, 4 * size),
        )
        return functools.partial(
            _run_lstm, jnp.concatenate([own["kernel"], recurrent]), own["bias"]
        )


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


def _run_lstm(
    weights: Float[Array, "e+d 4*d"],
    bias: Float[Array, " 4*d"],
    inputs: Float[Array, "steps e"],
    restart: Bool[Array, " steps"],
    reverse: bool = False,
) -> Float[Array, "steps d"]:
    """The hidden states, from zero at each `restart`.

    Arrays over all steps do not fit a CPU's cache. So each step projects its own input, and the
    gradient keeps only that product and works out the rest again.
    """

    def step(
        state: tuple[Array, Array], item: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        x, fresh = item
        hidden, cell = (jnp.where(fresh, 0, part) for part in state)
        hidden, cell = lstm_cell(jnp.concatenate([x, hidden]) @ weights + bias, cell)
        return (hidden, cell), hidden

    step = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    zero = jnp.zeros(len(bias) // 4, inputs.dtype)
    return jax.lax.scan(step, (zero, zero), (inputs, restart), reverse=reverse)[1]


def masked_softmax(
    logits: Float[Array, "... m"], mask: Bool[Array, "... m"]
) -> Float[Array, "... m"]:
    """All zero where nothing is unmasked."""
    return jnp.where(mask, nn.softmax(jnp.where(mask, logits, DEAD)), 0)


def masked_mean(x: Float[Array, "m d"], mask: Bool[Array, "... m"]) -> Float[Array, "... d"]:
    weights = mask.astype(x.dtype)
    return weights @ x / jnp.maximum(weights.sum(-1, keepdims=True), 1)


@functools.partial(jax.jit, static_argnums=4)
def attend(
    queries: Float[Array, "q d"],
    keys: Float[Array, "k d"],
    values: Float[Array, "k d"],
    bias: Float[Array, "#q k"],
    heads: int,
) -> Float[Array, "q d"]:
    """Multi-head scaled dot-product attention. Many queries go in blocks, to bound the memory."""
    if (count := len(queries)) > 4 * _BLOCK:

        @jax.checkpoint
        def block(rows: Int[Array, " block"]) -> Float[Array, "block d"]:
            own = bias[..., rows, :] if bias.ndim > 1 and bias.shape[-2] > 1 else bias
            return attend(queries[rows], keys, values, own, heads)

        rows = np.minimum(np.arange(count + -count % _BLOCK), count - 1).reshape(-1, _BLOCK)
        return jax.lax.map(block, rows).reshape(rows.size, -1)[:count]
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (queries, keys, values))
    logits = (q * q.shape[-1] ** -0.5) @ k.swapaxes(1, 2) + bias.astype(q.dtype)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    return (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(queries.shape)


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
