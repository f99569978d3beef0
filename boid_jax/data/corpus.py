"""Prepares a run's data once: the choice of paragraphs, the tokenizer and the token cache."""

import dataclasses
import functools
import itertools
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.spec import ModelSpec
from boid_jax.data.arrays import Split, split_is_whole, write_split
from boid_jax.data.selection import Selection
from boid_jax.data.sources import SPLITS, Source, find_source, full_arxiv, reader_version
from boid_jax.errors import UserError
from boid_jax.text import vectors
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.preprocessing import Preprocessor
from boid_jax.text.tokenizer import Tokenizer, WordTokenizer, tokenizer_from_json

log = logging.getLogger(__name__)
_HASH_FORMAT = 1  # Runs store the hash of their data, so what goes into it must not change.
_SELECTION_KEYS = (
    "drop_overlap",
    "max_train_paragraphs",
    "max_sentences",
    "vocab_size",
    "min_count",
)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A corpus as tokens, in three splits.

    Attributes:
        tokenizer: The tokenizer that made the splits.
        summary: Each split's counts, such as of the paragraphs read and kept, and the data's hash.
        train: The training paragraphs.
        validation: The validation paragraphs.
        test: The test paragraphs.
        origins: In a mixture, the name of each paragraph's corpus, by split.
        folders: Where the arrays are on this host, by the hash of their data.
        foreign: In a mixture, the names of the corpora that are not English.
    """

    tokenizer: Tokenizer
    summary: dict[str, Any]
    train: Split
    validation: Split
    test: Split
    origins: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    folders: dict[str, Path] = dataclasses.field(default_factory=dict)
    foreign: frozenset[str] = frozenset()

    @classmethod
    def open(cls, folder: Path, max_held_out: int = 0) -> "Corpus":
        """Open a token cache. With `max_held_out`, only so many of each held-out split are used."""
        train, validation, test = (Split.open(folder, split) for split in SPLITS)
        if max_held_out:
            validation = validation.select(range(min(len(validation), max_held_out)))
            test = test.select(range(min(len(test), max_held_out)))
        tokenizer = tokenizer_from_json((folder / "tokenizer.json").read_text("utf-8"))
        summary = json.loads((folder / "summary.json").read_text())
        return cls(tokenizer, summary, train, validation, test)

    def report(self) -> None:
        """Log each split's counts, such as of the paragraphs that were read and kept.

        A count of 0 is left out, except that it is worth knowing that none is also in training.
        """
        for split in SPLITS:
            shown = []
            for name, count in self.summary[split].items():
                if count or name == "also_in_training":
                    shown.append(f"{count:,} {name.replace('_', ' ')}")
            if shown:
                log.info("%s: %s", split, ", ".join(shown))


def is_whole(folder: epath.Path | Path) -> bool:
    """Whether a folder of token arrays has all its files in full.

    Only the files' agreement with each other is checked. So this also works on a folder that
    another release wrote, or that is in a cloud bucket.
    """
    folder = epath.Path(folder)
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        json.loads((folder / "tokenizer.json").read_bytes())  # This raises if it is cut short.
        return all(split_is_whole(folder, split, summary[split]["kept"]) for split in SPLITS)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return False


def read_options(data: ConfigDict) -> ReadOptions:
    """Return how to read the files of `data.path`."""
    names = [field.name for field in dataclasses.fields(ReadOptions)]
    return ReadOptions(**{name: data[name] for name in names})


def main_source(data: ConfigDict, path: str = "") -> Source:
    """Return the corpus that a config's `data` section names. `path` can replace `data.path`."""
    options = read_options(data)
    if data.size == "full":  # Only arXiv has this size.
        source = full_arxiv(data.path, options, data.splitter)
    else:
        source = find_source(data.name, path or data.path, options, data.splitter)
    return source.first(data.get("max_read", 0))


def options_for_others(language: str, field: str) -> ReadOptions:
    """Return how to read the corpora of `data.extra_paths` and `data.exclude_paths`.

    `language` and `field` are the main corpus's options. The language applies to the other corpora
    too. The field applies only if it is the field of sentence vectors, since a model that reads
    vectors needs them from every corpus.
    """
    if field == vectors.FIELD:
        return ReadOptions(language=language, field=field)
    return ReadOptions(language=language)


class _Sources(NamedTuple):
    """The corpora that decide what goes into one set of token arrays.

    Attributes:
        main: The corpus that gives all three splits.
        extras: The corpora that add their training splits.
        excluded: The corpora whose held-out paragraphs must not be trained on, by their paths.
    """

    main: Source
    extras: list[Source]
    excluded: list[tuple[str, Source]]


@dataclasses.dataclass(frozen=True)
class Preparation:
    """A request for the token arrays of one corpus.

    Attributes:
        data: A config's `data` section. In a mixture, `siblings` has the other corpora's paths,
            and `held_out_only` those of `exclude_paths` that are never excluded whole.
        spec: The model, for its way of truncating.
        tokenizer: If None, a vocabulary is learned from the training paragraphs.
        train: If False, only the held-out splits are prepared, and a corpus that has no splits of
            its own is all test split.
        trained_on: The digests of the corpora that the model has trained on. Such a corpus keeps
            the splits that it had then.
    """

    data: ConfigDict
    spec: ModelSpec
    tokenizer: Tokenizer | None
    train: bool = True
    trained_on: tuple[str, ...] = ()

    @functools.cached_property
    def _sources(self) -> _Sources:
        """The main corpus, and in training also the extra corpora and the excluded ones."""
        data = self.data
        if not self.train:
            return _Sources(self._source_to_score(), extras=[], excluded=[])

        rest_of_mixture = [(path, main_source(data, path)) for path in data.get("siblings", ())]
        max_read = data.get("max_read", 0)
        extras = [self._find_other(path).first(max_read) for path in split_list(data.extra_paths)]
        main = main_source(data)
        excluded = [(path, self._find_other(path)) for path in split_list(data.exclude_paths)]
        return _Sources(main, extras, excluded + rest_of_mixture)

    def _source_to_score(self) -> Source:
        """Return the main corpus for evaluation. If it has no splits, all of it is the test split.

        A corpus that the model has trained on keeps the splits that it was divided into then.
        """
        source = main_source(self.data)
        has_splits = source.is_standard or self.data.mixture or len(source.given_splits) > 1
        if has_splits or source.digest in self.trained_on:
            return source
        return source.as_test()

    def _find_other(self, path: str) -> Source:
        """Return the extra or excluded corpus at a path."""
        options = options_for_others(self.data.language, self.data.field)
        return find_source("custom", path, options, self.data.splitter)

    @functools.cached_property
    def _excluded(self) -> list[Source]:
        """The corpora whose validation and test paragraphs must not be trained on.

        A corpus keeps its splits if it has both training and held-out files, if it is a standard
        data set, or if this run trains on it. Any other is made one test split, so that all of it
        is excluded.
        """
        data = self.data
        trained_paths = [
            data.path,
            *split_list(data.extra_paths),
            *data.get("siblings", ()),  # the other corpora of a mixture
            *data.get("held_out_only", ()),  # corpora that are trained on elsewhere in the run
        ]
        trained = {files.resolve(path) for path in trained_paths}
        found = []
        for path, source in self._sources.excluded:
            # None stands for files that name no split. Most of their paragraphs go to training.
            has_training = source.given_splits & {"train", None}
            has_held_out = source.given_splits & {"validation", "test"}
            is_divided = has_training and has_held_out
            if is_divided or source.is_standard or files.resolve(path) in trained:
                found.append(source)
            else:
                found.append(source.as_test())
        return found

    @functools.cached_property
    def hash(self) -> str:
        """A fingerprint of the corpora's content and of the settings that turn it into tokens.

        A run stores this to recognise its data, so it must be the same in every release.
        """
        main, extras, excluded = self._sources
        digests = [
            [main.digest],
            [source.digest for source in extras],
            [source.digest for _, source in excluded],
        ]
        settings = None
        if self.train:
            settings = [self.data[key] for key in _SELECTION_KEYS]
            if self.data.mixture:
                # A corpus in a mixture has a different hash from the same corpus alone. Any word
                # would do for that, but saved runs were hashed with this one.
                settings.append("ids")
        tokenizer = self.tokenizer.to_json() if self.tokenizer else None
        return files.fingerprint([_HASH_FORMAT, digests, settings, self.spec.max_tokens, tokenizer])

    def prepare(self) -> Path:
        """Return the cache's folder of the token arrays, and first make them if they are missing.

        The folder's name depends on our code for reading text, so a change to that code has the
        arrays made again.
        """
        for source in (self._sources.main, *self._sources.extras):
            source.report()
        excluded = [source.digest for source in self._excluded]
        key = files.fingerprint([self.hash, reader_version(), self.spec.keep_ends, excluded])
        target = files.cache_dir() / "tokens" / key
        with files.building(target) as folder:
            if folder:  # `folder` is None if the cache has the arrays already.
                summary = self._write(folder) | {"cache_key": key}
                (folder / "summary.json").write_text(json.dumps(summary))
        return target

    def _write(self, folder: Path) -> dict[str, Any]:
        """Write the arrays and the tokenizer, and return their summary."""
        main, extras, _ = self._sources
        if self.train and main.given_splits == {"test"}:
            raise UserError(
                f"{main.label}: it has only a test split, which is never trained on. To score a "
                "trained model on it, add --mode=eval"
            )
        log.info("preparing %s", main.label)
        selection = Selection(main, extras, self._excluded, self.data, self.train)
        tokenizer = self.tokenizer
        if tokenizer is None:
            examples = selection.examples("train")
            sentences = itertools.chain.from_iterable(example.sentences for example in examples)
            tokenizer = WordTokenizer.learn(sentences, self.data.vocab_size, self.data.min_count)
        (folder / "tokenizer.json").write_text(tokenizer.to_json(), "utf-8")

        preprocessor = Preprocessor(tokenizer, self.spec.max_tokens, self.spec.keep_ends)
        summary: dict[str, Any] = {}
        for split in SPLITS:
            written = write_split(folder, split, selection.examples(split), preprocessor)
            summary[split] = {**selection.counts[split], **written}
        needed_splits = SPLITS if self.train else ("test",)
        for split in needed_splits:
            if not summary[split]["kept"]:
                raise UserError(f"{main.label}: {self._why_empty(split, summary[split])}")
        source_hashes = [source.digest for source in (main, *extras)]
        return summary | {"hash": self.hash, "source_hashes": source_hashes}

    def _why_empty(self, split: str, counts: dict[str, int]) -> str:
        """Return an error message for a split that has kept no paragraph, given its counts."""
        if counts.get("dropped_for_overlap"):
            return (
                "every training paragraph overlaps a held-out one. To train anyway, and get "
                "scores that flatter, set data.drop_overlap=False"
            )
        if not self.train:
            return "it has no test paragraph of two or more sentences"
        return (
            f"no paragraph of two or more sentences is left for the {split} split "
            f"({counts.get('read', 0)} read). One file is split 90/5/5; for a small corpus, give "
            "a folder with train, validation and test files"
        )
