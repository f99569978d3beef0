"""A config is resolved once, with no device and no folder."""

import json
from pathlib import Path

import pytest

from boid_jax import files
from boid_jax.config import presets
from boid_jax.config.loading import read_request
from boid_jax.errors import UserError
from boid_jax.train import plan, start
from tests.support import python

PAPER = "configs/nips.py:berson_boid,paper"


def resolved(source, *settings, **options):
    request = read_request(source, [f"--config.{setting}" for setting in settings])
    return plan.resolve(request, files.resolve("absent"), **options)[-1].recorded


def as_recorded(config):
    return json.loads(json.dumps(config.to_dict()))


def own_file(tmp_path, overrides, statement="pass"):
    (tmp_path / "mine.py").write_text(
        "from boid_jax.config import make_config\n"
        "def get_config(preset=''):\n"
        f"    config = make_config('custom', preset, {overrides})\n"
        f"    {statement}\n"
        "    return config\n"
    )
    return tmp_path / "mine.py"


def test_the_result_is_frozen():
    with pytest.raises(AttributeError):
        resolved(PAPER).train.epochs = 1


def test_it_starts_no_device_and_downloads_nothing():
    code = """
import sys
from tests.train.test_plan import resolved
sys.modules["boid_jax.data.sources"].download = None
resolved("configs/nips.py:best", "data.extra_paths=more", "train.init_from=bundled", devices=16)
assert not sys.modules["jax._src.xla_bridge"].backends_are_initialized()
"""
    run = python("-c", code)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", ["nips", "arxiv", "demo", "general"])
def test_our_config_files_raise_no_warning(name, caplog):
    for preset in [*presets.PRESETS, *(f"{name},paper" for name in presets.PAPER)]:
        resolved(f"configs/{name}.py:{preset}")
    assert not caplog.messages


def test_accelerator_defaults_yield_to_flags_config_files_and_a_begun_run(tmp_path):
    def found(*arguments, **options):
        config = resolved(*arguments, **options)
        return config.train.shapes, config.train.micro_batch_size, config.model.dtype

    assert found(PAPER) == (6, 1, "float32")
    assert found(PAPER, accelerator=True) == (3, 0, "bfloat16")
    assert found(PAPER, "model.dtype=float32", "train.shapes=6", accelerator=True) == (
        6,
        0,
        "float32",
    )
    assert found("configs/nips.py:general", accelerator=True) == (3, 0, "int8")
    mine = own_file(tmp_path, {"train.micro_batch_size": 2}, "config.model.dtype = 'float32'")
    assert found(f"{mine}:berson", accelerator=True) == (3, 2, "float32")
    for began in (False, True):
        record = as_recorded(resolved(PAPER, accelerator=began))
        assert found(PAPER, accelerator=not began, record=record) == found(PAPER, accelerator=began)


def test_a_begun_run_keeps_the_defaults_of_its_version():
    source = "configs/nips.py:attnet_boid,paper"
    assert (resolved(source).data.min_count, resolved(source).data.drop_overlap) == (1, True)
    record = as_recorded(resolved(source, "data.min_count=3", "data.drop_overlap=False"))
    data = resolved(source, record=record).data
    assert (data.min_count, data.drop_overlap) == (3, False)
    mixture = as_recorded(resolved("configs/general.py"))
    assert mixture["data"].pop("drop_mixture_overlap")
    assert not resolved("configs/general.py", record=mixture).data.drop_mixture_overlap
    assert resolved(source, "data.drop_overlap=True", record=record).data.drop_overlap


@pytest.mark.parametrize(
    ("preset", "setting"),
    [
        ("general", "model.word_dropout=0.1"),
        ("general", "data.min_count=1"),
        ("best", "model.train_pairs=2"),
        ("attnet", "model.reading_dropout=0.2"),
        ("lstm_ptr", "model.layers=3"),
    ],
)
def test_a_setting_that_no_part_reads_is_refused(preset, setting, tmp_path, caplog):
    source, (key, value) = f"configs/custom.py:{preset}", setting.split("=")
    with pytest.raises(UserError, match=f"{key} has no effect"):
        resolved(source, setting)
    resolved(source, f"{key}={resolved(source)[key]}")
    begun = resolved(f"{own_file(tmp_path, {}, f'config.{key} = {value}')}:{preset}")
    assert f"{key} has no effect" in caplog.text
    resolved(source, setting, record=as_recorded(begun))


def test_from_the_bundled_model_a_flag_takes_effect_or_is_refused():
    source = "configs/custom.py", "train.init_from=bundled"
    model = resolved(*source, "model.dropout=0.2").model
    assert (model.sentence_encoder, model.dropout) == ("frozen_pairs", 0.2)
    for setting, message in [
        ("model.decoder=nonsense", "unknown model.decoder"),
        ("model.pretrained=other", "the saved model has 'albert"),
        ("model.word_dropout=0.3", "no effect"),
        ("model.sentence_encoder=cbow", "has the frozen_pairs encoder"),
    ]:
        with pytest.raises(UserError, match=message):
            start.find_initialisation(resolved(*source, setting))


def test_the_config_files_all_resolve():
    for path in Path("configs").glob("*.py"):
        assert resolved(str(path), devices=8).preset
