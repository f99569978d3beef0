"""What a released version saved, every later version must open. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pytest

from boid_jax import Orderer
from boid_jax.main import main
from tests.experiment.test_modes import refusal
from tests.support import flags

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"


def test_a_format_1_model_gives_the_scores_that_it_gave():
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    orderer = Orderer.load(FORMAT_1 / "model")
    result = orderer.order(expected["sentences"])
    assert result.indices == expected["indices"]
    assert result.confidence == pytest.approx(expected["confidence"], abs=1e-4)
    assert orderer.score(expected["sentences"]) == pytest.approx(expected["score"], rel=1e-3)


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
