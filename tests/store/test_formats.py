"""What a released version saved, every later version must open. Never regenerate these fixtures."""

import json
import shutil

import pytest

from boid_jax import Orderer, cli
from boid_jax.main import main
from boid_jax.store import saved, upgrades
from tests.experiment.test_modes import read, refusal, snapshot
from tests.support import FIXTURES, flags, write_corpus, write_letters

FORMAT_1 = FIXTURES / "format-1"
UNFINISHED = FIXTURES / "unfinished"
"""Each release's own code made these, in a folder like the one of `beside_its_data`."""


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3", "format-4"])
def test_a_model_gives_the_scores_that_it_gave(name):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    orderer = Orderer.load(FIXTURES / name / "model", dtype="float32")  # on any machine
    result = orderer.order(expected["sentences"])
    assert result.indices == expected["indices"]
    assert result.confidence == pytest.approx(expected["confidence"], abs=1e-4)
    assert orderer.score(expected["sentences"]) == pytest.approx(expected["score"], rel=1e-3)


@pytest.mark.parametrize(
    ("version", "partner", "served"),
    [(3, "gold", "none"), (3, "none", "rescore_guesses"), (4, "gold", "expected_tau")],
)
def test_before_format_4_a_model_served_its_likeliest_order(version, partner, served):
    model = {"direction": "both", "partner": partner}
    stored = {"format": version, "model": model, "decode": {"rerank": "expected_tau"}}
    assert upgrades.model_description(stored)["decode"]["rerank"] == served


@pytest.mark.parametrize("name", ["format-2", "format-3", "format-4"])
def test_an_upgrade_is_not_taken_for_an_edit_which_would_trace_the_model(name, monkeypatch):
    monkeypatch.setattr(saved, "inventory", lambda spec: pytest.fail("traced"))
    assert saved.load_model(FIXTURES / name).params


def test_a_format_1_checkpoint_resumes(corpus, tmp_path, capsys):
    workdir = shutil.copytree(FORMAT_1, tmp_path / "run")
    main(flags(corpus, workdir))
    said = capsys.readouterr()
    assert "resumed from step 6" in said.err
    assert "test: tau 1.000" in said.out
    assert json.loads((workdir / "config.json").read_text())["data"]["splitter"] == 1


def test_a_newer_checkpoint_is_refused(corpus, tmp_path, capsys):
    workdir = shutil.copytree(FORMAT_1, tmp_path / "run")
    (workdir / "checkpoints/6/manifest.json").write_text(json.dumps({"format": 99}))
    assert "has format 99" in refusal(capsys, flags(corpus, workdir))


@pytest.fixture
def beside_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "corpus")
    write_corpus(tmp_path / "extra", seed=1)
    write_letters(tmp_path / "letters.txt")
    shutil.copytree(FORMAT_1 / "model", "first")
    return lambda name: shutil.copytree(UNFINISHED / name, tmp_path / "run")


def last_step(folder):
    return max(int(path.name) for path in (folder / "checkpoints").glob("[0-9]*"))


RESUME = ["--config=configs/custom.py", "--workdir=run"]


@pytest.mark.parametrize("name", ["paused-0.3", "paused-0.4"])
def test_a_paused_run_resumes_from_its_record_alone(name, beside_its_data, capsys):
    workdir = beside_its_data(name)
    shutil.rmtree("corpus")
    main(RESUME)
    assert "resumed from step 6" in capsys.readouterr().err
    assert last_step(workdir) == 72  # as under its own release
    assert read(workdir / "metrics.json")["test"]["tau"] > 0.9


@pytest.mark.parametrize("went_on", [True, False])
def test_a_run_resumes_in_its_first_stage(went_on, beside_its_data, capsys):
    """After a pause, 0.4 went on to the last stage. After a kill, there is only the first."""
    workdir = beside_its_data("first-stage-0.4")
    if not went_on:
        shutil.move(workdir, "paused")
        shutil.move("paused/pretrain", workdir / "pretrain")
    main([*RESUME, "--config.train.epochs=1"])
    assert capsys.readouterr().err.count("resumed from step 6") == 1
    assert last_step(workdir / "pretrain") == 48
    assert read(workdir / "metrics.json")["test"]["tau"] > 0.9


@pytest.mark.parametrize(
    ("name", "text", "other", "said"),
    [
        ("adapting-0.3", "letters.txt", "corpus/train.jsonl", "resumed from step 33"),
        ("adapting-0.4", "corpus/train.jsonl", "letters.txt", "resumed from step 15"),
    ],
)
def test_an_unfinished_boid_train_resumes_on_its_own_text_only(
    name, text, other, said, beside_its_data, capsys
):
    output, rest = beside_its_data(name), ["--from", "first", "-o", "run", "--epochs", "4"]
    before = snapshot(output)
    with pytest.raises(SystemExit):
        cli.main(["train", other, *rest])
    assert "other text" in capsys.readouterr().err
    assert snapshot(output) == before
    cli.main(["train", text, *rest])
    log = capsys.readouterr().err
    assert said in log and "validation tau" in log
    assert Orderer.load(output)
