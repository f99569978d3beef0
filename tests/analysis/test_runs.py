"""Which runs are seeds of one system, and what a system is called."""

import json
import shutil

import pytest

from boid_jax.analysis.runs import load_run
from boid_jax.analysis.systems import group
from scripts.published import FOLDER


@pytest.fixture
def seed(tmp_path):
    """Copies a published run, as if it had found its data at `path`, and with this summary."""

    def copy(number, path, kept=None, **summary):
        folder = shutil.copytree(FOLDER / f"nips_attnet_boid_seed{number}", tmp_path / str(number))
        record = json.loads((folder / "config.json").read_text())
        record["data"]["path"] = path
        record["data_summary"] |= summary
        if kept:
            record["data_summary"]["train"]["kept"] = kept
        (folder / "config.json").write_text(json.dumps(record))
        return folder

    return copy


def seeds_by_name(*folders):
    systems = group([load_run(str(folder)) for folder in folders])
    return {system.name: len(system.runs) for system in systems}


def test_a_corpus_that_has_moved_is_the_same_text(seed):
    assert seeds_by_name(seed(0, "here"), seed(1, "there")) == {"attnet_boid": 2}


@pytest.mark.parametrize("within", ["", "eval-1"])
def test_another_corpus_makes_another_system_which_its_path_names(seed, within):
    runs = [seed(0, "small", hash="a"), seed(1, "large"), seed(2, "large")]
    found = seeds_by_name(*(run / within for run in runs))
    assert found == {"attnet_boid text=small": 1, "attnet_boid text=large": 2}


@pytest.mark.parametrize("change", [{"source_hashes": ["edited"]}, {"hash": "a"}, {"kept": 7}])
def test_other_text_at_one_path_makes_another_system(seed, change):
    found = seeds_by_name(seed(0, "data"), seed(1, "data", **change))
    assert list(found.values()) == [1, 1]


def names_of(*folders):
    return list(seeds_by_name(*(FOLDER / folder for folder in folders)))


def changed(folder, section, **values):
    record = json.loads((folder / "config.json").read_text())
    (record[section] if section else record).update(values)
    (folder / "config.json").write_text(json.dumps(record))
    return folder


def test_a_new_decoder_is_not_named_like_its_preset_even_alone(seed):
    base = seed(0, "data")
    new = changed(changed(seed(1, "data"), "model", decoder="elman"), "", code="1234567890abcdef")
    assert list(seeds_by_name(new)) == ["attnet_boid decoder=elman"]
    assert list(seeds_by_name(new, base)) == ["attnet_boid decoder=elman", "attnet_boid"]

    edited = changed(
        changed(seed(2, "data"), "model", decoder="elman"), "", code="fedcba0987654321"
    )
    assert list(seeds_by_name(new, edited)) == [
        "attnet_boid decoder=elman code=12345678",
        "attnet_boid decoder=elman code=fedcba09",
    ]


def test_a_name_has_only_the_settings_that_tell_it_apart():
    # These two recipes differ in a dozen settings.
    assert names_of("arxiv_default+gpu_seed0", "arxiv_default_seed0", "arxiv_attnet_seed0") == [
        "attnet_boid hidden_size=256",
        "attnet_boid hidden_size=128",
        "attnet",
    ]
    assert names_of("nips_attnet_seed0", "nips_attnet_seed0/eval-1") == [
        "attnet",
        "attnet rerank=expected_tau",
    ]


def test_long_values_give_short_names_that_still_differ(seed):
    runs = [
        changed(seed(number, "data"), "train", freeze=f"{'x' * 200}{number}{'x' * 200}")
        for number in range(3)
    ]
    names = seeds_by_name(*runs)
    assert len(names) == 3
    assert max(map(len, names)) < 50


def test_every_published_recipe_gets_a_short_name_of_its_own():
    folders = sorted(FOLDER.glob("*_seed*"))
    systems = group([load_run(str(folder)) for folder in folders])
    recipes = {folder.name.rpartition("_seed")[0] for folder in folders}
    assert len({(system.test_set, system.name) for system in systems}) == len(recipes)
    assert max(len(system.name) for system in systems) <= 64


@pytest.mark.parametrize("path", ["data/nips402.jsonl", "download:nips402"])
def test_other_text_scored_with_a_corpus_config_is_named_by_its_path(tmp_path, path):
    workdir = shutil.copytree(FOLDER / "nips_default_seed0", tmp_path / "run")
    folders = [workdir, changed(workdir / "eval-1", "data", path=path)]
    systems = group([load_run(str(folder)) for folder in folders])
    assert [(system.test_set, system.name) for system in systems] == [
        ("nips", "attnet_boid"),
        ("nips402", "attnet_boid"),
    ]
