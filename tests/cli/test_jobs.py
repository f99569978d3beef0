import json
import os
import random
import shutil
import signal

import pytest

from boid_jax.train import callbacks
from tests.support import FIXTURES, story


def test_insert_keeps_the_paragraphs_and_can_give_every_chance(boid, trained, tmp_path):
    (tmp_path / "in.txt").write_text("Next cat. Next dog.\n\nFinally owl.\n")
    command = "insert", tmp_path / "in.txt", "--model", trained, "--sentence", "First eel."
    assert boid(*command) == (0, "First eel. Next cat. Next dog.\n\nFinally owl.\n", "")
    row = json.loads(boid(*command, "--json")[1])
    assert (row["place"], sum(row["probabilities"])) == (0, pytest.approx(1))


def test_check_names_the_file_and_the_line(boid, trained_general, tmp_path):
    path, rng = tmp_path / "notes.md", random.Random(0)
    good, (first, second, third) = story(rng), story(rng)
    path.write_text("# Title\n\n" + "\n".join(good) + "\n\n```\nFinally x. First y.\n```\n")
    assert boid("check", path, "--model", trained_general) == (
        0,
        "",
        "1 file checked, 0 findings\n",
    )
    path.write_text(path.read_text() + f"\n{second}\n{third}\n{first}\n")
    status, out, _ = boid("check", path, "--model", trained_general)
    assert (status, out) == (1, f'{path}:13: "{first}" may belong before "{second}"\n')
    row = json.loads(boid("check", path, "--model", trained_general, "--json")[1])
    assert (row["line"], row["kind"]) == (13, "move")


def test_a_model_without_the_head_cannot_check(boid, trained, tmp_path):
    (tmp_path / "empty.txt").touch()
    status, _, err = boid("check", tmp_path / "empty.txt", "--model", trained)
    assert (status, "no head for intruders" in err) == (2, True)


def test_train_resumes_and_evaluate_shows_the_gain(boid, trained_general, tmp_path, monkeypatch):
    rng, text, output = random.Random(0), tmp_path / "backwards.txt", tmp_path / "mine"
    text.write_text("\n".join(" ".join(story(rng)[::-1]) for _ in range(200)))
    first = shutil.copytree(trained_general / "model", tmp_path / "first")
    command = "train", text, "--from", first, "-o", output, "--epochs", 40

    def interrupt(*_):
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(callbacks.Progress, "stepped", interrupt)
        assert boid(*command)[0] == 143
    assert "a run with other text or settings" in boid(*command, "--seed=1")[2]

    shutil.rmtree(first)  # The first model is now another.
    shutil.copytree(FIXTURES / "format-3/model", first)
    monkeypatch.setattr("boid_jax.orderer.adapting.prepare", None)  # It has its own paragraphs.
    status, out, err = boid(*command)
    assert (status, "resumed from step" in err) == (0, True)
    before, after = (float(line.split()[2]) for line in out.splitlines())
    assert before < 0 < 0.5 < after
    assert not (output / "unfinished").exists()
    assert json.loads(boid("evaluate", text, "--model", output, "--json")[1])["tau"] > 0.5
    assert "holds a model already" in boid(*command)[2]
