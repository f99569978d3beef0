"""Checkpoints through kills, and through the faults of a bucket."""

import itertools
import shutil

import numpy as np
import pytest

from boid_jax import files
from boid_jax.errors import UserError, command_line
from boid_jax.train import checkpoints
from tests.experiment.test_modes import refusal
from tests.support import flags, python
from tests.train.bucket import bucket, forget_client  # noqa: F401

# ruff: noqa: F811
ADVICE = {
    401: "gcloud auth application-default login",
    403: "gcloud auth application-default login",
    429: "repeat the command",
    502: "repeat the command",
    503: "repeat the command",
}


def save(folder, step, version):
    checkpoints.save(folder, step, {"w": np.full(3, version)}, {"version": version})


def newest(folder):
    """The step and the version of the newest checkpoint, whose notes must match its arrays."""
    step = checkpoints.latest(folder)
    tree, notes = checkpoints.restore(folder, step, {"w": np.zeros(3)})
    assert tree["w"].tolist() == [notes["version"]] * 3
    return step, notes["version"]


def test_a_kill_at_any_write_leaves_a_whole_checkpoint_of_a_step_that_comes_twice(
    tmp_path, monkeypatch
):
    folder, write, moments = files.resolve(tmp_path / "live"), files.write, itertools.count()

    def write_and_keep_what_a_kill_would_leave(path, content):
        shutil.copytree(folder, tmp_path / f"killed-{next(moments):02}")
        write(path, content)

    save(folder, 5, version=1)
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", write_and_keep_what_a_kill_would_leave)
        save(folder, 5, version=2)
    left = [files.resolve(path) for path in sorted(tmp_path.glob("killed-*"))]
    found = [newest(each) for each in [*left, folder]]
    assert found == sorted(found) and set(found) == {(5, 1), (5, 2)}
    for each in (left[2], left[-1]):
        save(each, 5, version=3)
        assert newest(each) == (5, 3)
        assert {path.name for path in (each / "5").iterdir()} == {"manifest.json", "orbax"}


def test_other_arrays_with_the_same_notes_are_saved(tmp_path):
    folder = files.resolve(tmp_path)
    for value in (1, 2):
        checkpoints.save(folder, 5, {"w": np.array([value])}, {})
    assert checkpoints.restore(folder, 5, {"w": np.zeros(1)})[0]["w"].tolist() == [2]


@pytest.mark.parametrize("manifest", ["", "[]", '{"format": 1}', '{"format": "1", "sha256": 0}'])
def test_a_broken_manifest_is_damage_and_its_step_can_be_saved_again(tmp_path, manifest):
    folder = files.resolve(tmp_path)
    save(folder, 5, version=1)
    (folder / "5/manifest.json").write_text(manifest)
    with pytest.raises(UserError, match="every checkpoint is damaged"):
        checkpoints.latest(folder)
    save(folder, 5, version=1)
    assert newest(folder) == (5, 1)


@pytest.fixture
def stored(bucket):
    """A bucket's folder with checkpoints of steps 1 and 2."""
    for step in (1, 2):
        save(files.resolve(bucket.folder / "run"), step, version=step)
    return files.resolve("gs://store/run")


@pytest.mark.parametrize("status", ADVICE)
@pytest.mark.parametrize("failing", ["/run/2/manifest", "/run/2/orbax", "/b/store"])
def test_a_buckets_fault_is_one_message_and_no_damage(
    bucket, stored, status, failing, capsys, caplog
):
    def fault(method, address):
        return status if failing in address.replace("prefix=", "/") else None

    bucket.fault = fault
    with pytest.raises(SystemExit, match="2"), command_line():
        checkpoints.latest(stored)
    (line,) = capsys.readouterr().err.splitlines()
    assert ADVICE[status] in line
    assert not any(record.exc_info for record in caplog.records)


def test_a_passing_fault_is_outlasted_and_a_missing_object_is_damage(bucket, stored):
    faults = [503, 429, 502]
    bucket.fault = lambda method, address: faults.pop() if faults else None
    save(stored, 2, version=3)
    assert newest(stored) == (2, 3)
    (bucket.folder / "run/2/orbax/state/_METADATA").unlink()
    forget_client()
    assert newest(stored) == (1, 1)


def test_an_upload_that_is_refused_keeps_the_checkpoint(bucket, stored, capsys):
    bucket.fault = lambda method, address: 403 if "name=run/2/orbax" in address else None
    with pytest.raises(SystemExit, match="2"), command_line():
        save(stored, 2, version=3)
    assert "refused access" in capsys.readouterr().err
    forget_client()
    assert newest(stored) == (2, 3)


def test_a_forgotten_login_is_one_message(bucket, corpus):
    bucket.fault = lambda method, address: 401
    done = python("-m", "boid_jax.main", *flags(corpus, "gs://store/run"))
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert ADVICE[401] in line


def test_a_misspelt_bucket_is_one_message(bucket, corpus, capsys):
    assert "no such bucket" in refusal(capsys, flags(corpus, "gs://stoer/run"))


def test_a_missing_client_is_one_message(bucket, corpus):
    code = "import sys; sys.modules['gcsfs'] = None; from boid_jax.main import main; main()"
    done = python("-c", code, *flags(corpus, "gs://store/run"))
    assert done.stderr == "error: a gs:// path needs gcsfs; run `pip install gcsfs`\n"
