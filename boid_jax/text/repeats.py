"""Finds sentences that say again what was said: copies, and a generator's loop of rewordings."""

import collections
import re
from collections.abc import Sequence

from boid_jax.text.tokenizer import words

_MIN_COPY_WORDS = 4  # Shorter sentences, such as "No.", are repeated on purpose.
_MIN_REFRAIN = 3  # occurrences
_MIN_CONTENT = 2  # words
_NEARBY = 4  # sentences on either side
# A rewording changes these freely. Persons, numbers, negations and directions do change a meaning.
_FILLERS = frozenset(
    "a an the this that these those it its them their our your my of to for by with as and "  # noqa: SIM905
    "so is are was were be been being am s re has have had do does did will would can could going "
    "there which who also too very really truly quite just simply indeed actually always "
    "definitely certainly absolutely extremely highly greatly much lot lots such fact overall "
    "moreover furthermore additionally addition basically essentially every each single all".split()
)
_NAME = re.compile(r"\d+|(?<= )[A-HJ-Z]\b")  # which tell steps apart: "tube A", "wash 2 of 3"
_ENDING = re.compile(r"(?<=\w{3})(e?s|ed|ing|ly|e)$")


def find_repeats(sentences: Sequence[str]) -> list[bool]:
    """Whether each sentence is a copy of an earlier one, or rewords one in a loop."""
    texts = [tuple(words(sentence)) for sentence in sentences]
    contents = list(map(_content, sentences))
    refrains, seen, found = _refrains(texts), set(), []
    for index, text in enumerate(texts):
        is_copy = text in seen and len(text) >= _MIN_COPY_WORDS
        found.append(text not in refrains and (is_copy or _loops(contents, index)))
        seen.add(text)
    return found


def _refrains(texts: list[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Return the sentences that keep coming back, always with something new in between."""
    counts: collections.Counter[tuple[str, ...]] = collections.Counter()
    last: dict[tuple[str, ...], int] = {}
    stuck, newest = set(), 0
    for index, text in enumerate(texts):
        if text not in last:
            newest = index
        elif newest <= last[text]:
            stuck.add(text)
        counts[text] += 1
        last[text] = index
    return {text for text, count in counts.items() if count >= _MIN_REFRAIN} - stuck


def _content(sentence: str) -> set[str]:
    """Return the stems of a sentence's words, less its fillers, and its series of names."""
    stems = {_ENDING.sub("", w) for w in words(sentence) if w.isalpha() and w not in _FILLERS}
    names = " ".join(_NAME.findall(sentence))
    return stems | {names} if names else stems


def _loops(contents: list[set[str]], index: int) -> bool:
    """Whether a sentence says nothing that one before it did not, and is like yet another.

    A parallel step is as like its neighbours, but it swaps a word for one of its own.
    """
    own = contents[index]
    before = contents[max(index - _NEARBY, 0) : index]
    after = contents[index + 1 : index + 1 + _NEARBY]
    reworded = any(own <= other and _are_alike(own, other) for other in before)
    alike = sum(_are_alike(own, other) for other in before + after)
    return len(own) >= _MIN_CONTENT and reworded and alike > 1


def _are_alike(first: set[str], second: set[str]) -> bool:
    return 2 * len(first & second) >= len(first | second)
