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

_AVERAGE_WARMUP = 10  # steps, after which the moving average has a decay of 1/2
_NO_ROW = 2**31 - 1  # It keys the dropout of packed words, apart from that of any paragraph.


class TrainState(NamedTuple):
    """All that a training step changes.

    Attributes:
        step: The number of steps taken.
        params: The weights that train.
        average: Their moving average, or {} if the run keeps none.
        optimizer: The optimiser's state.
    """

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
    """Return the weights that train, and those that are frozen.

    A weight is frozen if the model never trains it, or if `freeze` names it. That is a list with
    commas, and each entry matches whole components of a path: "b/c" matches "a/b/c/kernel".
    """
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
    """Return the state at step 0. `average` is the moving average's decay, or 0 to keep none."""
    return TrainState(
        step=jnp.int32(0),
        params=params,
        average=params if average else {},
        optimizer=optimizer.init(params),
    )


def summed_loss(
    spec: ModelSpec, weights: Params, batch: Batch, key: PRNGKeyArray | None = None
) -> Float[Array, ""]:
    """Return the sum of the losses of a batch's rows, leaving out the rows that are padding.

    With a `key`, dropout is on. Each row's key comes from its number in the global batch, which is
    in `batch.rows`, so dropout is the same on any number of devices.
    """

    def key_of(row_number: ArrayLike) -> PRNGKeyArray | None:
        return None if key is None else jax.random.fold_in(key, row_number)

    def loss_of_row(row: Batch) -> Float[Array, ""]:
        row_key = key_of(row.rows)
        loss = objective.loss(spec, weights, row.inputs, row.targets, row.intruded, row_key)
        return jnp.where(row.real, loss, 0)

    if isinstance(batch.inputs, PackedTokens):
        # Packed tokens mix the sentences of several paragraphs in one row. So the sentences are
        # encoded for the whole batch at once, under a dropout key that is no row's.
        encoded_sentences = pool_batch(spec, weights, batch.inputs, key_of(_NO_ROW))
        batch = batch._replace(inputs=encoded_sentences)
    return jax.vmap(loss_of_row)(batch).sum()


def make_step(
    spec: ModelSpec,
    optimizer: optax.GradientTransformation,
    seed: int,
    average: float = 0.0,
    micro_batch_size: int = 0,
) -> Callable[[TrainState, Params, Batch, ArrayLike], tuple[TrainState, StepResult]]:
    """Return the training step, whose arguments all have a leading axis of local devices.

    It is called as `step(state, frozen_weights, batch, stop)`. A host passes 1 for `stop` if it
    wants to stop, and else 0. The result then tells every host.

    Args:
        spec: The model.
        optimizer: The optimiser.
        seed: Decides the dropout.
        average: The decay of the weights' moving average, or 0 to keep none.
        micro_batch_size: How many rows a device works on at a time, or 0 for all of its rows.
    """

    def share_of_loss(
        params: Params, frozen: Params, step: Array, count: Array, batch: Batch
    ) -> Float[Array, ""]:
        """Return what some rows add to the mean loss of a global batch of `count` paragraphs."""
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
        if jax.lax.axis_size("devices") > 1:  # On one device, `psum` would only copy the gradient.
            loss, grads = jax.lax.psum((loss, grads), "devices")
        updates, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)

        # The decay rises from 0 to `average`, so that the average soon forgets the first weights.
        decay = jnp.minimum(average, state.step / (state.step + _AVERAGE_WARMUP))
        averaged = optax.incremental_update(params, state.average, 1 - decay) if average else {}
        result = StepResult(loss, optax.tree.norm(grads), count, jax.lax.pmax(stop, "devices"))
        return TrainState(state.step + 1, params, averaged, optimizer_state), result  # type: ignore[arg-type]

    if jax.process_count() > 1:
        return jax.pmap(step, "devices", donate_argnums=0)
    # A bare `pmap` keeps its compiled programs until the process ends. Wrapped in `jit`, they are
    # freed along with the returned function.
    return jax.jit(
        jax.pmap(step, "devices"),
        donate_argnums=0,
        compiler_options=backend.current().compiler_options,
    )


def _accumulate(gradient: Callable[[Batch], PyTree], batch: Batch, size: int) -> PyTree:
    """Return the sum of `gradient(micro_batch)` over micro-batches of `size` paragraphs.

    A `size` of 0 takes the whole batch at once. `optax.microbatch` cannot do this, since it needs
    all arrays to have the same number of rows, and packed tokens do not have one per paragraph.
    """
    paragraphs = len(batch.rows)
    if size <= 0 or size >= paragraphs:
        return gradient(batch)
    count = paragraphs // size
    micro_batches = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch)

    def add_gradient(total: PyTree, micro_batch: Batch) -> tuple[PyTree, None]:
        return optax.tree.add(total, gradient(micro_batch)), None

    first = jax.tree.map(lambda x: x[0], micro_batches)
    zeros = optax.tree.zeros_like(jax.eval_shape(gradient, first))
    total, _ = jax.lax.scan(add_gradient, zeros, micro_batches)
    return total
