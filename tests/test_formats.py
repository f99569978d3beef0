"""What a released version saved, every later version must open. Never regenerate these fixtures."""

import json
import shutil

import pytest

from boid_jax import Orderer
from boid_jax.main import main
from tests.support import FIXTURES, flags
from tests.train.test_modes import refusal

FORMAT_1 = FIXTURES / "format-1"


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3", "format-4"])
def test_a_model_gives_the_scores_that_it_gave(name):
    expected = json.loads((FIXTURES / name / "expected.json").read_text())
    orderer = Orderer.load(FIXTURES / name / "model", dtype="float32")  # on any machine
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
