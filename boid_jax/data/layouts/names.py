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
    """Return the split that each name stands for. No name is taken for a document's title."""
    return _settle_eval({name: _leading_split(_mentions(name)) for name in names})


def splits_of_paths(paths: Sequence[str]) -> Splits:
    """Return the split of each of a corpus's files, given their paths within the corpus."""
    found = _settle_eval(_in_folder(paths))
    return {path: found[path] for path in paths}


def _settle_eval(splits: Splits) -> Splits:
    """Replace "eval" by "test", or by "validation" if there is a test split and no validation."""
    named = set(splits.values())
    lacks_only_validation = "test" in named and "validation" not in named
    meaning = "validation" if lacks_only_validation else "test"
    return {path: meaning if split == _EVAL else split for path, split in splits.items()}


def _in_folder(paths: Sequence[str]) -> Splits:
    """Return the splits of a folder's files at any depth, given their paths within the folder.

    A subfolder's name gives the split of all its files, unless their own names divide them.
    """
    contents: dict[str, list[str]] = {}  # the paths within each of the folder's own entries
    for path in paths:
        entry, _, rest = path.partition("/")
        contents.setdefault(entry, []).append(rest)

    found: Splits = {}
    for entry, entry_split in _among_siblings(list(contents)).items():
        is_file = contents[entry] == [""]  # Nothing follows a file's name in its path.
        if is_file:
            found[entry] = entry_split
            continue
        inner = _in_folder(contents[entry])
        is_divided = all(inner.values()) and len(set(inner.values())) > 1
        if entry_split and not is_divided:
            inner = dict.fromkeys(inner, entry_split)
        for rest, split in inner.items():
            found[f"{entry}/{rest}"] = split
    return found


def _among_siblings(names: list[str]) -> Splits:
    """Return the split that the name of each file or subfolder gives, among those of one folder."""
    mentions = {name: _mentions(name) for name in names}
    # A word that all have is the corpus's name, as in dev_notes_train and dev_notes_test.
    shared = mentions[names[0]].copy()
    for counts in mentions.values():
        shared &= counts
    splits = {}
    for name, counts in mentions.items():
        # A name that has only the shared words is judged by those.
        splits[name] = _leading_split(counts - shared) or _leading_split(counts)
    splits |= _run_together([name for name in names if not splits[name]])
    if all(splits.values()):
        return splits

    # Some names give no split, so the others may be titles that happen to hold a split's word.
    splits = {name: None if _is_title(name) else split for name, split in splits.items()}
    named = [name for name in names if splits[name]]
    unnamed = [name for name in names if not splits[name]]
    # If the only split that is named is "train", and each such name may be a title, as night-train
    # may, then no name counts as a split.
    if all(splits[name] == "train" and _may_be_title(name, unnamed) for name in named):
        return dict.fromkeys(names, None)
    return splits


def _words(name: str) -> list[str]:
    """Return a name's words in lower case, split at punctuation, digits and changes of case."""
    name = _SHARD.sub("", name)
    name = re.sub(r"(?i)(held|hold)[-_ ]out", r"\1out", name)
    return [word.lower() for word in _WORD.findall(name)]


def _mentions(name: str) -> collections.Counter[str]:
    """Count the words for each split in a name."""
    found = collections.Counter(split for year, split in _YEARS.items() if year in name)
    for word in _words(name):
        for split, keywords in _KEYWORDS.items():
            if re.fullmatch(f"(?:{_FILLER})?(?:{keywords})(?:{_FILLER})?", word):
                found[split] += 1
    return found


def _leading_split(mentions: collections.Counter[str]) -> str | None:
    """Return the first of train, validation, test and eval that is mentioned, or else None."""
    return next((split for split in _KEYWORDS if mentions[split]), None)


def _run_together(names: list[str]) -> Splits:
    """Return the splits of names that differ only in a split's word, as roctrain and roctest do."""
    # The names of a family have the same text before the split's word, and the same after.
    families: dict[tuple[str, str], Splits] = collections.defaultdict(dict)
    for name in names:
        for word in _ANY_KEYWORD.finditer(name.lower()):
            before = name[: word.start()]
            after = name[word.end() :]
            families[before, after][name] = _leading_split(_mentions(word[0]))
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
    """Whether a name reads as a phrase, as the-driving-test does and test_a does not.

    A phrase has "the", or else three or more words, with one such as "of" ahead of the last.
    """
    words = _document_words(name)
    if "the" in words:
        return True
    return len(words) > 2 and any(word in _TITLE_WORDS for word in words[:-1])


def _may_be_title(name: str, unnamed: list[str]) -> bool:
    """Whether a name that holds a split's word may be a title, judged by its other words.

    It may if one of the `unnamed` names beside it lacks those words. So night-train beside
    blue-sky may be a title, while roc_train beside roc_extra is a split of the corpus "roc".
    """
    other_words = {
        word
        for word in _document_words(name)
        if not _mentions(word) and not re.fullmatch(_FILLER, word)
    }
    if not other_words:
        return False
    return any(not other_words.issubset(_words(sibling)) for sibling in unnamed)
