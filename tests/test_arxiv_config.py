"""The main command, `--config=configs/arxiv.py`, on a small made-up mirror of arXiv."""

import hashlib
import json
import random
import textwrap

import pytest

from boid_jax.config.keys import flatten
from boid_jax.data.corpus import Corpus
from boid_jax.main import main
from tests.data.mirror import pinned_downloads
from tests.support import NOUNS

OPENINGS = ("First", "Then", "Finally")
# The recipes as docs/results.md gives them.
SAMPLE_RECIPE = {
    "preset": "attnet_boid",
    "data.name": "arxiv",
    "data.splitter": 1,
    "model.embedding_size": 64,
    "model.encoder_size": 64,
    "model.hidden_size": 128,
    "model.direction": "both",
    "model.partner": "gold",
    "model.dropout": 0.1,
    "model.word_dropout": 0.1,
    "train.optimizer": "muon",
    "train.learning_rate": 0.006,
    "train.word_learning_rate": 0.03,
    "train.weight_decay": 0.05,
    "train.batch_size": 64,
    "train.epochs": 3,
}
FULL_RECIPE = SAMPLE_RECIPE | {
    "model.partner": "predicted",
    "model.dropout": 0.0,
    "model.word_dropout": 0.0,
    "train.learning_rate": 0.004,
    "train.word_learning_rate": 0.02,
    "train.weight_decay": 0.03,
    "train.epochs": 1,
}


def abstract(seed):
    """Three sentences whose first words tell their places."""
    rng = random.Random(seed)
    return " ".join(f"{opening} {' '.join(rng.sample(NOUNS, 5))}." for opening in OPENINGS)


def daily_file(papers):
    """The mirror has a line of `[id, record]` for each paper, and wraps the abstract's lines."""
    lines = []
    for paper, text in papers.items():
        record = {"title": ["On beasts"], "description": [f"  {textwrap.fill(text, 50)}\n"]}
        lines.append(json.dumps([paper, record]) + "\n")
    return "".join(lines)


def bucket_of(paper):
    return int(hashlib.sha256(paper.encode()).hexdigest(), 16) % 20


def papers_of(month, count):
    ids = [f"{month}.{number:05}" for number in range(count)]
    return {paper: abstract(paper) for paper in ids}


JANUARY, JUNE = papers_of("1601", 500), papers_of("1606", 500)
OLDER, NEWER = papers_of("0905", 1000), papers_of("1612", 1000)
SAMPLE = JANUARY | JUNE
TEST = [paper for paper in SAMPLE if bucket_of(paper) == 0]
VALIDATION = [paper for paper in SAMPLE if bucket_of(paper) == 1]
TRAINING = [paper for paper in SAMPLE if bucket_of(paper) > 1]

# None of these may be trained on. The two ids of the sample hash to its training split.
UNUSABLE = {"1603.00001": SAMPLE[TEST[0]], "1603.00003": "This paper has been withdrawn."}
COPIED = {"1611.00001": SAMPLE[VALIDATION[0]].replace("First", "Initially")}
REWRITTEN = {paper: abstract(f"{paper}v2") for paper in (TEST[1], VALIDATION[1], TRAINING[0])}

SAMPLE_DAYS = {"2016-01-04.json": JANUARY, "2016-03-01.json": UNUSABLE, "2016-06-30.json": JUNE}
OTHER_DAYS = {"2009-05-05.json": OLDER, "2016-12-30.json": NEWER | COPIED | REWRITTEN}


@pytest.fixture
def requested(tmp_path, monkeypatch):
    sample = {name: daily_file(papers) for name, papers in SAMPLE_DAYS.items()}
    rest = {name: daily_file(papers) for name, papers in OTHER_DAYS.items()}
    with pinned_downloads(tmp_path, monkeypatch, arxiv=sample, arxiv_rest=rest) as names:
        yield names


def texts_of(split, tokenizer):
    """Each paragraph's text, from its tokens, without spaces."""
    paragraphs = (split[index] for index in range(len(split)))
    return ["".join(tokenizer.vocabulary[t] for s in each for t in s) for each in paragraphs]


@pytest.mark.parametrize(
    ("flags", "recipe", "days", "training", "copies"),
    [
        ([], SAMPLE_RECIPE, [*SAMPLE_DAYS], TRAINING, 1),
        (
            ["--config.data.size=full"],
            FULL_RECIPE,
            [*SAMPLE_DAYS, *OTHER_DAYS],
            [*TRAINING, *NEWER, *OLDER],
            2,
        ),
    ],
    ids=["sample", "full"],
)
def test_it_splits_and_learns(flags, recipe, days, training, copies, requested, tmp_path):
    workdir = tmp_path / "run"
    main(["--config=configs/arxiv.py", f"--workdir={workdir}", *flags])
    assert requested == days

    record = json.loads((workdir / "config.json").read_text())
    recorded = dict(flatten(record))
    assert {key: recorded[key] for key in recipe} == recipe

    [folder] = (workdir / "tokens").iterdir()
    corpus = Corpus.open(folder)
    abstracts = SAMPLE | OLDER | NEWER
    expected = [(corpus.train, training), (corpus.validation, VALIDATION), (corpus.test, TEST)]
    for split, papers in expected:
        assert split.ids == papers
        assert set(split.lengths) == {len(OPENINGS)}
        texts = [abstracts[paper].lower().replace(" ", "") for paper in papers]
        assert texts_of(split, corpus.tokenizer) == texts
    counts = record["data_summary"]
    assert counts["train"]["dropped_for_overlap"] == copies
    assert counts["train"]["dropped_for_one_sentence"] == 1
    assert counts["validation"]["also_in_training"] == counts["test"]["also_in_training"] == 0

    lines = (workdir / "predictions.jsonl").read_text().splitlines()
    orders = {row["id"]: row["order"] for row in map(json.loads, lines)}
    assert list(orders) == TEST
    right = sum(order == [0, 1, 2] for order in orders.values())
    assert right >= 0.9 * len(TEST)  # Chance gets a sixth.
