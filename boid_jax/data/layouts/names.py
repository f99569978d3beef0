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
_NIPS_YEARS = {"2013le_papers": "train", "2014_papers": "validation", "2015_papers": "test"}
_GENERIC_WORD = "(?:data|dataset|set|split|file|corpus|text|part|shard)s?"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ANY_KEYWORD = re.compile(r"train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval")
_SHARD = re.compile(r"\d+[-_]of[-_]\d+")
_FUNCTION_WORDS = frozenset(
    {"the", "a", "an", "of", "to", "on", "at", "and", "for", "from", "with"}
)
_DOCUMENT_SUFFIXES = ("", ".txt", ".md", ".markdown", ".html", ".htm", ".docx")


def split_of(name: str) -> str | None:
    """Return the split that a file's name gives, or None. "eval" is taken for the test split."""
    return splits_of_names([name])[name]


def splits_of_names(names: Sequence[str]) -> Splits:
    """Return the split that each name stands for, such as "validation" for "dev", or else None.

    Any word for a split counts, even in a name that reads like a title, such as "the-night-train".
    """
    splits = {name: _first_split_in(_count_split_words(name)) for name in names}
    return _settle_eval(splits)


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

    A subfolder's name gives its split to all the files in it. But if those files all name splits
    themselves, and name more than one, their own names count.
    """
    paths_by_child: dict[str, list[str]] = {}  # A child is a file or a subfolder of the folder.
    for path in paths:
        child, _, path_in_child = path.partition("/")
        paths_by_child.setdefault(child, []).append(path_in_child)

    found: Splits = {}
    for child, child_split in _among_siblings(list(paths_by_child)).items():
        is_file = paths_by_child[child] == [""]  # Nothing follows a file's name in its path.
        if is_file:
            found[child] = child_split
            continue
        inner_splits = _in_folder(paths_by_child[child])
        all_name_a_split = all(inner_splits.values())
        keep_own_splits = all_name_a_split and len(set(inner_splits.values())) > 1
        if child_split and not keep_own_splits:
            inner_splits = dict.fromkeys(inner_splits, child_split)
        for path_in_child, split in inner_splits.items():
            found[f"{child}/{path_in_child}"] = split
    return found


def _among_siblings(names: list[str]) -> Splits:
    """Return the split that the name of each file or subfolder gives, among those of one folder."""
    split_words = {name: _count_split_words(name) for name in names}
    # A word that every name has is part of the corpus's name, as "dev" is in dev_notes_train and
    # dev_notes_test. It counts only in a name that has no other word for a split.
    in_every_name = split_words[names[0]].copy()
    for counts in split_words.values():
        in_every_name &= counts
    splits = {}
    for name, counts in split_words.items():
        splits[name] = _first_split_in(counts - in_every_name) or _first_split_in(counts)
    splits |= _splits_of_unspaced_names([name for name in names if not splits[name]])
    if all(splits.values()):
        return splits
    # Some names give no split, so the others may be titles that happen to have a split's word.
    return _discount_titles(splits)


def _discount_titles(splits: Splits) -> Splits:
    """Return the split of each name in a folder, with None for the names that seem to be titles.

    A phrase such as the-driving-test is always a title. A name such as night-train may or may not
    be a title. It is taken for one only if every name that gives a split is as doubtful, and none
    gives a split other than "train".
    """
    splits = {name: None if _is_title(name) else split for name, split in splits.items()}
    with_split = [name for name, split in splits.items() if split]
    without_split = [name for name, split in splits.items() if not split]
    all_give_train = all(splits[name] == "train" for name in with_split)
    if all_give_train and all(_may_be_title(name, without_split) for name in with_split):
        return dict.fromkeys(splits, None)
    return splits


def _words(name: str) -> list[str]:
    """Return a name's words in lower case, split at punctuation, digits and changes of case."""
    name = _SHARD.sub("", name)  # such as "00001-of-00004"
    name = re.sub(r"(?i)(held|hold)[-_ ]out", r"\1out", name)
    return [word.lower() for word in _WORD.findall(name)]


def _count_split_words(name: str) -> collections.Counter[str]:
    """Count, for each split, the words in a name that stand for it, such as "dev" or "testset"."""
    # The NIPS corpus names its splits by year, as in "2014_papers".
    found = collections.Counter(split for year, split in _NIPS_YEARS.items() if year in name)
    for word in _words(name):
        for split, keywords in _KEYWORDS.items():
            if re.fullmatch(f"(?:{_GENERIC_WORD})?(?:{keywords})(?:{_GENERIC_WORD})?", word):
                found[split] += 1
    return found


def _first_split_in(word_counts: collections.Counter[str]) -> str | None:
    """Return the first of train, validation, test and eval whose count is above 0, or else None."""
    return next((split for split in _KEYWORDS if word_counts[split]), None)


def _splits_of_unspaced_names(names: list[str]) -> Splits:
    """Return the splits of names in which a split's word is not set apart, such as "roctrain".

    Such a name counts only if another, such as "roctest", differs from it only in naming another
    split. Names that have the same text before the split's word and after it are called a family.
    """
    families: dict[tuple[str, str], Splits] = collections.defaultdict(dict)
    for name in names:
        for word in _ANY_KEYWORD.finditer(name.lower()):
            before = name[: word.start()]
            after = name[word.end() :]
            families[before, after][name] = _first_split_in(_count_split_words(word[0]))
    found: Splits = {}
    for family in families.values():
        if len(set(family.values())) > 1:
            found |= family
    return found


def _document_words(name: str) -> list[str]:
    """Return the words in the name of a folder or a text document, and [] for any other file."""
    path = PurePosixPath(name.removesuffix(".gz"))
    return _words(path.stem) if path.suffix.lower() in _DOCUMENT_SUFFIXES else []


def _is_title(name: str) -> bool:
    """Whether a name reads as a phrase, as the-driving-test does and test_a does not.

    A phrase has "the", or else three or more words, with one such as "of" ahead of the last.
    """
    words = _document_words(name)
    if "the" in words:
        return True
    return len(words) > 2 and any(word in _FUNCTION_WORDS for word in words[:-1])


def _may_be_title(name: str, siblings: list[str]) -> bool:
    """Whether a name that holds a split's word may be a title, judged by its other words.

    `siblings` are the names in the same folder that give no split. If they all have those other
    words, the words are the corpus's name. So roc_train beside roc_extra is a split of the corpus
    "roc", while night-train beside blue-sky may be a title.
    """
    other_words = {
        word
        for word in _document_words(name)
        if not _count_split_words(word) and not re.fullmatch(_GENERIC_WORD, word)
    }
    if not other_words:
        return False
    is_corpus_name = all(other_words.issubset(_words(sibling)) for sibling in siblings)
    return not is_corpus_name
