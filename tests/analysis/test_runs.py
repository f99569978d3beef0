"""Which runs are seeds of one system."""

import json
import shutil

import pytest

from boid_jax.analysis.runs import group, load_run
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
