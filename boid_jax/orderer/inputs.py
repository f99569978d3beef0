"""Checks what a caller passes as text, and warns of what the model cannot see."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from boid_jax.config import limits
from boid_jax.decode.queries import Query
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.reader import read_string

TextInput = str | Iterable[str]
"""A paragraph as one string, or as its sentences."""


class InputWarning(UserWarning):
    """The call succeeded, but something about its input makes the result less reliable.

    For example, the model saw only part of a sentence, or the text is in another language.
    """


def paragraph_of(text: TextInput, where: str, language: str, limited: bool = True) -> Paragraph:
    """Return a paragraph's sentences and labels. `where` names it in any error.

    If `limited`, a paragraph that is too long to order is refused.
    """
    if isinstance(text, str):
        paragraph = read_string(text, language)
    else:
        paragraph = Paragraph(_items(text, where), line=1)
    for index, sentence in enumerate(paragraph.sentences):
        if not isinstance(sentence, str):
            raise TypeError(
                f"{where}: a sentence must be a str, and number {index} is {_kind(sentence)}"
            )
    if limited:
        limits.check_length(len(paragraph.sentences), where)
    return paragraph


def paragraphs_of(
    texts: Iterable[TextInput], language: str, name: str = "paragraph", limited: bool = True
) -> list[Paragraph]:
    """Return each paragraph's sentences and labels. `name` is an error's word for a paragraph.

    If `limited`, a paragraph that is too long to order is refused.
    """
    if isinstance(texts, str):
        raise TypeError(f"expected a list of {name}s, and found one str")
    rows = _items(texts, f"the {name}s", "paragraphs")
    return [paragraph_of(text, f"{name} {row}", language, limited) for row, text in enumerate(rows)]


def _items(value: Any, where: str, expected: str = "a str or a list of sentences") -> list:
    """Return an iterable's items, or raise a `TypeError` that says what was `expected` `where`.

    A mapping or a table is refused too, since it would yield its keys.
    """
    # A pandas table has `columns`, and a Hugging Face data set has `column_names`.
    keyed = (
        isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")
    )
    if keyed or isinstance(value, bytes) or not isinstance(value, Iterable):
        hint = "; pass the one field or column that holds the text" if keyed else ""
        raise TypeError(f"{where}: expected {expected}, and found {_kind(value)}{hint}")
    return list(value)


def _kind(value: object) -> str:
    """Say what a wrong value is, for a message."""
    missing = value is None or (isinstance(value, float) and np.isnan(value))
    return f"a missing value ({value})" if missing else f"of type {type(value).__name__}"


def input_warnings(truncated: int, unreadable: int, unjudged: int = 0) -> list[str]:
    """Return the messages for each kind of problem that occurred, given their counts."""
    messages = []
    if truncated:
        messages.append(
            f"{truncated:,} sentence(s) were cut short for the encoder, and returned whole"
        )
    if unreadable:
        messages.append(
            f"the model cannot read most words of {unreadable:,} paragraph(s), so it can only "
            "guess; is the text in another language or script?"
        )
    if unjudged:
        messages.append(
            f"{unjudged:,} text(s) have fewer than two sentences, so their coherence is NaN"
        )
    return messages


def warn_about(paragraphs: Sequence[Query], stacklevel: int, for_check: bool = False) -> None:
    """Give an `InputWarning` if sentences were cut short, or text is foreign to the model.

    A paragraph of fewer than two sentences never reaches the model, so it counts for neither. With
    `for_check` it gets a warning of its own, since its coherence cannot be judged.
    """
    used = [paragraph for paragraph in paragraphs if len(paragraph.tokens) > 1]
    truncated = sum(paragraph.truncated for paragraph in used)
    unreadable = sum(paragraph.unreadable for paragraph in used)
    unjudged = len(paragraphs) - len(used) if for_check else 0
    for message in input_warnings(truncated, unreadable, unjudged):
        warnings.warn(message, InputWarning, stacklevel=stacklevel + 1)
