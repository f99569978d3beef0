"""Prepares a run's data once: the choice of paragraphs, the tokenizer and the token cache."""

import dataclasses
import functools
import json
import logging
from pathlib import Path
from typing import Any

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
_SELECTION_KEYS = (
    "drop_overlap",
    "max_train_paragraphs",
    "max_sentences",
    "vocab_size",
    "min_count",
)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Tokenised splits, with the counts of `summary`.

    In a mixture, `origins` names the corpus of each paragraph, by split, and `foreign` are the
    corpora that are not English. `folders` are where the arrays are on this host, by the hash of
    their data.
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
            validation, test = (s.select(range(len(s))[:max_held_out]) for s in (validation, test))
        tokenizer = tokenizer_from_json((folder / "tokenizer.json").read_text("utf-8"))
        summary = json.loads((folder / "summary.json").read_text())
        return cls(tokenizer, summary, train, validation, test)

    def report(self) -> None:
        """Log the counts of each split."""
        for split in SPLITS:
            counts = self.summary[split].items()
            if shown := [
                f"{n:,} {name.replace('_', ' ')}"
                for name, n in counts
                if n or name.startswith("also")
            ]:
                log.info("%s: %s", split, ", ".join(shown))


def is_whole(folder: epath.Path | Path) -> bool:
    """Whether a folder of token arrays has all its files in full.

    The files are checked against each other, so the folder may be any release's, and in a bucket.
    """
    folder = epath.Path(folder)
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        json.loads((folder / "tokenizer.json").read_bytes())
        return all(split_is_whole(folder, split, summary[split]["kept"]) for split in SPLITS)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return False


def read_options(data: ConfigDict) -> ReadOptions:
    """Return how to read the files of `data.path`."""
    names = [field.name for field in dataclasses.fields(ReadOptions)]
    return ReadOptions(**{name: data[name] for name in names})


def main_source(data: ConfigDict, path: str = "") -> Source:
    """Return the corpus of `data.path`, or another that is read with the same options."""
    options = read_options(data)
    if data.size == "full":
        source = full_arxiv(data.path, options, data.splitter)
    else:
        source = find_source(data.name, path or data.path, options, data.splitter)
    return source.first(data.get("max_read", 0))


def options_for_others(language: str, field: str) -> ReadOptions:
    """Return how to read extra and excluded corpora, given how the main one is read."""
    return ReadOptions(language=language, field=field if field == vectors.FIELD else "")


@dataclasses.dataclass(frozen=True)
class Preparation:
    """A request for the token arrays of one corpus.

    Attributes:
        data: A config's `data` section. In a mixture, `siblings` has the other corpora's paths,
            and `held_out_only` those of `exclude_paths` that are never excluded whole.
        spec: The model, for its way of truncating.
        tokenizer: If None, one is learned from the training paragraphs.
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
    def _sources(self) -> tuple[list[Source], list[Source], list[Source]]:
        """The main corpus, the extra ones, and the excluded ones."""
        data, options = self.data, options_for_others(self.data.language, self.data.field)

        def find(paths: str) -> list[Source]:
            used = split_list(paths) if self.train else []
            return [find_source("custom", path, options, data.splitter) for path in used]

        siblings = [main_source(data, path) for path in data.get("siblings", ()) if self.train]
        extras = [source.first(data.get("max_read", 0)) for source in find(data.extra_paths)]
        main = main_source(data)
        has_splits = main.is_standard or data.mixture or len(main.given_splits) > 1
        if not self.train and not has_splits and main.digest not in self.trained_on:
            main = main.as_test()
        return [main], extras, find(data.exclude_paths) + siblings

    @functools.cached_property
    def _excluded(self) -> list[Source]:
        """The corpora whose validation and test paragraphs must not be trained on.

        One that sets no training text apart is excluded whole, unless the run also trains on it.
        """
        data, (_, _, sources) = self.data, self._sources
        paths = split_list(data.exclude_paths) + list(data.get("siblings", ()))
        own = [data.path, *split_list(data.extra_paths), *data.get("siblings", ())]
        trained = set(map(files.resolve, [*own, *data.get("held_out_only", ())]))
        found = []
        for path, source in zip(paths if self.train else [], sources, strict=True):
            given = source.given_splits
            is_divided = given & {"train", None} and given & {"validation", "test"}
            keeps_splits = is_divided or source.is_standard or files.resolve(path) in trained
            found.append(source if keeps_splits else source.as_test())
        return found

    @functools.cached_property
    def hash(self) -> str:
        """Stands for the files and the settings, and is the same in every version."""
        digests = [[source.digest for source in group] for group in self._sources]
        settings = [self.data[key] for key in _SELECTION_KEYS] if self.train else None
        if settings and self.data.mixture:
            settings.append("ids")
        tokenizer = self.tokenizer and self.tokenizer.to_json()
        return files.fingerprint([1, digests, settings, self.spec.max_tokens, tokenizer])

    def prepare(self) -> Path:
        """Return the cache's folder of the arrays, and make it if this reader has not yet."""
        (main,), extras, _ = self._sources
        for source in (main, *extras):
            source.report()
        excluded = [source.digest for source in self._excluded]
        key = files.fingerprint([self.hash, reader_version(), self.spec.keep_ends, excluded])
        target = files.cache_dir() / "tokens" / key
        with files.building(target) as folder:
            if folder:
                summary = self._write(folder) | {"cache_key": key}
                (folder / "summary.json").write_text(json.dumps(summary))
        return target

    def _write(self, folder: Path) -> dict[str, Any]:
        """Write the arrays and the tokenizer, and return their summary."""
        (main,), extras, _ = self._sources
        log.info("preparing %s", main.label)
        selection = Selection(main, extras, self._excluded, self.data, self.train)
        tokenizer = self.tokenizer
        if tokenizer is None:
            sentences = (s for example in selection.examples("train") for s in example.sentences)
            tokenizer = WordTokenizer.learn(sentences, self.data.vocab_size, self.data.min_count)
        (folder / "tokenizer.json").write_text(tokenizer.to_json(), "utf-8")

        preprocessor = Preprocessor(tokenizer, self.spec.max_tokens, self.spec.keep_ends)
        written = {s: write_split(folder, s, selection.examples(s), preprocessor) for s in SPLITS}
        summary: dict = {split: {**selection.counts[split], **written[split]} for split in SPLITS}
        for split in SPLITS if self.train else ("test",):
            if not written[split]["kept"] and summary[split].get("dropped_for_overlap"):
                raise UserError(
                    f"{main.label}: every training paragraph overlaps a held-out one. To train "
                    "anyway, and get scores that flatter, set data.drop_overlap=False"
                )
            if not written[split]["kept"] and not self.train:
                raise UserError(f"{main.label}: it has no test paragraph of two or more sentences")
            if not written[split]["kept"]:
                raise UserError(
                    f"{main.label}: no paragraph of two or more sentences is left for the {split} "
                    f"split ({summary[split].get('read', 0)} read). One file is split 90/5/5; for "
                    "a small corpus, give a folder with train, validation and test files"
                )
        source_hashes = [source.digest for source in (main, *extras)]
        return summary | {"hash": self.hash, "source_hashes": source_hashes}
