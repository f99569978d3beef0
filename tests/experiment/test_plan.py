"""A config is resolved once, with no device and no folder."""

import json
from pathlib import Path

import pytest

from boid_jax import files
from boid_jax.config import presets
from boid_jax.config.loading import read_request
from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.experiment import plan, start, workdir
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
from tests.experiment.test_plan import resolved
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


def test_a_begun_run_gives_every_value_that_the_user_does_not_set(tmp_path):
    source = "configs/nips.py:attnet_boid,paper"
    settings = "data.min_count=3", "train.learning_rate=0.5", "decode.beam_size=3", "seed=4"
    once = "train.max_steps=7", "train.score_test=False", "train.profile_steps=2"
    record = as_recorded(resolved(source, *settings, *once))
    assert resolved(source, record=record) == resolved(source, *settings)
    assert resolved(source, "decode.beam_size=5", record=record).decode.beam_size == 5
    assert resolved("configs/nips.py:lstm_ptr", record=record).model.sentence_encoder == "lstm"
    assert resolved("configs/acl.py:attnet_boid,paper", record=record).data.name == "acl"

    record = as_recorded(resolved("configs/custom.py", "train.epochs=2", "model.dropout=0.4"))
    config = resolved(str(own_file(tmp_path, {"train.epochs": 3})), record=record)
    assert (config.train.epochs, config.model.dropout) == (3, 0.4)


def test_other_text_is_scored_without_the_runs_way_of_reading():
    source, spec = "configs/custom.py", ModelSpec()
    record = as_recorded(resolved(source, "data.path=a", "data.field=x", "data.max_held_out=9"))
    own = resolved(source, record=record, scored=spec).data
    other = resolved(source, "data.path=b", record=record, scored=spec).data
    assert (own.path, own.field, own.max_held_out) == ("a", "x", 9)
    assert (other.path, other.field, other.max_held_out) == ("b", "", 0)


@pytest.mark.parametrize("has_whole_config", [True, False])
@pytest.mark.parametrize(
    "command",
    [
        ("configs/general.py", "data.path=corpora", "train.shapes=2"),
        ("configs/tuned.py", "data.path=corpora"),
        ("configs/nips.py:best", "data.extra_paths=a,b", "data.exclude_paths=c"),
    ],
)
def test_a_run_that_stopped_in_a_first_stage_resumes_anywhere(command, has_whole_config, tmp_path):
    """Releases up to 0.4 recorded only the stage's own config."""

    def stages(*settings, **options):
        request = read_request(command[0], [f"--config.{setting}" for setting in settings])
        return plan.resolve(request, files.resolve(tmp_path), **options)

    begun = stages(*command[1:], accelerator=True)
    for stage in begun[:-1]:
        (stage.folder / "checkpoints").mkdir(parents=True)
        summary = {"data_summary": {}}
        run = {"run": as_recorded(begun[-1].recorded)} if has_whole_config else {}
        files.write_json(stage.folder / "config.json", as_recorded(stage.recorded) | summary | run)
        record = workdir.begun_record(files.resolve(tmp_path))
        assert stages(record=record, accelerator=True) == begun
        for again in stages(record=record, accelerator=False):
            workdir.check_same_run(again)


@pytest.mark.parametrize(
    ("source", "compared"),
    [
        ("configs/tuned.py", [True, False, True]),  # tune, pretrain and the last stage
        ("configs/general.py", [True, True]),  # pretrain and the last stage
    ],
)
@pytest.mark.parametrize("name", ["mine", "pretrain"])
def test_a_first_model_may_move_only_if_it_is_an_earlier_stage(source, compared, name, tmp_path):
    request = read_request(source, ["--config.data.path=corpora"])
    stages = plan.resolve(request, files.resolve(tmp_path / name))
    for stage, is_compared in zip(stages, compared, strict=True):
        record = as_recorded(stage.recorded) | {"data_summary": {}}
        record["train"]["init_from"] = "elsewhere/tune"
        (stage.folder / "checkpoints").mkdir(parents=True)
        files.write_json(stage.folder / "config.json", record)
        if is_compared:
            with pytest.raises(UserError, match="train.init_from was 'elsewhere/tune'"):
                workdir.check_same_run(stage)
        else:
            workdir.check_same_run(stage)


def test_a_config_file_with_no_presets_says_so():
    with pytest.raises(UserError, match="takes no preset"):
        resolved("configs/accelerator_report.py:attnet")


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


def test_arxiv_in_full_brings_its_own_recipe_which_yields_to_flags_and_a_begun_run():
    source, full = "configs/arxiv.py", "data.size=full"
    sample, whole = resolved(source), resolved(source, full)
    assert (sample.preset, sample.model.partner) == ("attnet_boid", "gold")
    assert whole.model.partner == "predicted"
    assert resolved(source, full, "model.partner=gold").model.partner == "gold"
    assert resolved(f"{source}:lstm_ptr", full).model.partner == "none"
    assert sample.model.dropout > whole.model.dropout == 0
    assert resolved(source, full, "model.dropout=0.1").model.dropout == 0.1
    record = as_recorded(resolved(source, full, "train.optimizer=adamw", "train.epochs=2"))
    assert resolved(source, full, record=record).train.epochs == 2
    assert resolved(f"{source}:attnet").model.partner == "none"
    paper = resolved(f"{source}:attnet_boid,paper", full)
    assert (paper.model.hidden_size, paper.model.embedding_size) == (1024, 100)
    assert (paper.model.partner, paper.train.word_learning_rate) == ("gold", 0)
    assert resolved(f"{source}:berson_boid").train.optimizer == "adamw"
