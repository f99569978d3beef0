"""Real processes in the part of hosts, on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from boid_jax import files
from boid_jax.main import main
from tests.support import flags
from tests.train.test_recovery import assert_same_end

MAIN = ["-m", "boid_jax.main"]


def run_hosts(commands, arguments, tmp_path):
    """Each host has two devices, and the second has a disk of its own. Returns (status, stderr)."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--process_count=2"]
    processes, logs = [], [tmp_path / f"host{index}.log" for index in range(2)]
    disks = [
        {
            "JAX_COMPILATION_CACHE_DIR": str(files.cache_dir() / "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        },
        {"BOID_JAX_CACHE": str(tmp_path / "disk")},
    ]
    with contextlib.ExitStack() as stack:
        for index, command in enumerate(commands):
            env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"} | disks[index]
            whole = [sys.executable, *command, *arguments, *joining, f"--process_index={index}"]
            processes.append(
                subprocess.Popen(whole, env=env, stderr=stack.enter_context(logs[index].open("w")))
            )
            stack.callback(processes[-1].kill)
        statuses = [process.wait(timeout=400) for process in processes]
    return statuses, "\n".join(log.read_text() for log in logs)


def losses(workdir):
    found = {}
    for path in (workdir / "tensorboard").iterdir():
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found.update(
                (event.step, v.simple_value) for v in event.summary.value if v.tag == "train/loss"
            )
    return [found[step] for step in sorted(found)]


def test_two_hosts_on_a_bucket_match_one_process(corpus, trained, tmp_path):
    shutil.copytree(corpus, tmp_path / "store/data")
    command = ["-m", "tests.train.bucket", str(tmp_path)]
    statuses, said = run_hosts([command] * 2, flags("gs://store/data", "gs://store/run"), tmp_path)
    assert statuses == [0, 0], said
    assert len(losses(trained)) >= 36
    np.testing.assert_allclose(losses(tmp_path / "store/run"), losses(trained), atol=1e-3)
    assert_same_end(tmp_path / "store/run", trained, atol=1e-3)
    assert list((tmp_path / "disk/tokens").glob("*/train.tokens"))
    assert not (tmp_path / "disk/sentences").exists()
    assert not (tmp_path / "disk/compiled").exists()


def test_the_first_hosts_weights_are_broadcast_and_an_early_sigterm_is_not_swallowed(tmp_path):
    statuses, said = run_hosts([["-m", "tests.train.joining"]] * 2, [], tmp_path)
    assert statuses == [-signal.SIGTERM] * 2, said


@pytest.mark.slow
def test_sigterm_to_one_host_saves_on_all_and_another_device_count_resumes(
    corpus, trained, tmp_path, capsys
):
    faulty = ["-m", "tests.train.faulty_run", f"train.hosts:shard:16:{signal.SIGTERM:d}"]
    statuses, said = run_hosts([MAIN, faulty], flags(corpus, tmp_path / "run"), tmp_path)
    assert statuses == [128 + signal.SIGTERM] * 2, said
    main(flags(corpus, tmp_path / "run"))
    # The signal travels with step 16, whose result is read once step 17 has begun.
    assert "resumed from step 17" in capsys.readouterr().err
    assert_same_end(tmp_path / "run", trained, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_one_hosts_death_ends_the_other_and_both_resume(victim, corpus, trained, tmp_path):
    commands = [MAIN, MAIN]
    commands[victim] = [
        "-m",
        "tests.train.faulty_run",
        f"train.hosts:shard:16:{signal.SIGKILL:d}",
    ]
    statuses, said = run_hosts(commands, flags(corpus, tmp_path / "run"), tmp_path)
    assert all(statuses), said
    statuses, said = run_hosts([MAIN, MAIN], flags(corpus, tmp_path / "run"), tmp_path)
    assert statuses == [0, 0], said
    assert "resumed from step 12" in said
    assert_same_end(tmp_path / "run", trained, atol=1e-3)


@pytest.mark.slow
def test_the_local_launcher_and_a_mistake_that_only_the_first_host_sees(tmp_path):
    command = ["launch/local.sh", "2", "1", *flags(tmp_path / "absent", tmp_path / "run")]
    run = subprocess.run(
        command,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert run.returncode == 2
    assert "host 0 failed" in run.stderr
    assert "Traceback" not in run.stderr
