"""The training loop: steps, validation, early stopping and checkpoints, resumable at any step."""

import contextlib
import dataclasses
import logging
import signal
import threading
from collections.abc import Callable, Iterator

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from boid_jax.config.defaults import decode_spec
from boid_jax.config.spec import ModelSpec
from boid_jax.data.batches import Batches
from boid_jax.data.corpus import Corpus
from boid_jax.errors import UserError
from boid_jax.experiment import checkpoints
from boid_jax.experiment.allocator import release_freed_memory
from boid_jax.experiment.monitor import Monitor
from boid_jax.experiment.start import weight_shapes
from boid_jax.inference.predictor import Predictor
from boid_jax.models.model import Params
from boid_jax.training import evaluation, hosts
from boid_jax.training.step import (
    StepResult,
    initial_state,
    make_optimizer,
    make_step,
    split_frozen,
)

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Record:
    """Early stopping's memory. It is saved with every checkpoint."""

    best_tau: float = -2.0
    best_step: int = 0
    validated_step: int = 0
    stale: int = 0


class Trainer:
    """Takes up the workdir's newest checkpoint, or else starts from `first_weights()`."""

    def __init__(
        self,
        config: ConfigDict,
        spec: ModelSpec,
        corpus: Corpus,
        workdir: epath.Path,
        first_weights: Callable[[], Params],
    ) -> None:
        self._config, self._spec, self._corpus, self._workdir = config, spec, corpus, workdir
        train = config.train
        release_freed_memory()
        self._batches = Batches(
            corpus.train,
            train.batch_size,
            config.seed,
            shapes=train.shapes,
            sentence_cost=train.sentence_cost,
            noise=config.data.noise,
            stop=spec.stop,
        )
        planned = train.epochs * self._batches.steps_per_epoch
        self._last_step = min(planned, train.max_steps or planned)
        optimizer = make_optimizer(train, planned)
        self._update = make_step(
            spec, optimizer, config.seed, train.average, train.micro_batch_size
        )

        def begin(weights: Params) -> dict:
            params, frozen = split_frozen(weights, train.freeze)
            return {
                "state": initial_state(params, optimizer, train.average),
                "frozen": frozen,
                "best": params,
            }

        like = jax.eval_shape(begin, weight_shapes(spec))
        folder = workdir / "checkpoints"
        resumed = hosts.on_primary(lambda: checkpoints.latest(folder))
        notes: dict = {}
        if resumed is None:
            tree = jax.jit(begin)(hosts.on_primary(first_weights))
        else:
            tree, notes = checkpoints.restore(folder, resumed, like)
            log.info("resumed from step %d", resumed)
        self._step = self._saved_step = resumed or 0
        self._record = _Record(**notes)
        self._state, self._frozen, self._best = (
            hosts.replicate(tree["state"]),
            tree["frozen"],
            tree["best"],
        )
        self.validation: list[evaluation.Decoded] | None = None
        """The best weights' results, if they were found by this process."""

    def run(self) -> Params:
        """Train to the end, and return the weights with the best validation tau."""
        train, per_epoch = self._config.train, self._batches.steps_per_epoch
        log.info(
            "%s weights train; %d steps an epoch; batch shapes: %d, with %.0f%% padding",
            f"{sum(x.size for x in self._best.values()):,}",
            per_epoch,
            len(self._batches.shapes),
            100 * self._batches.padding,
        )
        frozen, rows = hosts.replicate(self._frozen), hosts.local_rows(train.batch_size)
        pending: list[tuple[int, StepResult]] = []
        with (
            contextlib.closing(Monitor(self._workdir, self._step, self._last_step)) as monitor,
            _caught_signals() as caught,
        ):
            while True:
                ended = self._step >= self._last_step or 0 < train.patience <= self._record.stale
                validate = ended or self._step % (train.eval_every or per_epoch) == 0
                validate &= self._step > self._record.validated_step
                save = self._step % (train.checkpoint_every or per_epoch) == 0 and not validate
                # Results are read a step late, so the host makes a batch while the devices work.
                stop = self._settle(pending, monitor, keep=0 if save or validate else 1)
                if stop:
                    self._settle(pending, monitor, keep=0)
                if (save or stop) and self._step > self._saved_step:
                    self._save(monitor)
                if stop:
                    log.info("stopped at step %d and saved; the same command resumes", self._step)
                    raise SystemExit(128 + stop)
                if validate:
                    self._validate(monitor)
                    continue
                if ended:
                    break
                batch = hosts.shard(self._batches.at(self._step, rows))
                signals = np.full(jax.local_device_count(), max(caught, default=0), np.int32)
                self._state, result = self._update(self._state, frozen, batch, signals)
                self._step += 1
                pending.append((self._step, result))
        log.info(
            "best validation tau %.4f, at step %d", self._record.best_tau, self._record.best_step
        )
        return self._best | self._frozen

    def _settle(self, pending: list[tuple[int, StepResult]], monitor: Monitor, keep: int) -> int:
        """Read all but the newest `keep` results, and return any signal that they carry."""
        stop = 0
        while len(pending) > keep:
            step, replicas = pending.pop(0)
            result = hosts.first_replica(replicas)
            if not np.isfinite([result.loss, result.gradient_norm]).all():
                raise self._diverged(step)
            monitor.step(step, result)
            stop = max(stop, int(result.signal))
        return stop

    def _check_finite(self, weights: Params) -> None:
        if not all(np.isfinite(value).all() for value in weights.values()):
            raise self._diverged(self._step)

    def _diverged(self, step: int) -> UserError:
        kept = (
            f"The checkpoint of step {self._saved_step} is intact"
            if self._saved_step
            else "Nothing was saved"
        )
        return UserError(
            f"the loss or the weights became NaN or infinite at step {step}. {kept}; try a "
            "lower train.learning_rate"
        )

    def _validate(self, monitor: Monitor) -> None:
        config, record = self._config, self._record
        weights = hosts.first_replica(self._state.average or self._state.params)
        self._check_finite(weights)
        release_freed_memory()
        predictor = Predictor(self._spec, weights | self._frozen, decode_spec(config))
        decoded = evaluation.decode_split(
            predictor, self._corpus.validation, config.seed, config.data.noise
        )
        tau = evaluation.mean_tau(decoded)
        record.validated_step, record.stale = self._step, record.stale + 1
        if tau > record.best_tau:
            record.best_tau, record.best_step, record.stale = tau, self._step, 0
            self._best, self.validation = weights, decoded
        monitor.validated(self._step, tau, record.best_tau)
        self._save(monitor)

    def _save(self, monitor: Monitor) -> None:
        state = hosts.first_replica(self._state)
        self._check_finite(state.params)

        def write() -> None:
            tree = jax.device_get({"state": state, "frozen": self._frozen, "best": self._best})
            checkpoints.save(
                self._workdir / "checkpoints", self._step, tree, dataclasses.asdict(self._record)
            )
            monitor.publish()

        hosts.on_primary(write)
        self._saved_step = self._step
        release_freed_memory()


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Note SIGTERM and Ctrl-C, so that the loop can save first. A second Ctrl-C acts at once."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    numbers = (
        (signal.SIGTERM, signal.SIGINT)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    # One that came during the last validation has seen its checkpoint written.
    if stop := max(hosts.gather(max(caught, default=0))):
        raise SystemExit(128 + stop)
