import pytest

from boid_jax.config import make_config
from boid_jax.config.keys import split_preset, split_presets
from boid_jax.config.loading import load_config, read_request
from boid_jax.errors import UserError


@pytest.mark.parametrize(
    "words",
    [
        ["--config.train.score_test=false"],
        ["--config.train.score_test", "false"],
        ["--noconfig.train.score_test"],
    ],
)
def test_each_spelling_of_a_flag_works_outside_a_checkout(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("configs/custom.py:attnet", [*words, "--config.train.epochs", "3"])
    assert (config.preset, config.train.score_test, config.train.epochs) == ("attnet", False, 3)


def test_a_misspelt_key_is_named_in_full():
    with pytest.raises(UserError, match="'train.epoch'; did you mean 'train.epochs'"):
        load_config("configs/custom.py", ["--config.train.epoch=3"])


def test_a_preset_that_replaces_a_config_files_value_says_so(caplog):
    config = make_config("custom", "berson", {"train.epochs": 9, "train.patience": 1})
    assert (config.train.epochs, config.train.patience) == (2, 1)
    (message,) = caplog.messages
    assert "berson sets train.epochs to 2, in place of the config file's 9" in message


@pytest.mark.parametrize("suffix", [",paper", "+paper", "_paper"])
def test_each_spelling_of_the_papers_sizes_gives_one_config(suffix):
    config = load_config(f"configs/arxiv.py:attnet_boid{suffix}", ["--config.data.size=full"])
    assert config.preset == "attnet_boid_paper"
    assert (config.model.hidden_size, config.train.optimizer) == (1024, "adadelta")
    assert config == load_config("configs/arxiv.py:attnet_boid,paper", ["--config.data.size=full"])
    with pytest.raises(UserError, match="may follow a preset, and only cbow_ptr"):
        make_config("nips", f"general{suffix}")


@pytest.mark.parametrize("suffix", [",paper", "+paper", "_paper"])
def test_each_spelling_of_the_papers_sizes_works_in_a_list_of_presets(suffix):
    entries = split_presets(f"attnet,berson{suffix}+train.epochs=2,tgcm{suffix}")
    assert [split_preset(entry) for entry in entries] == [
        ("attnet", []),
        ("berson_paper", ["train.epochs=2"]),
        ("tgcm_paper", []),
    ]


def test_a_negated_flag_takes_no_value():
    with pytest.raises(UserError, match="takes no value"):
        read_request("configs/nips.py", ["--noconfig.train.score_test=True"])
