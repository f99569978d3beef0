"""A run resumes even when the cache is gone and its files would now be read differently."""

import json
import random
import shutil

import pytest
from etils import epath

from boid_jax import Orderer
from boid_jax.experiment import tokens
from boid_jax.main import main
from boid_jax.text import reader
from tests.experiment.test_modes import refusal
from tests.support import flags, story


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A run that read Markdown as plain text, as version 0.1 did, and whose cache was cleared."""
    rng, text, workdir = random.Random(0), tmp_path / "notes.md", tmp_path / "run"
    text.write_text("".join(f"**{' '.join(story(rng))}** So it ends.\n\n" for _ in range(120)))
    arguments = flags(text, workdir, "cbow_ptr", train__epochs=1, data__splitter=1)
    with monkeypatch.context() as patch:
        patch.setenv("BOID_JAX_CACHE", str(tmp_path / "old cache"))
        patch.delitem(reader.SUFFIXES, "md")
        main([*arguments, "--config.train.max_steps=2"])
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "new cache"))
    assert "*" in json.loads((workdir / "model/tokenizer.json").read_text())["words"]
    return arguments, workdir


@pytest.mark.parametrize("kept_tokens", [True, False])
def test_it_resumes_from_its_own_tokens_or_by_reading_as_it_did(stopped, kept_tokens, capsys):
    arguments, workdir = stopped
    vocabulary = (workdir / "model/tokenizer.json").read_text()
    if not kept_tokens:
        shutil.rmtree(workdir / "tokens")
    capsys.readouterr()
    main(arguments)
    said = capsys.readouterr().err
    assert "resumed from step 2" in said and ("preparing" in said) != kept_tokens
    assert (workdir / "model/tokenizer.json").read_text() == vocabulary


def test_eval_scores_the_paragraphs_that_the_run_held_out(stopped):
    arguments, workdir = stopped
    main([*arguments, "--mode=eval"])
    own, again = (
        (path / "predictions.jsonl").read_text() for path in (workdir, workdir / "eval-1")
    )
    assert again == own


def test_if_no_reading_matches_it_says_so_and_the_model_opens(stopped, capsys):
    arguments, workdir = stopped
    shutil.rmtree(workdir / "tokens")
    record = json.loads((workdir / "config.json").read_text())
    record["data_summary"]["train"]["sentences"] += 1
    (workdir / "config.json").write_text(json.dumps(record))
    message = refusal(capsys, arguments)
    assert "read its data differently" in message and "Its model still opens" in message
    assert len(Orderer.load(workdir).order("First cat. Next dog.").indices) == 2


def test_a_mixture_finds_its_own_tokens_among_others_of_the_same_text(trained_general, tmp_path):
    shutil.copytree(trained_general / "tokens", tmp_path / "tokens")
    own = sorted((tmp_path / "tokens").iterdir())
    for number, folder in enumerate(own):  # These are listed first.
        shutil.copytree(folder, folder.with_name(f"{number:016}"))
    record = json.loads((trained_general / "config.json").read_text())
    found = [tokens._kept_for_training(epath.Path(tmp_path), record, index) for index in (0, 1)]
    assert sorted(folder.name for folder in found) == [folder.name for folder in own]
