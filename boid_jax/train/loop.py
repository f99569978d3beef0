"""The training loop: steps, validation and early stopping. It writes and installs nothing."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.models.model import Params
from boid_jax.models.weights import inventory
from boid_jax.runtime import hosts, jit_cache
from boid_jax.train.callbacks import Callback, EarlyStopping, Snapshot, Timing
from boid_jax.train.jobs import Job
from boid_jax.train.optimizers import make_optimizer
from boid_jax.train.step import (
    StepResult,
    initial_state,
    make_step,
    split_frozen,
)

log = logging.getLogger(__name__)


class Diverged(UserError):
    """The loss or the weights became NaN or infinite. No checkpoint holds those numbers."""


def first_snapshot(spec: ModelSpec, settings: TrainSpec, weights: Params) -> Snapshot:
    """Return the state of training before its first step."""
    return jit_cache.run(_first_snapshot, (spec, settings), weights)


def snapshot_shapes(spec: ModelSpec, settings: TrainSpec) -> Snapshot:
    """Return the shapes of a snapshot, by which a checkpoint is restored."""
    return jax.eval_shape(lambda x: _first_snapshot((spec, settings), x), inventory(spec).shapes)


def _first_snapshot(static: tuple[ModelSpec, TrainSpec], weights: Params) -> Snapshot:
    spec, settings = static
    params, frozen = split_frozen(spec, weights, settings.freeze)
    state = initial_state(params, make_optimizer(spec, settings, 1), settings.average)
    return Snapshot(state, frozen, params, EarlyStopping())


def train(job: Job, start: Params | Snapshot, callbacks: Sequence[Callback] = ()) -> Params:
    """Train until the epochs or the patience run out, or a callback stops it.

    Args:
        job: The model's settings, its batches and its validation.
        start: The first weights, which stay as they are, or a snapshot to resume from.
        callbacks: They watch the run, and may stop it.

    Returns:
        The weights that scored best.
    """
    spec, settings = job.spec, job.settings
    parts.check(spec)
    settings.check(jax.device_count())
    job.precompute()
    snapshot = start if isinstance(start, Snapshot) else first_snapshot(spec, settings, start)
    per_epoch = job.batches.steps_per_epoch
    planned = settings.epochs * per_epoch
    last_step = min(planned, settings.max_steps or planned)
    run = _Run(job, planned, snapshot, callbacks)
    del start, snapshot  # The devices have their own copy of the optimiser's state.
    log.info("%s weights train", f"{sum(x.size for x in run.best.values()):,}")

    with contextlib.ExitStack() as stack, jax.enable_x64(False):
        for callback in callbacks:
            callback.started(run.step, last_step)
            stack.callback(callback.finished)
        while True:
            ended = run.step >= last_step or 0 < settings.patience <= run.stopping.stale
            due = run.step % (settings.eval_every or per_epoch) == 0
            must_validate = (due or ended) and run.step > run.stopping.validated_step
            must_save = run.step % (settings.checkpoint_every or per_epoch) == 0
            # Results are read a step late, so the host makes a batch while the devices work.
            if run.collect(keep=0 if must_validate or must_save else 1):
                run.collect(keep=0)
                run.checkpoint()
                break
            if must_validate and due:
                run.validate()
                continue
            if must_save:
                run.checkpoint()
            if ended:
                if must_validate:  # The run may go on later, and must then know nothing of this.
                    run.validate(remember=False)
                log.info("the best weights are those of step %d", run.stopping.best_step)
                break
            run.advance()
    return run.best | run.frozen


class _Run:
    """The state on the devices, the steps in flight, and the best weights so far."""

    def __init__(
        self, job: Job, planned_steps: int, start: Snapshot, callbacks: Sequence[Callback]
    ) -> None:
        spec, settings, self._job = job.spec, job.settings, job
        optimizer = make_optimizer(spec, settings, planned_steps)
        self._update = make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )
        state, self.frozen, self.best, self.stopping = start
        self._state, self._frozen = hosts.replicate((state, self.frozen))
        self.step = self._checkpointed = int(state.step)
        self._callbacks = callbacks
        self._pending: collections.deque[tuple[int, StepResult, Timing]] = collections.deque()
        self._compiled: set[tuple] = set()

    def advance(self) -> None:
        """Make the next batch, and start a step on it."""
        began, rows = time.perf_counter(), hosts.local_rows(self._job.settings.batch_size)
        shards = hosts.shard(self._job.batches.at(self.step, rows))
        stop = any(callback.should_stop() for callback in self._callbacks)
        stops = np.full(jax.local_device_count(), stop, np.int32)
        devices_idle = all(result.loss.is_ready() for _, result, _ in self._pending)  # type: ignore[attr-defined]

        made, shapes = time.perf_counter(), tuple(x.shape for x in jax.tree.leaves(shards))
        self._state, result = self._update(self._state, self._frozen, shards, stops)
        now = time.perf_counter()
        compiling = 0.0 if shapes in self._compiled else now - made
        self._compiled.add(shapes)
        self.step += 1
        timing = Timing(now - began, devices_idle * (made - began), compiling)
        self._pending.append((self.step, result, timing))

    def collect(self, keep: int) -> bool:
        """Wait for all but the newest `keep` results, and say whether any host wants to stop."""
        stop = False
        while len(self._pending) > keep:
            step, replicas, timing = self._pending.popleft()
            began = time.perf_counter()
            result = hosts.first_replica(replicas)
            timing = timing._replace(seconds=timing.seconds + time.perf_counter() - began)
            _check_finite([result.loss, result.gradient_norm], step)
            for callback in self._callbacks:
                callback.stepped(step, result, timing)
            stop |= bool(result.stop)
        return stop

    def validate(self, remember: bool = True) -> None:
        """Score the current weights, and keep them if they are the best. A checkpoint follows.

        Unless `remember`, that has the best weights and the patience as they were before.
        """
        before = self.best, self.stopping
        weights = hosts.first_replica(self._state.average or self._state.params)
        _check_finite(weights.values(), self.step)
        for callback in self._callbacks:
            callback.validating(self.step)
        score = float(self._job.validation(weights | self.frozen))
        self.stopping = self.stopping.after(self.step, score)
        if self.stopping.best_step == self.step:
            self.best = weights
        for callback in self._callbacks:
            callback.validated(self.step, score, self.stopping.best_score)
        self._hand_over(*((self.best, self.stopping) if remember else before))

    def checkpoint(self) -> None:
        """Hand a snapshot to the callbacks, unless they have this step's."""
        if self.step > self._checkpointed:
            self._hand_over(self.best, self.stopping)

    def _hand_over(self, best: Params, stopping: EarlyStopping) -> None:
        if self._callbacks:
            state = hosts.first_replica(self._state)
            _check_finite(state.params.values(), self.step)
            for callback in self._callbacks:
                callback.checkpoint(Snapshot(state, self.frozen, best, stopping))
            self._checkpointed = self.step


def _check_finite(arrays: Iterable[ArrayLike], step: int) -> None:
    if not all(np.isfinite(x).all() for x in arrays):
        raise Diverged(
            f"the loss or the weights became NaN or infinite at step {step}; try a lower "
            "train.learning_rate"
        )
