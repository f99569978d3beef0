"""Joins hard-wrapped lines, and decides whether a hyphen at a line's end belongs to its word."""

import functools
import gzip
import itertools
import re
from pathlib import Path

# Some 21,000 English words and names in lower case, one a line. They are the whole words of BERT's
# uncased vocabulary, as all-MiniLM-L6-v2 has it (Apache-2.0). Another list would join lines
# differently, and so change the sentences of a corpus.
_WORD_LIST = Path(__file__).with_name("english_words.txt.gz")

_SOFT_HYPHEN = "\xad"
_HYPHENS = f"-‐{_SOFT_HYPHEN}"
_LONGEST_WORD = 40  # characters
_CONTEXT = 20_000  # characters in which to look for another use of a broken word
_TWO_CJK_CHARACTERS = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_BEFORE_BREAK = re.compile(rf"(?P<without_hyphen>[\w-]*\w)[{_HYPHENS}]$")
_CONJUNCTION = "(and|or|to|und|oder) "  # No word is broken in "two- and three-way".
_AFTER_BREAK = re.compile(rf"(?!{_CONJUNCTION})\w[\w-]{{0,{_LONGEST_WORD}}}")
_ENDING = re.compile(r"(e?[sd]|ing|e?rs?|e?st|ly|ness|less|ments?|able|ful)$")
_SHORTEST_STEM = 4  # letters
# Syllables that are in the word list, and yet seldom stand beside a hyphen.
_PREFIXES = re.compile(r"be|con|com|de|des|dis|en|for|im|in|inter|mis|over|per|pro|un|under")
_SUFFIXES = re.compile(r"ing|ings|ness|less|able|ally|ted|ter|ion|ions|ate|ant|ent|man|men")
_SHORT_WORDS = ("up", "in", "on", "by", "to", "of", "at", "so", "no", "co", "ex", "e", "x")
_COMPOUND = re.compile(r"(self|well|half)-.{4,}|.*-(based|like|shaped|related|specific|dependent)")


def unwrap(text: str) -> str:
    """Join hard-wrapped lines, and the words that a hyphen broke across them."""
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    joined = []
    for line, following in itertools.pairwise(lines):
        if halves := _broken_word(line, following):
            first_half, second_half = halves
            if line.endswith(_SOFT_HYPHEN):  # This only ever marks a line break.
                keeps_hyphen = False
            else:
                keeps_hyphen = _is_compound(first_half, second_half, context=text[:_CONTEXT])
            joined.append(line if keeps_hyphen else line[:-1])
        elif _TWO_CJK_CHARACTERS.match(line[-1] + following[0]):
            joined.append(line)  # These scripts put no space between words.
        else:
            joined.append(line + " ")
    if lines:
        joined.append(lines[-1])  # The loop leaves out the last line, which no line follows.
    return "".join(joined)


def _broken_word(line: str, following: str) -> tuple[str, str] | None:
    """Return the halves of the word that a hyphen breaks between two lines, if a word is broken."""
    if line[-1] not in _HYPHENS:
        return None
    first_half = _BEFORE_BREAK.search(line[-_LONGEST_WORD:])
    second_half = _AFTER_BREAK.match(following)
    if first_half is None or second_half is None:
        return None
    return first_half["without_hyphen"], second_half.group()


def _is_compound(first_half: str, second_half: str, context: str) -> bool:
    """Whether a hyphen belongs between the halves of a broken word.

    The spelling elsewhere in `context` decides. Failing that, the hyphen stays if each half is a
    word and the two together are not.
    """
    if f"{first_half}-{second_half}" in context:
        return True
    if first_half + second_half in context:
        return False
    # A half may hold hyphens of its own, so take only the pieces that touch the break.
    left = first_half.rpartition("-")[2]
    right = second_half.partition("-")[0]
    changes_case = left[-1:].isupper() != right[0].isupper()
    if changes_case or not (left + right).isalpha():
        return True  # "DNA-bound", "anti-Hermitian", "3-fold"
    left, right = left.lower(), right.lower()
    if _is_word(left + right):
        return False
    has_more_hyphens = "-" in first_half + second_half
    if has_more_hyphens or _COMPOUND.fullmatch(f"{left}-{right}"):
        return True
    if _PREFIXES.fullmatch(left) or _SUFFIXES.fullmatch(right):
        return False
    return _stands_alone(left) and _stands_alone(right)


def _stands_alone(half: str) -> bool:
    """Whether half of a broken word is a word itself."""
    if len(half) <= 2:  # The English word list would accept almost any two letters.
        return half in _SHORT_WORDS
    return _is_word(half)


def _is_word(word: str) -> bool:
    """Whether the English word list has a word, as it is or without an ending such as "ing"."""
    if word in _english_words():
        return True
    stem = _ENDING.sub("", word)
    if stem == word or len(stem) < _SHORTEST_STEM:
        return False
    spellings = [stem, stem + "e"]  # "lift" for "lifted", and "shape" for "shaping"
    if stem.endswith("i"):
        spellings.append(stem[:-1] + "y")  # "carry" for "carried"
    else:
        spellings.append(stem[:-1])  # "plan" for "planning"
    return any(spelling in _english_words() for spelling in spellings)


@functools.cache
def _english_words() -> frozenset[str]:
    return frozenset(gzip.decompress(_WORD_LIST.read_bytes()).decode().split())
