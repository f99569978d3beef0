"""`--check` refuses what would fail on a pod, and its plan agrees with a real run."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from boid_jax.data import download, sources
from boid_jax.main import main
from boid_jax.store.saved import load_model
from boid_jax.text.paragraph import ReadOptions
from tests.experiment.test_modes import refusal
from tests.support import flags, python, write_jsonl
from tests.train.bucket import bucket  # noqa: F401

ROOT = Path(__file__).parents[2]
POD = ["--check=4x4", "--config=configs/arxiv.py", "--workdir=gs://b/run"]
TUNED = "--config=configs/tuned.py --config.data.path=gs://b/data"


@pytest.fixture(autouse=True)
def _no_bucket_and_no_download(request, monkeypatch):
    monkeypatch.setattr(sources, "download", lambda name: pytest.fail("a download"))
    if "bucket" not in request.fixturenames:
        monkeypatch.setattr("etils.epath.backend.fsspec_backend.fs", lambda _: pytest.fail("gs"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--config=configs/nowhere.py", "no such config file"),
        ("--config.train.epoch=3", "did you mean 'train.epochs'"),
        ("--config.train.batch_size=100", "train.batch_size is 100, which 16 devices"),
        (TUNED, "tune.batch_size is 8, which 16 devices"),
        ("--config.data.path=absent", "data.path: absent: no such file"),
        ("--config.data.extra_paths=gs://b/a,absent", "data.extra_paths: absent: no such file"),
        ("--config=configs/sind.py", "the sind data set has no download"),
        ("--config.train.freeze=nothing", "no weight's path holds 'nothing'"),
        ("--mode=benchmark", "times one host, and this run has 4"),
    ],
)
def test_a_doomed_run_is_refused(words, cause, capsys):
    assert cause in refusal(capsys, [*POD, *words.split()])


def test_every_stage_is_planned(capsys):
    main([*POD, *TUNED.split(), "--config.tune.batch_size=48"])
    assert re.findall(r"(\d+) on each device", capsys.readouterr().out) == ["3", "2", "2"]
    main([*POD, "--config.train.batch_size=512", "--config.train.init_from=gs://b/model"])
    assert "steps: 339 to the end of epoch 3" in capsys.readouterr().out


def test_the_size_is_that_of_the_model_that_a_run_saves(corpus, tiny_bert, tmp_path, capsys):
    settings = {"model__pretrained": tiny_bert, "model__hidden_size": 256, "train__max_steps": 1}
    arguments = flags(corpus, tmp_path, "bert4so", train__freeze="", **settings)
    main(["--check=1x1", *arguments])
    assert not list(tmp_path.iterdir())
    weights, state = map(float, re.findall(r"([\d.]+) MB", capsys.readouterr().out))
    main(arguments)
    saved = sum(x.nbytes for x in load_model(tmp_path).params.values()) / 1e6
    assert (weights, state) == pytest.approx((saved, 2 * saved), rel=0.02)  # Adam's two moments
    assert "holds another run" in refusal(capsys, ["--check=1x1", *arguments, "--config.seed=1"])


def test_what_the_workers_would_lack_is_refused(corpus, tmp_path, monkeypatch, capsys):
    shutil.copytree(corpus, tmp_path / "data")
    (tmp_path / "my_part.py").write_text("")
    (tmp_path / "mine.py").write_text(
        "import my_part\nfrom boid_jax.config import make_config\n"
        "def get_config(): return make_config('custom', '', {'data.path': 'data'})"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    needed = ["mine.py", "my_part.py", *(f"data/{split}.jsonl" for split in sources.SPLITS)]

    def given(paths, *more):
        Path("list").write_text("\0".join([str(ROOT), "/mnt/disk", *paths]))
        return [*POD, "--config=mine.py", "--visible=list", *more]

    main(given(needed))
    main(given(needed, "--config.data.path=/mnt/disk/corpus"))
    for left in needed:
        assert f"will not have {left}" in refusal(capsys, given(set(needed) - {left}))
    for flag in (f"--config.data.path={tmp_path}/data", f"--config={tmp_path}/mine.py"):
        assert f"will not have {tmp_path}" in refusal(capsys, given(needed, flag))


def test_it_starts_no_accelerator(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "absent")
    run = python("-m", "boid_jax.main", *POD)
    assert run.returncode == 0, run.stderr


def test_a_smoke_test_stops_reading_early(corpus, tmp_path, capsys):
    data = shutil.copytree(corpus, tmp_path / "data")
    with (data / "train.jsonl").open("a") as file:
        file.write("{broken\n")
    main(["--mode=prepare", *flags(data, tmp_path / "run", data__max_read=10)])
    assert capsys.readouterr().err.count(": 10 read") == 3
    assert "line 91" in refusal(capsys, ["--mode=prepare", *flags(data, tmp_path / "run")])


def test_tokens_prepared_into_a_bucket_serve_another_machine(
    bucket,  # noqa: F811
    corpus,
    monkeypatch,
    capsys,
):
    arguments = flags(corpus, "gs://store/run", train__max_steps=1)
    main(["--mode=prepare", *arguments])
    capsys.readouterr()
    monkeypatch.setenv("BOID_JAX_CACHE", str(bucket.folder.parent / "other disk"))
    main(arguments)
    assert "preparing" not in capsys.readouterr().err
    assert json.loads((bucket.folder / "run/metrics.json").read_text())["test"]["paragraphs"] == 23


def test_arxiv_in_full_is_known_by_its_checksums_and_fetched_only_to_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "LISTS", tmp_path)
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path))
    for name, day in (("arxiv", "2016-01-04.json"), ("arxiv_rest", "2015-01-05.json")):
        (folder := tmp_path / "downloads" / name).mkdir(parents=True)
        file = write_jsonl(folder / day, [{"id": day, "abstract": "It rained. We left."}])
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        (tmp_path / f"{name}.tsv").write_text(f"unused\t0\t{checksum}\t{day}\n")
    pinned = sources.full_arxiv("", ReadOptions(), 1)
    local = sources.full_arxiv(str(tmp_path / "downloads"), ReadOptions(), 1)
    assert pinned.digest == local.digest
    monkeypatch.setattr(sources, "download", (fetched := []).append)
    assert list(pinned.examples()) == list(local.examples())
    assert fetched == ["arxiv", "arxiv_rest"]
