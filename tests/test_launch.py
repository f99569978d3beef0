"""The launch scripts, with mocks in the place of every program that reaches another machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
AWKWARD = ['--config.data.path=gs://b/it\'s a "path"', "--x=$(touch made) `id` ; * \\ &", ""]
RUN = "--workdir=gs://b/run"
QUEUE, VM = "queued-resources", "tpu-vm"
READY = {QUEUE: ["ACTIVE"], VM: ["READY"]}
SLOWLY = {QUEUE: ["WAITING_FOR_RESOURCES", "PROVISIONING", "ACTIVE"], VM: ["READY"]}
needs_flock = pytest.mark.skipif(not shutil.which("flock"), reason="the workers run Linux")


def program(path, text, interpreter="/bin/sh"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\n{text}\n")
    path.chmod(0o755)


def recorder(path, log, then=""):
    text = f"import json, sys\nprint(json.dumps(sys.argv[1:]), file=open({str(log)!r}, 'a'))"
    program(path, f"{text}\n{then}", f"{sys.executable} -S")


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Returns the finished script and its calls of gcloud or srun, less the listings."""
    log, mocks = tmp_path / "calls", tmp_path / "bin"
    program(mocks / "gcloud", (ROOT / "tests/mock_gcloud.py").read_text(), f"{sys.executable} -S")
    recorder(mocks / "srun", log)
    for name in ("sleep", "git", "tar", "ssh-add", "ssh-keygen"):
        program(mocks / name, "")
    recorder(mocks / "python3", tmp_path / "checks")
    monkeypatch.delenv("PYTHON", raising=False)
    monkeypatch.chdir(ROOT)

    def run(script, *arguments, cloud=READY):
        log.write_text("")
        (tmp_path / "cloud.json").write_text(json.dumps({"created": READY} | cloud))
        env = os.environ | {"PATH": f"{mocks}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        target = ["--name", "pod", "--zone=z"] if script == "tpu.sh" else []
        noting_pid = ["sh", "-c", 'echo $$ >"$HOME/pid"; exec "$@"', "sh"]
        command = [*noting_pid, ROOT / "launch" / script, *target, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        calls = map(json.loads, log.read_text().splitlines())
        return done, [call for call in calls if call[3:4] != ["list"]]

    return run


def verbs(calls):
    return " ".join(call[3] for call in calls)


def left_over(home):
    """The states of whatever the mock cloud still holds."""
    cloud = json.loads((home / "cloud.json").read_text())
    return cloud.get(QUEUE, []) + cloud.get(VM, [])


def on_worker(call, home):
    (command,) = (word.removeprefix("--command=") for word in call if "--command=" in word)
    return ["sh", "-c", f"cd {home} || exit; {command}"]


def install_on(home, log, code):
    shutil.copytree(ROOT / "launch", home / "boid_jax/launch")
    recorder(home / "boid_jax/.venv/bin/python", log, code)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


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
    cloud = READY if "delete" in arguments else {}
    done, calls = launch("tpu.sh", "--project", "p", *arguments.split(), cloud=cloud)
    assert done.returncode == 0, done.stderr
    assert calls == [["compute", "tpus", *expected.split(), "--zone=z", "--project=p"]]


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [
        ("v3-32", "tpu-ubuntu2204-base"),
        ("v4-32", "tpu-ubuntu2204-base"),
        ("v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5p-16", "v2-alpha-tpuv5"),
        ("v6e-16", "v2-alpha-tpuv6e"),
    ],
)
def test_the_runtime_follows_the_type(launch, kind, runtime):
    _, (call,) = launch("tpu.sh", "--type", kind, "create", cloud={})
    assert f"--version={runtime}" in call


@pytest.mark.parametrize(
    ("cloud", "first"),
    [
        ({}, "create"),
        (SLOWLY, ""),
        ({QUEUE: ["SUSPENDING", "SUSPENDING", "SUSPENDED"]}, "delete create"),
        ({QUEUE: ["FAILED"]}, "delete create"),
        ({QUEUE: ["ACTIVE"], VM: ["PREEMPTED"]}, "delete create"),
        ({QUEUE: ["ACTIVE", "SUSPENDING", "SUSPENDED"]}, "delete create"),
    ],
    ids=["new", "waiting", "preempted", "failed", "just preempted", "its TPU just gone"],
)
def test_one_command_brings_a_queued_pod_up_and_runs(launch, cloud, first):
    done, calls = launch("tpu.sh", "--queued", "up", RUN, cloud=cloud | {"created": SLOWLY})
    assert done.returncode == 0, done.stderr
    assert verbs(calls) == f"{first} scp ssh ssh".strip()
    assert all("--worker=all" in call for call in calls[-3:])
    assert calls[-1] == launch("tpu.sh", "run", RUN)[1][0]


def test_one_command_replaces_a_preempted_pod_that_was_not_queued(launch):
    done, calls = launch("tpu.sh", "--spot", "up", RUN, cloud={VM: ["PREEMPTED"]})
    assert (done.returncode, verbs(calls)) == (0, "delete create scp ssh ssh")


@pytest.mark.parametrize(
    ("cloud", "called", "said"),
    [
        ({"created": {QUEUE: ["ACCEPTED", "FAILED"]}}, "create", "FAILED before it was ready"),
        ({"offline": True}, "", "no connection"),
        ({QUEUE: ["ACTIVE"], VM: ["STOPPED"]}, "", "start pod with gcloud"),
    ],
)
def test_a_pod_that_cannot_come_up_ends_the_wait(launch, cloud, called, said):
    done, calls = launch("tpu.sh", "--queued", "up", RUN, cloud=cloud)
    assert done.returncode
    assert said in done.stderr
    assert verbs(calls) == called


@pytest.mark.parametrize(
    ("agent", "passphrase", "fine"),
    [
        ("echo 3072 SHA256:ours me", True, True),
        ("echo 3072 SHA256:other me", False, False),
        ("exit 2", True, False),
        ("exit 2", False, True),
    ],
)
def test_the_key_is_checked_before_anything_is_created(launch, tmp_path, agent, passphrase, fine):
    program(tmp_path / ".ssh/google_compute_engine", "")
    program(tmp_path / "bin/ssh-add", agent)
    program(
        tmp_path / "bin/ssh-keygen", f'[ "$1" = -y ] && exit {passphrase:d}; echo 1 SHA256:ours me'
    )
    done, calls = launch("tpu.sh", "up", RUN, cloud={})
    assert (bool(calls), "ssh-add" not in done.stderr) == (fine, fine)


def test_logs_follow_every_worker_and_name_it(launch, tmp_path):
    _, (call,) = launch("tpu.sh", "logs")
    assert "--worker=all" in call
    assert "--worker=3" in launch("tpu.sh", "logs", "3")[1][0]
    program(tmp_path / "worker/tail", "echo step 1")
    program(tmp_path / "worker/hostname", "echo w-2")
    env = {"PATH": f"{tmp_path / 'worker'}:{os.environ['PATH']}"}
    assert subprocess.check_output(on_worker(call, tmp_path), env=env) == b"w-2: step 1\n"


@needs_flock
def test_arguments_reach_the_workers_intact_and_a_run_starts_once(launch, tmp_path):
    arguments, log, end = [RUN, *AWKWARD], tmp_path / "worker", tmp_path / "end"
    _, (_, install, run) = launch("tpu.sh", "up", *arguments)
    wait = f"import os, time\nwhile not os.path.exists({str(end)!r}): time.sleep(0.05)"
    install_on(tmp_path, log, wait)
    try:
        subprocess.run(on_worker(run, tmp_path), check=True)
        for again in (run, install):
            done = subprocess.run(on_worker(again, tmp_path), capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (2, "error: a run is still going\n")
        wait_until(lambda: log.exists() and log.read_text())
    finally:
        end.touch()
    assert json.loads(log.read_text()) == ["-m", "boid_jax.main", "--distributed", *arguments]


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("v2-8", "1x8"),
        ("v3-32", "4x8"),
        ("v4-8", "1x4"),
        ("v4-32", "4x4"),
        ("v5p-16", "2x4"),
        ("v5litepod-1", "1x1"),
        ("v5litepod-8", "1x8"),
        ("v5litepod-16", "4x4"),
        ("v6e-4", "1x4"),
        ("v6e-256", "64x4"),
    ],
)
def test_a_run_is_checked_for_the_hosts_and_devices_of_its_type(launch, tmp_path, kind, shape):
    assert launch("tpu.sh", "--type", kind, "check", RUN, *AWKWARD)[1] == []
    checked = json.loads((tmp_path / "checks").read_text())
    assert (checked[2], checked[4:]) == (f"--check={shape}", [RUN, *AWKWARD])


@pytest.mark.parametrize("command", ["up", "run"])
def test_a_run_that_fails_its_check_calls_nothing(launch, command, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    done, calls = launch("tpu.sh", command, RUN, "--config=configs/nowhere.py", cloud={})
    assert (done.returncode, calls) == (2, [])
    assert "no such config file" in done.stderr


def test_the_status_of_a_tpu_that_is_not_ready_needs_no_worker(launch):
    for cloud, state in (({}, "absent"), ({VM: ["PREEMPTED"]}, "PREEMPTED")):
        done, calls = launch("tpu.sh", "status", cloud=cloud)
        assert (done.stdout, calls) == (f"pod is {state}\n", [])


@needs_flock
def test_status_shows_the_last_step_and_stop_waits_for_the_save(launch, tmp_path):
    run, status, stop = (launch("tpu.sh", *x)[1][0] for x in (["run", RUN], ["status"], ["stop"]))
    code = """import signal, time
def save(*_): time.sleep(0.5); print("stopped at step 9 and saved"); sys.exit(143)
signal.signal(signal.SIGTERM, save)
print("trained to step 3", "trained to step 7", "a warning", sep="\\n", flush=True)
time.sleep(60)"""
    install_on(tmp_path, tmp_path / "worker", code)

    def say(call):
        return subprocess.check_output(on_worker(call, tmp_path), text=True)

    assert "not running" in say(status) and "not running" in say(stop)
    say(run)
    wait_until(lambda: ": running" in (said := say(status)) and "step 7" in said)
    assert "stopped at step 9 and saved" in say(stop)
    assert all(text in say(status) for text in ("not running", "step 9", "with status 143"))


@needs_flock
@pytest.mark.parametrize(
    ("status", "queued", "quirks"),
    [
        (0, [], {}),
        (1, ["--queued"], {"tracks": ["ga"]}),
        (0, ["--queued"], {"tracks": ["alpha"]}),
        (0, ["--queued"], {"failures": {"delete": 2}}),
    ],
    ids=["plain", "queued", "an old gcloud", "a passing fault"],
)
def test_the_workers_save_their_logs_and_delete_the_tpu(launch, tmp_path, status, queued, quirks):
    _, (run,) = launch("tpu.sh", *queued, "--delete-when-done", "run", RUN)
    install_on(tmp_path, tmp_path / "worker", f"sys.exit({status})")
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    cloud = tmp_path / "cloud.json"
    cloud.write_text(json.dumps(READY | ({"tracks": []} if queued else {"offline": True})))
    refused = subprocess.run(on_worker(run, tmp_path), env=env, capture_output=True)
    assert refused.returncode == 2 and not (tmp_path / "worker").exists()

    cloud.write_text(json.dumps(READY | quirks))
    subprocess.run(on_worker(run, tmp_path), env=env, check=True)
    subprocess.run(["flock", "-w", "30", tmp_path / "boid_jax.lock", "true"], check=True)
    assert left_over(tmp_path) == ([] if queued else READY[QUEUE])
    (log,) = (tmp_path / "buckets/b/run/.logs").iterdir()
    assert f"ended with status {status}" in log.read_text()


def test_a_new_tpu_on_which_no_run_starts_is_deleted_and_an_old_one_is_not(launch, tmp_path):
    for cloud, called in (({}, "create scp ssh delete"), (READY, "scp ssh")):
        done, calls = launch("tpu.sh", "--delete-when-done", "up", RUN, cloud=cloud | {"ssh": 2})
        assert (done.returncode, verbs(calls)) == (2, called)


@pytest.mark.parametrize(
    ("options", "created", "number"),
    [
        (["--delete-when-done"], {VM: ["CREATING"] * 6 + ["READY"]}, signal.SIGINT),
        (["--queued"], READY | {QUEUE: ["PROVISIONING"] * 6 + ["ACTIVE"]}, signal.SIGTERM),
        (["--queued"], {QUEUE: ["WAITING_FOR_RESOURCES"]}, signal.SIGHUP),
    ],
)
def test_an_interrupted_request_is_withdrawn(launch, tmp_path, options, created, number):
    cloud = {"created": created, "after_create": number.name}
    # A background job ignores some signals, and its children would too.
    handler = signal.signal(number, signal.SIG_DFL)
    try:
        done, _ = launch("tpu.sh", *options, "up", RUN, cloud=cloud)
    finally:
        signal.signal(number, handler)
    assert (done.returncode, left_over(tmp_path)) == (128 + number, [])
    assert done.stderr.endswith("pod is gone\n")


def test_a_request_that_outlasts_gcloud_or_a_connection_is_waited_for(launch):
    created = {VM: ["CREATING", "READY"], "failures": {"list": 2}}
    done, calls = launch("tpu.sh", "up", RUN, cloud={"created": created, "after_create": "timeout"})
    assert (done.returncode, verbs(calls)) == (0, "create scp ssh ssh")


def test_a_request_that_is_refused_leaves_nothing_to_delete(launch):
    done, calls = launch(
        "tpu.sh", "--delete-when-done", "up", RUN, cloud={"failures": {"create": 1}}
    )
    assert (done.returncode, verbs(calls)) == (2, "create")
    assert "billed" not in done.stderr


@pytest.mark.parametrize("options", [[], ["--delete-when-done"]])
def test_a_tpu_that_stays_is_said_to_stay(launch, options):
    done, _ = launch("tpu.sh", *options, "up", RUN, cloud={"ssh": 2, "failures": {"delete": 99}})
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 2
    assert "NOT deleted" in last and last.endswith("tpu.sh --name pod --zone z delete")


def test_delete_waits_until_it_is_allowed(launch, tmp_path):
    cloud = READY | {QUEUE: ["PROVISIONING"] * 5 + ["ACTIVE"]}
    done, calls = launch("tpu.sh", "--queued", "delete", cloud=cloud)
    assert (done.returncode, verbs(calls), left_over(tmp_path)) == (0, "delete", [])


def test_arguments_and_the_cpu_count_reach_srun_intact(launch, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    (call,) = launch("slurm.sh", *AWKWARD)[1]
    assert call[-3:] == AWKWARD and "--cpus-per-task=8" in call


def test_a_dry_run_prints_the_same_command_and_calls_nothing(launch, tmp_path):
    done, _ = launch("tpu.sh", "--dry-run", "up", RUN, *AWKWARD)
    assert (tmp_path / "calls").read_text() == ""
    env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
    (tmp_path / "cloud.json").write_text(json.dumps({"created": READY}))
    subprocess.run(["/bin/sh", "-ec", done.stdout], env=env, check=True)
    calls = list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))
    assert verbs(calls) == "create scp ssh ssh"
    assert calls[-1:] == launch("tpu.sh", "run", RUN, *AWKWARD)[1]


@pytest.mark.parametrize(
    "arguments",
    [
        "run --workdir=local",
        "up --workdir=local",
        "--type unheard-8 create",
        f"--type tpu7x-8 --runtime r up {RUN}",
        "delete",
        f"--type v5litepod-18 up {RUN}",
        f"up {RUN} --workdir local",
        "delete --dry-run",
        "--nonsense create",
        "explode",
    ],
)
def test_mistakes_call_nothing(launch, arguments):
    done, calls = launch("tpu.sh", *arguments.split(), cloud={})
    assert (done.returncode, calls) == (2, [])
