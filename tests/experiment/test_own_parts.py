"""A researcher's own settings, code and vectors. The manual's examples run as they stand."""

import json
import random
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from boid_jax import Orderer, sweep
from boid_jax.config import import_config
from boid_jax.config.defaults import parse_value
from boid_jax.config.keys import flatten
from boid_jax.errors import UserError
from boid_jax.main import main
from boid_jax.models import DECODERS, SENTENCE_ENCODERS
from boid_jax.store.saved import load_model
from boid_jax.text.vectors import with_vectors
from tests.experiment.test_modes import refusal
from tests.experiment.test_plan import resolved
from tests.support import CUES, flags, python, story
from tests.test_guide import ROOT, blocks, shell

KEY = "model.sentence_encoder_settings"


def example(language, word):
    (block,) = (each for each in blocks("docs/extending.md", language) if word in each)
    return block


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    """A config file that imports the manual's encoder from a package of the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("lab").mkdir()
    Path("lab/pools.py").write_text(example("python", "class Opening") + "from . import helpers\n")
    Path("lab/helpers.py").write_text("SCALE = 1\n")
    Path("mine.py").write_text("import lab.pools\n" + example("python", "class Elman"))
    with mock.patch.dict(DECODERS), mock.patch.dict(SENTENCE_ENCODERS):
        yield
    for name in ("lab", "lab.pools", "lab.helpers"):
        sys.modules.pop(name, None)


def recorded(workdir):
    return dict(flatten(json.loads(Path(workdir, "config.json").read_text())))


def test_the_worked_example_goes_from_the_idea_to_a_table(corpus, monkeypatch):
    monkeypatch.setattr(sweep, "_run", lambda job: main(job.arguments))
    Path("mine.py").write_text(example("python", "class Elman"))
    # The batch size and the dropout are left to the configs.
    small = {"data.path": corpus, "data.min_count": 1, "decode.beam_size": 2}
    small |= {"model.embedding_size": 16, "model.encoder_size": 8, "model.hidden_size": 16}
    small |= {"model.heads": 2, "model.layers": 1, "model.max_tokens": 8}
    small |= {"train.shapes": 1, "train.learning_rate": 0.02}
    small_flags = [f"--config.{key}={value}" for key, value in small.items()]
    for command in example("sh", "--seeds").splitlines():
        sweep.main([*shlex.split(command)[3:], *small_flags, "--seeds=0,1"])

    for seed in range(2):
        base = recorded(f"runs/lstm/nips_attnet_boid_seed{seed}")
        ours = recorded(f"runs/elman/nips_attnet_boid_seed{seed}")
        differing = {key for key in base | ours if base.get(key) != ours.get(key)}
        assert differing == {"model.decoder", "code"}  # `code` is the decoder's fingerprint.
        assert (ours["train.batch_size"], ours["model.dropout"]) == (16, 0.3)
    workdir = Path("runs/elman/nips_attnet_boid_seed0")
    assert json.loads((workdir / "metrics.json").read_text())["test"]["tau"] > 0.8
    assert {"decoder/backward_state", "interaction/gate"} <= set(load_model(workdir).params)

    shell(example("sh", "--baseline LSTM"), ".")
    table = Path("table.tex").read_text()
    rows = [line.split(" & ")[0] for line in table.splitlines() if " & " in line]
    assert rows == ["Model", "LSTM", "Elman"]
    assert "means over 2 seeds" in table and "gain over LSTM" in table

    Path("text.txt").write_text("Finally owl. First cat.")
    assert shell(example("sh", "--import"), ".") == "First cat.\nFinally owl.\n"
    refused = python("-m", "boid_jax", "order", "text.txt", f"--model={workdir}")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "--import FILE" in refused.stderr


def test_the_pages_table_is_what_its_command_writes():
    Path("results").symlink_to(ROOT / "results")
    shell(example("sh", "arxiv.tex"), ".")
    assert Path("arxiv.tex").read_text() == example("latex", "tabular")


def test_the_examples_config_keeps_the_defaults_that_depend_on_flags():
    Path("mine.py").write_text(example("python", "class Elman").replace("nips", "arxiv"))
    ours = dict(flatten(resolved("mine.py", "data.size=full").to_dict()))
    base = dict(flatten(resolved("configs/arxiv.py", "data.size=full").to_dict()))
    assert {key for key in base if base[key] != ours[key]} == {"model.decoder", "code"}
    assert ours["train.epochs"] == 1  # The sample's recipe has three.


def test_a_missing_config_or_a_file_that_is_no_config_cannot_be_imported():
    with pytest.raises(UserError, match="configs/nisp.py: no such config file"):
        import_config("configs/nisp.py")
    with pytest.raises(UserError, match="defines no get_config"):
        import_config("lab/helpers.py")


def test_the_pages_encoder_learns(corpus, capsys):
    Path("mine.py").write_text(example("python", "class Elman") + example("python", "FirstWord"))
    own = flags(corpus, "runs/mine", model__sentence_encoder="first_word")[1:]
    main(["--config=mine.py:attnet", *own])
    assert "test: tau 1.000" in capsys.readouterr().out


def test_settings_take_their_defaults_and_types_and_a_typo_is_refused():
    own = "mine.py", "model.sentence_encoder=opening"
    assert resolved(*own)[f"{KEY}.width"] == 3
    assert resolved(*own, f"{KEY}.width=5")[f"{KEY}.width"] == 5
    assert parse_value("widths", "[2, 3]", default=(3, 4, 5)) == (2, 3)
    for setting, message in [
        (f"{KEY}.widht=5", "that part has width"),
        (f"{KEY}.width=wide", "type int"),
        (f"{KEY}.name=x", "unknown config key"),
        ("model.decoder_settings.width=5", "that part has none"),
        ("model.decodr_settings.width=5", "unknown config key"),
    ]:
        with pytest.raises(UserError, match=message):
            resolved(*own, setting)


def test_a_sweep_sets_them_a_model_keeps_them_and_edited_code_is_another_run(
    corpus, capsys, monkeypatch
):
    monkeypatch.setattr(sweep, "_run", lambda job: main(job.arguments))
    command = shlex.split(example("sh", "opening").replace("\\\n", " "))[3:]
    command += flags(corpus, "runs", train__max_steps=1, train__score_test=False)[2:]
    sweep.main(command)
    folders = sorted(Path("runs").iterdir(), key=lambda path: len(path.name))
    shapes = [load_model(x).params["sentence_encoder/resize/kernel"].shape[0] for x in folders]
    assert shapes == [3 * 16, 5 * 16]
    assert len(Orderer.load(folders[1]).order("First cat. Finally dog.").indices) == 2

    evaluate = ["--config=mine.py", f"--workdir={folders[1]}", "--mode=eval"]
    assert "the saved model has 5" in refusal(capsys, [*evaluate, f"--config.{KEY}.width=3"])
    main([*evaluate, f"--config.{KEY}.width=5", f"--config.data.path={corpus}"])

    for path in map(Path, ("mine.py", "lab/pools.py", "lab/helpers.py")):
        path.write_text(path.read_text() + "\n# A comment changes nothing.\n")
        sweep.main(command)
        assert capsys.readouterr().err.count("finished already") == 2
        before = path.read_text()
        path.write_text(before + "SCALE = 2\n")
        with pytest.raises(SystemExit):
            sweep.main(command)
        assert "the code of its own parts has changed" in capsys.readouterr().err
        path.write_text(before)


def embed(sentences):
    """As small as the entries of a unit vector, and with the cue in only the first four."""
    noise = np.array(
        [np.random.default_rng(list(x.encode())).normal(0, 0.005, 384) for x in sentences]
    )
    return noise + 0.1 * np.eye(384)[[CUES.index(text.split()[0]) for text in sentences]]


def test_a_model_learns_from_vectors_and_refuses_plain_text(capsys):
    rng = random.Random(0)
    names = {"paragraphs": [story(rng, 4) for _ in range(300)], "embed": embed}
    exec(example("python", "vectors.jsonl"), names)
    command = shlex.split(example("sh", "vectors.jsonl").replace("\\\n", " "))[3:]
    small = ["--config.model.hidden_size=16", "--config.train.learning_rate=0.02"]
    assert "has 384 entries" in refusal(capsys, [*command, "--config.model.embedding_size=9"])
    assert "set by the vectors" in refusal(capsys, [*command, "--config.model.max_tokens=9"])
    main([*command, *small, "--config.decode.beam_size=2"])
    assert json.loads(Path("runs/vectors/metrics.json").read_text())["test"]["tau"] > 0.9

    names["sentences"] = story(rng, 4)[::-1]
    exec(example("python", "with_vectors"), names)
    assert names["ordered"] == names["sentences"][::-1]
    orderer = Orderer.load("runs/vectors")
    assert orderer.evaluate([with_vectors(x, embed(x)) for x in names["paragraphs"]])["tau"] > 0.9
    with pytest.raises(ValueError, match="reads sentence vectors, and no plain text"):
        orderer.order(names["sentences"])
