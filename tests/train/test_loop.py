"""Training as a library: from paragraphs in memory, with no config and no folder."""

import dataclasses
import signal

import numpy as np
import pytest

from boid_jax.config.spec import DecodeSpec, TrainSpec
from boid_jax.data.arrays import Split
from boid_jax.data.batches import Batches
from boid_jax.decode import evaluation
from boid_jax.train import loop
from boid_jax.train.callbacks import Callback, Progress, Timing
from boid_jax.train.jobs import Job
from boid_jax.train.step import StepResult
from tests.support import python, random_params, tiny_spec

SPEC = tiny_spec(sentence_encoder="cbow", paragraph_encoder="none", dropout=0.0)
SETTINGS = TrainSpec(batch_size=8, epochs=6, learning_rate=0.05, patience=0, checkpoint_every=3)


def split(count, seed):
    """A sentence's first token tells its place."""
    words = np.random.default_rng(seed).integers(10, 30, (count, 3))
    return Split.of([[[4 + place, word] for place, word in enumerate(row)] for row in words])


def train(start, validate, *callbacks, **changes):
    settings = dataclasses.replace(SETTINGS, **changes)
    batches = Batches(split(40, 0), settings)
    return loop.train(Job(SPEC, settings, batches, validate), start, callbacks)


class Watcher(Callback):
    def __init__(self, stop_after=np.inf):
        self.steps, self.snapshots, self.stop_after = [], [], stop_after

    def stepped(self, step, result, timing):
        self.steps.append(step)

    def checkpoint(self, snapshot):
        self.snapshots.append(snapshot)

    def should_stop(self):
        return len(self.steps) >= self.stop_after


def test_it_learns_and_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", None)
    first = random_params(SPEC, scale=0.3)
    validation = evaluation.Validation(SPEC, DecodeSpec(2), split(20, 1))
    best = train(first, validation)
    assert validation.decoded(best) is validation.decoded(best)
    assert evaluation.scores(validation.decoded(best))["tau"] == 1
    assert evaluation.scores(validation.decoded(first))["tau"] < 0.9
    np.testing.assert_equal(first, random_params(SPEC, scale=0.3))
    assert not list(tmp_path.iterdir())


def test_patience_returns_the_weights_that_scored_best():
    seen, scores = [], iter([-9, -5, -7, -5, 100])
    best = train(random_params(SPEC), lambda w: seen.append(w) or next(scores), patience=2)
    assert len(seen) == 4
    np.testing.assert_equal(best, seen[1])


def test_a_stopped_run_resumes_from_its_snapshot_to_the_same_end():
    def score(weights):
        return np.abs(weights["pointer/g"]).sum()

    stopped, resumed = Watcher(stop_after=6), Watcher()
    train(random_params(SPEC), score, stopped)
    assert [int(snapshot.state.step) for snapshot in stopped.snapshots] == [3, 5, 6, 8]
    best = train(stopped.snapshots[-1], score, resumed)
    assert stopped.steps + resumed.steps == list(range(1, 31))
    np.testing.assert_equal(best, train(random_params(SPEC), score))


def test_a_pause_uses_no_patience_and_leaves_no_best_weights():
    def run(start, watcher, max_steps=0):
        def score(_):  # The pauses score best and worst.
            return {5: 1, 6: 9, 7: -9}.get(watcher.steps[-1], 0)

        return train(start, score, watcher, patience=2, max_steps=max_steps)

    paused, undisturbed = Watcher(), Watcher()
    at_the_pause = run(random_params(SPEC), paused, max_steps=6)
    np.testing.assert_equal(at_the_pause, paused.snapshots[-1].state.average)
    run(paused.snapshots[-1], paused, max_steps=7)
    best = run(paused.snapshots[-1], paused)
    np.testing.assert_equal(best, run(random_params(SPEC), undisturbed))
    assert paused.steps == undisturbed.steps == list(range(1, 16))


def test_the_logged_rate_leaves_out_the_steps_that_compiled(caplog):
    progress, result = Progress(), StepResult(1.0, 1.0, 8.0, 0)
    progress.started(0, 3)
    for step, timing in enumerate([Timing(30, 0, 29.9), Timing(0.5, 0, 0), Timing(0.5, 0.25, 0)]):
        progress.stepped(step, result, timing)
    with caplog.at_level("INFO"):
        progress.validating(3)
    assert "16.0 paragraphs/s, 25% waiting for the host, 30 s compiling" in caplog.text


@pytest.mark.slow
def test_it_imports_nothing_of_an_experiment():
    code = "import sys, boid_jax.train.loop, boid_jax.decode.evaluation; print(*sys.modules)"
    loaded = set(python("-c", code).stdout.split())
    assert "optax" in loaded
    assert not loaded & {"orbax", "tensorflow_datasets", "tensorboardX", "ml_collections"}
