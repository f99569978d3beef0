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
# Markup that may repeat a sentence's words. Inline markup belongs to the word that it touches.
_MARKUP = re.compile(
    rf"(?P<inline>\]\((?:[^()]|\([^()]*\))*\)|\]\[[^\[\]]*\]|\[\^[^\[\]\s]+\]"
    rf"|&#?\w+;|</?(?i:{_INLINE_TAGS})\b[^<>]*>)"
    r"|<(?P<address>\w+[:@][^\s<>]+)>"
    r"|<!--(?:[^<]|<(?!!--))*?-->|</?[A-Za-z][\w-]*(?:\s[^<>]*)?/?>"
)
_OPENERS, _CLOSERS = "\0*_`~[\\", "\0*_`~]"
_STEP = 100  # tokens that are matched at once
_REACH = 10_000  # tokens of the source among which they are sought


class Span(NamedTuple):
    start: int
    end: int


def locate(sentences: Sequence[str], source: str) -> list[Span]:
    """Return each sentence's span in `source`, with the emphasis, link or code marks around it.

    The sentences' tokens are aligned with the source's, as a diff would align them. A sentence
    with no match gets an empty span at the end of the one before it.
    """
    masked = _MARKUP.sub(_mask, source)
    in_source = list(_TOKEN.finditer(masked))
    spans, end = [], 0
    for indices in _align(sentences, [token[0] for token in in_source]):
        matched = [in_source[index] for index in indices]
        if not matched:
            spans.append(Span(end, end))
            continue
        start = max(matched[0].start(), end)
        while start > end and masked[start - 1] in _OPENERS:
            start -= 1
        end = matched[-1].end()
        while end < len(masked) and masked[end] in _CLOSERS:
            end += 1
        spans.append(Span(start, end))
    return spans


def _align(sentences: Sequence[str], source: list[str]) -> Iterator[list[int]]:
    """Yield the indices of the source's tokens that each sentence matches."""
    known, start = set(source), 0
    for sentence in sentences:
        tokens = [token for token in _TOKEN.findall(sentence) if token in known]
        indices: list[int] = []
        for first in range(0, len(tokens), _STEP):
            indices += _nearest_match(tokens[first : first + _STEP], source, start)
            start = indices[-1] + 1 if indices else start
        yield indices


def _nearest_match(tokens: list[str], source: list[str], start: int) -> list[int]:
    """Match tokens from `start` on. A diff is quadratic, so it sees only as far as they reach."""
    end = start
    for token in tokens:
        with contextlib.suppress(ValueError):
            end = source.index(token, end, start + _REACH) + 1
    blocks = difflib.SequenceMatcher(None, tokens, source[start:end], False).get_matching_blocks()
    return [start + other + step for _, other, size in blocks for step in range(size)]


def _mask(markup: re.Match[str]) -> str:
    """Blank out markup and keep its length. NUL stands for what belongs to a sentence."""
    if markup["address"]:
        return f"\0{markup['address']}\0"
    if markup[0].startswith("&"):
        return html.unescape(markup[0]).rjust(len(markup[0]), "\0")
    return ("\0" if markup["inline"] else " ") * len(markup[0])
