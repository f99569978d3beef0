"""The stages of a run. Each trains in a folder of its own, from the model before it."""

import dataclasses
from typing import NamedTuple

from etils import epath
from flax.traverse_util import unflatten_dict
from ml_collections import FrozenConfigDict

from boid_jax.config.keys import flatten, split_list
from boid_jax.config.presets import Settings
from boid_jax.data.corpus import options_for_others
from boid_jax.data.sources import DOWNLOAD


class Stage(NamedTuple):
    """One stage of a run.

    Attributes:
        folder: Where it keeps its checkpoints and its model.
        config: What it trains with.
        recorded: What its config.json holds. For the last stage, that is the whole run's config.
    """

    folder: epath.Path
    config: FrozenConfigDict
    recorded: FrozenConfigDict


def freeze(values: Settings) -> FrozenConfigDict:
    """Return the config that has these values, given by dotted key."""
    return FrozenConfigDict(unflatten_dict(values, sep="."))


def without_part_settings(values: Settings) -> Settings:
    """Leave out the settings that belong to the model's present parts."""
    return {key: value for key, value in values.items() if "_settings." not in key}


def stages_of(values: Settings, workdir: epath.Path) -> list[Stage]:
    """Return the stages in the order of training. The last one's folder is the workdir itself."""
    stages, rest = [], dict(values)

    def add(name: str, own: Settings) -> None:
        config = freeze(own | {"train.pretrain_epochs": 0, "train.score_test": False})
        stages.append(Stage(workdir / name, config, config))
        rest["train.init_from"] = str(workdir / name)

    if values["tune.steps"]:
        add("tune", _tuning(rest))
    if values["train.pretrain_epochs"]:
        if values["data.mixture"]:
            add("pretrain", _on_leftovers(rest))
        elif split_list(values["data.extra_paths"]):
            add("pretrain", _on_extra_corpora(rest))
        rest["data.extra_paths"] = ""
    return [*stages, Stage(workdir, freeze(rest), freeze(values))]


def _tuning(values: Settings) -> Settings:
    """Tune the backbone on pairs of sentences, under a linear head."""
    return without_part_settings(values) | {
        "data.max_held_out": values["tune.max_held_out"],
        "model.sentence_encoder": "pair_classifier",
        "model.paragraph_encoder": "none",
        "model.decoder": "judged",
        "model.direction": "forward",
        "model.partner": "none",
        "model.dtype": values["tune.dtype"],
        "train.batch_size": values["tune.batch_size"],
        "train.micro_batch_size": 0,
        "train.epochs": 1,
        "train.max_steps": 0,
        "train.pretrained_learning_rate": values["tune.learning_rate"],
        "train.learning_rate": 1e-4,
        "train.freeze": "bert/words,backbone/centre,backbone/spread",
        "train.weight_decay": 0.01,
        "train.eval_every": values["tune.eval_every"],
        "train.checkpoint_every": values["tune.checkpoint_every"],
        "train.patience": 0,
    }


def _on_leftovers(values: Settings) -> Settings:
    """Train on all that a mixture's shares leave over. Without pair features, that is cheap."""
    return values | {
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
    """Train on the extra corpora, less all that overlaps any held-out split."""
    first, *others = split_list(values["data.extra_paths"])
    target = values["data.path"] or DOWNLOAD + values["data.name"]
    options = options_for_others(values["data.language"], values["data.field"])
    data = dataclasses.asdict(options) | {
        "name": "custom",
        "size": "sample",
        "path": first,
        "drop_overlap": True,
        "extra_paths": ",".join(others),
        "exclude_paths": ",".join([target, *others, *split_list(values["data.exclude_paths"])]),
        "held_out_only": (target,),
    }
    epochs = values["train.pretrain_epochs"]
    return values | dict(flatten({"data": data})) | {"train.epochs": epochs}
