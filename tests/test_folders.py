"""We write only into a folder that is new, empty, or ours and of that kind."""

import contextlib
import hashlib
import io
import shutil
import types

import pytest

from boid_jax import Orderer, bundle, files, sweep
from boid_jax.cli import main as boid
from boid_jax.main import main
from tests.experiment.test_modes import snapshot
from tests.support import FIXTURES, flags

MODEL = FIXTURES / "format-1/model"


@pytest.fixture
def writers(corpus, monkeypatch):
    def bundled(folder):
        monkeypatch.setattr("sys.argv", ["bundle", str(MODEL), str(folder)])
        bundle.main()

    def swept(folder):
        sweep.main(["--config=configs/custom.py", "--presets=attnet", f"--workdir={folder.parent}"])

    def in_mode(mode):
        return lambda folder: main([*flags(corpus, folder), f"--mode={mode}"])

    def trained(folder):
        boid(["train", str(corpus / "train.jsonl"), "--from", str(MODEL), "-o", str(folder)])

    return {
        "model": [Orderer.load(MODEL).save, bundled, trained],
        "workdir": [swept, *map(in_mode, ("train", "prepare", "eval", "benchmark"))],
    }


def assert_refused(write, folder, name, capsys):
    before = snapshot(folder)
    with pytest.raises((ValueError, SystemExit)) as caught:
        write(folder)
    assert name in str(caught.value) + capsys.readouterr().err
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    "name",
    ["tokenizer.json", "predictions.jsonl", "model.json", "config.json", "benchmark.png", "tune"],
)
def test_another_programs_file_is_named_and_spared(name, writers, tmp_path, capsys):
    folder = tmp_path / "custom_attnet_seed0"
    folder.mkdir()
    (folder / name).write_text('{"format": 1}')
    for write in writers["model"] + writers["workdir"]:
        assert_refused(write, folder, name, capsys)


def test_a_model_and_a_run_do_not_share_a_folder(writers, tmp_path, capsys):
    workdir = shutil.copytree(MODEL.parent, tmp_path / "run")
    for write in writers["model"]:
        assert_refused(write, workdir, "belongs to a run", capsys)
        assert_refused(write, workdir / "model", "belongs to a run", capsys)
    model = shutil.copytree(MODEL, tmp_path / "custom_attnet_seed0")
    for write in writers["workdir"]:
        assert_refused(write, model, "model.json", capsys)


def test_a_digest_needs_no_more_of_a_file_than_tensorflow_gives(monkeypatch):
    only_read = types.SimpleNamespace(read=io.BytesIO(b"kiln").read)
    path_type = type(files.resolve("gs://bucket/file"))
    monkeypatch.setattr(path_type, "open", lambda *_: contextlib.nullcontext(only_read))
    assert files.sha256("gs://bucket/file") == hashlib.sha256(b"kiln").hexdigest()


def test_what_we_left_behind_is_no_obstacle(tmp_path):
    for name in (".DS_Store", "tokenizer.json.0123456789abcdef.new", "model.json.partial"):
        (tmp_path / name).touch()
    for _ in range(2):
        Orderer.load(MODEL).save(tmp_path)
    assert Orderer.load(tmp_path).order(["First cat.", "Finally dog."])

    workdir = tmp_path / "run"
    shutil.copytree(MODEL.parent, workdir / "pretrain")
    shutil.copytree(MODEL.parent, workdir / "eval-1")
    (workdir / "tokens").mkdir()
    (workdir / "benchmark.json").write_text('{"processor": ""}')
    (workdir / "benchmark.png").touch()
    files.check_folder(files.resolve(workdir), "workdir")
