"""A run's TensorBoard events."""

import tempfile
import time
from pathlib import Path

from etils import epath
from tensorboardX import SummaryWriter

from boid_jax import files
from boid_jax.train import hosts
from boid_jax.train.callbacks import Callback, Snapshot, Timing
from boid_jax.train.step import StepResult


class TensorBoard(Callback):
    """Events are written to a scratch folder, and each checkpoint copies them to `folder`."""

    def __init__(self, folder: epath.Path, criterion: str) -> None:
        self._folder, self._criterion = folder, criterion

    def started(self, step: int, last_step: int) -> None:
        self._scratch = tempfile.TemporaryDirectory()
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
        self._writer.close()  # It reopens at the next event, in a new file.
        for path in Path(self._scratch.name).iterdir():
            files.write(self._folder / f"{path.name}.{time.time_ns()}", path.read_bytes())
            path.unlink()

    def finished(self) -> None:
        self._writer.close()
        self._scratch.cleanup()
