"""The modes of `python -m boid_jax.main` that use data: prepare, train and eval."""

import contextlib
import copy
import dataclasses
import itertools
import logging
from pathlib import Path
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.defaults import decode_spec, model_spec, split_list
from boid_jax.data import corpus as corpora
from boid_jax.data.corpus import Corpus
from boid_jax.data.download import download
from boid_jax.errors import UserError
from boid_jax.experiment import start
from boid_jax.experiment import workdir as folders
from boid_jax.inference.predictor import Predictor
from boid_jax.inference.saved import SavedModel, load_model, save_model
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.training import evaluation, hosts
from boid_jax.training.loop import Trainer

log = logging.getLogger(__name__)


def prepare(config: ConfigDict, workdir: epath.Path) -> Corpus:
    if _has_pretraining(config):
        config = _pretraining(config)
    origin = hosts.on_primary(lambda: start.find_origin(config))
    return _open_corpus(config, workdir, origin.spec.max_tokens, origin.tokenizer)


def train(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Train or resume, export the best model, and score it. Returns what metrics.json holds."""
    _check_batch(config.train)
    decode_spec(config).check(model_spec(config))
    with contextlib.ExitStack() as stack:
        hosts.on_primary(lambda: stack.enter_context(folders.locked(workdir)))
        hosts.on_primary(lambda: folders.check_same_run(workdir, config))
        stage = config
        if _has_pretraining(config):
            log.info("pretraining on data.extra_paths")
            train(_pretraining(config), workdir / "pretrain")
            stage = copy.deepcopy(config)
            stage.data.extra_paths, stage.train.init_from = "", str(workdir / "pretrain")
        origin = hosts.on_primary(lambda: start.find_origin(stage))
        corpus = _open_corpus(stage, workdir, origin.spec.max_tokens, origin.tokenizer)
        hosts.on_primary(lambda: folders.check_same_run(workdir, config, corpus.summary["hash"]))
        spec = dataclasses.replace(origin.spec, vocab_size=len(corpus.tokenizer.vocabulary))
        trainer = Trainer(
            stage,
            spec,
            corpus,
            workdir,
            lambda: start.first_weights(stage, spec, corpus, origin.saved),
        )
        hosts.on_primary(lambda: folders.record_config(workdir, config, corpus.summary))

        predictor = Predictor(spec, trainer.run(), decode_spec(config))
        validation = trainer.validation or _decode(config, predictor, corpus, "validation")
        model = SavedModel(
            spec,
            predictor.params,
            corpus.tokenizer,
            predictor.decode,
            evaluation.calibrate(validation),
        )
        hosts.on_primary(lambda: save_model(workdir / "model", model))
        return _report(config, workdir, model, corpus, {"validation": validation})


def evaluate(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Score the workdir's model, or `train.init_from`, into a new subfolder `eval-N`."""
    own = (workdir / "model").exists() or not config.train.init_from
    model = load_model(workdir if own else config.train.init_from)
    model = dataclasses.replace(model, decode=decode_spec(config))
    model.decode.check(model.spec)
    corpus = _open_corpus(config, workdir, model.spec.max_tokens, model.tokenizer, train=False)

    def new_folder() -> str:
        folder = next(
            path for n in itertools.count(1) if not (path := workdir / f"eval-{n}").exists()
        )
        recorded = copy.deepcopy(config)
        recorded.model.update({key: getattr(model.spec, key) for key in config.model})
        folders.record_config(folder, recorded, corpus.summary)
        log.info("writing to %s", folder)
        return folder.name

    results = {}
    if len(corpus.validation) or not config.train.score_test:
        predictor = Predictor(model.spec, model.params, model.decode)
        results["validation"] = _decode(config, predictor, corpus, "validation")
    return _report(config, workdir / hosts.on_primary(new_folder), model, corpus, results)


def _decode(
    config: ConfigDict, predictor: Predictor, corpus: Corpus, split: str
) -> list[evaluation.Decoded]:
    return evaluation.decode_split(
        predictor, getattr(corpus, split), config.seed, config.data.noise, gates=split == "test"
    )


def _report(
    config: ConfigDict,
    folder: epath.Path,
    model: SavedModel,
    corpus: Corpus,
    results: dict[str, list[evaluation.Decoded]],
) -> dict[str, Any]:
    if config.train.score_test:
        results["test"] = _decode(
            config, Predictor(model.spec, model.params, model.decode), corpus, "test"
        )
    return hosts.on_primary(
        lambda: evaluation.write_results(
            folder, results, corpus.test.ids, model.calibration, model.decode.beam_size
        )
    )


def _check_batch(train: ConfigDict) -> None:
    share, rest = divmod(train.batch_size, jax.device_count())
    if rest:
        raise UserError(
            f"train.batch_size is {train.batch_size}, which {jax.device_count()} "
            "devices do not divide"
        )
    if 0 < train.micro_batch_size < share and share % train.micro_batch_size:
        raise UserError(
            f"train.micro_batch_size must divide each device's share of the batch, which is {share}"
        )


def _has_pretraining(config: ConfigDict) -> bool:
    return bool(config.train.pretrain_epochs and split_list(config.data.extra_paths))


def _pretraining(config: ConfigDict) -> ConfigDict:
    """A run of its own on the extra corpora, less all that overlaps any held-out split."""
    stage, data = copy.deepcopy(config), config.data
    first, *others = split_list(data.extra_paths)
    target = data.path or hosts.on_primary(lambda: str(download(data.name)))
    stage.data.update(
        dataclasses.asdict(ReadOptions()), name="custom", path=first, drop_overlap=True
    )
    stage.data.extra_paths = ",".join(others)
    stage.data.exclude_paths = ",".join([target, *others, *split_list(data.exclude_paths)])
    stage.train.update(epochs=config.train.pretrain_epochs, pretrain_epochs=0, score_test=False)
    return stage


def _open_corpus(
    config: ConfigDict,
    workdir: epath.Path,
    max_tokens: int,
    tokenizer: Tokenizer | None,
    train: bool = True,
) -> Corpus:
    """The first host prepares the token cache. The others copy it, by way of the workdir."""
    key = hosts.on_primary(lambda: corpora.prepare(config.data, max_tokens, tokenizer, train).name)
    local, shared = files.cache_dir() / "tokens" / key, workdir / "tokens" / key

    def copy_all(source: epath.Path | Path, target: epath.Path | Path) -> None:
        for path in source.iterdir():
            files.copy(epath.Path(path), epath.Path(target / path.name))

    def fetch() -> None:
        with files.building(local) as folder:
            if folder:
                copy_all(shared, folder)

    if not all(hosts.gather(local.exists())):
        hosts.on_primary(lambda: copy_all(local, shared))
        hosts.on_each(fetch)
    corpus = Corpus(local)
    corpus.report()
    return corpus
