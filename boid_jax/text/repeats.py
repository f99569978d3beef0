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
_NUMBER_OR_LETTER = re.compile(r"\d+|(?<= )[A-HJ-Z]\b")  # as in "tube A" or "wash 2 of 3"
_ENDING = re.compile(r"(?<=\w{3})(e?s|ed|ing|ly|e)$")
_Words = tuple[str, ...]


def find_repeats(sentences: Sequence[str]) -> list[bool]:
    """Return whether each sentence copies an earlier one, or is part of a run of rewordings.

    A refrain, which comes back on purpose, is not a repeat.
    """
    wordings = [tuple(words(sentence)) for sentence in sentences]
    contents = list(map(_content_words, sentences))
    refrains = _refrains(wordings)
    seen: set[_Words] = set()
    repeats = []
    for index, wording in enumerate(wordings):
        is_copy = wording in seen and len(wording) >= _MIN_COPY_WORDS
        repeats.append(wording not in refrains and (is_copy or _is_rewording(contents, index)))
        seen.add(wording)
    return repeats


def _refrains(sentences: list[_Words]) -> set[_Words]:
    """Return the sentences that keep coming back, always with something new in between."""
    last_seen_at: dict[_Words, int] = {}
    last_new_at = 0
    back_with_nothing_new = set()
    for index, sentence in enumerate(sentences):
        if sentence not in last_seen_at:
            last_new_at = index
        elif last_new_at <= last_seen_at[sentence]:  # Nothing new came since it was last seen.
            back_with_nothing_new.add(sentence)
        last_seen_at[sentence] = index
    counts = collections.Counter(sentences)
    frequent = {sentence for sentence, count in counts.items() if count >= _MIN_REFRAIN}
    return frequent - back_with_nothing_new


def _content_words(sentence: str) -> set[str]:
    """Return the stems of a sentence's words, without fillers such as "the" and "really".

    The numbers and letters that tell steps apart, as in "tube A, wash 2", form one more entry.
    """
    meaningful = [word for word in words(sentence) if word.isalpha() and word not in _FILLERS]
    content = {_ENDING.sub("", word) for word in meaningful}
    if identifiers := _NUMBER_OR_LETTER.findall(sentence):
        content.add(" ".join(identifiers))
    return content


def _is_rewording(contents: list[set[str]], index: int) -> bool:
    """Whether sentence `index` is part of a run of sentences that all say the same.

    `contents` has each sentence's set of word stems. The sentence must add no word to a similar
    sentence shortly before it, and at least two sentences nearby must be similar to it.
    """
    stems = contents[index]
    before = contents[max(index - _NEARBY, 0) : index]
    after = contents[index + 1 : index + 1 + _NEARBY]
    adds_nothing = any(stems <= other and _are_alike(stems, other) for other in before)
    alike_count = sum(_are_alike(stems, other) for other in before + after)
    return len(stems) >= _MIN_CONTENT and adds_nothing and alike_count > 1


def _are_alike(first: set[str], second: set[str]) -> bool:
    """Whether two sentences share at least half of all their content."""
    return len(first & second) >= len(first | second) / 2
