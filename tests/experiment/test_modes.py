import json
import shutil

import numpy as np
import pytest

from boid_jax import Orderer, sweep
from boid_jax.main import main
from boid_jax.store.saved import load_model
from tests.support import TINY, flags, write_corpus


def read(path):
    return json.loads(path.read_text())


def snapshot(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def refusal(capsys, arguments):
    with pytest.raises(SystemExit) as exit_:
        main(arguments)
    message = capsys.readouterr().err
    assert exit_.value.code == 2
    assert message.count("error:") == 1
    return message


def test_a_run_writes_its_files(trained):
    assert read(trained / "metrics.json")["test"]["tau"] > 0.9
    assert read(trained / "config.json")["data_summary"]["test"]["read"] == 23
    rows = [json.loads(line) for line in (trained / "predictions.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == [f"test{i}" for i in range(23)]
    analysis = np.load(trained / "analysis.npz")
    assert [
        best[:n].tolist()
        for best, n in zip(analysis["n_best"][:, 0], analysis["lengths"], strict=True)
    ] == [r["order"] for r in rows]
    assert analysis["gates"].shape == analysis["by_direction"].shape == (23, 2, 3)
    assert any(
        b"validation/tau" in path.read_bytes() for path in (trained / "tensorboard").iterdir()
    )
    assert len(list((trained / "checkpoints").iterdir())) == 2


def test_eval_writes_to_its_own_folder(trained, corpus, tmp_path):
    workdir = shutil.copytree(trained, tmp_path / "run")
    before = snapshot(workdir)
    main([*flags(corpus, workdir), "--mode=eval"])
    main([*flags(corpus, workdir, decode__search="hard"), "--mode=eval"])
    assert before.items() <= snapshot(workdir).items()
    assert read(workdir / "eval-1/metrics.json") == read(workdir / "metrics.json")
    assert np.load(workdir / "eval-2/analysis.npz")["by_direction"].shape == (23, 1, 3)


@pytest.mark.parametrize("mode", ["eval", "benchmark"])
def test_a_model_flag_must_agree_with_the_saved_model(mode, trained, corpus, capsys):
    for change in ({"model__decoder": "nonsense"}, {"model__hidden_size": 32}):
        arguments = [*flags(corpus, trained, **change), f"--mode={mode}"]
        assert "but the saved model has" in refusal(capsys, arguments)


def test_flags_that_a_mode_would_ignore_are_refused(trained, corpus, tmp_path, capsys):
    arguments = [*flags(corpus, tmp_path), "--mode=benchmark"]
    assert "no effect on the benchmark" in refusal(capsys, arguments)
    arguments = [*flags(corpus, trained, train__init_from="bundled"), "--mode=eval"]
    assert "has a model of its own" in refusal(capsys, arguments)


def test_early_stopping_keeps_the_best_and_the_test_split_can_wait(corpus, tmp_path, capsys):
    main(flags(corpus, tmp_path, train__patience=1, train__score_test=False))
    taus = [
        float(line.split()[4])
        for line in capsys.readouterr().err.splitlines()
        if line.startswith("step")
    ]
    assert len(taus) < TINY["train.epochs"]
    assert taus[-1] <= taus[-2]
    assert read(tmp_path / "metrics.json")["validation"]["tau"] == pytest.approx(
        max(taus), abs=1e-4
    )
    assert "test" not in read(tmp_path / "metrics.json")
    assert not (tmp_path / "predictions.jsonl").exists()


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("atnet", {}, "unknown preset 'atnet'"),
        ("pairwise_boid", {}, "unknown preset"),
        ("", {"train__epoch": 1}, "did you mean 'train.epochs'"),
        ("", {"train__epochs": "many"}, "type int"),
        ("", {"decode__beam_size": 0}, "at least 1"),
        ("", {"model__partner": "silver"}, "one of none, gold"),
        ("", {"model__decoder": "gru"}, "unknown model.decoder"),
        ("", {"data__noise": 1.5}, "a probability of at most 1"),
        ("", {"data__noise": 1}, "need a one-way preset"),
        ("", {"data__path": "absent"}, "absent: no such file"),
        ("", {"train__micro_batch_size": 3}, "must divide"),
        ("attnet", {"decode__search": "hard"}, "needs a model with"),
        ("berson", {"model__pretrained": "./absent"}, "no such file or folder"),
    ],
)
def test_a_bad_config_gets_one_message(preset, overrides, message, corpus, tmp_path, capsys):
    assert message in refusal(capsys, flags(corpus, tmp_path, preset, **overrides))
    assert not snapshot(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the corpus is empty"),
        ('{"text": "Fine."}\n{', "data.jsonl, line 2"),
        ('{"text": "Alone."}', "no paragraph of two"),
    ],
)
def test_a_bad_corpus_gets_one_message(content, message, tmp_path, capsys):
    (tmp_path / "data.jsonl").write_text(content)
    assert message in refusal(capsys, flags(tmp_path / "data.jsonl", tmp_path / "run"))


def test_a_batch_must_fit_the_devices(corpus, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jax.device_count", lambda: 3)
    assert "3 devices do not divide" in refusal(capsys, flags(corpus, tmp_path))


def test_another_runs_workdir_is_refused_and_left_as_it_is(trained, corpus, tmp_path, capsys):
    workdir = shutil.copytree(trained, tmp_path / "run")
    before = snapshot(workdir)
    assert "model.direction was 'both'" in refusal(capsys, flags(corpus, workdir, "attnet"))
    assert "the data has changed" in refusal(
        capsys, flags(write_corpus(tmp_path / "other", seed=1), workdir)
    )
    assert snapshot(workdir) == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text("{}")
    assert "holds config.json, and is no workdir" in refusal(
        capsys, flags(corpus, tmp_path / "mine")
    )


def test_starting_from_a_saved_model_with_frozen_layers(trained, tmp_path):
    other = write_corpus(tmp_path / "other", seed=1)
    main(
        flags(
            other,
            tmp_path / "run",
            train__init_from=trained,
            train__freeze="sentence_encoder",
            train__max_steps=2,
        )
    )
    before, after = load_model(trained).params, load_model(tmp_path / "run").params
    same = {path for path in before if np.array_equal(before[path], after[path])}
    assert {path for path in before if path.startswith("sentence_encoder/")} <= same
    assert "pointer/w1" not in same


def test_pretraining_runs_on_the_extra_corpora_first(corpus, tmp_path):
    extra = write_corpus(tmp_path / "extra", seed=1, sizes=(95, 5, 5))
    main(
        flags(
            corpus,
            tmp_path / "run",
            data__extra_paths=extra,
            train__pretrain_epochs=2,
            train__epochs=1,
        )
    )
    first, second = (
        read(tmp_path / "run" / name / "config.json")["data_summary"] for name in ("pretrain", "")
    )
    assert (first["train"]["read"], second["train"]["read"]) == (95, 90)
    assert read(tmp_path / "run/metrics.json")["test"]["tau"] > 0.9


def test_a_model_trained_with_noise_leaves_intruders_out(tmp_path):
    for split, count in (("train", 96), ("validation", 12), ("test", 12)):
        lines = [
            f"First {w}. <eos> Finally {w}." for w in ["cat", "dog", "eel", "fox"] * (count // 4)
        ]
        (tmp_path / f"{split}.txt").write_text("\n".join(lines))
    settings = {
        "data__noise": 0.5,
        "data__drop_overlap": False,
        "train__epochs": 40,
        "train__patience": 0,
        "train__eval_every": 160,
        "train__learning_rate": 0.01,
    }
    main(
        flags(
            tmp_path,
            tmp_path / ".run",
            "lstm_ptr",
            model__dropout=0,
            model__word_dropout=0,
            **settings,
        )
    )
    assert read(tmp_path / ".run/metrics.json")["test"]["pairwise_f"] > 0.8
    orderer = Orderer.load(tmp_path / ".run")
    result = orderer.order(["Finally cat.", "First dog.", "First cat."])
    assert (result.indices, result.left_out) in [([2, 0], [1]), ([1, 0], [2])]
    assert (
        orderer.order(["Finally cat.", "First dog.", "First cat."], before=[(0, 1)]).indices[-1]
        == 1
    )


@pytest.mark.slow
def test_a_sweep_skips_what_is_finished(corpus, tmp_path, capsys):
    arguments = [
        "--config=configs/custom.py",
        *flags(corpus, tmp_path, train__epochs=1)[1:],
        "--presets=attnet+model.direction=backward",
        "--decodings=beam_size=1",
    ]
    sweep.main(arguments)
    before = snapshot(tmp_path)
    sweep.main([*arguments, "--seeds=0,1"])
    assert capsys.readouterr().err.count("finished already") == 2
    assert before.items() <= snapshot(tmp_path).items()
    configs = [read(path) for path in sorted(tmp_path.glob("*/config.json"))]
    assert [(c["seed"], c["model"]["direction"]) for c in configs] == [
        (0, "backward"),
        (1, "backward"),
    ]
    evaluations = [read(path) for path in sorted(tmp_path.glob("*/eval-*/config.json"))]
    assert [(c["seed"], c["decode"]["beam_size"]) for c in evaluations] == [(0, 1), (1, 1)]
