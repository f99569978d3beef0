"""Finds where sentences stand in their source, from which a reader has removed the markup."""

import contextlib
import difflib
import html
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# A word, or any other character but Markdown's marks. Chinese and Japanese go by characters.
_TOKEN = re.compile(r"[^\W_\u3040-\u9fff]+|[^\s\0*_`~\[\]\\]")
_INLINE_TAGS = "a|abbr|b|cite|code|em|font|i|ins|kbd|mark|q|s|small|span|strong|sub|sup|u"
_LINK_TARGET = r"\]\((?:[^()]|\([^()]*\))*\)|\]\[[^\[\]]*\]"  # "](address)" or "][name]"
_FOOTNOTE_MARK = r"\[\^[^\[\]\s]+\]"
_ENTITY = r"&#?\w+;"
_INLINE_TAG = rf"</?(?i:{_INLINE_TAGS})\b[^<>]*>"
_COMMENT = r"<!--(?:[^<]|<(?!!--))*?-->"
_ANY_TAG = r"</?[A-Za-z][\w-]*(?:\s[^<>]*)?/?>"
# Markup that may repeat a sentence's words. Inline markup belongs to the word that it touches.
_MARKUP = re.compile(
    f"(?P<inline>{_LINK_TARGET}|{_FOOTNOTE_MARK}|{_ENTITY}|{_INLINE_TAG})"
    r"|<(?P<address>\w+[:@][^\s<>]+)>"
    f"|{_COMMENT}|{_ANY_TAG}"
)
# What a span takes in before its first word, and after its last. NUL is masked inline markup.
_OPENERS = "\0*_`~[\\"
_CLOSERS = "\0*_`~]"
_STEP = 100  # tokens that are matched at once
_REACH = 10_000  # tokens of the source among which they are sought


class Span(NamedTuple):
    """A slice of a source's characters."""

    start: int
    end: int


def locate(sentences: Sequence[str], source: str) -> list[Span]:
    """Return each sentence's span in `source`, with the emphasis, link or code marks around it.

    The sentences' tokens are aligned with the source's, as a diff would align them. A sentence
    with no match gets an empty span at the end of the sentence before.
    """
    masked = _MARKUP.sub(_mask, source)
    in_source = list(_TOKEN.finditer(masked))
    spans = []
    previous_end = 0
    for indices in _align(sentences, [token.group() for token in in_source]):
        if indices:
            first_token = in_source[indices[0]]
            last_token = in_source[indices[-1]]
            words = Span(first_token.start(), last_token.end())
            span = _with_marks(words, masked, earliest=previous_end)
        else:
            span = Span(previous_end, previous_end)
        spans.append(span)
        previous_end = span.end
    return spans


def _with_marks(words: Span, masked: str, earliest: int) -> Span:
    """Widen a span over the inline markup that touches it, but start no sooner than `earliest`."""
    start = max(words.start, earliest)
    while start > earliest and masked[start - 1] in _OPENERS:
        start -= 1
    end = words.end
    while end < len(masked) and masked[end] in _CLOSERS:
        end += 1
    return Span(start, end)


def _align(sentences: Sequence[str], source: list[str]) -> Iterator[list[int]]:
    """Yield for each sentence in turn the indices of its tokens in `source`, a list of tokens."""
    in_source = set(source)
    search_start = 0  # the index in `source` after the last match
    for sentence in sentences:
        matchable = [token for token in _TOKEN.findall(sentence) if token in in_source]
        indices: list[int] = []
        # A long sentence is matched in pieces, since a diff takes quadratic time.
        for piece_start in range(0, len(matchable), _STEP):
            piece = matchable[piece_start : piece_start + _STEP]
            indices += _nearest_match(piece, source, search_start)
            if indices:
                search_start = indices[-1] + 1
        yield indices


def _nearest_match(tokens: list[str], source: list[str], start: int) -> list[int]:
    """Return the indices of the source's tokens, from `start` on, that match `tokens`.

    A diff takes quadratic time, so a greedy search first finds how far the tokens reach.
    """
    end = start
    for token in tokens:
        with contextlib.suppress(ValueError):  # The token is not within reach.
            end = source.index(token, end, start + _REACH) + 1
    matcher = difflib.SequenceMatcher(a=tokens, b=source[start:end], autojunk=False)
    indices: list[int] = []
    for match in matcher.get_matching_blocks():
        first = start + match.b
        indices += range(first, first + match.size)
    return indices


def _mask(markup: re.Match[str]) -> str:
    """Return a filler of the same length for a piece of markup, so that no position shifts.

    Inline markup, which belongs to its sentence, becomes NULs. Any other markup becomes spaces.
    """
    length = len(markup[0])
    if markup["address"]:  # In <https://a.org>, the address is text, and only the brackets go.
        return f"\0{markup['address']}\0"
    if markup[0].startswith("&"):  # An entity becomes its character, as in the sentence.
        return html.unescape(markup[0]).rjust(length, "\0")
    if markup["inline"]:
        return "\0" * length
    return " " * length
