"""The training loop: steps, validation and early stopping. It writes and installs nothing."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import jax
import numpy as np
from jaxtyping import ArrayLike

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.data.batches import Batch
from boid_jax.errors import UserError
from boid_jax.models import needs
from boid_jax.models.model import Params
from boid_jax.training import hosts
from boid_jax.training.callbacks import Callback, Record, Snapshot
from boid_jax.training.step import (
    StepResult,
    initial_state,
    make_optimizer,
    make_step,
    split_frozen,
)

log = logging.getLogger(__name__)


class BatchSource(Protocol):
    """Batches that depend on the step alone, so that a resumed run sees the same ones."""

    @property
    def steps_per_epoch(self) -> int: ...

    def at(self, step: int, rows: Sequence[int]) -> Batch:
        """This host's rows of a step's global batch."""


class Diverged(UserError):
    """No snapshot holds the numbers that caused it."""


def check(spec: ModelSpec, settings: TrainSpec) -> None:
    """What `train` refuses at once. A caller may ask before it prepares any data."""
    needs.check(spec)
    devices = jax.device_count()
    share, rest = divmod(settings.batch_size, devices)
    if rest:
        raise UserError(
            f"train.batch_size is {settings.batch_size}, which {devices} devices do not divide"
        )
    if 0 < settings.micro_batch_size < share and share % settings.micro_batch_size:
        raise UserError(
            f"train.micro_batch_size must divide each device's share of the batch, which is {share}"
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def first_snapshot(spec: ModelSpec, settings: TrainSpec, weights: Params) -> Snapshot:
    params, frozen = split_frozen(spec, weights, settings.freeze)
    state = initial_state(params, make_optimizer(spec, settings, 1), settings.average)
    return Snapshot(state, frozen, params, Record())


def train(
    spec: ModelSpec,
    settings: TrainSpec,
    start: Params | Snapshot,
    batches: BatchSource,
    validate: Callable[[Params], float],
    callbacks: Sequence[Callback] = (),
) -> Params:
    """Train until the epochs or the patience run out, or a callback stops it.

    Args:
        start: The first weights, which stay as they are, or a snapshot to resume from.
        validate: Scores weights; higher is better.

    Returns:
        The weights that scored best.
    """
    check(spec, settings)
    snapshot = start if isinstance(start, Snapshot) else first_snapshot(spec, settings, start)
    per_epoch = batches.steps_per_epoch
    planned = settings.epochs * per_epoch
    last_step = min(planned, settings.max_steps or planned)
    run = _Run(spec, settings, planned, snapshot, callbacks)
    del start, snapshot  # The devices have their own copy of the optimiser's state.
    rows = hosts.local_rows(settings.batch_size)
    log.info("%s weights train", f"{sum(x.size for x in run.best.values()):,}")

    with contextlib.ExitStack() as stack:
        for callback in callbacks:
            callback.started(run.step, last_step)
            stack.callback(callback.finished)
        while True:
            ended = run.step >= last_step or 0 < settings.patience <= run.record.stale
            judge = ended or run.step % (settings.eval_every or per_epoch) == 0
            judge &= run.step > run.record.validated_step
            pause = run.step % (settings.checkpoint_every or per_epoch) == 0
            # Results are read a step late, so the host makes a batch while the devices work.
            if run.settle(keep=0 if judge or pause else 1):
                run.settle(keep=0)
                run.checkpoint()
                break
            if judge:
                run.validate(validate)
                continue
            if pause:
                run.checkpoint()
            if ended:
                log.info("the best weights are those of step %d", run.record.best_step)
                break
            run.advance(batches.at(run.step, rows))
    return run.best | run.frozen


class _Run:
    """The state on the devices, the steps in flight, and the best weights so far."""

    def __init__(
        self,
        spec: ModelSpec,
        settings: TrainSpec,
        planned_steps: int,
        start: Snapshot,
        callbacks: Sequence[Callback],
    ) -> None:
        optimizer = make_optimizer(spec, settings, planned_steps)
        self._update = make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )
        state, self.frozen, self.best, self.record = start
        self._state, self._frozen = hosts.replicate((state, self.frozen))
        self.step = self._checkpointed = int(state.step)
        self._callbacks = callbacks
        self._pending: collections.deque[tuple[int, StepResult]] = collections.deque()

    def advance(self, batch: Batch) -> None:
        shards = hosts.shard(batch)
        stop = any(callback.should_stop() for callback in self._callbacks)
        stops = np.full(jax.local_device_count(), stop, np.int32)
        self._state, result = self._update(self._state, self._frozen, shards, stops)
        self.step += 1
        self._pending.append((self.step, result))

    def settle(self, keep: int) -> bool:
        """Read all but the newest `keep` results, and say whether any host wants to stop."""
        stop = False
        while len(self._pending) > keep:
            step, replicas = self._pending.popleft()
            result = hosts.first_replica(replicas)
            _check_finite([result.loss, result.gradient_norm], step)
            for callback in self._callbacks:
                callback.stepped(step, result)
            stop |= bool(result.stop)
        return stop

    def validate(self, score_of: Callable[[Params], float]) -> None:
        weights = hosts.first_replica(self._state.average or self._state.params)
        _check_finite(weights.values(), self.step)
        score = float(score_of(weights | self.frozen))
        self.record = self.record.after(self.step, score)
        if self.record.best_step == self.step:
            self.best = weights
        for callback in self._callbacks:
            callback.validated(self.step, score, self.record.best_score)
        self.checkpoint(again=True)

    def checkpoint(self, again: bool = False) -> None:
        if self._callbacks and (again or self.step > self._checkpointed):
            state = hosts.first_replica(self._state)
            _check_finite(state.params.values(), self.step)
            for callback in self._callbacks:
                callback.checkpoint(Snapshot(state, self.frozen, self.best, self.record))
            self._checkpointed = self.step


def _check_finite(arrays: Iterable[ArrayLike], step: int) -> None:
    if not all(np.isfinite(x).all() for x in arrays):
        raise Diverged(
            f"the loss or the weights became NaN or infinite at step {step}; try a lower "
            "train.learning_rate"
        )
