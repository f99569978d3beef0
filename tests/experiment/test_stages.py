"""The stages of a mixture: tuning a backbone, pretraining, and the paragraphs that each sees."""

import json
import random
import shutil

import numpy as np
import pytest

from boid_jax.config.loading import read_request
from boid_jax.config.sections import model_spec
from boid_jax.data import documents
from boid_jax.errors import UserError
from boid_jax.experiment import plan, start, train_mode
from boid_jax.experiment.tasks import task_of
from boid_jax.experiment.tokens import open_corpus
from boid_jax.files import resolve
from boid_jax.main import main
from boid_jax.store.bert_files import load_bert
from boid_jax.store.pretrained import find
from boid_jax.store.saved import load_model
from tests.support import flags, story, write_corpus, write_jsonl


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two corpora of documents of three paragraphs. One has a small source, `rare`."""
    root, rng = tmp_path_factory.mktemp("sources"), random.Random(0)
    for seed, (name, sources) in enumerate({"a": ["news"] * 4 + ["rare"], "b": ["tales"]}.items()):
        write_corpus(root / name, seed)
        ids = [f"{sources[d % len(sources)]}:{d}#{p}" for d in range(150) for p in range(3)]
        write_jsonl(root / name / "train.jsonl", [{"id": i, "sentences": story(rng)} for i in ids])
    return root


def arguments(data, workdir, tiny_bert, **changes):
    settings = {"data__mixture": "a:20,b:20", "data__max_held_out": 10, "data__drop_overlap": False}
    settings |= {"data__held_out_sources": "rare", "model__pretrained": tiny_bert}
    settings |= {"tune__steps": 150, "tune__eval_every": 75, "tune__learning_rate": 0.003}
    return ["--config=configs/tuned.py", *flags(data, workdir, "general", **settings | changes)[1:]]


def stages_of(data, workdir, tiny_bert, devices=1, **changes):
    request = read_request("configs/tuned.py", arguments(data, workdir, tiny_bert, **changes)[2:])
    return plan.resolve(request, resolve(workdir), devices=devices)


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def workdir(data, tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    main(arguments(data, folder, tiny_bert))
    return folder


def test_a_student_gets_the_teachers_view_of_the_same_pairs(data, tiny_bert, workdir, tmp_path):
    """The student's ids mean other words, so only the same text gives the teacher's verdict."""
    path = shutil.copytree(tiny_bert, tmp_path / "student") / "tokenizer.json"
    tokenizer = read(path)
    words = list(tokenizer["model"]["vocab"])
    tokenizer["model"]["vocab"] = {word: i for i, word in enumerate(words[:4] + words[:3:-1])}
    path.write_text(json.dumps(tokenizer))

    def targets(backbone, **changes):
        stage = stages_of(data, tmp_path, backbone, **changes)[0]
        spec, tokenizer, *_ = start.find_initialisation(stage.config)
        task = task_of(spec)
        corpus = open_corpus(stage.config, stage.folder, spec, tokenizer, task.mix)
        return task.make_job(stage, spec, corpus, {}).batches.at(3, range(8)).targets.relations

    true, teacher = targets(path.parent), {"tune__teacher": workdir / "tune"}
    mixed, filled = targets(path.parent, **teacher), true.any(-1)
    np.testing.assert_allclose(mixed, targets(tiny_bert, **teacher), atol=1e-3)
    np.testing.assert_allclose(mixed.sum(-1), filled, atol=1e-5)
    predicted = (mixed - 0.2 * true)[filled] / 0.8
    assert 2 / 13 < (predicted * true[filled]).sum(-1).mean() < 0.99


def test_the_backbone_is_tuned_first_and_then_frozen(tiny_bert, workdir):
    assert read(workdir / "tune/metrics.json")["validation"]["tau"] > 0.8
    assert list(read(workdir / "tune/metrics.json")["by_corpus"]["validation"]) == ["rare"]
    assert list(read(workdir / "metrics.json")["by_corpus"]["validation"]) == ["a", "b", "rare"]
    assert read(workdir / "metrics.json")["test"]["tau"] > 0.6

    original = load_bert(find(str(tiny_bert)), 2)
    tuned, final = (load_model(workdir / name).params for name in ("tune", "model"))
    for name, trains in (("words", False), ("layer_0/inner/kernel", True)):
        path = f"sentence_encoder/backbone/bert/{name}"
        assert np.array_equal(tuned[path], original[name]) != trains
        np.testing.assert_array_equal(final[path], tuned[path])
    assert not np.allclose(*(each["sentence_encoder/backbone/centre"] for each in (tuned, final)))


def test_a_workdir_with_both_first_stages_may_move(data, tiny_bert, workdir, tmp_path, capsys):
    moved = shutil.copytree(workdir, tmp_path / "moved")
    main(arguments(data, moved, tiny_bert))
    assert capsys.readouterr().err.count("finished already") == 2
    assert read(moved / "metrics.json") == read(workdir / "metrics.json")


def test_no_stage_trains_on_what_it_must_not_see(data, tiny_bert, tmp_path):
    stages = stages_of(data, tmp_path, tiny_bert)
    tokenizer = start.find_initialisation(stages[0].config).tokenizer

    def training_ids(stage):
        spec = model_spec(stage.config)
        corpus = open_corpus(stage.config, stage.folder, spec, tokenizer, task_of(spec).mix)
        return set(corpus.train.ids)

    tuning, pretraining, last = map(training_ids, stages)
    assert len(last) == 40 and not last & pretraining
    assert not set(map(documents.document_of, tuning)) & set(map(documents.document_of, last))
    assert len(tuning) > 0.8 * len(pretraining | last)
    assert set(map(documents.source_of, tuning | pretraining | last)) == {"news", "tales"}


def test_two_seeds_draw_different_shares(data, tiny_bert, tmp_path):
    def share(seed):
        changes = {"tune__steps": 0, "train__pretrain_epochs": 0, "data__reserve_documents": False}
        stages = stages_of(data, tmp_path, tiny_bert, data__mixture_seed=seed, **changes)
        return set(train_mode.prepare(stages).train.ids)

    assert len(share(0) | share(1)) == 80


def test_a_mixtures_extra_corpora_join_its_first_stage_once(data, corpus, tiny_bert, tmp_path):
    changes = {"tune__steps": 0, "data__extra_paths": corpus}
    first, last = stages_of(data, tmp_path, tiny_bert, **changes)
    assert (first.config.data.unread, last.config.data.extra_paths) == (True, "")
    summary = train_mode.prepare([first, last]).summary
    assert summary["train"]["read"] == 2 * 450 + 90


def test_no_corpus_of_a_mixture_trains_on_anothers_held_out_text(tiny_bert, tmp_path):
    write_corpus(tmp_path / "a", seed=0)
    write_corpus(tmp_path / "b", seed=1)
    shutil.copy(tmp_path / "a/test.jsonl", tmp_path / "b/train_more.jsonl")
    changes = {"tune__steps": 0, "data__held_out_sources": "", "data__drop_overlap": True}
    dropped = [
        train_mode.prepare(
            stages_of(tmp_path, tmp_path, tiny_bert, data__drop_mixture_overlap=drop, **changes)
        ).summary["train"]["dropped_for_overlap"]
        for drop in (False, True)
    ]
    assert dropped == [0, 23]


def test_a_batch_that_the_devices_do_not_divide_is_named_by_its_own_key(data, tiny_bert, tmp_path):
    with pytest.raises(UserError, match="tune.batch_size is 8, which 16 devices"):
        stages_of(data, tmp_path, tiny_bert, devices=16, train__batch_size=32)


def test_the_multilingual_recipe_takes_one_file(tiny_bert, tmp_path, capsys):
    rng = random.Random(0)
    (tmp_path / "mine.txt").write_text("\n".join(" ".join(story(rng)) for _ in range(150)))
    settings = {"model__pretrained": tiny_bert, "data__language": "de", "train__epochs": 1}
    own = flags(
        tmp_path / "mine.txt", tmp_path / "run", "general", **settings, train__profile_steps=2
    )[1:]
    main(["--config=configs/multilingual.py", *own])
    said = capsys.readouterr().err
    assert "so it is read as one corpus" in said
    assert read(tmp_path / "run/metrics.json")["test"]["paragraphs"] > 0
    assert "paragraphs/s" in said and "% waiting for the host" in said and "s compiling" in said
    assert list((tmp_path / "run/profile").rglob("*.xplane.pb"))
