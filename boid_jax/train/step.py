"""One training step, as a pure function under `jax.pmap`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from boid_jax.config.keys import split_list
from boid_jax.config.spec import ModelSpec
from boid_jax.data.batches import Batch
from boid_jax.errors import UserError
from boid_jax.models import objective
from boid_jax.models.model import Params
from boid_jax.models.objective import pool_batch
from boid_jax.models.records import PackedTokens
from boid_jax.models.weights import inventory
from boid_jax.runtime import backend

_NO_ROW = 2**31 - 1  # It keys the dropout of packed words, apart from that of any paragraph.


class TrainState(NamedTuple):
    """`params` are the weights that train, and `average` is their moving average, if any."""

    step: Int[Array, ""]
    params: Params
    average: Params
    optimizer: PyTree


class StepResult(NamedTuple):
    """What a step reports, which is the same on every device. `stop` is 1 if any host asked."""

    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    paragraphs: Float[Array, ""]
    stop: Int[Array, ""]


def split_frozen(spec: ModelSpec, params: Params, freeze: str) -> tuple[Params, Params]:
    """Return the weights that train, and the rest. `freeze` lists parts of their paths."""
    frozen = set(inventory(spec).fixed)
    for entry in split_list(freeze):
        matched = {path for path in params if f"/{entry.strip('/')}/" in f"/{path}/"}
        if not matched:
            raise UserError(
                f"train.freeze: no weight's path holds {entry!r}; one path is {min(params)!r}"
            )
        frozen |= matched
    if frozen == set(params):
        raise UserError("train.freeze leaves nothing to train")
    trained = {path: value for path, value in params.items() if path not in frozen}
    return trained, {path: params[path] for path in sorted(frozen)}


def initial_state(
    params: Params, optimizer: optax.GradientTransformation, average: float
) -> TrainState:
    """Return the state at step 0."""
    return TrainState(jnp.int32(0), params, params if average else {}, optimizer.init(params))


def summed_loss(
    spec: ModelSpec, weights: Params, batch: Batch, key: PRNGKeyArray | None = None
) -> Float[Array, ""]:
    """Return the sum of the losses of a batch's real rows. With a `key`, dropout is on.

    Dropout is keyed by the global row, so it is the same on any number of devices.
    """

    def key_of(row: ArrayLike) -> PRNGKeyArray | None:
        return None if key is None else jax.random.fold_in(key, row)

    def one(row: Batch) -> Float[Array, ""]:
        own_key = key_of(row.rows)
        loss = objective.loss(spec, weights, row.inputs, row.targets, row.intruded, own_key)
        return jnp.where(row.real, loss, 0)

    if isinstance(batch.inputs, PackedTokens):
        batch = batch._replace(inputs=pool_batch(spec, weights, batch.inputs, key_of(_NO_ROW)))
    return jax.vmap(one)(batch).sum()


def make_step(
    spec: ModelSpec,
    optimizer: optax.GradientTransformation,
    seed: int,
    average: float = 0.0,
    micro_batch_size: int = 0,
) -> Callable[[TrainState, Params, Batch, ArrayLike], tuple[TrainState, StepResult]]:
    """Return the training step, whose arguments all have a leading axis of local devices.

    Each host passes 1 if it wants to stop, or else 0; the result tells all hosts of any host's.
    """

    def share_of_loss(
        params: Params, frozen: Params, step: Array, count: Array, batch: Batch
    ) -> Float[Array, ""]:
        step_key = jax.random.fold_in(jax.random.key(seed), step)
        return summed_loss(spec, params | frozen, batch, step_key) / jnp.maximum(count, 1)

    def step(
        state: TrainState, frozen: Params, batch: Batch, stop: Array
    ) -> tuple[TrainState, StepResult]:
        # Divide by all devices' paragraphs: a mean of means is wrong where padding is uneven.
        count = jax.lax.psum(batch.real.sum(dtype=float), "devices")
        gradient = functools.partial(
            jax.value_and_grad(share_of_loss), state.params, frozen, state.step, count
        )
        loss, grads = _accumulate(gradient, batch, micro_batch_size)
        if jax.lax.axis_size("devices") > 1:  # Alone, the sum would still copy the gradient.
            loss, grads = jax.lax.psum((loss, grads), "devices")
        updates, moments = optimizer.update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        rate = 1 - jnp.minimum(average, state.step / (state.step + 10))
        averaged = optax.incremental_update(params, state.average, rate) if average else {}
        result = StepResult(loss, optax.tree.norm(grads), count, jax.lax.pmax(stop, "devices"))
        return TrainState(state.step + 1, params, averaged, moments), result  # type: ignore[arg-type]

    if jax.process_count() > 1:
        return jax.pmap(step, "devices", donate_argnums=0)
    # `pmap` keeps what it compiles until the process ends. Under `jit`, it goes with the function.
    return jax.jit(
        jax.pmap(step, "devices"),
        donate_argnums=0,
        compiler_options=backend.current().compiler_options,
    )


def _accumulate(gradient: Callable[[Batch], PyTree], batch: Batch, size: int) -> PyTree:
    """Sum the gradient over micro-batches of `size` rows."""
    if not 0 < size < len(batch.rows):
        return gradient(batch)
    count = len(batch.rows) // size
    pieces = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch)
    zeros = optax.tree.zeros_like(jax.eval_shape(gradient, jax.tree.map(lambda x: x[0], pieces)))
    return jax.lax.scan(
        lambda total, part: (optax.tree.add(total, gradient(part)), None), zeros, pieces
    )[0]
