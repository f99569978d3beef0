import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
AWKWARD = ['--config.data.path=gs://b/it\'s a "path"', "--x=$(touch made) `id` ; * \\ &", ""]


def recorder(path, log):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!{sys.executable}\nimport json, sys\nopen({str(log)!r}, "
        "'a').write(json.dumps(sys.argv[1:]) + '\\n')\n"
    )
    path.chmod(0o755)


@pytest.fixture
def launch(tmp_path):
    """Runs a script where gcloud and srun only record their arguments."""
    log = tmp_path / "calls"
    for name in ("gcloud", "srun"):
        recorder(tmp_path / "bin" / name, log)

    def run(script, *arguments):
        log.write_text("")
        env = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
        target = ["--name", "pod", "--zone=z"] if script == "tpu.sh" else []
        done = subprocess.run(
            [ROOT / "launch" / script, *target, *arguments],
            cwd=ROOT,
            env=env,
            capture_output=True,
            text=True,
        )
        return done, [json.loads(line) for line in log.read_text().splitlines()]

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "--type v4-32 --runtime r create",
            "tpu-vm create pod --accelerator-type=v4-32 --version=r",
        ),
        (
            "--type t --runtime r --spot create",
            "tpu-vm create pod --accelerator-type=t --version=r --spot",
        ),
        (
            "--type t --runtime r --spot --queued create",
            "queued-resources create pod --node-id=pod --accelerator-type=t "
            "--runtime-version=r --spot",
        ),
        ("delete", "tpu-vm delete pod --quiet"),
        ("--queued delete", "queued-resources delete pod --force --quiet"),
    ],
)
def test_create_and_delete(launch, arguments, expected):
    _, calls = launch("tpu.sh", "--project", "p", *arguments.split())
    assert calls == [["compute", "tpus", *expected.split(), "--zone=z", "--project=p"]]


def test_install_and_logs(launch):
    _, (copy, install) = launch("tpu.sh", "install")
    assert (copy[3], install[3]) == ("scp", "ssh")
    assert "--worker=all" in set(copy) & set(install)
    assert "--worker=3" in launch("tpu.sh", "logs", "3")[1][0]


def test_arguments_reach_the_workers_intact(launch, tmp_path):
    arguments, log = ["--workdir=gs://b/run", *AWKWARD], tmp_path / "worker"
    _, (call,) = launch("tpu.sh", "run", *arguments)
    recorder(tmp_path / "boid_jax/.venv/bin/python", log)
    subprocess.run(["sh", "-c", call[6].removeprefix("--command=")], cwd=tmp_path, check=True)
    for _ in range(200):  # It runs detached.
        if log.exists() and log.read_text():
            break
        time.sleep(0.05)
    assert json.loads(log.read_text()) == ["-m", "boid_jax.main", "--distributed", *arguments]
    assert launch("slurm.sh", *AWKWARD)[1][0][-3:] == AWKWARD


def test_a_dry_run_prints_the_same_command_and_calls_nothing(launch, tmp_path):
    arguments = ["run", "--workdir=gs://b/run", *AWKWARD]
    done, calls = launch("tpu.sh", "--dry-run", *arguments)
    assert calls == []
    subprocess.run(["/bin/sh", "-c", done.stdout], env={"PATH": str(tmp_path / "bin")}, check=True)
    assert [json.loads((tmp_path / "calls").read_text())] == launch("tpu.sh", *arguments)[1]


@pytest.mark.parametrize(
    "arguments", ["run --workdir=local", "delete --dry-run", "--nonsense create", "explode"]
)
def test_mistakes_call_nothing(launch, arguments):
    done, calls = launch("tpu.sh", *arguments.split())
    assert (done.returncode, calls) == (2, [])
