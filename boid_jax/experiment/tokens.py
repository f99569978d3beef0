"""Gives every host the same token arrays, and keeps a copy with the run.

A run that has begun reads its own copy. The cache may be gone, the files may be gone, and a later
version may read the same files differently.
"""

import dataclasses
import functools
import itertools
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
from boid_jax.data.corpus import Corpus, Preparation, is_whole, main_source, read_options
from boid_jax.data.layouts.parts import Layout, file_part
from boid_jax.data.overlap import count_overlapping
from boid_jax.data.sources import DOWNLOAD, from_layout
from boid_jax.errors import UserError
from boid_jax.experiment.stages import FIRST_STAGES
from boid_jax.experiment.workdir import cannot_resume, previous_record, same_counts
from boid_jax.runtime import hosts
from boid_jax.store import upgrades
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.tokenizer import Tokenizer, tokenizer_from_json

log = logging.getLogger(__name__)
_SUMMARY = "summary.json"
_TOKENIZER = "tokenizer.json"
_WHICH_TEXT = (
    *("name", "path", "size", "mixture", "exclude_paths", "splitter", "max_read"),
    *(field.name for field in dataclasses.fields(ReadOptions)),
)
"""The keys of the `data` section that say which files are read, and how."""


class _Arrays(NamedTuple):
    """The token arrays of one corpus. A run keeps them in a folder that `data_hash` names."""

    data_hash: str
    folder: epath.Path


_Locate = Callable[[ConfigDict, int], _Arrays]
"""Finds the arrays of a corpus, given its `data` section and its index among the run's corpora."""


def open_corpus(
    config: ConfigDict,
    workdir: epath.Path,
    spec: ModelSpec,
    tokenizer: Tokenizer | None,
    mix: mixture.Mix,
) -> Corpus:
    """Open a config's corpus or mixture, with its training split as the model is to see it.

    Args:
        config: Names the text in its `data` section.
        workdir: The folder of the stage that trains. Any tokens that it has kept come first.
        spec: The model.
        tokenizer: The model's tokenizer. If None, one is learned from the corpus.
        mix: Joins the corpora, if the config names a mixture.
    """
    if config.data.mixture and tokenizer is None:
        raise UserError("data.mixture needs one tokenizer for all: set model.pretrained")

    def locate(data: ConfigDict, index: int) -> _Arrays:
        own = _as_begun(config.data, data, index, workdir)
        return own or _for_training(Preparation(data, spec, tokenizer), workdir)

    corpus = _open_all(config.data, spec, workdir, locate, mix)
    if config.data.mixture:  # `mix` has augmented each of its corpora.
        return corpus
    augmented = augmentation.for_training(corpus.train, spec, corpus.tokenizer)
    return dataclasses.replace(corpus, train=augmented)


def open_held_out(
    config: ConfigDict,
    run: epath.Path,
    workdir: epath.Path,
    spec: ModelSpec,
    tokenizer: Tokenizer,
    mix: mixture.Mix,
) -> Corpus:
    """Open a corpus to score a model on, and count how much of it the model has trained on.

    Args:
        config: Names the text in its `data` section.
        run: The folder of the run that trained the model, or else of the model itself.
        workdir: Where the hosts may share the arrays.
        spec: The model.
        tokenizer: The model's tokenizer.
        mix: Joins the corpora, if the config names a mixture.
    """

    def locate(data: ConfigDict, index: int) -> _Arrays:
        own = _as_begun(config.data, data, index, run)
        return own or _for_scoring(data, spec, tokenizer, run)

    corpus = _open_all(config.data, spec, workdir, locate, mix)
    # "kept" counts a split's paragraphs. Arrays that were made for scoring have none for training,
    # so any that have some are the run's own, and their summary has the counts already.
    if corpus.summary["train"].get("kept"):
        return corpus
    summary = dict(corpus.summary)
    seen = hosts.on_primary(lambda: _count_seen(corpus, run))
    for split, count in seen.items():
        summary[split] = {**summary[split], "also_in_training": count}
        log.info("%s: %d of %d also in training", split, count, len(getattr(corpus, split)))
    return dataclasses.replace(corpus, summary=summary)


def keep(corpus: Corpus, workdir: epath.Path) -> None:
    """Copy a corpus's token arrays into the workdir, unless they are there and whole."""
    for data_hash, folder in corpus.folders.items():
        _copy_unless_whole(epath.Path(folder), workdir / "tokens" / data_hash)


def kept_tokenizer(workdir: epath.Path, record: dict[str, Any]) -> Tokenizer | None:
    """Return the tokenizer of the tokens that a begun run has kept, or None if they are gone."""
    folder = _kept_for_training(workdir, record, index=0)
    if folder is None:
        return None
    return tokenizer_from_json((folder / _TOKENIZER).read_text("utf-8"))


def _open_all(
    data: ConfigDict, spec: ModelSpec, workdir: epath.Path, locate: _Locate, mix: mixture.Mix
) -> Corpus:
    """Open the one corpus of a `data` section, or open all those of its mixture and join them."""
    if not data.mixture:
        return _open_one(data, 0, workdir, locate)
    corpora = {}
    for index, (name, section) in enumerate(mixture.sections(data).items()):
        corpora[name] = _open_one(section, index, workdir, locate)
    return mix(corpora, data, spec)


def _open_one(data: ConfigDict, index: int, workdir: epath.Path, locate: _Locate) -> Corpus:
    """Have the first host locate a corpus's arrays, and open them on every host."""
    arrays = hosts.on_primary(functools.partial(locate, data, index))
    folder = _on_this_host(arrays, workdir)
    corpus = Corpus.open(folder, data.max_held_out)
    corpus.report()
    summary = corpus.summary | {"hash": arrays.data_hash}
    return dataclasses.replace(corpus, summary=summary, folders={arrays.data_hash: folder})


def _on_this_host(arrays: _Arrays, workdir: epath.Path) -> Path:
    """Return a local folder with the first host's arrays. They travel by way of the workdir."""
    folder = arrays.folder
    is_cached = hosts.on_primary(lambda: Path(folder).is_relative_to(files.cache_dir()))
    if is_cached and not hosts.is_alone():
        folder = workdir / "tokens" / arrays.data_hash
        hosts.on_primary(lambda: _copy_unless_whole(arrays.folder, folder))
    hosts.on_each(lambda: _local(folder))  # One host's failure to fetch is then every host's.
    return _local(folder)


def _as_begun(
    whole: ConfigDict, data: ConfigDict, index: int, workdir: epath.Path
) -> _Arrays | None:
    """Return a begun run's own arrays of a corpus, if the corpus's files cannot lead to them.

    That is so if the corpus is a download, if its files are gone, or if they are unchanged and yet
    now divided into other splits. Otherwise this returns None, and the caller hashes the files,
    which shows any change to them.

    Args:
        whole: The config's `data` section.
        data: The `data` section of the corpus, which in a mixture is one of several.
        index: The corpus's index among those.
        workdir: The run's folder.
    """
    record = previous_record(workdir)
    if not record or not _names_the_same_text(whole, record["data"]):
        return None
    folder = _kept_for_training(workdir, record, index)
    if folder is None:
        return None
    arrays = _Arrays(folder.name, folder)
    if not data.path:  # The corpus is a download, and there is no need to fetch it again.
        return arrays
    if missing := _missing_paths(data):
        log.info("%s is gone, so this run reads its own tokens", missing[0])
        return arrays
    digest = _main_digest(folder)
    if _digest_now(data) != digest and _digest_of_former_splits(data) == digest:
        log.info("%s is now divided differently; this run keeps its own splits", data.path)
        return arrays
    return None


def _kept_for_training(
    workdir: epath.Path, record: dict[str, Any], index: int
) -> epath.Path | None:
    """Return the folder of the arrays that a run has kept of its corpus `index`, if it is whole."""
    recorded = record["data_summary"]
    digest_of_folder = {folder: _main_digest(folder) for folder in _kept(workdir)}
    wanted_digest = recorded["source_hashes"][index]
    candidates = [folder for folder, digest in digest_of_folder.items() if digest == wanted_digest]
    # A command that failed before its first checkpoint may have left other tokens of the same text.
    own_names = _recorded_names(digest_of_folder, recorded)
    candidates.sort(key=lambda folder: folder.name not in own_names)
    for folder in candidates:
        if _has_training_text(folder) and is_whole(folder):
            return folder
    return None


def _recorded_names(
    digest_of_folder: dict[epath.Path, str], recorded: dict[str, Any]
) -> tuple[str, ...]:
    """Return the names of the folders of arrays that a run's `data_summary` stands for.

    A folder is named after its corpus's hash. A mixture records only one hash of all of those, so
    its folders are the combination that gives the recorded hash.

    Args:
        digest_of_folder: The run's kept folders, each with the digest of its corpus's files.
        recorded: The run's `data_summary`.
    """
    names_of_corpus = [
        [folder.name for folder, digest in digest_of_folder.items() if digest == wanted_digest]
        for wanted_digest in recorded["source_hashes"]
    ]
    for names in itertools.product(*names_of_corpus):
        if files.fingerprint(list(names)) == recorded["hash"]:
            return names
    return (recorded["hash"],)


def _names_the_same_text(data: ConfigDict, recorded: dict[str, Any]) -> bool:
    """Whether a `data` section names the same files as a run's record, to be read the same way."""
    # A last stage has no extra paths if the stage before it has trained on them.
    if data.extra_paths not in ("", recorded["extra_paths"]):
        return False
    return all(data[key] == recorded[key] for key in _WHICH_TEXT if key in recorded)


def _missing_paths(data: ConfigDict) -> list[str]:
    """Return the paths in a corpus's `data` section that do not exist, leaving out downloads."""
    paths = [data.path, *split_list(data.extra_paths), *split_list(data.exclude_paths)]
    paths += data.get("siblings", ())  # In a mixture, these are the other corpora's paths.
    given = [path for path in paths if not path.startswith(DOWNLOAD)]
    return [path for path in given if not files.resolve(path).exists()]


def _digest_now(data: ConfigDict) -> str:
    """Return the digest of the corpus at `data.path`, or "" if its layout is refused."""
    try:
        return main_source(data).digest
    except UserError:  # If the refusal matters, preparing the corpus will raise it again.
        return ""


def _digest_of_former_splits(data: ConfigDict) -> str:
    """Return the digest of the folder `data.path` under `upgrades.former_splits`; "" for a file."""
    root = files.resolve(data.path)
    if not root.is_dir():
        return ""
    options = read_options(data)
    splits = upgrades.former_splits(root)
    parts = [file_part(path, split, options) for path, split in splits.items()]
    source = from_layout(root, Layout(parts, list(splits)), options, data.splitter)
    return source.first(data.get("max_read", 0)).digest


def _for_training(preparation: Preparation, workdir: epath.Path) -> _Arrays:
    """Return the arrays of a corpus whose files are at hand: the run's copy, or else new ones."""
    kept = workdir / "tokens" / preparation.hash
    if is_whole(kept):
        return _Arrays(preparation.hash, kept)
    if record := previous_record(workdir):
        folder = _recover(preparation, record, workdir)
    else:
        folder = preparation.prepare()
    return _Arrays(preparation.hash, epath.Path(folder))


def _recover(preparation: Preparation, record: dict[str, Any], workdir: epath.Path) -> Path:
    """Return the folder of the arrays that a begun run trained on, when the run has no copy.

    Raises:
        UserError: If the files are unchanged, but no way to read them gives the run's tokens.
    """
    if record["data_summary"]["hash"] != preparation.hash:
        # The record has no counts of this corpus, which is part of a mixture or has changed.
        cached = upgrades.former_cache_folder(preparation.hash)
        return cached if is_whole(cached) else preparation.prepare()
    for folder in _possible_readings(preparation):
        if _matches(folder, record, workdir):
            return folder
    raise cannot_resume(workdir)


def _possible_readings(preparation: Preparation) -> Iterator[Path]:
    """Yield each folder of arrays that a run may have made of a corpus, the likeliest first."""
    cached = upgrades.former_cache_folder(preparation.hash)
    if is_whole(cached):
        yield cached
    own_format = preparation.data.format
    for data_format in (own_format, *upgrades.former_formats(own_format)):
        data = ConfigDict(preparation.data.to_dict() | {"format": data_format})
        try:
            folder = dataclasses.replace(preparation, data=data).prepare()
        except UserError:
            continue
        yield folder


def _matches(folder: Path, record: dict[str, Any], workdir: epath.Path) -> bool:
    """Whether arrays have the counts that a run recorded, and the vocabulary of its model."""
    saved = workdir / "model" / _TOKENIZER
    if saved.exists() and saved.read_bytes() != (folder / _TOKENIZER).read_bytes():
        return False
    return same_counts(_summary(epath.Path(folder)), record["data_summary"])


def _for_scoring(
    data: ConfigDict, spec: ModelSpec, tokenizer: Tokenizer, run: epath.Path
) -> _Arrays:
    """Return a run's own arrays of a corpus that it trained on, and else prepare held-out splits.

    One file is split by its paragraphs' text, so another reading could test on training text.
    """
    digest = main_source(data).digest
    for folder in _trained_with(tokenizer, run):
        if _main_digest(folder) == digest:
            return _Arrays(folder.name, folder)

    # The run may have lost its arrays. Its records still name the corpora whose splits must hold.
    trained_on: list[str] = []
    for stage_folder in _stage_folders(run):
        if record := previous_record(stage_folder):
            trained_on += record["data_summary"]["source_hashes"]
    preparation = Preparation(data, spec, tokenizer, train=False, trained_on=tuple(trained_on))
    return _Arrays(preparation.hash, epath.Path(preparation.prepare()))


def _count_seen(corpus: Corpus, run: epath.Path) -> dict[str, int]:
    """Count, for each held-out split, the paragraphs that overlap any stage's training text.

    The result is empty if the run has not kept its tokens.
    """
    folders = _trained_with(corpus.tokenizer, run)
    training = [Corpus.open(_local(folder)).train for folder in folders]
    if not training:
        return {}
    held_out = {"validation": corpus.validation, "test": corpus.test}
    return {
        name: count_overlapping(training, split, corpus.tokenizer)
        for name, split in held_out.items()
        if len(split)
    }


def _trained_with(tokenizer: Tokenizer, run: epath.Path) -> Iterator[epath.Path]:
    """Yield the folders of all stages' arrays that have training text in this tokenizer's ids."""
    for stage_folder in _stage_folders(run):
        for folder in filter(is_whole, _kept(stage_folder)):
            same_ids = (folder / _TOKENIZER).read_text() == tokenizer.to_json()
            if same_ids and _has_training_text(folder):
                yield folder


def _stage_folders(run: epath.Path) -> list[epath.Path]:
    """Return the folder of each stage that a run may have, with the last stage's first."""
    return [run, *(run / name for name in FIRST_STAGES)]


def _kept(workdir: epath.Path) -> Iterator[epath.Path]:
    """Yield the folders of arrays in a workdir whose summary can be read."""
    for path in sorted((workdir / "tokens").glob(f"*/{_SUMMARY}")):
        try:
            files.read_json(path)
        except UserError:
            continue
        yield path.parent


def _summary(folder: epath.Path) -> dict[str, Any]:
    """Return the counts and the hashes of a folder of arrays."""
    return files.read_json(folder / _SUMMARY)


def _main_digest(folder: epath.Path) -> str:
    """Return the digest of the corpus that a folder's arrays were made of, less any extra ones."""
    return _summary(folder)["source_hashes"][0]


def _has_training_text(folder: epath.Path) -> bool:
    """Whether a folder's arrays have training paragraphs. Those made only for scoring have none."""
    return _summary(folder)["train"]["kept"] > 0


def _local(folder: epath.Path) -> Path:
    """Return a local folder of arrays as it is, and for one in a bucket a copy in the cache."""
    if files.is_local(folder):
        return Path(folder)
    copy = files.cache_dir() / "tokens" / f"kept-{files.fingerprint(_summary(folder))}"
    with files.building(copy) as empty:
        if empty:  # This is a new folder to fill, or None if the copy is there already.
            _copy(folder, epath.Path(empty))
    return copy


def _copy_unless_whole(source: epath.Path, target: epath.Path) -> None:
    """Copy a folder of arrays, unless the target has all its files in full already."""
    if not is_whole(target):
        _copy(source, target)


def _copy(source: epath.Path, target: epath.Path) -> None:
    """Copy a folder of arrays. The summary goes last, and marks the copy as complete."""
    for path in files.children(source):
        if path.name != _SUMMARY:
            files.copy(path, target / path.name)
    files.write(target / _SUMMARY, (source / _SUMMARY).read_bytes())
