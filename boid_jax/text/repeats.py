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
_Words = tuple[str, ...]


def find_repeats(sentences: Sequence[str]) -> list[bool]:
    """Return whether each sentence copies an earlier sentence, or is part of a loop."""
    texts = [tuple(words(sentence)) for sentence in sentences]
    contents = list(map(_content, sentences))
    refrains = _refrains(texts)
    seen: set[_Words] = set()
    repeats = []
    for index, text in enumerate(texts):
        is_copy = text in seen and len(text) >= _MIN_COPY_WORDS
        repeats.append(text not in refrains and (is_copy or _is_in_loop(contents, index)))
        seen.add(text)
    return repeats


def _refrains(texts: list[_Words]) -> set[_Words]:
    """Return the sentences that keep coming back, always with something new in between."""
    last_seen_at: dict[_Words, int] = {}
    last_new_at = 0
    back_with_nothing_new = set()
    for index, text in enumerate(texts):
        if text not in last_seen_at:
            last_new_at = index
        elif last_new_at <= last_seen_at[text]:  # Nothing new came since this one was last seen.
            back_with_nothing_new.add(text)
        last_seen_at[text] = index
    counts = collections.Counter(texts)
    frequent = {text for text, count in counts.items() if count >= _MIN_REFRAIN}
    return frequent - back_with_nothing_new


def _content(sentence: str) -> set[str]:
    """Return what a sentence says: its words' stems less fillers, and its names as one entry."""
    meaningful = [word for word in words(sentence) if word.isalpha() and word not in _FILLERS]
    content = {_ENDING.sub("", word) for word in meaningful}
    if names := _NAME.findall(sentence):
        content.add(" ".join(names))
    return content


def _is_in_loop(contents: list[set[str]], index: int) -> bool:
    """Whether sentence `index` adds nothing to a sentence just before, and resembles another too.

    `contents` has each sentence's set of word stems. The parallel steps of a recipe also resemble
    each other, but each step has a word of its own.
    """
    own = contents[index]
    before = contents[max(index - _NEARBY, 0) : index]
    after = contents[index + 1 : index + 1 + _NEARBY]
    adds_nothing = any(own <= other and _are_alike(own, other) for other in before)
    alike_count = sum(_are_alike(own, other) for other in before + after)
    return len(own) >= _MIN_CONTENT and adds_nothing and alike_count > 1


def _are_alike(first: set[str], second: set[str]) -> bool:
    """Whether two sentences share at least half of all their content."""
    return len(first & second) >= len(first | second) / 2
