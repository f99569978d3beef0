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
    weight_shapes = inventory(spec).shapes
    return jax.eval_shape(lambda weights: _first_snapshot((spec, settings), weights), weight_shapes)


def _first_snapshot(static: tuple[ModelSpec, TrainSpec], weights: Params) -> Snapshot:
    """Return the state of training at step 0. `static` holds the arguments that are not traced."""
    spec, settings = static
    params, frozen = split_frozen(spec, weights, settings.freeze)
    # The optimiser's first state does not depend on the number of steps.
    optimizer = make_optimizer(spec, settings, total_steps=1)
    state = initial_state(params, optimizer, settings.average)
    return Snapshot(state, frozen, best=params, stopping=EarlyStopping())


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
    planned_steps = settings.epochs * job.batches.steps_per_epoch
    last_step = planned_steps
    if settings.max_steps:  # 0 stands for no limit.
        last_step = min(planned_steps, settings.max_steps)
    trainer = _Trainer(job, planned_steps, snapshot, callbacks)
    del start, snapshot  # The devices have their own copy of the optimiser's state.
    trainable_count = sum(x.size for x in trainer.best.values())
    log.info("%s weights train", f"{trainable_count:,}")

    with contextlib.ExitStack() as stack, jax.enable_x64(False):
        for callback in callbacks:
            callback.started(trainer.step, last_step)
            stack.callback(callback.finished)
        _take_steps(trainer, job, last_step)
    return trainer.best | trainer.frozen


def _take_steps(trainer: "_Trainer", job: Job, last_step: int) -> None:
    """Step, validate and checkpoint, until `last_step`, the end of the patience or a stop."""
    settings = job.settings
    validate_every = settings.eval_every or job.batches.steps_per_epoch
    checkpoint_every = settings.checkpoint_every or job.batches.steps_per_epoch
    while True:
        # `stale` counts the validations since the best. A patience of 0 never runs out.
        out_of_patience = 0 < settings.patience <= trainer.stopping.stale
        has_ended = trainer.step >= last_step or out_of_patience
        trained_since_validation = trainer.step > trainer.stopping.validated_step
        validation_is_due = trained_since_validation and trainer.step % validate_every == 0
        needs_final_validation = has_ended and trained_since_validation
        checkpoint_is_due = trainer.step % checkpoint_every == 0

        # The newest step is left running, so that the host makes a batch while the devices work.
        # It is waited for only if its weights are about to be scored or saved.
        needs_weights = validation_is_due or checkpoint_is_due or needs_final_validation
        asked_to_stop = trainer.wait_for_steps(leave_running=0 if needs_weights else 1)
        if asked_to_stop:
            trainer.wait_for_steps(leave_running=0)
            trainer.checkpoint()
            return

        if validation_is_due:
            trainer.validate(is_scheduled=True)
            continue  # That may have used up the patience.
        if checkpoint_is_due:
            trainer.checkpoint()
        if has_ended:
            if needs_final_validation:
                trainer.validate(is_scheduled=False)
            log.info("the best weights are those of step %d", trainer.stopping.best_step)
            return
        trainer.start_step()


class _Trainer:
    """The state on the devices, the steps in flight, and the best weights so far."""

    def __init__(
        self, job: Job, planned_steps: int, start: Snapshot, callbacks: Sequence[Callback]
    ) -> None:
        self._job = job
        spec, settings = job.spec, job.settings
        optimizer = make_optimizer(spec, settings, planned_steps)
        self._update = make_step(
            spec, optimizer, settings.seed, settings.average, settings.micro_batch_size
        )
        self.frozen = start.frozen
        self.best = start.best
        self.stopping = start.stopping
        self.step = int(start.state.step)
        self._checkpointed_step = self.step
        self._state = hosts.replicate(start.state)
        self._replicated_frozen = hosts.replicate(start.frozen)
        self._callbacks = callbacks
        self._pending: collections.deque[tuple[int, StepResult, Timing]] = collections.deque()
        self._compiled_shapes: set[tuple] = set()

    def start_step(self) -> None:
        """Make the next batch, and start a step on it without waiting for the result."""
        began = time.perf_counter()
        rows = hosts.local_rows(self._job.settings.batch_size)
        shards = hosts.shard(self._job.batches.at(self.step, rows))
        wants_to_stop = any(callback.should_stop() for callback in self._callbacks)
        # The step carries the wish to stop to every host, so that all stop at the same step.
        stops = np.full(jax.local_device_count(), wants_to_stop, np.int32)
        devices_are_idle = all(result.loss.is_ready() for _, result, _ in self._pending)  # type: ignore[attr-defined]
        batch_made = time.perf_counter()

        self._state, result = self._update(self._state, self._replicated_frozen, shards, stops)
        self.step += 1
        step_started = time.perf_counter()

        shapes = tuple(x.shape for x in jax.tree.leaves(shards))
        timing = Timing(
            seconds=step_started - began,
            host_wait=batch_made - began if devices_are_idle else 0.0,
            compiling=0.0 if shapes in self._compiled_shapes else step_started - batch_made,
        )
        self._compiled_shapes.add(shapes)
        self._pending.append((self.step, result, timing))

    def wait_for_steps(self, leave_running: int) -> bool:
        """Wait for all started steps but the newest `leave_running`, and tell the callbacks.

        Returns:
            Whether any host asked to stop in those steps.
        """
        asked_to_stop = False
        while len(self._pending) > leave_running:
            step, replicas, timing = self._pending.popleft()
            began = time.perf_counter()
            result = hosts.first_replica(replicas)
            waited = time.perf_counter() - began
            timing = timing._replace(seconds=timing.seconds + waited)
            _check_finite([result.loss, result.gradient_norm], step)
            for callback in self._callbacks:
                callback.stepped(step, result, timing)
            asked_to_stop |= bool(result.stop)
        return asked_to_stop

    def validate(self, is_scheduled: bool) -> None:
        """Score the current weights, keep them if they are the best, and make a checkpoint.

        Args:
            is_scheduled: False for a validation that happens only because training ends here.
                The checkpoint then records the best weights and score from before it. A run that
                is later extended thus gives the same result as one that was that long at first.
        """
        earlier_best = self.best
        earlier_stopping = self.stopping
        # The moving average is scored if the run keeps one. If not, `average` is {}.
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

        if is_scheduled:
            self._share_snapshot(self.best, self.stopping)
        else:
            self._share_snapshot(earlier_best, earlier_stopping)

    def checkpoint(self) -> None:
        """Give the callbacks a snapshot, unless they have had one of this step."""
        if self.step > self._checkpointed_step:
            self._share_snapshot(self.best, self.stopping)

    def _share_snapshot(self, best: Params, stopping: EarlyStopping) -> None:
        """Copy the state from the devices, and pass it to each callback's `checkpoint`."""
        if not self._callbacks:
            return
        state = hosts.first_replica(self._state)
        _check_finite(state.params.values(), self.step)
        for callback in self._callbacks:
            callback.checkpoint(Snapshot(state, self.frozen, best, stopping))
        self._checkpointed_step = self.step


def _check_finite(arrays: Iterable[ArrayLike], step: int) -> None:
    if not all(np.isfinite(x).all() for x in arrays):
        raise Diverged(
            f"the loss or the weights became NaN or infinite at step {step}; try a lower "
            "train.learning_rate"
        )
