"""Synthetic markers that spell out an order: steps, ordinals, days, months, years and hours.

Published prose rarely has them on every sentence, but notes, diaries and instructions do.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boid_jax.data.arrays import Split
from boid_jax.text.preprocessing import Sentence, both_ends
from boid_jax.text.sentences import language_code
from boid_jax.text.tokenizer import Tokenizer

_NUMBERS = [str(number) for number in range(1, 21)]
_WORDS = "one two three four five six seven eight nine ten".split()  # noqa: SIM905
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_MONTHS = (  # noqa: SIM905
    "January February March April May June July August September October November December"
).split()
_HOURS = (
    [f"{hour} am" for hour in range(5, 12)] + ["noon"] + [f"{hour} pm" for hour in range(1, 12)]
)
_COUNTED = [
    "Step {}:",
    "Step {}.",
    "Step {} is",
    "In step {},",
    "Day {}:",
    "On day {},",
    "Part {}:",
]

_YEARS = [str(year) for year in range(1900, 2031)]
_TRAILING = "..."  # A wording that starts with this goes after the sentence, and not before it.


class _MarkerSeries(NamedTuple):
    """One kind of marker.

    Attributes:
        values: What the markers count through, in rising order.
        wordings: How a value is written, with `{}` in its place.
        has_gaps: Whether values may be left out, as dates may and numbered steps may not.
    """

    values: Sequence[str]
    wordings: list[str]
    has_gaps: bool = False


_SERIES = [
    _MarkerSeries(_NUMBERS, _COUNTED),
    _MarkerSeries(_NUMBERS, ["{}.", "{})", "({})", "Step {}:", "Week {}:", "Chapter {}"]),
    _MarkerSeries(_WORDS, _COUNTED),
    _MarkerSeries(_ORDINALS, ["{},", "{},", "The {} step is", "On the {} day,"]),
    _MarkerSeries(
        _DAYS, ["On {}", "On {},", "{}:", "By {}", "{} was", "{}", "...on {}"], has_gaps=True
    ),
    _MarkerSeries(_MONTHS, ["In {}", "In {},", "By {},", "{}:", "...in {}"], has_gaps=True),
    _MarkerSeries(_YEARS, ["In {}", "In {},", "{}:", "...in {}"], has_gaps=True),
    _MarkerSeries(_HOURS, ["At {}", "At {},", "By {},", "...at {}"], has_gaps=True),
]
_SENTENCE_LIMITS = (3, 20)  # the range from which the most sentences to keep are drawn
_SPREADS = (1, 1, 2, 8)  # With gaps, the values come from a window of so many for each sentence.

_LANGUAGE_FOLDER = re.compile(r"(?:.*/)?([a-z]{2})(?:[-_][A-Z]\w+)?")  # de, wiki/de, pt-BR
_ENGLISH_WORDS = frozenset({"the", "and", "of", "that", "with", "you", "it", "this", "she", "they"})
_ENGLISH_SHARE = 0.05  # of the tokens; English prose has over 0.1, and French under 0.03
_ENOUGH_WORDS_TO_JUDGE = 100  # different ones; with fewer, the config's language is trusted
_SAMPLE_PARAGRAPHS = 500  # paragraphs


def is_english(name: str, language: str, split: Split, tokenizer: Tokenizer) -> bool:
    """Whether a corpus is in English, judged by its name, the config, or its common words.

    Args:
        name: The corpus's folder. A name such as "de" or "wiki/de" settles the language.
        language: The config's language, which is English unless the user sets it.
        split: The corpus's paragraphs, which are searched for words such as "the" and "of".
        tokenizer: The tokenizer that made `split`.
    """
    if code := _LANGUAGE_FOLDER.fullmatch(name):
        return code[1] == "en"
    if language_code(language) != "en" or not len(split):
        return False
    stride = max(1, len(split) // _SAMPLE_PARAGRAPHS)
    sample = range(0, len(split), stride)
    tokens = np.concatenate([sentence for index in sample for sentence in split[index]])
    # SentencePiece and byte-level BPE mark the start of a word with these characters.
    words = [tokenizer.vocabulary[token].lstrip("▁Ġ").lower() for token in tokens]
    if len(set(words)) < _ENOUGH_WORDS_TO_JUDGE:
        return True
    english_count = sum(word in _ENGLISH_WORDS for word in words)
    return english_count >= _ENGLISH_SHARE * len(words)


def add_markers(
    sentences: list[Sentence], rng: np.random.Generator, tokenizer: Tokenizer, limit: int
) -> list[Sentence]:
    """Return a paragraph's first sentences, with markers such as "Step 1:" in rising order.

    Half of the time the sentences are shuffled first, so that the markers alone give the order.
    A sentence with its marker has at most `limit` tokens.
    """
    series = _SERIES[rng.integers(len(_SERIES))]  # such as numbered steps, weekdays or years
    most_sentences = int(rng.integers(*_SENTENCE_LIMITS, endpoint=True))
    sentences = sentences[: min(len(series.values), most_sentences)]
    if rng.random() < 0.5:
        sentences = [sentences[i] for i in rng.permutation(len(sentences))]

    texts = _draw_markers(series, len(sentences), rng)
    # A text that starts with `_TRAILING`, such as "...on Monday", goes at the sentence's end.
    encoded = tokenizer.encode([text.removeprefix(_TRAILING) for text in texts])
    marked = []
    for sentence, text, marker in zip(sentences, texts, encoded, strict=True):
        if text.startswith(_TRAILING):  # The last token, usually a full stop, stays last.
            tokens = np.concatenate([sentence[:-1], marker, sentence[-1:]])
        else:
            tokens = np.concatenate([marker, sentence])
        marked.append(both_ends(tokens, limit))
    return marked


def _draw_markers(series: _MarkerSeries, count: int, rng: np.random.Generator) -> list[str]:
    """Return `count` markers of one series in rising order, such as "Step 1:" and "Step 2:".

    A series with no gaps, such as steps, counts from its first value, in one wording. A series with
    gaps, such as years, starts anywhere and may skip values, and each marker has its own wording.
    """
    if not series.has_gaps:
        (wording,) = rng.choice(series.wordings, 1)
        return [wording.format(value) for value in series.values[:count]]
    window_size = min(len(series.values), count * rng.choice(_SPREADS))
    offsets = np.sort(rng.choice(window_size, count, replace=False))
    window_start = rng.integers(len(series.values) - window_size + 1)
    values = [series.values[window_start + offset] for offset in offsets]
    wordings = rng.choice(series.wordings, count)
    return [wording.format(value) for wording, value in zip(wordings, values, strict=True)]
