"""How a caller watches training, stops it, and keeps what it needs to take it up again."""

import dataclasses
import logging
import math
import sys
import time
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from boid_jax.models.model import Params
from boid_jax.runtime import hosts
from boid_jax.train.step import StepResult, TrainState

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60  # between lines of progress, where there is no terminal for a bar


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """The state of early stopping.

    Attributes:
        best_score: The highest validation score so far.
        best_step: The step that had it.
        validated_step: The step of the latest validation.
        stale: The number of validations since the best.
    """

    best_score: float = -math.inf
    best_step: int = 0
    validated_step: int = 0
    stale: int = 0

    def after(self, step: int, score: float) -> "EarlyStopping":
        """Return the state after a validation. `stale` counts the validations since the best."""
        if score > self.best_score:
            return EarlyStopping(best_score=score, best_step=step, validated_step=step, stale=0)
        return dataclasses.replace(self, validated_step=step, stale=self.stale + 1)


class Snapshot(NamedTuple):
    """All that training needs to go on, on any number of devices.

    Attributes:
        state: The weights that train, and the optimiser's state.
        frozen: The weights that do not train.
        best: The trained weights as they were at the best validation.
        stopping: The state of early stopping.
    """

    state: TrainState
    frozen: Params
    best: Params
    stopping: EarlyStopping


class Timing(NamedTuple):
    """The seconds that one step took.

    Attributes:
        seconds: All that the host spent on it: to make its batch, start it and await its result.
        host_wait: How long its batch took to make, if the devices ran out of work meanwhile.
        compiling: How long it took to compile, if its shape was new.
    """

    seconds: float
    host_wait: float
    compiling: float


class Callback:
    """Override any of these. Every host calls them, and at the same steps."""

    def started(self, step: int, last_step: int) -> None:
        """Called first. `step` is 0, unless training resumes."""

    def stepped(self, step: int, result: StepResult, timing: Timing) -> None:
        """Called for each step, one step late, so that the devices need not wait for the host."""

    def validating(self, step: int) -> None:
        """Called before each validation."""

    def validated(self, step: int, score: float, best: float) -> None:
        """Called after each validation. A checkpoint follows."""

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Called every `checkpoint_every` steps, after each validation, and before a stop."""

    def should_stop(self) -> bool:
        """Return True to stop. That stops every host, within two steps."""
        return False

    def finished(self) -> None:
        """Called however training has ended, even by an exception."""


class Progress(Callback):
    """Shows a bar on a terminal, or anywhere if `always`, and else logs a line each minute."""

    def __init__(self, always: bool = False, criterion: str = "tau") -> None:
        self._always = always
        self._criterion = criterion

    def started(self, step: int, last_step: int) -> None:
        is_shown = hosts.is_primary() and (self._always or sys.stderr.isatty())
        self._bar = tqdm(
            desc="training", total=last_step, initial=step, disable=not is_shown, mininterval=1
        )
        self._unlogged: list[tuple[StepResult, Timing]] = []
        self._last_log_time = time.monotonic()

    def stepped(self, step: int, result: StepResult, timing: Timing) -> None:
        self._bar.set_postfix_str(f"loss {result.loss:.3f}", refresh=False)
        self._bar.update()
        self._unlogged.append((result, timing))
        # Where the bar is hidden, a line in the log shows the progress now and then.
        seconds_since_log = time.monotonic() - self._last_log_time
        if self._bar.disable and seconds_since_log > _QUIET_SECONDS:
            self._log_speed(step)

    def _log_speed(self, step: int) -> None:
        """Log the mean loss and the speed of the steps since the last such line.

        The speed leaves out the steps that compiled, unless all of them did.
        """
        steps, self._unlogged = self._unlogged, []
        self._last_log_time = time.monotonic()
        if not steps:
            return
        loss = np.mean([float(result.loss) for result, _ in steps])
        compiling = sum(timing.compiling for _, timing in steps)

        without_compiling = [(result, timing) for result, timing in steps if not timing.compiling]
        timed_steps = without_compiling or steps
        paragraphs = sum(float(result.paragraphs) for result, _ in timed_steps)
        seconds = sum(timing.seconds for _, timing in timed_steps)
        waiting = sum(timing.host_wait for _, timing in timed_steps)
        log.info(
            f"trained to step {step} of {self._bar.total}: loss {loss:.3f}, "
            f"{paragraphs / seconds:.1f} paragraphs/s, {waiting / seconds:.0%} waiting for the "
            f"host, {compiling:.0f} s compiling"
        )

    def validating(self, step: int) -> None:
        self._bar.clear()
        self._log_speed(step)

    def validated(self, step: int, score: float, best: float) -> None:
        log.info("step %d: validation %s %.4f (best %.4f)", step, self._criterion, score, best)
        self._last_log_time = time.monotonic()

    def finished(self) -> None:
        self._bar.close()
