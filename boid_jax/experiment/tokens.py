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
        workdir: The folder of the stage that trains. If it has a copy of the tokens, that is used.
        spec: The model.
        tokenizer: The model's tokenizer. If None, one is learned from the corpus.
        mix: Joins the corpora, if the config names a mixture.
    """
    if config.data.mixture and tokenizer is None:
        raise UserError("data.mixture needs one tokenizer for all: set model.pretrained")

    def locate_arrays(corpus_data: ConfigDict, corpus_index: int) -> _Arrays:
        """Find one corpus's token arrays. In a mixture, each corpus has its own `data` section."""
        kept = _kept_in_place_of_files(config.data, corpus_data, corpus_index, workdir)
        return kept or _arrays_for_training(Preparation(corpus_data, spec, tokenizer), workdir)

    corpus = _open_all(config.data, spec, workdir, locate_arrays, mix)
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

    def locate_arrays(corpus_data: ConfigDict, corpus_index: int) -> _Arrays:
        """Find one corpus's token arrays. In a mixture, each corpus has its own `data` section."""
        kept = _kept_in_place_of_files(config.data, corpus_data, corpus_index, run)
        return kept or _arrays_for_scoring(corpus_data, spec, tokenizer, run)

    corpus = _open_all(config.data, spec, workdir, locate_arrays, mix)
    # Arrays that are made only for scoring have no training paragraphs.
    training_paragraph_count = corpus.summary["train"].get("kept")
    if training_paragraph_count:  # The run trained on these arrays, and counted the overlap then.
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
    """Open the corpus that a config's `data` section names.

    If it names a mixture, each corpus is opened and `mix` joins them. `locate` finds the token
    arrays of one corpus, given its own `data` section and its index in the mixture.
    """
    if not data.mixture:
        return _open_one(data, 0, workdir, locate)
    corpora = {}
    for index, (name, section) in enumerate(mixture.sections(data).items()):
        corpora[name] = _open_one(section, index, workdir, locate)
    return mix(corpora, data, spec)


def _open_one(data: ConfigDict, index: int, workdir: epath.Path, locate: _Locate) -> Corpus:
    """Open one corpus on every host, once `locate(data, index)` has found its token arrays."""
    arrays = hosts.on_primary(functools.partial(locate, data, index))
    folder = _on_this_host(arrays, workdir)
    corpus = Corpus.open(folder, data.max_held_out)
    corpus.report()
    summary = corpus.summary | {"hash": arrays.data_hash}
    return dataclasses.replace(corpus, summary=summary, folders={arrays.data_hash: folder})


def _on_this_host(arrays: _Arrays, workdir: epath.Path) -> Path:
    """Return a local folder that holds the token arrays which the first host has found.

    The other hosts cannot read the first host's cache, so arrays that are there are copied into the
    workdir, which all hosts share.
    """
    folder = arrays.folder
    is_cached = hosts.on_primary(lambda: Path(folder).is_relative_to(files.cache_dir()))
    if is_cached and not hosts.is_alone():
        folder = workdir / "tokens" / arrays.data_hash
        hosts.on_primary(lambda: _copy_unless_whole(arrays.folder, folder))
    # Fetching under `on_each` makes every host fail if one does. The second call fetches nothing.
    hosts.on_each(lambda: _local_folder(folder))
    return _local_folder(folder)


def _kept_in_place_of_files(
    run_data: ConfigDict, data: ConfigDict, index: int, workdir: epath.Path
) -> _Arrays | None:
    """Return a begun run's copy of a corpus's token arrays, if the files are not to be read again.

    There are three such cases: the corpus is a download, its files are gone, or an earlier release
    divided the same files into other splits. In any other case the result is None.

    Args:
        run_data: The config's `data` section.
        data: The `data` section of this corpus, which differs from `run_data` in a mixture.
        index: The corpus's index in the mixture, or else 0.
        workdir: The run's folder.
    """
    record = previous_record(workdir)
    if not record or not _names_the_same_text(run_data, record["data"]):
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
    kept_digest = _main_digest(folder)
    reads_differently_now = _digest_now(data) != kept_digest
    # If the former rules for splits still give the kept digest, the files have not changed.
    if reads_differently_now and _digest_of_former_splits(data) == kept_digest:
        log.info("%s is now divided differently; this run keeps its own splits", data.path)
        return arrays
    return None


def _kept_for_training(
    workdir: epath.Path, record: dict[str, Any], index: int
) -> epath.Path | None:
    """Return the workdir's complete copy of the token arrays that a run trained on, or None.

    `record` is the run's config.json, and `index` chooses among the corpora of a mixture.
    """
    summary = record["data_summary"]
    folders_by_digest: dict[str, list[epath.Path]] = {}
    for folder in _kept_folders(workdir):
        folders_by_digest.setdefault(_main_digest(folder), []).append(folder)
    corpus_digest = summary["source_hashes"][index]
    same_text = folders_by_digest.get(corpus_digest, [])
    # A command that failed before its first checkpoint may have left other tokens of the same text,
    # so the folders that the record names are tried first.
    recorded_names = _recorded_names(folders_by_digest, summary)
    recorded = [folder for folder in same_text if folder.name in recorded_names]
    others = [folder for folder in same_text if folder not in recorded]
    for folder in recorded + others:
        if _has_training_text(folder) and is_whole(folder):
            return folder
    return None


def _recorded_names(
    folders_by_digest: dict[str, list[epath.Path]], recorded: dict[str, Any]
) -> tuple[str, ...]:
    """Return the names of the folders of token arrays that a run trained on, one for each corpus.

    A run on one corpus records its folder's name as "hash". A run on a mixture records only a
    fingerprint of all the names, so combinations of names are tried until one gives it.

    Args:
        folders_by_digest: The run's kept folders, grouped by the digest of their corpus's files.
        recorded: The run's `data_summary`.
    """
    candidates_by_corpus = []
    for corpus_digest in recorded["source_hashes"]:
        folders = folders_by_digest.get(corpus_digest, [])
        candidates_by_corpus.append([folder.name for folder in folders])
    for names in itertools.product(*candidates_by_corpus):
        if files.fingerprint(list(names)) == recorded["hash"]:
            return names
    return (recorded["hash"],)  # No combination fits, so take it for a run on one corpus.


def _names_the_same_text(data: ConfigDict, recorded: dict[str, Any]) -> bool:
    """Whether a `data` section names the same files as a run's record, to be read the same way."""
    # An empty `extra_paths` matches any record: after pretraining on the extra corpora, the last
    # stage trains without them, while its record still lists them.
    if data.extra_paths != "" and data.extra_paths != recorded["extra_paths"]:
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
    """Return the digest that the corpus at `data.path` has when split as up to release 0.4.

    Those releases had other rules for which of a folder's files form which split. If the path is a
    single file, the result is "".
    """
    root = files.resolve(data.path)
    if not root.is_dir():
        return ""
    options = read_options(data)
    split_of_file = upgrades.former_splits(root)
    parts = [file_part(path, split, options) for path, split in split_of_file.items()]
    source = from_layout(root, Layout(parts, list(split_of_file)), options, data.splitter)
    return source.first(data.get("max_read", 0)).digest


def _arrays_for_training(preparation: Preparation, workdir: epath.Path) -> _Arrays:
    """Return a corpus's token arrays: the workdir's copy, or else ones made from its files."""
    kept = workdir / "tokens" / preparation.hash
    if is_whole(kept):
        return _Arrays(preparation.hash, kept)
    if record := previous_record(workdir):  # A run that resumes needs the tokens it began with.
        folder = _recover(preparation, record, workdir)
    else:
        folder = preparation.prepare()
    return _Arrays(preparation.hash, epath.Path(folder))


def _recover(preparation: Preparation, record: dict[str, Any], workdir: epath.Path) -> Path:
    """Find or rebuild the token arrays of a begun run whose workdir has no copy of them.

    `record` is the run's config.json. The result is the folder of the arrays.

    Raises:
        UserError: If the files are unchanged, but no way to read them gives the run's tokens.
    """
    if record["data_summary"]["hash"] != preparation.hash:
        # The corpus is part of a mixture, or has changed. The record then has no counts to check
        # the arrays against, so any arrays of the corpus are accepted.
        cached = upgrades.former_cache_folder(preparation.hash)
        return cached if is_whole(cached) else preparation.prepare()
    for folder in _possible_readings(preparation):
        if _matches_record(folder, record, workdir):
            return folder
    raise cannot_resume(workdir)


def _possible_readings(preparation: Preparation) -> Iterator[Path]:
    """Yield a folder of token arrays for each way in which a release may have read a corpus.

    The likeliest comes first: what an earlier release left in the cache. Then the corpus is
    prepared anew, in each file format that it may have been read as.
    """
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


def _matches_record(folder: Path, record: dict[str, Any], workdir: epath.Path) -> bool:
    """Whether arrays have the counts that a run recorded, and the vocabulary of its model."""
    saved = workdir / "model" / _TOKENIZER
    if saved.exists() and saved.read_bytes() != (folder / _TOKENIZER).read_bytes():
        return False
    return same_counts(_summary(epath.Path(folder)), record["data_summary"])


def _arrays_for_scoring(
    data: ConfigDict, spec: ModelSpec, tokenizer: Tokenizer, run: epath.Path
) -> _Arrays:
    """Return the token arrays of a corpus on which to score the model of the folder `run`.

    If the run trained on this corpus, its own arrays are used, since splitting the corpus anew
    could put training text in the test split. Otherwise only held-out splits are prepared.
    """
    digest = main_source(data).digest
    for folder in _training_folders(tokenizer, run):
        if _main_digest(folder) == digest:
            return _Arrays(folder.name, folder)

    # The run may have trained on the corpus and lost its arrays. `Preparation` keeps the splits of
    # any corpus whose digest is in `trained_on`.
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
    folders = _training_folders(corpus.tokenizer, run)
    training = [Corpus.open(_local_folder(folder)).train for folder in folders]
    if not training:
        return {}
    held_out = {"validation": corpus.validation, "test": corpus.test}
    return {
        name: count_overlapping(training, split, corpus.tokenizer)
        for name, split in held_out.items()
        if len(split)
    }


def _training_folders(tokenizer: Tokenizer, run: epath.Path) -> Iterator[epath.Path]:
    """Yield each folder of training tokens that a run's stages have made with this tokenizer."""
    for stage_folder in _stage_folders(run):
        for folder in filter(is_whole, _kept_folders(stage_folder)):
            same_ids = (folder / _TOKENIZER).read_text() == tokenizer.to_json()
            if same_ids and _has_training_text(folder):
                yield folder


def _stage_folders(run: epath.Path) -> list[epath.Path]:
    """Return the folder of each stage that a run may have, with the last stage's first."""
    return [run, *(run / name for name in FIRST_STAGES)]


def _kept_folders(workdir: epath.Path) -> Iterator[epath.Path]:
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
    """Return the digest of the main corpus of a folder of token arrays. Extra corpora follow it."""
    return _summary(folder)["source_hashes"][0]


def _has_training_text(folder: epath.Path) -> bool:
    """Whether a folder's arrays have training paragraphs. Those made only for scoring have none."""
    return _summary(folder)["train"]["kept"] > 0


def _local_folder(folder: epath.Path) -> Path:
    """Return a folder of token arrays on this disk. One in a bucket is copied to the cache once."""
    if files.is_local(folder):
        return Path(folder)
    copy = files.cache_dir() / "tokens" / f"kept-{files.fingerprint(_summary(folder))}"
    with files.building(copy) as folder_to_fill:
        if folder_to_fill:  # It is None if the copy is there already.
            _copy(folder, epath.Path(folder_to_fill))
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
