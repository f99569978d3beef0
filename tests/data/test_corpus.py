import importlib.metadata
import os
import random
import shutil

import jax
import numpy as np
import pytest

from boid_jax import files
from boid_jax.config import make_config
from boid_jax.config.spec import DecodeSpec, TrainSpec
from boid_jax.data import mixture, sources
from boid_jax.data.batches import Batches, choose_shapes
from boid_jax.data.corpus import Corpus, Preparation, is_whole
from boid_jax.decode import evaluation
from boid_jax.decode.predictor import Predictor
from tests.support import NOUNS, random_params, tiny_spec, write_corpus, write_jsonl


def preparation(path, max_tokens=8, train=True, **data):
    settings = {
        f"data.{key}": value for key, value in {"path": str(path), "min_count": 1, **data}.items()
    }
    section = make_config("custom", "", settings).data
    return Preparation(section, tiny_spec(max_tokens=max_tokens), None, train)


def prepared(path, **options):
    return Corpus.open(preparation(path, **options).prepare())


def paragraph(seed, length=3):
    rng = random.Random(seed)
    return [" ".join(rng.choices(NOUNS, k=12)).capitalize() + "." for _ in range(length)]


def folder(path, **splits):
    path.mkdir(exist_ok=True)
    for split, paragraphs in splits.items():
        write_jsonl(path / f"{split}.jsonl", [{"sentences": each} for each in paragraphs])
    return path


def test_only_training_paragraphs_lose_sentences(tmp_path):
    long, single = paragraph(0, 70), paragraph(1, 1)
    folder(
        tmp_path,
        train=[single, paragraph(2, 9), paragraph(3), paragraph(4)],
        validation=[long],
        test=[single, long, long, paragraph(3)],
    )
    corpus = prepared(tmp_path, max_sentences=4, max_train_paragraphs=2, drop_overlap=False)
    assert corpus.train.lengths.tolist() == [4, 3]
    assert corpus.test.lengths.tolist() == [70, 70, 3]
    assert corpus.summary["train"] == {
        "read": 4,
        "dropped_for_one_sentence": 1,
        "dropped_past_max_train_paragraphs": 1,
        "cut_to_max_sentences": 1,
        "kept": 2,
        "sentences": 7,
        "sentences_cut_to_max_tokens": 7,
    }
    assert (
        corpus.summary["test"]["also_in_training"]
        == corpus.summary["test"]["dropped_for_one_sentence"]
        == 1
    )
    assert [corpus.tokenizer.vocabulary[i] for i in corpus.train[1][2]] == paragraph(3)[
        2
    ].lower().split()[:8]


def test_by_default_copies_leave_training_and_the_held_out_splits_stay_whole(tmp_path):
    held_out = {"validation": [paragraph(0)], "test": [paragraph(1), paragraph(1), paragraph(0)]}
    corpus = prepared(folder(tmp_path, train=map(paragraph, range(4)), **held_out))
    assert (len(corpus.train), len(corpus.validation), len(corpus.test)) == (2, 1, 3)
    assert corpus.summary["test"]["also_in_training"] == 0
    with pytest.raises(ValueError, match="every training paragraph overlaps"):
        prepared(folder(tmp_path, train=[paragraph(1)]))


def test_extra_corpora_never_bring_in_held_out_text(tmp_path):
    main = folder(
        tmp_path / "a", train=[paragraph(0)], validation=[paragraph(1)], test=[paragraph(2)]
    )
    extra = folder(
        tmp_path / "b",
        train=map(paragraph, range(1, 6)),
        validation=[paragraph(6)],
        test=[paragraph(7)],
    )
    named = folder(
        tmp_path / "c", train=[paragraph(4)], validation=[paragraph(8)], test=[paragraph(3)]
    )
    summary = prepared(main, extra_paths=str(extra), exclude_paths=str(named)).summary
    assert (summary["train"]["kept"], summary["train"]["dropped_for_overlap"]) == (3, 3)
    assert summary["test"]["also_in_training"] == 0


def three_splits(path, count=40):
    held_out = {"validation": [paragraph(-1000)], "test": [paragraph(-2000)]}
    return folder(path, train=map(paragraph, range(count)), **held_out)


@pytest.mark.parametrize("name", ["theirs.jsonl", "train.jsonl", "dev.jsonl"])
@pytest.mark.parametrize("as_folder", [False, True])
def test_a_path_without_splits_is_excluded_whole(name, as_folder, tmp_path):
    theirs = folder(tmp_path / "b", **{name.removesuffix(".jsonl"): map(paragraph, range(30))})
    excluded = theirs if as_folder else theirs / name
    assert len(prepared(three_splits(tmp_path / "a"), exclude_paths=str(excluded)).train) == 10


def test_a_file_that_is_trained_on_loses_only_its_held_out_paragraphs(tmp_path):
    extra = str(folder(tmp_path / "b", all=map(paragraph, range(100, 200))) / "all.jsonl")
    main = three_splits(tmp_path / "a")
    both = prepared(main, extra_paths=extra, exclude_paths=extra)
    assert 120 < len(both.train) == len(prepared(main, extra_paths=extra).train)


def test_a_mixture_keeps_only_its_held_out_text_from_an_extra_corpus(tmp_path):
    rows = [{"sentences": paragraph(seed)} for seed in range(200)]
    write_jsonl(tmp_path / "member.jsonl", rows[:100])
    extra = str(write_jsonl(tmp_path / "extra.jsonl", rows))
    data = preparation(tmp_path, mixture="member.jsonl", extra_paths=extra).data
    section = mixture.sections(data)[extra]
    assert len(Corpus.open(Preparation(section, tiny_spec(), None).prepare()).train) > 160


def test_evaluation_takes_a_corpus_without_splits_whole(tmp_path):
    one = folder(tmp_path / "one", all=map(paragraph, range(100)))
    for path in (one, one / "all.jsonl"):
        corpus = prepared(path, train=False)
        assert (len(corpus.validation), len(corpus.test)) == (0, 100)
    assert len(prepared(three_splits(tmp_path / "three"), train=False).test) == 1


def test_a_cache_file_that_is_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "cache"))
    request = preparation(three_splits(tmp_path / "a"))
    request.prepare()
    whole = {path: path.read_bytes() for path in (tmp_path / "cache").glob("*/*/train.*")}
    assert len(whole) == 6
    for path, content in whole.items():
        os.truncate(path, len(content) // 8 * 4)
    request.prepare()
    assert {path: path.read_bytes() for path in whole} == whole


def test_a_read_only_cache_serves_what_it_has(tmp_path, monkeypatch):
    request = preparation(three_splits(tmp_path / "a"))
    built = request.prepare()

    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(files.filelock, "FileLock", refuse)
    assert request.prepare() == built
    with pytest.raises(ValueError, match="cannot write to the cache.*BOID_JAX_CACHE"):
        preparation(three_splits(tmp_path / "b", 41)).prepare()


def test_any_cut_or_missing_file_makes_a_copy_of_the_tokens_not_whole(tmp_path):
    built = preparation(three_splits(tmp_path / "a")).prepare()
    copy = shutil.copytree(built, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    for path in list(copy.iterdir()):
        assert is_whole(copy)
        content = path.read_bytes()
        for size in (0, len(content) - 1, len(content) - 4):
            path.write_bytes(content[:size])
            assert not is_whole(copy), path
        path.unlink()
        assert not is_whole(copy)
        path.write_bytes(content)


def in_true_order(batch, stop=False):
    for ids, sizes, order in zip(*batch.inputs, batch.targets, strict=True):
        sentences = np.split(ids, np.cumsum(sizes))
        slots = order[: order.tolist().index(0)] - 1 if stop else order[: (sizes > 0).sum()]
        if sizes.any():
            yield [sentences[slot].tolist() for slot in slots]


@pytest.mark.parametrize("noise", [0, 0.5, 1])
def test_an_epoch_holds_each_paragraph_once_with_the_right_target(corpus, noise):
    split = prepared(corpus).train
    batches = Batches(split, TrainSpec(batch_size=4, seed=0), noise=noise, stop=noise > 0)
    expected = sorted([ids.tolist() for ids in split[i]] for i in range(len(split)))
    epochs = [
        [
            batches.at(epoch * batches.steps_per_epoch + i, range(4))
            for i in range(batches.steps_per_epoch)
        ]
        for epoch in (0, 1)
    ]
    found = [[p for batch in epoch for p in in_true_order(batch, noise > 0)] for epoch in epochs]
    assert sorted(found[0]) == sorted(found[1]) == expected
    assert found[0] != found[1]
    intruders = sum((batch.inputs.sizes > 0).sum() for batch in epochs[0]) - split.lengths.sum()
    assert intruders / len(split) == pytest.approx(noise, abs=0.15 * (noise == 0.5))


def test_a_batch_depends_on_seed_and_step_alone(corpus):
    split = prepared(corpus).train
    used = Batches(split, TrainSpec(batch_size=8, seed=1))
    used.at(3, range(8))
    whole, halves = (
        used.at(40, range(8)),
        [Batches(split, TrainSpec(batch_size=8, seed=1)).at(40, range(i, i + 4)) for i in (0, 4)],
    )
    jax.tree.map(
        lambda x, *parts: np.testing.assert_array_equal(x, np.concatenate(parts)), whole, *halves
    )
    assert not np.array_equal(
        whole.inputs.ids,
        Batches(split, TrainSpec(batch_size=8, seed=2)).at(40, range(8)).inputs.ids,
    )


def test_shapes_are_few_and_fit():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 20, 2000)
    tokens = lengths * rng.integers(15, 35, 2000)
    shapes, assigned = choose_shapes(lengths, tokens, 5, 10)
    assert len(shapes) == 5
    assert (shapes[assigned] >= np.stack([lengths, tokens], 1)).all()
    assert shapes[assigned, 1].sum() < 1.4 * tokens.sum()


def test_a_constant_scorer_gets_tau_near_zero(tmp_path):
    split, spec = prepared(write_corpus(tmp_path, sizes=(5, 5, 1500))).test, tiny_spec(max_tokens=8)
    predictor = Predictor(spec, random_params(spec, scale=0), DecodeSpec(2))
    decoded = evaluation.decode_split(predictor, split, seed=0, noise=0)
    assert len(decoded) == 1500
    assert abs(evaluation.scores(decoded)["tau"]) < 0.06


def test_another_reader_gets_another_cache_under_the_same_hash(corpus, monkeypatch):
    first = prepared(corpus).summary
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda x: version(x) + "+" * (x == "sentencex")
    )
    monkeypatch.setattr("boid_jax.data.corpus.reader_version", sources.reader_version.__wrapped__)
    second = prepared(corpus).summary
    assert first["hash"] == second["hash"] and first["cache_key"] != second["cache_key"]
