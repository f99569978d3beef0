"""Reads splits from the names of files and folders, and tells them from words in titles."""

import collections
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

Splits = dict[str, str | None]
"""The split of each path, or None if its name gives none."""

_EVAL = "eval"  # This is validation or test, depending on the corpus's other splits.
# A name with the words of several splits belongs to the first.
_KEYWORDS = {
    "train": "train|training",
    "validation": "val|valid|validation|dev|devel|development",
    "test": "test|testing|devtest",
    _EVAL: "eval|evaluation|heldout|holdout",
}
_YEARS = {"2013le_papers": "train", "2014_papers": "validation", "2015_papers": "test"}  # NIPS
_FILLER = "(?:data|dataset|set|split|file|corpus|text|part|shard)s?"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ANY_KEYWORD = re.compile(r"train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval")
_SHARD = re.compile(r"\d+[-_]of[-_]\d+")
_TITLE_WORDS = frozenset({"the", "a", "an", "of", "to", "on", "at", "and", "for", "from", "with"})
_DOCUMENT_SUFFIXES = ("", ".txt", ".md", ".markdown", ".html", ".htm", ".docx")


def split_of(name: str) -> str | None:
    """Return the split that one name gives. `eval` is the test split, as in `datasets`."""
    return splits_of_names([name])[name]


def splits_of_names(names: Sequence[str]) -> Splits:
    """Return the splits of names that are known to be those of splits, and of no titles."""
    return _settle_eval({name: _first(_mentions(name)) for name in names})


def splits_of_paths(paths: Sequence[str]) -> Splits:
    """Return the split of each of a corpus's files, given their paths within it."""
    found = _settle_eval(_in_folder(paths))
    return {path: found[path] for path in paths}


def _settle_eval(splits: Splits) -> Splits:
    named = set(splits.values())
    meaning = "validation" if "test" in named and "validation" not in named else "test"
    return {path: meaning if split == _EVAL else split for path, split in splits.items()}


def _in_folder(paths: Sequence[str]) -> Splits:
    """A subfolder's name holds for all that is in it, unless that is itself divided into splits."""
    entries: dict[str, list[str]] = {}
    for path in paths:
        entry, _, rest = path.partition("/")
        entries.setdefault(entry, []).append(rest)
    found: Splits = {}
    for entry, split in _among_siblings(list(entries)).items():
        if entries[entry] == [""]:
            found[entry] = split
            continue
        inner = _in_folder(entries[entry])
        is_divided = all(inner.values()) and len(set(inner.values())) > 1
        for rest, own in inner.items():
            found[f"{entry}/{rest}"] = own if is_divided else split or own
    return found


def _among_siblings(names: list[str]) -> Splits:
    """Return the splits of one folder's entries."""
    mentions = {name: _mentions(name) for name in names}
    # A word that all have is the corpus's name, as in dev_notes_train and dev_notes_test.
    shared = mentions[names[0]].copy()
    for each in mentions.values():
        shared &= each
    splits = {name: _first(each - shared) or _first(each) for name, each in mentions.items()}
    splits |= _run_together([name for name in names if not splits[name]])
    if all(splits.values()):
        return splits
    splits = {name: None if _is_title(name) else split for name, split in splits.items()}
    named = [name for name in names if splits[name]]
    unnamed = [name for name in names if not splits[name]]
    if all(splits[name] == "train" and _may_be_title(name, unnamed) for name in named):
        return dict.fromkeys(names)
    return splits


def _words(name: str) -> list[str]:
    """Split a name at punctuation, digits and changes of case."""
    name = re.sub(r"(?i)(held|hold)[-_ ]out", r"\1out", _SHARD.sub("", name))
    return [word.lower() for word in _WORD.findall(name)]


def _mentions(name: str) -> collections.Counter[str]:
    """Count the words for each split in a name."""
    found = collections.Counter(split for year, split in _YEARS.items() if year in name)
    for word in _words(name):
        for split, keywords in _KEYWORDS.items():
            if re.fullmatch(f"(?:{_FILLER})?(?:{keywords})(?:{_FILLER})?", word):
                found[split] += 1
    return found


def _first(mentions: collections.Counter[str]) -> str | None:
    return next((split for split in _KEYWORDS if mentions[split]), None)


def _run_together(names: list[str]) -> Splits:
    """Find names that differ only in a split's word, as roctrain and roctest do."""
    families: dict[tuple[str, str], Splits] = collections.defaultdict(dict)
    for name in names:
        for word in _ANY_KEYWORD.finditer(name.lower()):
            around = name[: word.start()], name[word.end() :]
            families[around][name] = _first(_mentions(word[0]))
    found: Splits = {}
    for family in families.values():
        if len(set(family.values())) > 1:
            found |= family
    return found


def _document_words(name: str) -> list[str]:
    """Return the words of a document's or a folder's name. A table has no title, and gives none."""
    path = PurePosixPath(name.removesuffix(".gz"))
    return _words(path.stem) if path.suffix.lower() in _DOCUMENT_SUFFIXES else []


def _is_title(name: str) -> bool:
    """Whether a name reads as a phrase, as the-driving-test does and test_a does not."""
    words = _document_words(name)
    return "the" in words or (len(words) > 2 and not _TITLE_WORDS.isdisjoint(words[:-1]))


def _may_be_title(name: str, unnamed: list[str]) -> bool:
    """Whether a name has words of its own, as night-train has, and roc_train beside roc_x lacks."""
    own = [w for w in _document_words(name) if not _mentions(w) and not re.fullmatch(_FILLER, w)]
    return bool(own) and not all(set(own) <= set(_words(other)) for other in unnamed)
