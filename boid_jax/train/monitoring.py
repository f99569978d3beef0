"""A run's TensorBoard events, and its profile for TensorBoard or Perfetto."""

import logging
import tempfile
import time
from pathlib import Path

import jax
from etils import epath
from tensorboardX import SummaryWriter

from boid_jax import files
from boid_jax.runtime import hosts
from boid_jax.train.callbacks import Callback, Snapshot, Timing
from boid_jax.train.step import StepResult

log = logging.getLogger(__name__)
_SKIPPED_STEPS = 10  # The first ones are mostly compilation.


class TensorBoard(Callback):
    """Logs the loss and the validation scores for TensorBoard.

    Events are written to a scratch folder, and each checkpoint copies them to `folder`.
    """

    def __init__(self, folder: epath.Path, criterion: str) -> None:
        self._folder = folder
        self._criterion = criterion

    def started(self, step: int, last_step: int) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        # A killed run may have logged steps past its checkpoint. `purge_step` hides those events.
        self._writer = SummaryWriter(self._scratch.name, purge_step=step + 1)

    def stepped(self, step: int, result: StepResult, timing: Timing) -> None:
        self._writer.add_scalar("train/loss", result.loss, step)
        self._writer.add_scalar("train/gradient_norm", result.gradient_norm, step)
        self._writer.add_scalar("train/host_wait_seconds", timing.host_wait, step)

    def validated(self, step: int, score: float, best: float) -> None:
        self._writer.add_scalar(f"validation/{self._criterion}", score, step)

    def checkpoint(self, snapshot: Snapshot) -> None:
        hosts.on_primary(self._publish)

    def _publish(self) -> None:
        """Move the events so far to the run's folder, each file under a name that is new there."""
        self._writer.close()
        for path in Path(self._scratch.name).iterdir():
            files.write(self._folder / f"{path.name}.{time.time_ns()}", path.read_bytes())
            path.unlink()
        # The closed writer would reopen with its `purge_step`, and hide the events just published.
        self._writer = SummaryWriter(self._scratch.name)

    def finished(self) -> None:
        self._writer.close()
        self._scratch.cleanup()


class Profiler(Callback):
    """Traces `steps` steps with `jax.profiler`, from ten steps after training starts or resumes."""

    def __init__(self, folder: epath.Path, steps: int) -> None:
        # JAX names a trace by the machine and the time, which processes may share.
        self._folder = folder if hosts.is_alone() else folder / f"process_{jax.process_index()}"
        self._steps = steps
        self._tracing = False

    def started(self, step: int, last_step: int) -> None:
        """Choose the step at which tracing starts."""
        start_after_compiling = step + _SKIPPED_STEPS
        # A short run starts tracing sooner, so that the traced steps still fit.
        latest_start = last_step - self._steps
        wanted_start = min(start_after_compiling, latest_start)
        next_step = step + 1  # The steps up to `step` are over, and cannot be traced.
        self._first_traced_step = max(next_step, wanted_start)

    def stepped(self, step: int, result: StepResult, timing: Timing) -> None:
        if step == self._first_traced_step:
            jax.profiler.start_trace(str(self._folder))
            self._tracing = True
        elif step == self._first_traced_step + self._steps:
            self.finished()

    def finished(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
            log.info("wrote a profile to %s", self._folder)
