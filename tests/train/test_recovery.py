"""Nothing is lost: each disturbed run must end as the undisturbed one did."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from boid_jax import files
from boid_jax.data.packed_batches import PackedBatches
from boid_jax.main import main
from boid_jax.store.saved import load_model
from boid_jax.train import checkpoints, loop
from tests.experiment.test_modes import refusal
from tests.support import flags, python

POD = [pytest.mark.slow, pytest.mark.pod]


def record(workdir):
    folder = files.resolve(workdir / "checkpoints")
    return files.read_json(folder / str(checkpoints.latest(folder)) / "manifest.json")["notes"]


def assert_same_end(workdir, undisturbed, atol=0):
    assert (workdir / "predictions.jsonl").read_text() == (
        undisturbed / "predictions.jsonl"
    ).read_text()
    assert record(workdir) == record(undisturbed)
    found, expected = load_model(workdir).params, load_model(undisturbed).params
    for path in expected:
        np.testing.assert_allclose(found[path], expected[path], atol=atol, rtol=0)


@pytest.mark.parametrize(
    "moment",
    [
        pytest.param("data.arrays:write_split:2", marks=POD, id="preparing"),
        pytest.param("runtime.hosts:shard:30", marks=POD, id="stepping"),
        pytest.param("files:write_json:4", id="saving"),
        pytest.param("files:write:model.json", marks=POD, id="exporting"),
    ],
)
def test_sigkill(moment, corpus, trained, tmp_path, monkeypatch):
    if "write_split" in moment:
        monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "cache"))
    arguments = flags(corpus, tmp_path / "run")
    run = python("-m", "tests.train.faulty_run", f"{moment}:{signal.SIGKILL:d}", *arguments)
    assert run.returncode == -signal.SIGKILL, run.stderr
    main(arguments)
    assert_same_end(tmp_path / "run", trained)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(number, corpus, trained, tmp_path, capsys, monkeypatch):
    at = PackedBatches.at

    def interrupted(self, step, rows):
        if step == 15:
            signal.raise_signal(number)
        return at(self, step, rows)

    monkeypatch.setattr(PackedBatches, "at", interrupted)
    with pytest.raises(SystemExit) as exit_:
        main(flags(corpus, tmp_path))
    assert exit_.value.code == 128 + number
    main(flags(corpus, tmp_path))
    assert "resumed from step 17" in capsys.readouterr().err
    assert_same_end(tmp_path, trained)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(corpus, trained, tmp_path, capsys):
    workdir = shutil.copytree(trained, tmp_path / "run")
    older, newest = sorted((workdir / "checkpoints").iterdir(), key=lambda path: int(path.name))
    largest = max(filter(os.path.isfile, newest.rglob("*")), key=os.path.getsize)
    content = bytearray(largest.read_bytes())
    content[-1] ^= 1
    largest.write_bytes(content)
    main(flags(corpus, workdir))
    said = capsys.readouterr().err
    assert "is damaged" in said
    assert f"resumed from step {older.name}" in said
    assert_same_end(workdir, trained)


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(
    corpus, trained, tmp_path, capsys, monkeypatch
):
    sync = os.fsync

    def full(descriptor):
        if (tmp_path / "checkpoints/24").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "the disk is full" in refusal(capsys, flags(corpus, tmp_path))
    main(flags(corpus, tmp_path))
    assert "resumed from step 12" in capsys.readouterr().err
    assert_same_end(tmp_path, trained)


def test_a_nan_stops_the_run_and_keeps_the_last_checkpoint(
    corpus, trained, tmp_path, capsys, monkeypatch
):
    make_step = loop.make_step

    def poisoned(*arguments):
        def step(state, *rest):
            if state.step[0] == 14:
                state.params["pointer/g"] *= np.nan
            return real(state, *rest)

        real = make_step(*arguments)
        return step

    with monkeypatch.context() as patch:
        patch.setattr(loop, "make_step", poisoned)
        message = refusal(capsys, flags(corpus, tmp_path))
    assert "NaN or infinite at step 15" in message
    assert "The checkpoint of step 12 is intact" in message
    main(flags(corpus, tmp_path))
    assert_same_end(tmp_path, trained)


def test_the_lock_refuses_a_second_run_and_dies_with_its_process(corpus, tmp_path, capsys):
    code = "from boid_jax.store.locking import *\n"
    code += f"with locked(epath.Path({str(tmp_path)!r})): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert "in use by another run" in refusal(capsys, flags(corpus, tmp_path))
        holder.kill()
    main(flags(corpus, tmp_path, train__max_steps=1))
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["paragraphs"] == 23


def test_repeating_a_paused_command_leaves_its_checkpoints_alone(corpus, tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "checkpoints").rglob("*")}

    main(flags(corpus, tmp_path, train__max_steps=5, train__score_test=False))
    before = written()
    main(flags(corpus, tmp_path, train__max_steps=5, train__score_test=False))
    assert written() == before
