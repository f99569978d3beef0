"""What a run has made survives whatever command comes next."""

import os
import shutil
from pathlib import Path

import pytest

from boid_jax import files, sweep
from boid_jax.main import main
from tests.experiment.test_modes import read, refusal, snapshot
from tests.support import flags, write_corpus

RESULTS = ("metrics.json", "predictions.jsonl", "model/weights.safetensors")


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def results(workdir):
    return [(workdir / name).read_bytes() for name in RESULTS]


def bare(workdir, *settings):
    own = [f"--config.{setting}" for setting in settings]
    return ["--config=configs/custom.py", f"--workdir={workdir}", *own]


@pytest.mark.parametrize("settings", [[], ["decode.beam_size=1"]])
def test_not_scoring_the_test_split_leaves_a_finished_run_as_it_is(finished, settings):
    before = snapshot(finished)
    main(bare(finished, "train.score_test=False", *settings))
    assert snapshot(finished) == before


def test_without_checkpoints_the_model_stays(finished, capsys):
    before = results(finished)
    shutil.rmtree(finished / "checkpoints")
    main(bare(finished))
    assert "trained to step" not in capsys.readouterr().err
    for setting in ("train.max_steps=1", "train.epochs=9"):
        assert "its checkpoints are gone" in refusal(capsys, bare(finished, setting))
    assert results(finished) == before


def test_a_pause_in_the_first_stage_leaves_no_trace(corpus, tmp_path, capsys):
    extra = write_corpus(tmp_path / "extra", seed=1)
    settings = {"data__extra_paths": extra, "train__pretrain_epochs": 1, "train__epochs": 1}
    main(flags(corpus, tmp_path / "whole", **settings))
    main(flags(corpus, tmp_path / "paused", **settings, train__max_steps=3))
    assert (tmp_path / "paused/model/model.json").exists()
    main(bare(tmp_path / "paused"))
    assert results(tmp_path / "paused") == results(tmp_path / "whole")

    shutil.rmtree(tmp_path / "paused/pretrain/checkpoints")
    capsys.readouterr()
    main(bare(tmp_path / "paused", "train.patience=9"))
    assert "trained to step" not in capsys.readouterr().err


def test_a_run_needs_nothing_from_the_cache(finished, tmp_path, monkeypatch):
    before = results(finished)
    (tmp_path / "a file").touch()  # Not even root can make a folder in this.
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "a file/cache"))
    main(bare(finished))
    assert results(finished) == before


def test_a_runs_tokens_that_were_cut_short_are_made_again(finished):
    (path,) = finished.glob("tokens/*/train.tokens")
    whole = path.read_bytes()
    os.truncate(path, 40)
    main(bare(finished))
    assert path.read_bytes() == whole


def test_files_that_changed_in_place_are_refused(tmp_path, capsys):
    corpus = write_corpus(tmp_path / "corpus")
    main(flags(corpus, tmp_path / "run", train__max_steps=1))
    write_corpus(corpus, seed=1)
    assert "the data has changed" in refusal(capsys, bare(tmp_path / "run"))


def test_a_run_keeps_the_splits_of_a_folder_that_is_now_divided_differently(tmp_path, capsys):
    """Up to 0.4, a file in no split was passed over. The same digest shows that nothing changed."""
    corpus, workdir = write_corpus(tmp_path / "corpus"), tmp_path / "run"
    main(flags(corpus, workdir, train__max_steps=1))
    shutil.copy(corpus / "test.jsonl", corpus / "notes.jsonl")
    main(bare(workdir, "train.max_steps=2"))
    assert "keeps its own splits" in capsys.readouterr().err


@pytest.mark.parametrize("elsewhere", [False, True])
def test_eval_scores_one_file_whole_and_counts_what_the_model_has_seen(
    elsewhere, finished, corpus, tmp_path
):
    lines = (corpus / "train.jsonl").read_text().splitlines()[:10]
    lines += (corpus / "test.jsonl").read_text().splitlines()
    (tmp_path / "mixed.jsonl").write_text("\n".join(lines))
    workdir = tmp_path / "scores" if elsewhere else finished
    settings = [f"train.init_from={finished}"] if elsewhere else []
    main([*bare(workdir, f"data.path={tmp_path / 'mixed.jsonl'}", *settings), "--mode=eval"])
    counts = read(workdir / "eval-1/config.json")["data_summary"]["test"]
    assert (counts["kept"], counts["also_in_training"]) == (33, 10)


def test_eval_on_the_file_that_trained_scores_only_what_was_held_out(corpus, tmp_path):
    workdir = tmp_path / "run"
    main(flags(corpus / "train.jsonl", workdir, train__max_steps=1))
    shutil.rmtree(workdir / "tokens")
    main([*bare(workdir), "--mode=eval"])
    own, again = (Path(x, "predictions.jsonl").read_text() for x in (workdir, workdir / "eval-1"))
    assert again == own


def test_a_sweep_repeats_no_evaluation_of_a_run_from_an_accelerator(
    finished, tmp_path, monkeypatch, capsys
):
    workdir = finished.rename(tmp_path / "custom_attnet_boid_seed0")
    record = read(workdir / "config.json")
    record["train"]["shapes"] = 3
    files.write_json(files.resolve(workdir / "config.json"), record)
    main([*bare(workdir, "decode.beam_size=1"), "--mode=eval"])
    monkeypatch.setattr(sweep, "_run", None)
    arguments = ["--presets=attnet_boid", "--decodings=beam_size=1", f"--workdir={tmp_path}"]
    sweep.main(["--config=configs/custom.py", *arguments])
    assert capsys.readouterr().err.count("finished already") == 2


def after_a_kill(workdir):
    """Leave only what a run has before it has saved a model: its record, tokens and checkpoints."""
    shutil.rmtree(workdir / "model")
    (workdir / "metrics.json").unlink()


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_resumes_without_the_model_that_it_started_from(
    killed, finished, corpus, tmp_path, capsys
):
    settings = {"train__init_from": finished, "train__epochs": 1}
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    main(flags(corpus, whole, **settings))
    main(flags(corpus, stopped, **settings, train__max_steps=3))
    if killed:
        after_a_kill(stopped)
    moved = finished.rename(tmp_path / "moved")
    assert "leave train.init_from" in refusal(capsys, bare(stopped, f"train.init_from={moved}"))
    main(flags(corpus, stopped, **settings))
    assert "resumed from step 3" in capsys.readouterr().err
    assert results(stopped) == results(whole)

    after_a_kill(stopped)
    for step in (stopped / "checkpoints").iterdir():
        shutil.rmtree(step)
    assert "has no checkpoint to go on from" in refusal(capsys, bare(stopped))


def test_a_backbones_sizes_come_from_the_runs_own_model_or_from_any_like_the_first(
    corpus, tiny_bert, tmp_path, capsys
):
    def command(workdir, **settings):
        return flags(corpus, workdir, "bert4so", model__pretrained=tiny_bert, **settings)

    first, run = tmp_path / "first", tmp_path / "run"
    main(command(first, train__max_steps=1))
    main(command(run, train__init_from=first, train__max_steps=1))
    shutil.rmtree(first)
    main(command(run, train__init_from=first, train__max_steps=2))
    assert "resumed from step 1" in capsys.readouterr().err

    alike = shutil.copytree(run / "model", tmp_path / "alike")
    after_a_kill(run)
    before = snapshot(run)
    assert f"Put the model back at {first}" in refusal(capsys, command(run))
    assert snapshot(run) == before
    alike.rename(first)
    main(command(run, train__max_steps=3))
    assert "resumed from step 2" in capsys.readouterr().err


def test_tokens_that_a_failed_command_left_are_not_taken_for_the_runs_own(tmp_path, capsys):
    corpus, workdir = write_corpus(tmp_path / "corpus"), tmp_path / "run"
    refusal(capsys, flags(corpus, workdir, data__vocab_size=5, data__word_vectors="./absent"))
    (stale,) = (workdir / "tokens").iterdir()
    stale.rename(workdir / "tokens" / ("0" * 16))  # Now it is listed first.
    main(flags(corpus, workdir))
    shutil.rmtree(corpus)
    main([*bare(workdir), "--mode=eval"])
    assert read(workdir / "eval-1/metrics.json") == read(workdir / "metrics.json")
    main(bare(workdir))
    assert "resumed from step" in capsys.readouterr().err


def test_a_workdir_named_tune_refuses_another_first_model(corpus, trained, tmp_path, capsys):
    workdir = tmp_path / "tune"
    main(flags(corpus, workdir, train__init_from=trained, train__max_steps=1))
    other = shutil.copytree(trained, tmp_path / "pretrain")
    assert "holds another run" in refusal(capsys, flags(corpus, workdir, train__init_from=other))
