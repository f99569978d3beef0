"""Real processes in the part of hosts, on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog

from boid_jax import files
from boid_jax.main import main
from boid_jax.runtime import hosts
from tests.support import flags
from tests.train.bucket import bucket  # noqa: F401
from tests.train.test_recovery import assert_same_end

MAIN = ["-m", "boid_jax.main"]


def run_hosts(commands, arguments, tmp_path, devices=2):
    """Run each command as a host, the last with a disk of its own. Returns (statuses, stderr)."""
    count = len(commands)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--process_count={count}"]
    processes, logs = [], [tmp_path / f"host{index}.log" for index in range(count)]
    shared = {
        "JAX_COMPILATION_CACHE_DIR": str(files.cache_dir() / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    disks = [shared] * (count - 1) + [{"BOID_JAX_CACHE": str(tmp_path / "disk")}]
    with contextlib.ExitStack() as stack:
        for index, command in enumerate(commands):
            env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | disks[index]
            whole = [sys.executable, *command, *arguments, *joining, f"--process_index={index}"]
            processes.append(
                subprocess.Popen(whole, env=env, stderr=stack.enter_context(logs[index].open("w")))
            )
            stack.callback(processes[-1].kill)
        statuses = [process.wait(timeout=400) for process in processes]
    return statuses, "\n".join(log.read_text() for log in logs)


def faulty(number, step=7):
    """A host that gets a signal at an early step, before a validation has to compile."""
    return ["-m", "tests.train.faulty_run", f"runtime.hosts:shard:{step}:{number:d}"]


def losses(workdir):
    """Read as TensorBoard does: a session's start drops all from its step on."""
    found = {}
    for path in sorted((workdir / "tensorboard").iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            if event.session_log.status == SessionLog.START:
                found = {step: loss for step, loss in found.items() if step < event.step}
            found.update(
                (event.step, v.simple_value) for v in event.summary.value if v.tag == "train/loss"
            )
    return [found[step] for step in sorted(found)]


def test_tensorboard_keeps_every_interval_between_checkpoints(trained):
    assert len(losses(trained)) == max(int(path.name) for path in trained.glob("checkpoints/*"))


def test_a_size_past_32_bits_survives_a_device():
    assert hosts._decode_size(np.asarray(jnp.asarray(hosts._encode_size(5 << 30)))) == 5 << 30


def test_a_large_value_travels_in_pieces(tmp_path):
    code = """import sys
from boid_jax.runtime import hosts
coordinator, count, index = (flag.split("=")[1] for flag in sys.argv[1:])
hosts.join(coordinator, int(count), int(index))
hosts._PIECE_BYTES = 256
values = [list(range(1000)), list(range(7))]
assert hosts.on_primary(lambda: values) == values == hosts.gather(values[int(index)])"""
    statuses, said = run_hosts([["-c", code]] * 2, [], tmp_path)
    assert statuses == [0, 0], said


def test_two_hosts_on_a_bucket_match_one_process(bucket, corpus, trained, tmp_path):  # noqa: F811
    shutil.copytree(corpus, tmp_path / "store/data")
    statuses, said = run_hosts([MAIN] * 2, flags("gs://store/data", "gs://store/run"), tmp_path)
    assert statuses == [0, 0], said
    assert len(losses(trained)) >= 36
    np.testing.assert_allclose(losses(tmp_path / "store/run"), losses(trained), atol=1e-3)
    assert_same_end(tmp_path / "store/run", trained, atol=1e-3)
    assert list((tmp_path / "disk/tokens").glob("*/train.tokens"))
    assert not (tmp_path / "disk/sentences").exists()
    assert not (tmp_path / "disk/compiled").exists()


@pytest.mark.slow
@pytest.mark.pod
def test_four_hosts_of_four_devices_give_the_losses_of_one_and_one_resumes_their_run(
    corpus, tmp_path, capsys
):
    def arguments(name, **more):
        return flags(corpus, tmp_path / name, train__batch_size=16, train__epochs=2, **more)

    main(arguments("one"))
    paused = arguments("pod", train__max_steps=7, train__score_test=False)
    statuses, said = run_hosts([MAIN] * 4, paused, tmp_path, devices=4)
    assert statuses == [0] * 4, said
    devices = json.loads((tmp_path / "pod/config.json").read_text())["devices"]
    assert (devices["hosts"], devices["count"]) == (4, 16)
    main(arguments("pod"))
    assert "resumed from step 7" in capsys.readouterr().err
    assert len(losses(tmp_path / "one")) == 12
    np.testing.assert_allclose(losses(tmp_path / "pod"), losses(tmp_path / "one"), atol=1e-3)
    assert_same_end(tmp_path / "pod", tmp_path / "one", atol=1e-3)


def test_the_first_hosts_weights_are_broadcast_and_an_early_sigterm_is_not_swallowed(tmp_path):
    statuses, said = run_hosts([["-m", "tests.train.joining"]] * 2, [], tmp_path)
    assert statuses == [-signal.SIGTERM] * 2, said


@pytest.mark.slow
@pytest.mark.pod
def test_sigterm_to_one_host_saves_on_all_and_another_device_count_resumes(
    corpus, trained, tmp_path, capsys
):
    commands = [MAIN, faulty(signal.SIGTERM)]
    statuses, said = run_hosts(commands, flags(corpus, tmp_path / "run"), tmp_path)
    assert statuses == [128 + signal.SIGTERM] * 2, said
    main(flags(corpus, tmp_path / "run"))
    # The signal travels with step 7, whose result is read once step 8 has begun.
    assert "resumed from step 8" in capsys.readouterr().err
    assert_same_end(tmp_path / "run", trained, atol=1e-3)


@pytest.mark.slow
@pytest.mark.pod
@pytest.mark.parametrize("victim", [0, 1])
def test_one_hosts_death_ends_the_other_and_the_run_resumes(
    victim, corpus, trained, tmp_path, capsys
):
    commands = [MAIN, MAIN]
    commands[victim] = faulty(signal.SIGKILL)
    arguments = flags(corpus, tmp_path / "run", train__checkpoint_every=4)
    statuses, said = run_hosts(commands, arguments, tmp_path)
    assert all(statuses), said
    if victim == 0:  # Both hosts resume, and are stopped again. One process then finishes.
        statuses, said = run_hosts([MAIN, faulty(signal.SIGTERM, 2)], arguments, tmp_path)
        assert statuses == [128 + signal.SIGTERM] * 2 and "resumed from step 4" in said, said
    main(flags(corpus, tmp_path / "run"))
    assert f"resumed from step {4 if victim else 7}" in capsys.readouterr().err
    assert_same_end(tmp_path / "run", trained, atol=1e-3)


@pytest.mark.slow
@pytest.mark.pod
def test_a_benchmark_joins_the_other_hosts_and_is_refused(tmp_path):
    arguments = ["--config=configs/demo.py", "--mode=benchmark", f"--workdir={tmp_path / 'run'}"]
    statuses, said = run_hosts([MAIN, MAIN], arguments, tmp_path)
    assert statuses == [2, 2] and "this run has 2" in said


@pytest.mark.slow
@pytest.mark.pod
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
