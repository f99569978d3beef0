"""Training that resumes from the newest checkpoint in a folder, and saves one on a signal."""

import dataclasses
import logging
import signal
import threading
from collections.abc import Callable, Sequence

import jax
from etils import epath

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.models.model import Params
from boid_jax.runtime import hosts
from boid_jax.runtime.memory import release_freed_memory
from boid_jax.train import checkpoints, loop
from boid_jax.train.callbacks import Callback, EarlyStopping, Progress, Snapshot
from boid_jax.train.jobs import Job

log = logging.getLogger(__name__)
_NO_TAU = -2.0  # the best score ahead of the first validation, since JSON has no infinity
_KILLED_BY_SIGNAL = 128  # A shell adds the signal's number to this, for the exit status.


class ResumableTraining:
    """One run of the training loop, with its checkpoints.

    Attributes:
        frozen: The weights that do not train, which a job's featuriser may need.
    """

    def __init__(
        self,
        folder: epath.Path,
        spec: ModelSpec,
        settings: TrainSpec,
        first_weights: Callable[[], Params],
    ) -> None:
        """Restore the newest checkpoint in `folder`. If there is none, call `first_weights`."""
        self._saver = _Saver(folder)
        snapshot = self._saver.resume(like=loop.snapshot_shapes(spec, settings))
        if snapshot is None:
            snapshot = loop.first_snapshot(spec, settings, hosts.on_primary(first_weights))
        # The snapshot is kept in a list so that `run` can pop it. The training loop then holds the
        # only reference, and can free the host's copy once the devices have theirs.
        self._start = [snapshot]
        self.frozen = snapshot.frozen

    def run(self, job: Job, callbacks: Sequence[Callback] = ()) -> Params:
        """Train to the end, and return the best weights.

        On SIGTERM or Ctrl-C, this saves a checkpoint and exits the process. The `callbacks` are
        shown each snapshot before it is saved.
        """
        saver = self._saver
        signals = _Signals()
        callbacks = [Progress(criterion=job.validation.criterion), *callbacks, saver, signals]
        try:
            best = loop.train(job, self._start.pop(), callbacks)
        except loop.Diverged as error:
            if saver.step:
                raise UserError(f"{error}. The checkpoint of step {saver.step} is intact") from None
            raise UserError(f"{error}. Nothing was saved") from None
        if signal_number := signals.caught():
            log.info("stopped at step %d and saved; the same command resumes", saver.step)
            raise SystemExit(_KILLED_BY_SIGNAL + signal_number)
        return best


class _Signals(Callback):
    """Turns SIGTERM or Ctrl-C into a request to stop. A second Ctrl-C acts at once."""

    def started(self, step: int, last_step: int) -> None:
        """Install our signal handlers, and remember the previous ones."""
        self._caught: list[int] = []
        # Python lets only the main thread handle signals.
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}

    def _handle(self, number: int, _frame: object) -> None:
        """Record a signal, so that training stops soon. A second Ctrl-C interrupts at once."""
        if number == signal.SIGINT and number in self._caught:
            raise KeyboardInterrupt
        self._caught.append(number)

    def should_stop(self) -> bool:
        return bool(self._caught)

    def finished(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def caught(self) -> int:
        """Return the number of a signal that any host has caught, or 0."""
        caught_here = max(self._caught, default=0)
        return max(hosts.gather(caught_here))


class _Saver(Callback):
    """Keeps training's snapshots in a folder. `step` is the newest one's, or 0."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self.step = 0

    def resume(self, like: Snapshot) -> Snapshot | None:
        """Return the newest snapshot, which must have the shapes of `like`, or None."""
        step = hosts.on_primary(lambda: checkpoints.latest(self._folder))
        if step is None:
            return None
        snapshot, notes = checkpoints.restore(self._folder, step, like)
        log.info("resumed from step %d", step)
        self.step = step
        best_score = notes.pop("best_tau")  # The key is "best_tau" whichever metric was used.
        return snapshot._replace(stopping=EarlyStopping(best_score, **notes))

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Have the first host save a snapshot, with the state of early stopping as JSON notes."""
        step = int(snapshot.state.step)
        notes = dataclasses.asdict(snapshot.stopping)
        # The key is "best_tau" whichever metric was used. Before any validation the score is -inf,
        # which JSON cannot hold, so a number below every real score stands in for it.
        notes["best_tau"] = max(notes.pop("best_score"), _NO_TAU)
        hosts.on_primary(
            lambda: checkpoints.save(self._folder, step, jax.device_get(snapshot), notes)
        )
        self.step = step
        release_freed_memory()

    def validating(self, step: int) -> None:
        release_freed_memory()
