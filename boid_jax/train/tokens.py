"""Gives every host the same token arrays, and keeps a copy with the run.

A later version may read the same files differently, so a run resumes from its own copy.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.spec import ModelSpec
from boid_jax.data import augmentation, mixture
from boid_jax.data.corpus import Corpus, Preparation, main_source
from boid_jax.errors import UserError
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.train import hosts
from boid_jax.train.workdir import cannot_resume, previous_record, same_counts

_SUMMARY = "summary.json"
_PLAIN_LAYOUTS = ("prose", "lines", "paragraphs")


def open_corpus(
    config: ConfigDict,
    workdir: epath.Path,
    spec: ModelSpec,
    tokenizer: Tokenizer | None,
    train: bool = True,
) -> Corpus:
    """Open the config's corpus or mixture, with its training split as the model is to see it."""
    data = config.data
    if not data.mixture:
        corpus = _open_one(data, workdir, spec, tokenizer, train)
        augmented = augmentation.for_training(corpus.train, spec, corpus.tokenizer)
        return dataclasses.replace(corpus, train=augmented)
    if tokenizer is None:
        raise UserError("data.mixture needs one tokenizer for all: set model.pretrained")
    opened = {
        name: _open_one(section, workdir, spec, tokenizer, train)
        for name, section in mixture.sections(data).items()
    }
    return mixture.mix(opened, data, spec)


def keep(corpus: Corpus, workdir: epath.Path) -> None:
    """Copy a corpus's token arrays into the workdir, unless they are there."""
    for data_hash, folder in corpus.folders.items():
        if not (workdir / "tokens" / data_hash / _SUMMARY).exists():
            _copy(epath.Path(folder), workdir / "tokens" / data_hash)


def _open_one(
    data: ConfigDict, workdir: epath.Path, spec: ModelSpec, tokenizer: Tokenizer | None, train: bool
) -> Corpus:
    """The first host finds or prepares the arrays. The others copy them, by way of the workdir."""

    def locate() -> tuple[str, str]:
        preparation = Preparation(data, spec, tokenizer, train)
        return preparation.hash, _locate(preparation, workdir).name

    data_hash, name = hosts.on_primary(locate)
    local, shared = files.cache_dir() / "tokens" / name, workdir / "tokens" / data_hash
    if not all(hosts.gather(local.exists())):
        hosts.on_primary(lambda: _copy(epath.Path(local), shared))
        hosts.on_each(lambda: _fetch(shared))
    corpus = Corpus.open(local, data.max_held_out)
    corpus.report()
    summary = corpus.summary | {"hash": data_hash}
    return dataclasses.replace(corpus, summary=summary, folders={data_hash: local})


def _locate(preparation: Preparation, workdir: epath.Path) -> Path:
    """Return the cache's folder of the arrays that this run began with, or else of new ones."""
    kept = workdir / "tokens" / preparation.hash
    if not preparation.train:
        return _held_out(preparation, workdir)
    if (kept / _SUMMARY).exists():
        return _fetch(kept)
    record = previous_record(workdir)
    if not record:
        return preparation.prepare()

    # The run is older than kept copies. It used a cache that was named by the hash alone.
    old_cache = files.cache_dir() / "tokens" / preparation.hash
    if record["data_summary"]["hash"] != preparation.hash:  # It is part of a mixture, or changed.
        return old_cache if old_cache.exists() else preparation.prepare()
    for folder in _earlier_readings(preparation, old_cache):
        if _matches(folder, record, workdir):
            return folder
    raise cannot_resume(workdir)


def _held_out(preparation: Preparation, workdir: epath.Path) -> Path:
    """Return the run's own splits of a corpus that it trained on, and else prepare them.

    One file is split by its paragraphs' text, so another reading could test on training text.
    """
    assert preparation.tokenizer is not None
    wanted = main_source(preparation.data).digest, preparation.tokenizer.to_json()
    for path in sorted((workdir / "tokens").glob(f"*/{_SUMMARY}")):
        summary, tokenizer = files.read_json(path), (path.parent / "tokenizer.json").read_text()
        if summary["train"]["kept"] and (summary["source_hashes"][0], tokenizer) == wanted:
            return _fetch(path.parent)
    return preparation.prepare()


def _earlier_readings(preparation: Preparation, old_cache: Path) -> Iterator[Path]:
    """Yield what an old run may have trained on. Version 0.1 read documents as plain text."""
    if old_cache.exists():
        yield old_cache
    layouts = _PLAIN_LAYOUTS if preparation.data.format == "auto" else ()
    for layout in (preparation.data.format, *layouts):
        data = ConfigDict(preparation.data.to_dict() | {"format": layout})
        with contextlib.suppress(UserError):
            yield dataclasses.replace(preparation, data=data).prepare()


def _matches(folder: Path, record: dict[str, Any], workdir: epath.Path) -> bool:
    """Whether arrays have the counts that a run recorded, and the vocabulary of its model."""
    saved = workdir / "model" / "tokenizer.json"
    if saved.exists() and saved.read_bytes() != (folder / "tokenizer.json").read_bytes():
        return False
    return same_counts(files.read_json(epath.Path(folder / _SUMMARY)), record["data_summary"])


def _fetch(kept: epath.Path) -> Path:
    """Return the local cache's copy of a workdir's arrays, and make it if need be."""
    summary = files.read_json(kept / _SUMMARY)
    local = files.cache_dir() / "tokens" / summary.get("cache_key", summary["hash"])
    with files.building(local) as folder:
        if folder:
            _copy(kept, epath.Path(folder))
    return local


def _copy(source: epath.Path, target: epath.Path) -> None:
    """The summary goes last, and marks the copy as complete."""
    for path in files.children(source):
        if path.name != _SUMMARY:
            files.copy(path, target / path.name)
    files.write(target / _SUMMARY, (source / _SUMMARY).read_bytes())
