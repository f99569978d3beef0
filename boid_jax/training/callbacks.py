"""How a caller watches training, stops it, and keeps what it needs to take it up again."""

import dataclasses
import logging
import math
import time
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from boid_jax.models.model import Params
from boid_jax.training import hosts
from boid_jax.training.step import StepResult, TrainState

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60  # between lines of progress, where there is no terminal for a bar


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Record:
    """Early stopping's memory. `stale` counts the validations since the best."""

    best_score: float = -math.inf
    best_step: int = 0
    validated_step: int = 0
    stale: int = 0

    def after(self, step: int, score: float) -> "Record":
        if score > self.best_score:
            return Record(score, step, step, 0)
        return Record(self.best_score, self.best_step, step, self.stale + 1)


class Snapshot(NamedTuple):
    """All that training needs to go on, on any number of devices."""

    state: TrainState
    frozen: Params
    best: Params
    record: Record


class Callback:
    """Override any of these. Every host calls them, and at the same steps."""

    def started(self, step: int, last_step: int) -> None:
        """`step` is 0, unless training resumes."""

    def stepped(self, step: int, result: StepResult) -> None:
        """It comes a step late, so that the devices need not wait for the host."""

    def validated(self, step: int, score: float, best: float) -> None:
        """A checkpoint follows."""

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Comes every `checkpoint_every` steps, after each validation, and before a stop."""

    def should_stop(self) -> bool:
        """True on any one host stops them all, within two steps."""
        return False

    def finished(self) -> None:
        """However training has ended, even by an exception."""


class Progress(Callback):
    """A bar on a terminal, and lines in the log elsewhere, or if `always`, a bar there too."""

    def __init__(self, always: bool = False, criterion: str = "tau") -> None:
        self._always, self._criterion = always, criterion

    def started(self, step: int, last_step: int) -> None:
        quiet = (False if self._always else None) if hosts.is_primary() else True
        self._bar = tqdm(None, "training", last_step, initial=step, disable=quiet, mininterval=1)
        self._recent: list[StepResult] = []
        self._since = time.monotonic()

    def stepped(self, step: int, result: StepResult) -> None:
        self._bar.set_postfix_str(f"loss {result.loss:.3f}", refresh=False)
        self._bar.update()
        self._recent.append(result)
        if (seconds := time.monotonic() - self._since) > _QUIET_SECONDS:
            loss, _, paragraphs, _ = np.mean(self._recent, 0)
            if self._bar.disable:
                rate, total = paragraphs * len(self._recent) / seconds, self._bar.total
                log.info("step %d of %d: loss %.3f, %.1f paragraphs/s", step, total, loss, rate)
            self._recent, self._since = [], time.monotonic()

    def validated(self, step: int, score: float, best: float) -> None:
        self._bar.clear()
        log.info("step %d: validation %s %.4f (best %.4f)", step, self._criterion, score, best)

    def finished(self) -> None:
        self._bar.close()
