"""The papers' NIPS test set, which is rebuilt from B-TSort's table of sentence pairs."""

import itertools
import json
import random
import shutil

import pytest

from boid_jax import cli
from boid_jax.config import make_config
from boid_jax.data.corpus import Corpus, Preparation
from boid_jax.data.sources import find_source
from boid_jax.errors import UserError
from boid_jax.main import main
from boid_jax.text.paragraph import ReadOptions
from tests.data.mirror import pinned_downloads
from tests.support import story, tiny_spec

PATH = "download:nips402"


def pair_table(paragraphs):
    """A line for each two sentences of a paragraph, either way round, with a made-up prediction."""
    rng = random.Random(0)
    lines = []
    for number, sentences in enumerate(paragraphs, 1):
        pairs = list(itertools.combinations(range(len(sentences)), 2))
        for pair in pairs:
            i, j = rng.sample(pair, 2)
            name = f"{number}-{len(sentences)}-{len(pairs)}"
            cells = [name, sentences[i], sentences[j], int(i < j), i, j, 1.5, -0.5, 0]
            lines.append("\t".join(map(str, cells)) + "\r\n")
    return "".join(lines)


@pytest.fixture
def paragraphs(corpus, tmp_path, monkeypatch):
    """Serve a table of ten new stories, and then two that `corpus` trains on."""
    rng = random.Random(402)
    trained_on = [json.loads(line) for line in (corpus / "train.jsonl").read_text().splitlines()]
    found = [story(rng) for _ in range(10)] + [row["sentences"] for row in trained_on[:2]]
    with pinned_downloads(tmp_path, monkeypatch, nips402={"test_results.tsv": pair_table(found)}):
        yield found


def test_a_run_is_scored_on_the_download_and_its_overlap_is_counted(paragraphs, trained, tmp_path):
    workdir = shutil.copytree(trained, tmp_path / "run")
    flags = [f"--workdir={workdir}", "--mode=eval", f"--config.data.path={PATH}"]
    main(["--config=configs/custom.py:attnet_boid", *flags])
    lines = (workdir / "eval-1/predictions.jsonl").read_text().splitlines()
    scored = [(row["id"], len(row["order"])) for row in map(json.loads, lines)]
    assert scored == [(str(number), len(each)) for number, each in enumerate(paragraphs, 1)]
    summary = json.loads((workdir / "eval-1/config.json").read_text())["data_summary"]
    assert summary["test"]["also_in_training"] == 2


def test_boid_shuffle_takes_the_download(paragraphs, tmp_path, capsys):
    cli.main(["shuffle", "configs/nips.py", f"--config.data.path={PATH}", f"--key={tmp_path}/key"])
    questions = [json.loads(line)["sentences"] for line in capsys.readouterr().out.splitlines()]
    assert sorted(map(sorted, questions)) == sorted(map(sorted, paragraphs))


def test_the_download_is_never_trained_on(paragraphs, corpus):
    def training_ids(**data):
        config = make_config("custom", "", {f"data.{key}": value for key, value in data.items()})
        return Corpus.open(Preparation(config.data, tiny_spec(), None).prepare()).train.ids

    with pytest.raises(UserError, match="only a test split.*--mode=eval"):
        training_ids(path=PATH)
    own = training_ids(path=str(corpus))
    assert training_ids(path=str(corpus), extra_paths=PATH) == own
    excluded = set(own) - set(training_ids(path=str(corpus), exclude_paths=PATH))
    assert excluded == {"train0", "train1"}


@pytest.mark.parametrize("splitter", [1, 2])
@pytest.mark.parametrize("name", ["", "test_results.tsv"])
def test_a_local_copy_gives_the_sentences_as_they_are(name, splitter, tmp_path):
    long = [f"the `` tide '' rose {n} times . it fell ." for n in range(12)]
    paragraphs = [long, ["yes .", ".", "yes ."]]
    (tmp_path / "test_results.tsv").write_text(pair_table(paragraphs))
    source = find_source("nips", str(tmp_path / name), ReadOptions(), splitter)
    assert list(source.examples()) == [("test", ("1", long)), ("test", ("2", paragraphs[1]))]


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ("2-2-1\tcut short", "line 2: expected a pair"),
        ("2-3-3\ta .\tb .\t1\t0\t1", "line 2: .* paragraph 2 do not give its 3 sentences"),
    ],
)
def test_a_damaged_copy_is_refused(last_line, cause, tmp_path):
    (tmp_path / "test_results.tsv").write_text(pair_table([["a .", "b ."]]) + last_line)
    with pytest.raises(UserError, match=cause):
        list(find_source("nips", str(tmp_path), ReadOptions()).examples())


def test_another_table_of_that_name_is_read_as_a_table(tmp_path):
    path = tmp_path / "test_results.tsv"
    path.write_text("id\ttext\nx\tThe tide went out. Crabs appeared.\n")
    [(_, example)] = find_source("custom", str(path), ReadOptions()).examples()
    assert example == ("x", ["The tide went out.", "Crabs appeared."])
