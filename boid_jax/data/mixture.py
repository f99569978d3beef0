"""Several corpora as one. `data.mixture` names their folders, and each one's share of training."""

import collections
import itertools
import logging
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
from boid_jax.models import parts

log = logging.getLogger(__name__)
_MAX_REPEATS = 3
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # The fractional parts of its multiples spread most evenly.


def shares(data: ConfigDict) -> dict[str, int | None]:
    """Return how many paragraphs each corpus gives to the last stage, or None for all of them."""
    found: dict[str, int | None] = {}
    for entry in split_list(data.mixture):
        name, colon, count = (part.strip() for part in entry.partition(":"))
        if not name or name in found or (colon and not count.isdecimal()):
            raise UserError(
                f"data.mixture: {entry!r} must be a folder's name, given once, with or without "
                "a number of paragraphs, as in wiki:2000"
            )
        found[name] = int(count) if colon else None
    return found


def if_one_corpus(data: ConfigDict) -> dict[str, Any]:
    """Return the keys that drop the mixture, if `data.path` is a file or has none of its names."""
    names = shares(data)
    if not (names and data.path and (root := files.resolve(data.path)).exists()):
        return {}
    if root.is_dir() and any((root / name.partition("/")[0]).exists() for name in names):
        return {}
    log.info("%s holds none of %s, so it is read as one corpus", root, ", ".join(names))
    return {"data.mixture": "", "data.held_out_sources": "", "data.reserve_documents": False}


def sections(data: ConfigDict) -> dict[str, ConfigDict]:
    """Return the `data` section of each corpus. Those of `data.extra_paths` come last, by path."""
    if not data.path:
        raise UserError(f"set data.path to the folder that holds {', '.join(shares(data))}")
    paths = {name: str(files.resolve(data.path) / name) for name in shares(data)}

    def section(path: str, **changes: Any) -> ConfigDict:
        return ConfigDict(data.to_dict() | {"path": path, "extra_paths": ""} | changes)

    guarded = list(paths.values()) if data.drop_overlap and data.drop_mixture_overlap else []
    found = {
        name: section(path, siblings=[other for other in guarded if other != path])
        for name, path in paths.items()
    }
    excluded = ",".join([*paths.values(), *split_list(data.exclude_paths)])
    for path in split_list(data.extra_paths):
        found[path] = section(path, exclude_paths=excluded, held_out_only=list(paths.values()))
    return found


def mix(corpora: dict[str, Corpus], data: ConfigDict, spec: ModelSpec) -> Corpus:
    """Join the corpora of `sections`, with the training paragraphs that this stage is to see."""
    groups: dict[str, list[tuple[str, Split]]] = {split: [] for split in SPLITS}
    tokenizer = next(iter(corpora.values())).tokenizer
    counts, sources = shares(data), split_list(data.held_out_sources)
    tuning = parts.trains_on_pairs(spec)
    foreign = set()
    for name, corpus in corpora.items():
        train = corpus.train.where(lambda key: source_of(key) not in sources)
        english = markers.is_english(name, data.language, train, tokenizer)
        if not english:
            foreign.add(name)
        if tuning:
            train = train.where(lambda key: not is_reserved(key))
        else:
            # An extra corpus goes whole into whichever stage still names it.
            count = counts.get(name, 0 if data.unread else None)
            share, leftovers = _divide(train, count, data.reserve_documents, data.mixture_seed)
            own = leftovers if data.unread else share
            train = augmentation.for_training(train, spec, tokenizer, own, english)
        groups["train"].append((name, train))
        # Validation is costly while the backbone trains, so then the held-out sources suffice.
        if counts.get(name, 0) != 0 and not (tuning and sources):
            groups["validation"].append((name, corpus.validation))
            groups["test"].append((name, corpus.test))
    groups["validation"] += [
        (each, _held_out(corpora, each, data.max_held_out)) for each in sources
    ]
    if data.unread:
        groups["train"] = _repeat_small_corpora(groups["train"])

    summary: dict = {split: collections.Counter() for split in SPLITS}
    for corpus, split in itertools.product(corpora.values(), SPLITS):
        summary[split].update(corpus.summary[split])
    summary["hash"] = files.fingerprint([corpus.summary["hash"] for corpus in corpora.values()])
    summary["source_hashes"] = [h for c in corpora.values() for h in c.summary["source_hashes"]]
    train, validation, test = (Split.joined([s for _, s in groups[split]]) for split in SPLITS)
    origins = {split: [name for name, s in groups[split] for _ in s.ids] for split in SPLITS}
    folders = {key: path for corpus in corpora.values() for key, path in corpus.folders.items()}
    return Corpus(tokenizer, summary, train, validation, test, origins, folders, frozenset(foreign))


def _divide(
    split: Split, count: int | None, only_reserved: bool, seed: int
) -> tuple[list[int], list[int]]:
    """Return the indices of a random share of the paragraphs, and those for the first stage.

    With no `count`, both stages get all that they may. Each seed starts at another point of one
    random order, so the small shares of two seeds have no paragraph in common.
    """
    order = sorted(range(len(split)), key=lambda index: augmentation.seed_of(split.ids[index]))
    start = int(seed * _GOLDEN_RATIO % 1 * len(order))
    order = order[start:] + order[:start]
    eligible = [index for index in order if not only_reserved or is_reserved(split.ids[index])]
    taken = set(eligible[: count or 0])
    return eligible[:count], [index for index in order if index not in taken]


def _held_out(corpora: dict[str, Corpus], source: str, limit: int) -> Split:
    """Return at most `limit` of a source's training paragraphs, evenly spread; all for 0."""
    own = [corpus.train.where(lambda key: source_of(key) == source) for corpus in corpora.values()]
    joined = Split.joined(own)
    if not len(joined) and any(len(corpus.train) for corpus in corpora.values()):
        raise UserError(f"data.held_out_sources: no paragraph's id starts with {source + ':'!r}")
    limit = limit or len(joined) or 1
    return joined.select(range(0, len(joined), max(1, len(joined) // limit))[:limit])


def _repeat_small_corpora(corpora: list[tuple[str, Split]]) -> list[tuple[str, Split]]:
    """Repeat a small corpus up to three times, to approach a third of the size of the largest."""
    third = max(len(split) for _, split in corpora) // 3
    repeated = []
    for name, split in corpora:
        repeats = third // max(len(split), 1)
        repeated += [(name, split)] * min(max(repeats, 1), _MAX_REPEATS)
    return repeated
