"""From what a caller passes to the tokens that a model reads."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boid_jax.config import limits
from boid_jax.models.pairs import Sentence, both_ends
from boid_jax.text.readability import Readability
from boid_jax.text.reader import read_string
from boid_jax.text.sentences import split_sentences
from boid_jax.text.tokenizer import Tokenizer

Text = str | Iterable[str]
_LIGATURES = str.maketrans(
    dict(zip("ﬀﬁﬂﬃﬄﬅﬆ", ("ff", "fi", "fl", "ffi", "ffl", "st", "st"), strict=True))
)


class InputWarning(UserWarning):
    """The job was done, but the model saw only part of the text, or could make little of it."""


class Paragraph(NamedTuple):
    """`tokens` are those of the sentences at the indices `shown`: the model sees no blank one."""

    sentences: list[str]
    shown: list[int]
    tokens: list[Sentence]
    truncated: int
    unreadable: bool


def sentences_of(text: Text, where: str, language: str) -> list[str]:
    sentences = read_string(text, language) if isinstance(text, str) else _items(text, where)
    for index, sentence in enumerate(sentences):
        if not isinstance(sentence, str):
            raise TypeError(
                f"{where}: a sentence must be a str, and number {index} is {_kind(sentence)}"
            )
    limits.check_length(len(sentences), where)
    return sentences


def paragraphs_of(texts: Iterable[Text], language: str, name: str = "paragraph") -> list[list[str]]:
    if isinstance(texts, str):
        raise TypeError(f"expected a list of {name}s, and found one str")
    rows = _items(texts, f"the {name}s", "paragraphs")
    return [sentences_of(text, f"{name} {row}", language) for row, text in enumerate(rows)]


def _items(value: Any, where: str, wanted: str = "a str or a list of sentences") -> list:
    """A mapping or a table would yield its keys, which nobody means to order."""
    keyed = (
        isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")
    )
    if keyed or isinstance(value, bytes) or not isinstance(value, Iterable):
        hint = "; pass the one field or column that holds the text" if keyed else ""
        raise TypeError(f"{where}: expected {wanted}, and found {_kind(value)}{hint}")
    return list(value)


def _kind(value: object) -> str:
    missing = value is None or (isinstance(value, float) and np.isnan(value))
    return f"a missing value ({value})" if missing else f"of type {type(value).__name__}"


class Tokeniser:
    """Cuts a long sentence at the model's limit. Of a long passage, it keeps both ends."""

    def __init__(self, tokenizer: Tokenizer, limit: int) -> None:
        self._tokenizer, self._limit = tokenizer, limit
        self._readability = Readability(tokenizer)

    def __call__(self, sentences: list[str]) -> Paragraph:
        shown = [index for index, sentence in enumerate(sentences) if sentence.strip()]
        texts = [sentences[index].translate(_LIGATURES) for index in shown]
        whole = [np.array(ids, np.int32) for ids in self._tokenizer.encode(texts)]
        truncated = sum(len(ids) > self._limit for ids in whole)
        tokens = list(map(self._fitted, whole, texts))
        return Paragraph(
            sentences, shown, tokens, truncated, self._readability.is_poor(texts, whole)
        )

    def _fitted(self, ids: Sentence, text: str) -> Sentence:
        if len(ids) > self._limit and len(split_sentences(text)) > 1:
            return both_ends(ids, self._limit)
        return ids[: self._limit]


def input_warnings(truncated: int, unreadable: int) -> list[str]:
    messages = {
        f"{truncated:,} sentence(s) were cut short for the encoder, and returned whole": truncated,
        f"the model cannot read most words of {unreadable:,} paragraph(s), so it can only guess; "
        "is the text in another language or script?": unreadable,
    }
    return [message for message, count in messages.items() if count]


def warn_about(paragraphs: Sequence[Paragraph], stacklevel: int) -> None:
    """The model does not read a paragraph of one sentence, so that deserves no warning."""
    read = [each for each in paragraphs if len(each.shown) > 1]
    counts = sum(each.truncated for each in read), sum(each.unreadable for each in read)
    for message in input_warnings(*counts):
        warnings.warn(message, InputWarning, stacklevel=stacklevel + 1)
