"""Synthetic markers that spell out an order: steps, ordinals, days, months, years and hours.

Published prose rarely has them on every sentence, but notes, diaries and instructions do.
"""

import re
from collections.abc import Sequence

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

_SERIES: list[tuple[Sequence[str], list[str], bool]] = [
    (_NUMBERS, _COUNTED, False),
    (_NUMBERS, ["{}.", "{})", "({})", "Step {}:", "Week {}:", "Chapter {}"], False),
    (_WORDS, _COUNTED, False),
    (_ORDINALS, ["{},", "{},", "The {} step is", "On the {} day,"], False),
    (_DAYS, ["On {}", "On {},", "{}:", "By {}", "{} was", "{}", "...on {}"], True),
    (_MONTHS, ["In {}", "In {},", "By {},", "{}:", "...in {}"], True),
    ([str(year) for year in range(1900, 2031)], ["In {}", "In {},", "{}:", "...in {}"], True),
    (_HOURS, ["At {}", "At {},", "By {},", "...at {}"], True),
]
"""Each one's values, their wordings (`...` is the sentence), and whether it may have gaps."""

_LANGUAGE_FOLDER = re.compile(r"(?:.*/)?([a-z]{2})(?:[-_][A-Z]\w+)?")  # de, wiki/de, pt-BR
_ENGLISH_WORDS = frozenset({"the", "and", "of", "that", "with", "you", "it", "this", "she", "they"})
_ENGLISH_SHARE = 0.05  # of the tokens; English prose has over 0.1, and French under 0.03
_ENOUGH_WORDS = 100  # different ones; with fewer, the config's language is trusted
_SAMPLE = 500  # paragraphs


def is_english(name: str, language: str, split: Split, tokenizer: Tokenizer) -> bool:
    """Whether the markers, which are English, suit one corpus of a mixture.

    Args:
        name: The corpus's folder. If that is a language's code, it decides.
        language: The config's language, which is English unless the user sets it.
        split: The corpus's paragraphs, whose commonest words are the last test.
        tokenizer: The one that made `split`.
    """
    if code := _LANGUAGE_FOLDER.fullmatch(name):
        return code[1] == "en"
    if language_code(language) != "en" or not len(split):
        return False
    sample = range(0, len(split), max(1, len(split) // _SAMPLE))
    tokens = np.concatenate([sentence for index in sample for sentence in split[index]])
    words = [tokenizer.vocabulary[token].lstrip("▁Ġ").lower() for token in tokens]
    if len(set(words)) < _ENOUGH_WORDS:
        return True
    return sum(word in _ENGLISH_WORDS for word in words) >= _ENGLISH_SHARE * len(words)


def add_markers(
    sentences: list[Sentence], rng: np.random.Generator, tokenizer: Tokenizer, limit: int
) -> list[Sentence]:
    """Give each sentence a marker from one series, in rising order.

    Half of the time the sentences are shuffled first, so that the markers alone give the order.
    """
    values, wordings, gaps = _SERIES[rng.integers(len(_SERIES))]
    sentences = sentences[: min(len(values), int(rng.integers(3, 21)))]
    if rng.random() < 0.5:
        sentences = [sentences[i] for i in rng.permutation(len(sentences))]
    count, places = len(sentences), np.arange(len(sentences))
    if gaps:
        span = min(len(values), count * rng.choice([1, 1, 2, 8]))
        places = np.sort(rng.choice(span, count, replace=False))
        places += rng.integers(len(values) - span + 1)
    chosen = rng.choice(wordings, count if gaps else 1)
    texts = [
        each.format(values[i])
        for each, i in zip(np.resize(chosen, count), places.tolist(), strict=True)
    ]
    labels = map(np.array, tokenizer.encode([text.removeprefix("...") for text in texts]))
    joined = (
        [own[:-1], label, own[-1:]] if text.startswith("...") else [label, own]
        for own, label, text in zip(sentences, labels, texts, strict=True)
    )
    return [both_ends(np.concatenate(each), limit) for each in joined]
