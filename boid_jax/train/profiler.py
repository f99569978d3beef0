"""Captures a profile of some training steps, for TensorBoard's profiler or Perfetto."""

import logging

import jax
from etils import epath

from boid_jax.train.callbacks import Callback, Timing
from boid_jax.train.step import StepResult

log = logging.getLogger(__name__)
_SKIPPED_STEPS = 10  # The first ones are mostly compilation.


class Profiler(Callback):
    """Traces `steps` steps with `jax.profiler`, from ten steps after training starts or resumes."""

    def __init__(self, folder: epath.Path, steps: int) -> None:
        self._folder, self._steps, self._tracing = folder, steps, False

    def started(self, step: int, last_step: int) -> None:
        self._first = max(step + 1, min(step + _SKIPPED_STEPS, last_step - self._steps))

    def stepped(self, step: int, result: StepResult, timing: Timing) -> None:
        if step == self._first:
            jax.profiler.start_trace(str(self._folder))
            self._tracing = True
        elif step == self._first + self._steps:
            self.finished()

    def finished(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
            log.info("wrote a profile to %s", self._folder)
