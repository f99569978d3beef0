"""A run is a list of stages. Each trains in a folder of its own, from the model before it."""

import copy
import dataclasses
from typing import NamedTuple

from etils import epath
from ml_collections import ConfigDict

from boid_jax.config.keys import split_list
from boid_jax.data.download import download
from boid_jax.text.paragraph import ReadOptions
from boid_jax.train import hosts


class Stage(NamedTuple):
    """One stage of a run.

    Attributes:
        folder: Where it keeps its checkpoints and its model.
        config: What it trains with.
        recorded: What its config.json holds. For the last stage, that is the user's own config.
    """

    folder: epath.Path
    config: ConfigDict
    recorded: ConfigDict


def plan(config: ConfigDict, workdir: epath.Path) -> list[Stage]:
    """Return the stages in the order of training. The last one's folder is the workdir itself."""
    stages, rest = [], copy.deepcopy(config)

    def add(name: str, own: ConfigDict) -> None:
        own.train.update(pretrain_epochs=0, score_test=False)
        stages.append(Stage(workdir / name, own, own))
        rest.train.init_from = str(workdir / name)

    if config.tune.steps:
        add("tune", _tuning(rest))
    if config.train.pretrain_epochs and config.data.mixture:
        add("pretrain", _on_leftovers(rest))
    elif config.train.pretrain_epochs and split_list(config.data.extra_paths):
        add("pretrain", _on_extra_corpora(rest))
    if config.train.pretrain_epochs:
        rest.data.extra_paths = ""
    return [*stages, Stage(workdir, rest, config)]


def _tuning(config: ConfigDict) -> ConfigDict:
    """Tune the backbone on pairs of sentences, under a linear head."""
    stage, tune = copy.deepcopy(config), config.tune
    stage.data.max_held_out = tune.max_held_out
    stage.model.update(sentence_encoder="pair_classifier", paragraph_encoder="none")
    stage.model.update(decoder="judged", direction="forward", partner="none", dtype=tune.dtype)
    stage.train.update(batch_size=tune.batch_size, micro_batch_size=0, epochs=1, max_steps=0)
    stage.train.update(pretrained_learning_rate=tune.learning_rate, learning_rate=1e-4)
    stage.train.update(freeze="bert/words,backbone/centre,backbone/spread", weight_decay=0.01)
    stage.train.update(eval_every=tune.eval_every, checkpoint_every=50, patience=0)
    return stage


def _on_leftovers(config: ConfigDict) -> ConfigDict:
    """Train on all that a mixture's shares leave over. Without pair features, that is cheap."""
    stage = copy.deepcopy(config)
    stage.data.unread = True
    stage.model.update(dropout=0.0, direction="forward", partner="none")
    stage.train.update(epochs=config.train.pretrain_epochs, shapes=2 * config.train.shapes)
    stage.train.update(freeze="", weight_decay=0.01, eval_every=0)
    return stage


def _on_extra_corpora(config: ConfigDict) -> ConfigDict:
    """Train on the extra corpora, less all that overlaps any held-out split."""
    stage, data = copy.deepcopy(config), config.data
    first, *others = split_list(data.extra_paths)
    target = data.path or hosts.on_primary(lambda: str(download(data.name)))
    options = dataclasses.asdict(ReadOptions(language=data.language))
    stage.data.update(options, name="custom", size="sample", path=first, drop_overlap=True)
    stage.data.extra_paths = ",".join(others)
    stage.data.exclude_paths = ",".join([target, *others, *split_list(data.exclude_paths)])
    stage.train.epochs = config.train.pretrain_epochs
    return stage
