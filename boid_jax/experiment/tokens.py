"""Gives every host the same token arrays, and keeps a copy with the run.

A run that has begun reads its own copy. The cache may be gone, the files may be gone, and a later
version may read the same files differently.
"""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.spec import ModelSpec
from boid_jax.data import augmentation, mixture
from boid_jax.data.corpus import Corpus, Preparation, is_whole, main_source
from boid_jax.data.overlap import count_overlapping
from boid_jax.data.sources import DOWNLOAD
from boid_jax.errors import UserError
from boid_jax.experiment.workdir import FIRST_STAGES, cannot_resume, previous_record, same_counts
from boid_jax.runtime import hosts
from boid_jax.store import upgrades
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)
_SUMMARY = "summary.json"
_PLAIN_LAYOUTS = ("prose", "lines", "paragraphs")
_WHICH_TEXT = (
    *("name", "path", "size", "mixture", "exclude_paths", "splitter", "max_read"),
    *(field.name for field in dataclasses.fields(ReadOptions)),
)


class _Arrays(NamedTuple):
    """The token arrays of one corpus. A run keeps them in a folder that `data_hash` names."""

    data_hash: str
    folder: epath.Path


_Locate = Callable[[ConfigDict, int], _Arrays]
"""Finds the arrays of a corpus, given its `data` section and its place among the run's corpora."""


def open_corpus(
    config: ConfigDict, workdir: epath.Path, spec: ModelSpec, tokenizer: Tokenizer | None
) -> Corpus:
    """Open the config's corpus or mixture, with its training split as the model is to see it."""

    def locate(data: ConfigDict, place: int) -> _Arrays:
        own = _as_begun(config.data, data, place, workdir)
        return own or _for_training(Preparation(data, spec, tokenizer), workdir)

    if config.data.mixture and tokenizer is None:
        raise UserError("data.mixture needs one tokenizer for all: set model.pretrained")
    corpus = _open_all(config.data, spec, workdir, locate)
    if config.data.mixture:
        return corpus
    augmented = augmentation.for_training(corpus.train, spec, corpus.tokenizer)
    return dataclasses.replace(corpus, train=augmented)


def open_held_out(
    config: ConfigDict, run: epath.Path, workdir: epath.Path, spec: ModelSpec, tokenizer: Tokenizer
) -> Corpus:
    """Open a corpus to score a model on, and count how much of it the model has trained on.

    Args:
        config: Its `data` section names the corpus.
        run: The folder of the run that trained the model, or else of the model itself.
        workdir: Where the hosts may share the arrays.
        spec: The model.
        tokenizer: The model's.
    """

    def locate(data: ConfigDict, place: int) -> _Arrays:
        return _as_begun(config.data, data, place, run) or _held_out(data, spec, tokenizer, run)

    corpus = _open_all(config.data, spec, workdir, locate)
    if corpus.summary["train"].get("kept"):  # These are the run's own splits, with their counts.
        return corpus
    summary = dict(corpus.summary)
    for split, count in hosts.on_primary(lambda: _count_seen(corpus, run)).items():
        summary[split] = {**summary[split], "also_in_training": count}
        log.info("%s: %d of %d also in training", split, count, len(getattr(corpus, split)))
    return dataclasses.replace(corpus, summary=summary)


def keep(corpus: Corpus, workdir: epath.Path) -> None:
    """Copy a corpus's token arrays into the workdir, unless they are there and whole."""
    for data_hash, folder in corpus.folders.items():
        _keep(epath.Path(folder), workdir / "tokens" / data_hash)


def _open_all(data: ConfigDict, spec: ModelSpec, workdir: epath.Path, locate: _Locate) -> Corpus:
    sections = mixture.sections(data) if data.mixture else {"": data}
    opened = {}
    for place, (name, section) in enumerate(sections.items()):
        arrays = hosts.on_primary(functools.partial(locate, section, place))
        folder = _on_this_host(arrays, workdir)
        corpus = Corpus.open(folder, data.max_held_out)
        corpus.report()
        summary = corpus.summary | {"hash": arrays.data_hash}
        folders = {arrays.data_hash: folder}
        opened[name] = dataclasses.replace(corpus, summary=summary, folders=folders)
    return mixture.mix(opened, data, spec) if data.mixture else opened[""]


def _on_this_host(arrays: _Arrays, workdir: epath.Path) -> Path:
    """Return the first host's arrays on a local disk. They travel by way of the workdir."""
    folder = arrays.folder
    is_cached = hosts.on_primary(lambda: Path(folder).is_relative_to(files.cache_dir()))
    if is_cached and not hosts.is_alone():
        folder = workdir / "tokens" / arrays.data_hash
        hosts.on_primary(lambda: _keep(arrays.folder, folder))
    hosts.on_each(lambda: _local(folder))  # One host's failure to fetch is then every host's.
    return _local(folder)


def _as_begun(
    whole: ConfigDict, data: ConfigDict, place: int, workdir: epath.Path
) -> _Arrays | None:
    """Return a run's own arrays of a corpus, where today's hash of its files cannot find them.

    Args:
        whole: The config's `data` section.
        data: That of the corpus, which in a mixture is one of several.
        place: The corpus's index among those.
        workdir: The run's folder.
    """
    record = previous_record(workdir)
    if not record or not _names_the_same_text(whole, record["data"]):
        return None
    digest = record["data_summary"]["source_hashes"][place]
    own = [x for x in _kept(workdir) if _summary(x)["source_hashes"][0] == digest]
    own = [x for x in own if _summary(x)["train"]["kept"] and is_whole(x)]
    if not own:
        return None
    arrays = _Arrays(own[0].name, own[0])
    if not data.path:  # There is no need to download it again.
        return arrays
    if missing := _missing_paths(data):
        log.info("%s is gone, so this run reads its own tokens", missing[0])
        return arrays
    if not _has_digest(data, digest) and upgrades.former_digest(data) == digest:
        log.info("%s is now divided differently; this run keeps its own splits", data.path)
        return arrays
    return None


def _names_the_same_text(data: ConfigDict, recorded: dict[str, Any]) -> bool:
    """A last stage has no extra paths if the stage before it has trained on them."""
    same_extras = data.extra_paths in ("", recorded["extra_paths"])
    return same_extras and all(data[key] == recorded.get(key, data[key]) for key in _WHICH_TEXT)


def _missing_paths(data: ConfigDict) -> list[str]:
    paths = [data.path, *split_list(data.extra_paths), *split_list(data.exclude_paths)]
    paths += data.get("siblings", ())
    return [x for x in paths if not x.startswith(DOWNLOAD) and not files.resolve(x).exists()]


def _has_digest(data: ConfigDict, digest: str) -> bool:
    try:
        return main_source(data).digest == digest
    except UserError:  # The folder is refused, which the caller finds out again if it matters.
        return False


def _for_training(preparation: Preparation, workdir: epath.Path) -> _Arrays:
    """Return the arrays that this run began with, or else new ones."""
    data_hash = preparation.hash
    if is_whole(kept := workdir / "tokens" / data_hash):
        return _Arrays(data_hash, kept)
    record = previous_record(workdir)
    folder = _read_again(preparation, record, workdir) if record else preparation.prepare()
    return _Arrays(data_hash, epath.Path(folder))


def _read_again(preparation: Preparation, record: dict[str, Any], workdir: epath.Path) -> Path:
    """Return the arrays of a begun run that has no copy. Up to 0.2, the cache alone had them."""
    old_cache = files.cache_dir() / "tokens" / preparation.hash
    if record["data_summary"]["hash"] != preparation.hash:  # It is part of a mixture, or changed.
        return old_cache if is_whole(old_cache) else preparation.prepare()
    for folder in _earlier_readings(preparation, old_cache):
        if _matches(folder, record, workdir):
            return folder
    raise cannot_resume(workdir)


def _held_out(data: ConfigDict, spec: ModelSpec, tokenizer: Tokenizer, run: epath.Path) -> _Arrays:
    """Return the run's own splits of a corpus that it trained on, and else prepare them.

    One file is split by its paragraphs' text, so another reading could test on training text.
    """
    digest = main_source(data).digest
    for folder in _trained_with(tokenizer, run):
        if _summary(folder)["source_hashes"][0] == digest:
            return _Arrays(folder.name, folder)
    records = filter(None, map(previous_record, _stage_folders(run)))
    trained_on = tuple(x for record in records for x in record["data_summary"]["source_hashes"])
    preparation = Preparation(data, spec, tokenizer, train=False, trained_on=trained_on)
    return _Arrays(preparation.hash, epath.Path(preparation.prepare()))


def _count_seen(corpus: Corpus, run: epath.Path) -> dict[str, int]:
    """Count each held-out split's paragraphs that any stage trained on, if the run has its text."""
    folders = list(_trained_with(corpus.tokenizer, run))
    training = [Corpus.open(_local(folder)).train for folder in folders]
    held_out = {"validation": corpus.validation, "test": corpus.test}
    return {
        name: count_overlapping(training, split, corpus.tokenizer)
        for name, split in held_out.items()
        if training and len(split)
    }


def _trained_with(tokenizer: Tokenizer, run: epath.Path) -> Iterator[epath.Path]:
    """Yield the arrays of every stage that have training text, in this tokenizer's ids."""
    for stage in _stage_folders(run):
        for folder in filter(is_whole, _kept(stage)):
            same_ids = (folder / "tokenizer.json").read_text() == tokenizer.to_json()
            if same_ids and _summary(folder)["train"]["kept"]:
                yield folder


def _stage_folders(run: epath.Path) -> list[epath.Path]:
    return [run, *(run / name for name in FIRST_STAGES)]


def _kept(workdir: epath.Path) -> Iterator[epath.Path]:
    """Yield the folders of arrays in a workdir whose summary can be read."""
    for path in sorted((workdir / "tokens").glob(f"*/{_SUMMARY}")):
        with contextlib.suppress(UserError):
            files.read_json(path)
            yield path.parent


def _earlier_readings(preparation: Preparation, old_cache: Path) -> Iterator[Path]:
    """Yield what an old run may have trained on. Version 0.1 read documents as plain text."""
    if is_whole(old_cache):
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
    return same_counts(_summary(epath.Path(folder)), record["data_summary"])


def _summary(folder: epath.Path) -> dict[str, Any]:
    return files.read_json(folder / _SUMMARY)


def _local(folder: epath.Path) -> Path:
    """Return a local folder as it is, and for one in a bucket a copy in the cache."""
    if files.is_local(folder):
        return Path(folder)
    copy = files.cache_dir() / "tokens" / f"kept-{files.fingerprint(_summary(folder))}"
    with files.building(copy) as empty:
        if empty:
            _copy(folder, epath.Path(empty))
    return copy


def _keep(source: epath.Path, target: epath.Path) -> None:
    if not is_whole(target):
        _copy(source, target)


def _copy(source: epath.Path, target: epath.Path) -> None:
    """The summary goes last, and marks the copy as complete."""
    for path in files.children(source):
        if path.name != _SUMMARY:
            files.copy(path, target / path.name)
    files.write(target / _SUMMARY, (source / _SUMMARY).read_bytes())
