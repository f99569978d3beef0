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
    found: list[tuple[Block, int]] = []  # each paragraph, with the number of its last line
    if document.format == "markdown":
        tokens = markdown.parse(document.source, document.name)
        comments = list(_markdown_comments(tokens, document.name))
        found = list(_markdown_blocks(tokens, document.options.language))
    else:
        comments = documents.find_ignore_comments(document.source, document.name)
        if comments:  # The reader would take them for part of the prose.
            uncommented = documents.without_ignore_comments(document.source)
            document = document._replace(content=uncommented)
        for paragraph in _paragraphs(document):
            for block in _plain_blocks(paragraph, document.options.language):
                found.append((block, block.lines[-1]))
    ignored = documents.ignored_paragraphs(comments, [last_line for _, last_line in found])
    return [block for index, (block, _) in enumerate(found) if index not in ignored]


def _paragraphs(document: Document) -> list[Paragraph]:
    """Return the paragraphs that the reader finds in a document."""
    try:
        return list(document.paragraphs())
    except OnlyMarkup:  # A page with no prose is no fault here.
        return []


def _plain_blocks(paragraph: Paragraph, language: str) -> Iterator[Block]:
    """Yield a paragraph of prose as one block, and a list as a block for each item."""
    lines = list(paragraph.lines)
    is_list = bool(paragraph.prefixes)  # The reader gives a list's items as its `sentences`.
    if is_list:
        for item, line in zip(paragraph.sentences, lines, strict=True):
            if sentences := split_sentences(item, language):
                yield Block(sentences, [line] * len(sentences), "item")
    elif paragraph.sentences:
        yield Block(paragraph.sentences, lines)


def _markdown_comments(tokens: list[Any], name: str) -> Iterator[documents.IgnoreComment]:
    """Yield the ignore comments among a Markdown file's tokens. Those within code do not count."""
    for token in tokens:
        if not token.map:
            continue
        first_line = token.map[0] + 1  # The parser counts lines from 0.
        if token.type in ("html_block", "directive"):
            yield from documents.find_ignore_comments(token.content, name, first_line)
        for child in token.children or ():
            if child.type == "html_inline":
                yield from documents.find_ignore_comments(child.content, name, first_line)


def _markdown_blocks(tokens: list[Any], language: str) -> Iterator[tuple[Block, int]]:
    """Yield each paragraph among markdown-it's tokens, with the number of its last line.

    Headings, tables and HTML blocks are left out.
    """
    parents: list[str] = []  # the types of the tokens that have opened, and not yet closed
    heading = ""
    follows_display = False  # whether code, a formula, a list or a table came just before
    for token in tokens:
        if token.nesting > 0:
            parents.append(token.type)
        elif token.nesting < 0:
            parents.pop()
        if token.type in _DISPLAYS:
            follows_display = True
        elif token.type == "inline" and parents[-1] == "heading_open":
            heading = token.content
            follows_display = False
        elif token.type == "inline" and parents[-1] == "paragraph_open":
            containers = [_CONTAINERS[parent] for parent in parents if parent in _CONTAINERS]
            container = containers[-1] if containers else ""
            if block := _markdown_block(token, language):
                block = block._replace(
                    container=container, heading=heading, continues=follows_display
                )
                _, last_line = token.map  # a range of lines from 0, so its end counts from 1
                yield block, last_line
            follows_display = False


def _markdown_block(inline: Any, language: str) -> Block | None:
    """Split a paragraph's inline token into sentences. A paragraph with no text gives None."""
    text, link_characters = _inline_text(inline)
    sentences = [without_code_marks(each) for each in split_sentences(text, language)]
    if not sentences:
        return None
    # Tokens lose the line breaks within code and links, so each sentence is found in the source.
    source = inline.content
    first_line = inline.map[0] + 1
    spans = positions.locate(sentences, source)
    breaks = [found.start() for found in re.finditer("\n", source)]
    breaks_before = [bisect.bisect_left(breaks, span.start) for span in spans]
    lines = [first_line + count for count in breaks_before]
    link_share = link_characters / len(text)
    opens_with_name = source.lstrip("*_").startswith(("`", "[", "<"))
    return Block(sentences, lines, link_share=link_share, opens_with_name=opens_with_name)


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
