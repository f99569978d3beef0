"""Which file is which split."""

import json
import logging

import pyarrow.ipc
import pytest

from boid_jax.data.sources import find_source
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions

TRAIN, VALIDATION, TEST = "train", "validation", "test"
THREE = {"train.txt": TRAIN, "dev.txt": VALIDATION, "test.txt": TEST}


def write(root, names, text=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        word = "".join(chr(ord("a") + byte % 26) for byte in name.encode())
        own = f"The tide at {word} went out. Some crabs came up."
        forms = {"jsonl": json.dumps({"text": own}), "csv": f"text\n{own}"}
        (root / name).write_text(text or forms.get(name.rpartition(".")[2], own))


def source(root):
    return find_source("custom", str(root), ReadOptions())


def layout(root):
    return {part.relative_path: part.split for part in source(root).parts}


@pytest.mark.parametrize(
    "expected",
    [
        {"data/train-00000-of-00002.csv": TRAIN, "data/test-00000-of-00001.csv": TEST},
        {"trainset.csv": TRAIN, "devset.csv": VALIDATION, "TESTSET.csv": TEST},
        {"TrainData/a.txt": TRAIN, "myValData/a.txt": VALIDATION, "TestData/a.txt": TEST},
        {"roctrain.txt": TRAIN, "roctest.txt": TEST},
        {"train1.txt": TRAIN, "train2.txt": TRAIN, "eval.txt": TEST},
        {"train.txt": TRAIN, "eval.txt": VALIDATION, "test.txt": TEST},
        {"licensed_train.jsonl": TRAIN, "license_dev.txt": VALIDATION, "readme_test.csv": TEST},
        {"en/train/0.csv": TRAIN, "en/test/0.csv": TEST, "de/test/0.csv": TEST},
        {"training_data/train.csv": TRAIN, "training_data/test.csv": TEST},
        {"train_test_split/a_train.csv": TRAIN, "train_test_split/a_test.csv": TEST},
        {"dev_blog_train.csv": TRAIN, "dev_blog_dev.csv": VALIDATION, "dev_blog_test.csv": TEST},
        {"train/the-driving-test.txt": TRAIN, "train/mill.txt": TRAIN, "test/train.txt": TEST},
        {"corpus.txt": None, "corpus_test.txt": TEST},
        {"corpus.txt": None, "test_a.txt": TEST},
        dict.fromkeys(["the-night-train.txt", "a-test-of-time.txt", "mill.txt"]),
        dict.fromkeys(["Night Train.txt", "mill.txt", "license-to-fish.txt"]),
        dict.fromkeys(["contest.txt", "latest.txt", "constraints.txt", "metadata.jsonl"]),
    ],
)
def test_names_give_splits_and_titles_do_not(expected, tmp_path):
    write(tmp_path, expected)
    assert layout(tmp_path) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl", "extra.jsonl"],
        ["train.txt", "gold.txt"],
        ["roc_train.txt", "roc_gold.txt"],
        ["data/train-00000-of-00001.csv", "data/unsupervised-00000-of-00001.csv"],
    ],
)
def test_a_data_file_in_no_split_is_refused_by_name(names, tmp_path):
    write(tmp_path, names)
    with pytest.raises(UserError, match=f"{names[-1]}: its name gives no split"):
        source(tmp_path)


def test_what_comes_with_a_corpus_changes_nothing_and_the_log_names_all(tmp_path, caplog):
    write(tmp_path, THREE)
    digest = source(tmp_path).digest
    write(tmp_path, ["README.md", "README_zh.md", "LICENSE-MIT", "train.py", "CITATION.cff"])
    write(tmp_path, ["metadata.json", "test_stats.json"], '{"about": "It is a set of tales."}')
    write(tmp_path, ["vocab.txt", ".git/config", "__MACOSX/test.txt"], "tide\ncrab\n")
    assert source(tmp_path).digest == digest
    with caplog.at_level(logging.INFO, "boid_jax"):
        source(tmp_path).report()
    assert "validation from dev.txt" in caplog.text and "vocab.txt (no sentences)" in caplog.text


def test_a_second_format_is_read_only_if_it_holds_other_text(tmp_path):
    first, second = "It rained all day. We stayed in.", "The sun came out. We left."
    write(tmp_path, ["train.txt"])
    write(tmp_path, ["csv/test.csv"], f"text\n{first}\n{second}")
    write(
        tmp_path, ["json/test.jsonl"], "\n".join(json.dumps({"text": x}) for x in (first, second))
    )
    write(tmp_path, ["test.txt"], f"{first}\n\nSnow fell. Nobody came.")
    assert list(layout(tmp_path)) == ["csv/test.csv", "test.txt", "train.txt"]


def test_namesakes_in_one_split_have_different_ids(tmp_path):
    write(tmp_path, ["de/test.txt", "en/test.txt"])
    assert len({example.id for _, example in source(tmp_path).examples()}) == 2


def card(root, data_files):
    text = f"---\nconfigs:\n- config_name: default\n  data_files: {data_files}\n---\n# Tales\n"
    (root / "README.md").write_text(text)


def test_a_card_names_the_splits(tmp_path):
    write(tmp_path, ["old/a.csv", "old/deep/b.csv", "new.csv"])
    card(tmp_path, '[{split: train, path: "old/**.csv"}, {split: test, path: [./new.csv]}]')
    assert layout(tmp_path) == {"new.csv": TEST, "old/a.csv": TRAIN, "old/deep/b.csv": TRAIN}


@pytest.mark.parametrize(
    "data_files", ['"*.txt"', "{train: train.txt, validation: dev.*, test: test.txt}"]
)
def test_a_card_that_agrees_with_the_names_keeps_the_digest(data_files, tmp_path):
    write(tmp_path, THREE)
    digest = source(tmp_path).digest
    card(tmp_path, data_files)
    assert source(tmp_path).digest == digest


@pytest.mark.parametrize(
    ("data_files", "cause"),
    [
        ("{train: a.csv}", "b.csv: the default configuration in README.md puts this file in no"),
        ("{train: a.csv, extra: b.csv}", "b.csv is in the split 'extra'"),
        ('{train: "*.csv", test: b.csv}', "b.csv is in both train and test"),
        ("a: b: c", "README.md, line 4: its `configs` are not valid"),
        ("[{path: a.csv}]", "README.md: its `configs` are not valid"),
    ],
)
def test_a_card_that_leaves_doubt_is_refused(data_files, cause, tmp_path):
    write(tmp_path, ["a.csv", "b.csv"])
    card(tmp_path, data_files)
    with pytest.raises(UserError, match=cause):
        source(tmp_path)


@pytest.mark.parametrize("new_writer", [pyarrow.ipc.new_stream, pyarrow.ipc.new_file])
def test_a_folder_that_datasets_saved(new_writer, tmp_path):
    write(tmp_path, ["dataset_dict.json"], '{"splits": ["train", "test"]}')
    for split in (TRAIN, TEST):
        name = "data-00000-of-00001.arrow"
        write(tmp_path / split, ["dataset_info.json"], '{"description": "It has some tales."}')
        write(tmp_path / split, ["state.json"], json.dumps({"_data_files": [{"filename": name}]}))
        table = pyarrow.table({"id": [split], "sentences": [["It rained.", f"We {split}."]]})
        with new_writer(str(tmp_path / split / name), table.schema) as writer:
            writer.write_table(table)
    assert list(source(tmp_path).read(TEST)) == [(TEST, ["It rained.", "We test."])]
    assert layout(tmp_path / TRAIN) == {name: None}


def test_a_document_that_no_list_names_is_named_as_passed_over(tmp_path):
    for name, text in {
        "split/train": "a",
        "txt_tokenized/a.txt": "A.",
        "txt_tokenized/b.txt": "B.",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    source = find_source("custom", str(tmp_path), ReadOptions())
    assert source.passed_over == ["txt_tokenized/b.txt (in no list)"]
