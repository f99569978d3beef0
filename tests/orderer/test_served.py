"""What a workdir scores and calibrates is what `Orderer.load` serves."""

import json
import random

import numpy as np
import pytest

from boid_jax import Orderer
from boid_jax.data.arrays import Split
from boid_jax.data.batches import shuffle_for_evaluation
from boid_jax.main import main
from tests.support import NOUNS, flags, write_jsonl


@pytest.mark.parametrize("rerank", ["none", "rescore", "expected_tau"])
def test_a_workdirs_predictions_are_its_models_answers(rerank, tmp_path):
    rng, workdir = random.Random(0), tmp_path / "run"
    texts = [[" ".join(rng.choices(NOUNS, k=3)) for _ in range(5)] for _ in range(90)]
    for text in texts[::3]:
        text[3] = text[0]
    rows = [{"id": str(i), "sentences": text} for i, text in enumerate(texts)]
    (tmp_path / "data").mkdir()
    for name, start in {"test": 0, "validation": 30, "train": 60}.items():
        write_jsonl(tmp_path / f"data/{name}.jsonl", rows[start : start + 30])
    settings = {"train__max_steps": 2, "decode__beam_size": 6, "decode__rerank": rerank}
    main(flags(tmp_path / "data", workdir, **settings))

    numbered = Split.of([list(np.arange(5)[:, None])] * 30)
    orderer = Orderer.load(workdir)
    for row, line in enumerate((workdir / "predictions.jsonl").read_text().splitlines()):
        positions = shuffle_for_evaluation(numbered, row, seed=0, noise=0).positions
        served = orderer.order([texts[row][i] for i in positions]).indices
        assert json.loads(line)["order"] == positions[served].tolist()
