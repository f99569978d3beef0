"""Several corpora as one. `data.mixture` names their folders, and each one's share of training."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.spec import ModelSpec
from boid_jax.data import augmentation, markers
from boid_jax.data.arrays import Split
from boid_jax.data.corpus import Corpus
from boid_jax.data.documents import is_reserved, source_of
from boid_jax.data.sources import SPLITS
from boid_jax.errors import UserError
from boid_jax.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)
_MAX_REPEATS = 3
_LARGEST_TO_SMALLEST = 3  # the ratio of sizes at which repeating a small corpus stops
_GOLDEN_RATIO = (1 + 5**0.5) / 2

Mix = Callable[[dict[str, Corpus], ConfigDict, ModelSpec], Corpus]
"""A way to join the corpora of a mixture, such as `mix`."""
_NamedSplits = list[tuple[str, Split]]
"""Splits, each with the name of the corpus or the source that it comes from."""


def shares(data: ConfigDict) -> dict[str, int | None]:
    """Return how many training paragraphs to draw from each corpus of a mixture; None for all.

    For `data.mixture=wiki:2000,books`, that is {"wiki": 2000, "books": None}.
    """
    found: dict[str, int | None] = {}
    for entry in split_list(data.mixture):
        name, colon, count = (part.strip() for part in entry.partition(":"))
        has_bad_count = colon and not count.isdecimal()
        if not name or name in found or has_bad_count:
            raise UserError(
                f"data.mixture: {entry!r} must be a folder's name, given once, with or without "
                "a number of paragraphs, as in wiki:2000"
            )
        found[name] = int(count) if colon else None
    return found


def if_one_corpus(data: ConfigDict) -> dict[str, Any]:
    """Return config overrides that switch `data.mixture` off, if `data.path` is a single corpus.

    A mixture expects a subfolder for each corpus that it names. The path is a single corpus if it
    is a file, or a folder with none of those subfolders. Otherwise the result is empty.
    """
    names = shares(data)
    if not names or not data.path:
        return {}
    root = files.resolve(data.path)
    if not root.exists():
        return {}
    top_folders = [root / name.partition("/")[0] for name in names]
    if root.is_dir() and any(folder.exists() for folder in top_folders):
        return {}
    log.info("%s holds none of %s, so it is read as one corpus", root, ", ".join(names))
    return {"data.mixture": "", "data.held_out_sources": "", "data.reserve_documents": False}


def sections(data: ConfigDict) -> dict[str, ConfigDict]:
    """Return a copy of the config's `data` section for each corpus of a mixture, by its name.

    Each copy has one corpus as its `path`. It also lists the other corpora, whose validation and
    test text that corpus must not train on. The corpora of `data.extra_paths` come last, and their
    paths are their names.
    """
    if not data.path:
        raise UserError(f"set data.path to the folder that holds {', '.join(shares(data))}")
    paths = {name: str(files.resolve(data.path) / name) for name in shares(data)}
    mixture_paths = list(paths.values())

    def section(path: str, **changes: Any) -> ConfigDict:
        return ConfigDict(data.to_dict() | {"path": path, "extra_paths": ""} | changes)

    found = {}
    for name, path in paths.items():
        siblings = []
        if data.drop_overlap and data.drop_mixture_overlap:
            siblings = [other for other in mixture_paths if other != path]
        found[name] = section(path, siblings=siblings)
    excluded = ",".join([*mixture_paths, *split_list(data.exclude_paths)])
    for path in split_list(data.extra_paths):
        # An extra corpus must not overlap the mixture's validation and test text. `held_out_only`
        # keeps the mixture's training text from being excluded along with it.
        found[path] = section(path, exclude_paths=excluded, held_out_only=mixture_paths)
    return found


def mix(corpora: dict[str, Corpus], data: ConfigDict, spec: ModelSpec) -> Corpus:
    """Draw training paragraphs from each corpus of a mixture, and join them into one corpus.

    `data.mixture` says how many paragraphs to draw from each. In pretraining, `data.unread` is set,
    and the paragraphs that are not drawn are taken instead.

    Args:
        corpora: The mixture's corpora and those of `data.extra_paths`, by name.
        data: The config's `data` section.
        spec: The model, which decides whether the paragraphs are augmented.
    """
    mixture = Mixture(corpora, data)
    counts = shares(data)
    train = {}
    for name, split in mixture.trainable.items():
        count = counts.get(name)  # An extra corpus gets None, which sets no limit.
        drawn, leftovers = _divide(split, count, data.reserve_documents, data.mixture_seed)
        chosen = leftovers if data.unread else drawn
        is_english = name not in mixture.foreign
        train[name] = augmentation.for_training(split, spec, mixture.tokenizer, chosen, is_english)
    return mixture.join(train)


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The corpora of a mixture, from which a stage chooses its training paragraphs.

    Attributes:
        corpora: The corpus of each of the `sections`, by name.
        data: The config's `data` section.
    """

    corpora: dict[str, Corpus]
    data: ConfigDict

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that all the corpora share."""
        return next(iter(self.corpora.values())).tokenizer

    @property
    def held_out_sources(self) -> list[str]:
        """The sources that no stage trains on, and that every stage validates on."""
        return split_list(self.data.held_out_sources)

    @functools.cached_property
    def trainable(self) -> dict[str, Split]:
        """The training paragraphs of each corpus, less those of the held-out sources."""
        held_out = self.held_out_sources
        return {
            name: corpus.train.where(lambda paragraph_id: source_of(paragraph_id) not in held_out)
            for name, corpus in self.corpora.items()
        }

    @functools.cached_property
    def foreign(self) -> frozenset[str]:
        """The names of the corpora that are not English."""
        return frozenset(
            name
            for name, split in self.trainable.items()
            if not markers.is_english(name, self.data.language, split, self.tokenizer)
        )

    def join(self, train: dict[str, Split], with_held_out_splits: bool = True) -> Corpus:
        """Return the mixture as one corpus, whose `origins` tell where each paragraph is from.

        Args:
            train: The paragraphs to train on, by the name of their corpus.
            with_held_out_splits: Whether to include each corpus's validation and test splits. The
                paragraphs of `data.held_out_sources` go into the validation split regardless.
        """
        to_join: dict[str, _NamedSplits] = {
            "train": list(train.items()),
            "validation": [],
            "test": [],
        }
        if self.data.unread:  # This is the stage of pretraining.
            to_join["train"] = _repeat_small_corpora(to_join["train"])
        if with_held_out_splits:
            for name, paragraphs_to_draw in shares(self.data).items():
                if paragraphs_to_draw is None or paragraphs_to_draw > 0:  # None stands for all.
                    to_join["validation"].append((name, self.corpora[name].validation))
                    to_join["test"].append((name, self.corpora[name].test))
        for source in self.held_out_sources:
            to_join["validation"].append((source, self._sample_of(source)))

        joined = {}
        origins: dict[str, list[str]] = {}
        for split, named_splits in to_join.items():
            joined[split] = Split.joined([paragraphs for _, paragraphs in named_splits])
            origins[split] = []
            for name, paragraphs in named_splits:
                origins[split] += [name] * len(paragraphs.ids)
        folders: dict[str, Path] = {}
        for corpus in self.corpora.values():
            folders |= corpus.folders
        return Corpus(
            tokenizer=self.tokenizer,
            summary=self._summary(),
            train=joined["train"],
            validation=joined["validation"],
            test=joined["test"],
            origins=origins,
            folders=folders,
            foreign=self.foreign,
        )

    def _summary(self) -> dict[str, Any]:
        """Return the sums of the corpora's counts, one hash for them all, and their digests."""
        summaries = [corpus.summary for corpus in self.corpora.values()]
        total: dict[str, Any] = {split: collections.Counter() for split in SPLITS}
        for summary in summaries:
            for split in SPLITS:
                total[split].update(summary[split])
        total["hash"] = files.fingerprint([summary["hash"] for summary in summaries])
        total["source_hashes"] = [digest for each in summaries for digest in each["source_hashes"]]
        return total

    def _sample_of(self, source: str) -> Split:
        """Return the training paragraphs whose ids start with `source` and a colon.

        If they are more than `data.max_held_out`, that many are picked at even intervals.

        Raises:
            UserError: If the corpora have training paragraphs, and none is of this source.
        """

        def is_from_source(paragraph_id: str) -> bool:
            return source_of(paragraph_id) == source

        splits = [corpus.train for corpus in self.corpora.values()]
        paragraphs = Split.joined([split.where(is_from_source) for split in splits])
        if not len(paragraphs) and any(len(split) for split in splits):
            raise UserError(
                f"data.held_out_sources: no paragraph's id starts with {source + ':'!r}"
            )
        indices = range(len(paragraphs))
        if limit := self.data.max_held_out:
            stride = max(1, len(paragraphs) // limit)
            indices = indices[::stride][:limit]
        return paragraphs.select(indices)


def _divide(
    split: Split, count: int | None, only_reserved: bool, seed: int
) -> tuple[list[int], list[int]]:
    """Draw some of a corpus's paragraphs at random, and leave the others for pretraining.

    Args:
        split: The corpus's training paragraphs.
        count: How many to draw. If None, every eligible paragraph is drawn, and pretraining gets
            the whole corpus too.
        only_reserved: Whether to draw only from the documents that no backbone is tuned on.
        seed: Where the draw starts, in a random order that is the same for every seed. Small draws
            with different seeds therefore have no paragraph in common.

    Returns:
        The indices of the drawn paragraphs, and those of the paragraphs for pretraining.
    """
    order = sorted(range(len(split)), key=lambda index: augmentation.seed_of(split.ids[index]))
    fraction = (seed * _GOLDEN_RATIO) % 1  # This spreads successive seeds evenly from 0 to 1.
    start = int(fraction * len(order))
    order = order[start:] + order[:start]

    eligible = order
    if only_reserved:
        eligible = [index for index in order if is_reserved(split.ids[index])]
    if count is None:
        return eligible, order
    drawn = eligible[:count]
    taken = set(drawn)
    return drawn, [index for index in order if index not in taken]


def _repeat_small_corpora(corpora: _NamedSplits) -> _NamedSplits:
    """List each small corpus up to three times, to approach a third of the size of the largest."""
    target_size = max(len(split) for _, split in corpora) // _LARGEST_TO_SMALLEST
    repeated = []
    for name, split in corpora:
        times_it_fits = target_size // max(len(split), 1)
        repeats = min(max(times_it_fits, 1), _MAX_REPEATS)
        repeated += [(name, split)] * repeats
    return repeated
