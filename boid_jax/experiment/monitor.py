"""What a person sees of a run: a progress bar, log lines and TensorBoard events."""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
from etils import epath
from tensorboardX import SummaryWriter
from tqdm import tqdm

from boid_jax import files
from boid_jax.training import hosts
from boid_jax.training.step import StepResult

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60  # between lines of progress, where there is no terminal for a bar


class Monitor:
    """Events are written to a scratch folder, and `publish` copies them to the workdir."""

    def __init__(self, workdir: epath.Path, step: int, total: int) -> None:
        self._target, self._total = workdir / "tensorboard", total
        self._scratch = tempfile.TemporaryDirectory()
        self._writer = SummaryWriter(self._scratch.name, purge_step=step + 1)
        self._bar = tqdm(
            desc="training", total=total, initial=step, disable=None if hosts.is_primary() else True
        )
        self._recent: list[StepResult] = []
        self._since = time.monotonic()

    def step(self, step: int, result: StepResult) -> None:
        self._writer.add_scalar("train/loss", result.loss, step)
        self._writer.add_scalar("train/gradient_norm", result.gradient_norm, step)
        self._bar.set_postfix_str(f"loss {result.loss:.3f}", refresh=False)
        self._bar.update()
        self._recent.append(result)
        if (seconds := time.monotonic() - self._since) > _QUIET_SECONDS:
            loss, _, paragraphs, _ = np.mean(self._recent, 0)
            if self._bar.disable:
                rate = paragraphs * len(self._recent) / seconds
                log.info(
                    "step %d of %d: loss %.3f, %.1f paragraphs/s", step, self._total, loss, rate
                )
            self._recent, self._since = [], time.monotonic()

    def validated(self, step: int, tau: float, best: float) -> None:
        self._writer.add_scalar("validation/tau", tau, step)
        self._bar.clear()
        log.info("step %d: validation tau %.4f (best %.4f)", step, tau, best)

    def publish(self) -> None:
        self._writer.close()  # It reopens at the next event, in a new file.
        for path in Path(self._scratch.name).iterdir():
            files.write(self._target / f"{path.name}.{time.time_ns()}", path.read_bytes())
            path.unlink()

    def close(self) -> None:
        self._bar.close()
        self._writer.close()
        self._scratch.cleanup()
