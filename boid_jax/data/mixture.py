"""Several corpora as one. `data.mixture` names their folders, and each one's share of training."""

import collections
import copy
import itertools

from ml_collections import ConfigDict

from boid_jax import files
from boid_jax.config.keys import split_list
from boid_jax.config.spec import ModelSpec
from boid_jax.data import lessons
from boid_jax.data.arrays import Split
from boid_jax.data.corpus import Corpus
from boid_jax.data.documents import is_reserved, source_of
from boid_jax.data.sources import SPLITS
from boid_jax.errors import UserError
from boid_jax.models import parts


def shares(data: ConfigDict) -> dict[str, int | None]:
    """How many paragraphs each corpus gives to training, or None for all of them."""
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


def sections(data: ConfigDict) -> dict[str, ConfigDict]:
    """The `data` section of each corpus."""
    if not data.path:
        raise UserError(f"set data.path to the folder that holds {', '.join(shares(data))}")
    found = {name: copy.deepcopy(data) for name in shares(data)}
    for name, section in found.items():
        section.path = str(files.resolve(data.path) / name)
    return found


def mix(corpora: dict[str, Corpus], data: ConfigDict, spec: ModelSpec) -> Corpus:
    """A corpus whose share is 0 has no held-out paragraphs here, and serves pretraining alone."""
    splits: dict[str, list[Split]] = {split: [] for split in SPLITS}
    names: dict[str, list[str]] = {split: [] for split in SPLITS}
    tokenizer = next(iter(corpora.values())).tokenizer
    sources, tuning = split_list(data.held_out_sources), parts.trains_on_pairs(spec)

    def add(split: str, name: str, paragraphs: Split) -> None:
        splits[split].append(paragraphs)
        names[split] += [name] * len(paragraphs)

    for name, count in shares(data).items():
        whole = corpora[name].train
        own = whole.select([i for i, x in enumerate(whole.ids) if source_of(x) not in sources])
        if tuning:
            add("train", name, own.select([i for i, x in enumerate(own.ids) if not is_reserved(x)]))
        else:
            share = slice(count, None) if data.unread else slice(count)
            add("train", name, lessons.for_training(own, spec, share, tokenizer))
        for split in ("validation", "test") if count != 0 and not (tuning and sources) else ():
            add(split, name, getattr(corpora[name], split))
        for source in sources:
            members = [i for i, x in enumerate(whole.ids) if source_of(x) == source]
            stride = max(1, len(members) // (data.max_held_out or len(whole)))
            add("validation", source, whole.select(members[::stride][: data.max_held_out or None]))
    if data.unread:
        splits["train"] = _evened(splits["train"])
    summary: dict = {split: collections.Counter() for split in SPLITS}
    for corpus, split in itertools.product(corpora.values(), SPLITS):
        summary[split].update(corpus.summary[split])
    summary["hash"] = files.fingerprint([corpus.summary["hash"] for corpus in corpora.values()])
    summary["source_hashes"] = [h for c in corpora.values() for h in c.summary["source_hashes"]]
    train, validation, test = map(Split.joined, splits.values())
    return Corpus(tokenizer, summary, train, validation, test, names)


def _evened(splits: list[Split]) -> list[Split]:
    """A small corpus comes up to three times, to approach a third of the largest."""
    third = max(map(len, splits)) // 3
    return [each for each in splits for _ in range(min(max(third // max(len(each), 1), 1), 3))]
