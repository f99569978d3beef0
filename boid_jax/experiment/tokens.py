"""Gives every host the same token cache."""

import dataclasses
from pathlib import Path

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.spec import ModelSpec
from boid_jax.data import augmentation, mixture
from boid_jax.data import corpus as corpora
from boid_jax.data.corpus import Corpus
from boid_jax.errors import UserError
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.training import hosts


def open_corpus(
    config: ConfigDict,
    workdir: epath.Path,
    spec: ModelSpec,
    tokenizer: Tokenizer | None,
    train: bool = True,
) -> Corpus:
    """The config's corpus or mixture, with its training split as the model is to see it."""
    data = config.data
    if not data.mixture:
        corpus = _open_cache(data, workdir, spec, tokenizer, train)
        return dataclasses.replace(corpus, train=augmentation.for_training(corpus.train, spec))
    if tokenizer is None:
        raise UserError("data.mixture needs one tokenizer for all: set model.pretrained")
    opened = {
        name: _open_cache(section, workdir, spec, tokenizer, train)
        for name, section in mixture.sections(data).items()
    }
    return mixture.mix(opened, data, spec)


def _open_cache(
    data: ConfigDict, workdir: epath.Path, spec: ModelSpec, tokenizer: Tokenizer | None, train: bool
) -> Corpus:
    """The first host prepares the token cache. The others copy it, by way of the workdir."""
    key = hosts.on_primary(lambda: corpora.prepare(data, spec, tokenizer, train).name)
    local, shared = files.cache_dir() / "tokens" / key, workdir / "tokens" / key

    def copy_all(source: epath.Path | Path, target: epath.Path | Path) -> None:
        for path in files.children(epath.Path(source)):
            files.copy(path, epath.Path(target / path.name))

    def fetch() -> None:
        with files.building(local) as folder:
            if folder:
                copy_all(shared, folder)

    if not all(hosts.gather(local.exists())):
        hosts.on_primary(lambda: copy_all(local, shared))
        hosts.on_each(fetch)
    corpus = Corpus.open(local, data.max_held_out)
    corpus.report()
    return corpus
