"""Joins hard-wrapped lines, and decides whether a hyphen at a line's end belongs to its word."""

import functools
import itertools
import json
import re
from pathlib import Path

_VOCABULARY = Path(__file__).parent.parent / "bundled" / "fast" / "tokenizer.json"
_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_WORD_START = re.compile(r"[\w-]*\w[-‐\xad]$")
_WORD_END = re.compile(r"(?!(and|or|to|und|oder) )\w[\w-]{0,40}")  # not in "two- and three-way"
_ENDING = re.compile(r"(e?[sd]|ing|e?rs?|e?st|ly|ness|less|ments?|able|ful)$")
# Syllables that are in the vocabulary, and yet seldom stand beside a hyphen.
_PREFIXES = re.compile(r"be|con|com|de|des|dis|en|for|im|in|inter|mis|over|per|pro|un|under")
_SUFFIXES = re.compile(r"ing|ings|ness|less|able|ally|ted|ter|ion|ions|ate|ant|ent|man|men")
_SHORT_WORDS = ("up", "in", "on", "by", "to", "of", "at", "so", "no", "co", "ex", "e", "x")
_COMPOUND = re.compile(r"(self|well|half)-.{4,}|.*-(based|like|shaped|related|specific|dependent)")


def unwrap(text: str) -> str:
    """Join hard-wrapped lines, and the words that a hyphen broke across them."""
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    for index, (line, following) in enumerate(itertools.pairwise(lines)):
        start = line[-1] in "-‐\xad" and _WORD_START.search(line[-40:])
        if start and (end := _WORD_END.match(following)):
            if line[-1] == "\xad" or not _is_compound(start[0][:-1], end[0], text[:20_000]):
                lines[index] = line[:-1]
        elif not _CJK.match(line[-1] + following[0]):
            lines[index] += " "
    return "".join(lines)


def _is_compound(start: str, end: str, context: str) -> bool:
    """Whether a hyphen belongs between two parts: they are words, and their union is none."""
    if f"{start}-{end}" in context or start + end in context:
        return f"{start}-{end}" in context
    left, right = start.rpartition("-")[2], end.partition("-")[0]
    if not (left + right).isalpha() or left[-1:].isupper() != right[0].isupper():
        return True  # "3-fold", "DNA-bound", "anti-Hermitian"
    left, right = left.lower(), right.lower()
    if _is_word(left + right):
        return False
    if "-" in start + end or _COMPOUND.fullmatch(f"{left}-{right}"):
        return True
    if _PREFIXES.fullmatch(left) or _SUFFIXES.fullmatch(right):
        return False
    return all(part in _SHORT_WORDS or (len(part) > 2 and _is_word(part)) for part in (left, right))


def _is_word(word: str) -> bool:
    """Whether the vocabulary has a word, or its stem."""
    stem = _ENDING.sub("", word)
    stems = (stem, f"{stem}e", stem[:-1] + "y" * stem.endswith("i")) if len(stem) > 3 else ()
    return word in _vocabulary() or (stem != word and not _vocabulary().isdisjoint(stems))


@functools.cache
def _vocabulary() -> frozenset[str]:
    """Some 22,000 English words and names, in lower case: those that the fast model keeps whole."""
    return frozenset(json.loads(_VOCABULARY.read_bytes())["model"]["vocab"])
