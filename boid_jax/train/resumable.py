"""Training that resumes from the newest checkpoint in a folder, and saves one on a signal."""

import logging
from collections.abc import Callable, Sequence

from etils import epath

from boid_jax.config.spec import ModelSpec, TrainSpec
from boid_jax.errors import UserError
from boid_jax.models.model import Params
from boid_jax.train import hosts, loop
from boid_jax.train.callbacks import Callback, Progress
from boid_jax.train.checkpoints import Checkpoints
from boid_jax.train.jobs import Job
from boid_jax.train.signals import Signals

log = logging.getLogger(__name__)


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
        self._checkpoints = Checkpoints(folder)
        snapshot = self._checkpoints.resume(like=loop.snapshot_shapes(spec, settings))
        if snapshot is None:
            snapshot = loop.first_snapshot(spec, settings, hosts.on_primary(first_weights))
        # `run` pops it, so that training holds the only reference and can free the host's copy.
        self._start = [snapshot]
        self.frozen = snapshot.frozen

    def run(self, job: Job, callbacks: Sequence[Callback] = ()) -> Params:
        """Train to the end, and return the best weights. A signal ends the process instead."""
        checkpoints, signals = self._checkpoints, Signals()
        callbacks = [Progress(criterion=job.validation.criterion), checkpoints, *callbacks, signals]
        try:
            best = loop.train(job, self._start.pop(), callbacks)
        except loop.Diverged as error:
            kept = f"The checkpoint of step {checkpoints.step} is intact"
            raise UserError(
                f"{error}. {kept if checkpoints.step else 'Nothing was saved'}"
            ) from None
        if number := signals.caught():
            log.info("stopped at step %d and saved; the same command resumes", checkpoints.step)
            raise SystemExit(128 + number)
        return best
