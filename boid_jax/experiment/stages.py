"""The stages of a run. Each trains in a folder of its own, from the model of the stage before."""

import dataclasses
from typing import NamedTuple

from etils import epath
from flax.traverse_util import unflatten_dict
from ml_collections import FrozenConfigDict

from boid_jax.config.keys import flatten, split_list
from boid_jax.config.presets import Settings
from boid_jax.data.corpus import options_for_others
from boid_jax.data.sources import DOWNLOAD
from boid_jax.experiment import part_settings
from boid_jax.experiment.tuning import stage as tuning

_PRETRAIN = "pretrain"
FIRST_STAGES = (tuning.NAME, _PRETRAIN)
"""The subfolders of the stages that may come before a run's last, in their order."""


class Stage(NamedTuple):
    """One stage of a run.

    Attributes:
        folder: Where the stage keeps its checkpoints and its model.
        config: What the stage trains with.
        recorded: What its config.json holds. For the last stage, that is the whole run's config.
        section: The section of the user's config that sets the stage's batch size.
        steps: How many steps the stage takes, or 0 if its epochs and its data decide that.
        inner_path_keys: The keys of `recorded` that hold the folder of an earlier stage. Their
            values change when the workdir moves, and the run is still the same run.
    """

    folder: epath.Path
    config: FrozenConfigDict
    recorded: FrozenConfigDict
    section: str = "train"
    steps: int = 0
    inner_path_keys: tuple[str, ...] = ()


def freeze(values: Settings) -> FrozenConfigDict:
    """Return the config that has these values, given by dotted key."""
    return FrozenConfigDict(unflatten_dict(values, sep="."))


def stages_of(values: Settings, workdir: epath.Path) -> list[Stage]:
    """Return a run's stages in the order of training. The last one's folder is the workdir."""
    stages: list[Stage] = []
    next_values = dict(values)  # what the next stage starts from

    if steps := tuning.steps(values):
        folder = workdir / tuning.NAME
        tuning_values = part_settings.without_own_settings(values) | tuning.settings(values)
        config = _earlier_stage_config(tuning_values)
        stages.append(Stage(folder, config, recorded=config, section=tuning.NAME, steps=steps))
        next_values["train.init_from"] = str(folder)

    if values["train.pretrain_epochs"]:
        if changes := _pretraining_settings(values):
            folder = workdir / _PRETRAIN
            config = _earlier_stage_config(next_values | changes)
            # After tuning, `train.init_from` is a path inside the workdir, and moves with it.
            follows_tuning = bool(stages)
            inner_path_keys = ("train.init_from",) if follows_tuning else ()
            stages.append(Stage(folder, config, recorded=config, inner_path_keys=inner_path_keys))
            next_values["train.init_from"] = str(folder)
        next_values["data.extra_paths"] = ""  # The extra corpora are for pretraining alone.

    stages.append(Stage(workdir, freeze(next_values), recorded=freeze(values)))
    return stages


def _earlier_stage_config(values: Settings) -> FrozenConfigDict:
    """Return the config of a stage before the last, with pretraining and test scoring off."""
    return freeze(values | {"train.pretrain_epochs": 0, "train.score_test": False})


def _pretraining_settings(values: Settings) -> Settings:
    """Return how the pretraining stage differs from the run, or {} if it would have no text."""
    if values["data.mixture"]:
        return _on_leftovers(values)
    if split_list(values["data.extra_paths"]):
        return _on_extra_corpora(values)
    return {}


def _on_leftovers(values: Settings) -> Settings:
    """Return the settings to pretrain on the paragraphs of a mixture that the last stage omits.

    There are many of those, so the stage is made cheap. It decodes in one direction only, and with
    `data.unread` the backbone computes no features of sentence pairs. It compiles twice as many
    batch shapes, so that its batches have less padding.
    """
    return {
        "data.unread": True,
        "model.dropout": 0.0,
        "model.direction": "forward",
        "model.partner": "none",
        "train.epochs": values["train.pretrain_epochs"],
        "train.shapes": 2 * values["train.shapes"],
        "train.freeze": "",
        "train.weight_decay": 0.01,
        "train.eval_every": 0,
    }


def _on_extra_corpora(values: Settings) -> Settings:
    """Return the settings to pretrain on the corpora of `data.extra_paths`.

    The first of them becomes the stage's main corpus, and gives its validation. The stage drops
    each paragraph that overlaps a held-out split of any corpus, the run's own included.
    """
    first, *others = split_list(values["data.extra_paths"])
    own_download = DOWNLOAD + values["data.name"]  # A standard data set has no path.
    own_corpus = values["data.path"] or own_download
    excluded = [own_corpus, *others, *split_list(values["data.exclude_paths"])]
    options = options_for_others(values["data.language"], values["data.field"])
    data = dataclasses.asdict(options) | {
        "name": "custom",
        "size": "sample",
        "path": first,
        "drop_overlap": True,
        "extra_paths": ",".join(others),
        "exclude_paths": ",".join(excluded),
        # Of the run's own corpus, exclude only the held-out text, even if its files are not split.
        "held_out_only": (own_corpus,),
    }
    return dict(flatten({"data": data})) | {"train.epochs": values["train.pretrain_epochs"]}
