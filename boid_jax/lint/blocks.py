"""Splits a document into paragraphs with line numbers, and picks the running prose to check.

Markdown is taken from the parser's tokens, and not from the reader's paragraphs. The reader makes a
whole list one paragraph, joins single sentences, and forgets links and headings.
"""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from boid_jax.lint import documents, positions
from boid_jax.lint.documents import Document
from boid_jax.text.formats import markdown
from boid_jax.text.formats.pages import OnlyMarkup
from boid_jax.text.paragraph import Paragraph
from boid_jax.text.sentences import ends_sentence, split_sentences, without_code_marks
from boid_jax.text.windows import windows

_CONTAINERS = {
    "list_item_open": "item",
    "dd_open": "definition",
    "footnote_reference_open": "footnote",
}
# Blocks on which the next paragraph may be commenting. A directive often includes code.
_DISPLAYS = {"fence", "code_block", "directive", "math_block", "math_block_label", "amsmath"}
_DISPLAYS |= {"bullet_list_close", "ordered_list_close", "table_close"}

_MAX_LINK_SHARE = 0.5
_MIN_LETTERS = 8  # in a last sentence; "(#842)." and "Default: 4." are notes
_LISTING_HEADING = re.compile(
    r"[\W\d]*(references|bibliography|works cited|see also|further reading)\W*", re.IGNORECASE
)
# How an entry of a bibliography starts: "[3] ", "Okafor, N." or "N. Okafor and".
_CITATION = re.compile(r"\[\w+\] |[A-Z][\w'-]+, [A-Z]\.|([A-Z]\. ?)+[A-Z][\w'-]+(,| and| et al)")


class Block(NamedTuple):
    """A paragraph, which may be inside a list's item.

    Attributes:
        lines: The line on which each sentence starts.
        container: "item", "definition" or "footnote" for a paragraph inside such a block, or "".
        heading: The nearest heading above the paragraph.
        link_share: The share of the paragraph's characters that are the text of links.
        opens_with_name: Whether the paragraph starts with inline code or a link.
        continues: Whether the paragraph follows code, a formula, a list, a table or unchecked
            sentences.
    """

    sentences: list[str]
    lines: list[int]
    container: str = ""
    heading: str = ""
    link_share: float = 0.0
    opens_with_name: bool = False
    continues: bool = False


def blocks_of(document: Document) -> list[Block]:
    """Return a document's paragraphs, without those that a comment says to ignore."""
    # Either way, `found` pairs each paragraph with its last line, or its last sentence's first.
    if document.format == "markdown":
        tokens = markdown.parse(document.source, document.name)
        comments = list(_markdown_comments(tokens, document.name))
        found = list(_markdown_blocks(tokens, document.options.language))
    else:
        comments = documents.find_ignore_comments(document.source, document.name)
        if comments:
            document = document._replace(content=documents.without_ignore_comments(document.source))
        found = [
            (block, block.lines[-1])
            for paragraph in _paragraphs(document)
            for block in _plain_blocks(paragraph, document.options.language)
        ]
    ignored = documents.ignored_paragraphs(comments, [last_line for _, last_line in found])
    return [block for index, (block, _) in enumerate(found) if index not in ignored]


def _paragraphs(document: Document) -> list[Paragraph]:
    """Return the paragraphs that the reader finds in a document."""
    try:
        return list(document.paragraphs())
    except OnlyMarkup:  # A page with no prose is no fault here.
        return []


def _plain_blocks(paragraph: Paragraph, language: str) -> Iterator[Block]:
    """A paragraph is one block. A list gives a block for each item."""
    lines = list(paragraph.lines)
    if paragraph.prefixes:
        for item, line in zip(paragraph.sentences, lines, strict=True):
            if sentences := split_sentences(item, language):
                yield Block(sentences, [line] * len(sentences), "item")
    elif paragraph.sentences:
        yield Block(paragraph.sentences, lines)


def _markdown_comments(tokens: list[Any], name: str) -> Iterator[documents.IgnoreComment]:
    """Find the ignore comments. A comment that is only shown, as code, does not count."""
    for token in tokens:
        if token.type in ("html_block", "directive"):
            yield from documents.find_ignore_comments(token.content, name, token.map[0] + 1)
        for child in token.children or ():
            if child.type == "html_inline" and token.map:
                yield from documents.find_ignore_comments(child.content, name, token.map[0] + 1)


def _markdown_blocks(tokens: list[Any], language: str) -> Iterator[tuple[Block, int]]:
    """Yield each paragraph with its last line. Headings, tables and HTML blocks are left out."""
    parents: list[str] = []  # the types of the open tokens
    heading = ""
    continues = False
    for token in tokens:
        if token.nesting > 0:
            parents.append(token.type)
        elif token.nesting < 0:
            parents.pop()
        if token.type in _DISPLAYS:
            continues = True
        elif token.type == "inline" and parents[-1] == "heading_open":
            heading = token.content
            continues = False
        elif token.type == "inline" and parents[-1] == "paragraph_open":
            containers = [_CONTAINERS[parent] for parent in parents if parent in _CONTAINERS]
            container = containers[-1] if containers else ""
            if block := _markdown_block(token, language):
                block = block._replace(container=container, heading=heading, continues=continues)
                _, last_line = token.map  # The exclusive end from 0 is the last line from 1.
                yield block, last_line
            continues = False


def _markdown_block(inline: Any, language: str) -> Block | None:
    """Split a paragraph's inline token into sentences. A paragraph with no text gives None."""
    text, linked = _inline_text(inline)
    sentences = [without_code_marks(each) for each in split_sentences(text, language)]
    if not sentences:
        return None
    # The tokens do not say where code or a link wrapped, so the lines come from the source.
    source = inline.content
    first_line = inline.map[0] + 1
    spans = positions.locate(sentences, source)
    breaks = [found.start() for found in re.finditer("\n", source)]
    # The bisection counts the line breaks before a sentence's start.
    lines = [first_line + bisect.bisect_left(breaks, span.start) for span in spans]
    opens_with_name = source.lstrip("*_").startswith(("`", "[", "<"))
    return Block(sentences, lines, link_share=linked / len(text), opens_with_name=opens_with_name)


def _inline_text(inline: Any) -> tuple[str, int]:
    """Return a paragraph's text without markup, and how many of its characters are in links."""
    parts = []
    linked = 0
    in_link = False
    for child in inline.children:
        if child.type in ("link_open", "link_close"):
            in_link = child.type == "link_open"
        elif child.tag == "br" or child.content.lower().startswith("<br"):
            parts.append("\n")
        elif child.type == "text":
            parts.append(child.content)
            if in_link:
                linked += len(child.content)
    return "".join(parts), linked


def prose_pieces(block: Block) -> Iterator[Block]:
    """Yield the running prose of a paragraph, in pieces of two to twelve sentences."""
    if _is_listing(block):
        return
    for run in _complete_runs(block.sentences):
        for first, past_last in windows(len(run)):
            start = run[0] + first
            end = run[0] + past_last
            yield block._replace(
                sentences=block.sentences[start:end],
                lines=block.lines[start:end],
                continues=block.continues or start > 0,
            )


def _is_listing(block: Block) -> bool:
    """Whether a paragraph is an entry of an API listing, a list of links or a bibliography."""
    return bool(
        block.container in ("definition", "footnote")
        or (block.container == "item" and block.opens_with_name)
        or block.link_share > _MAX_LINK_SHARE
        or _LISTING_HEADING.fullmatch(block.heading)
        or _CITATION.match(block.sentences[0])
    )


def _complete_runs(sentences: list[str]) -> Iterator[list[int]]:
    """Yield the indices of each run of complete sentences.

    This leaves out a sentence that leads into code with a colon, and a short note at the end.
    """
    complete = list(map(ends_sentence, sentences))
    if sum(map(str.isalpha, sentences[-1])) < _MIN_LETTERS:
        complete[-1] = False
    for is_complete, run in itertools.groupby(range(len(sentences)), lambda i: complete[i]):
        if is_complete:
            yield list(run)
