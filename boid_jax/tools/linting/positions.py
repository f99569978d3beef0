"""Finds where sentences stand in their source, from which a reader has removed the markup."""

import difflib
import re
from collections.abc import Sequence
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
    owners, tokens = [], []
    for index, sentence in enumerate(sentences):
        found = [*_TOKEN.findall(sentence), ""]  # The empty token ends a match with its sentence.
        tokens += found
        owners += [index] * len(found)

    matches: list[list[re.Match[str]]] = [[] for _ in sentences]
    source_tokens = [token[0] for token in in_source]
    # Skipping frequent tokens is less exact, but a very long paragraph would take minutes.
    matcher = difflib.SequenceMatcher(None, tokens, source_tokens, autojunk=len(tokens) > 1000)
    for own, other, size in matcher.get_matching_blocks():
        for step in range(size):
            matches[owners[own + step]].append(in_source[other + step])

    spans, end = [], 0
    for matched in matches:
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


def _mask(markup: re.Match[str]) -> str:
    """Blank out markup and keep its length. NUL stands for what belongs to a sentence."""
    if markup["address"]:
        return f"\0{markup['address']}\0"
    return ("\0" if markup["inline"] else " ") * len(markup[0])
