"""Writes a new sentence into a document's source, and changes nothing else."""

import html
import itertools
import re
import statistics
from collections.abc import Iterator

from boid_jax.text.formats import plain
from boid_jax.text.paragraph import Paragraph
from boid_jax.tools.linting import positions
from boid_jax.tools.linting.documents import Document
from boid_jax.tools.linting.positions import Span

# What may separate sentences: whitespace, a block quote's marks, or the `eos` layout's mark.
_SEPARATOR = re.compile(r"[\s>]*|\s*<eos>\s*")
_PAGE_BREAK = re.compile(r"\n*\f\n*")
_LIST_MARKER = re.compile(r"[ \t>]*(\S{1,10}[ \t]*){1,2}")


def paragraphs_of(document: Document) -> Iterator[Paragraph]:
    """Yield the paragraphs that a sentence may join, which leaves out plain text's headings."""
    for paragraph in document.paragraphs():
        match paragraph.sentences:
            case [only] if document.source and plain.HEADING.match(only):
                pass
            case [_, *_]:
                yield paragraph


def text_with(document: Document, paragraphs: list[Paragraph], place: int, sentence: str) -> str:
    """Return the document with `sentence` before the text's sentence number `place`.

    A format that has no source, such as Word, gives a sentence a line.
    """
    source = document.source
    if not paragraphs:
        gap = "\n" if source and not source.endswith("\n") else ""
        return _add(document, len(source), f"{gap}{sentence}\n") if source else f"{sentence}\n"
    row, index = _paragraph_for(paragraphs, place)
    if source:
        return _add(document, *_splice(document, paragraphs, row, index, sentence))
    texts = [paragraph.written for paragraph in paragraphs]
    texts[row].insert(index, sentence)
    return "\n\n".join(map("\n".join, texts)) + "\n"


def _add(document: Document, offset: int, addition: str) -> str:
    """Add text at an offset in the source, to the file as it was. New lines end as its own do."""
    verbatim, row = document.verbatim, document.source.count("\n", 0, offset)
    line_ends = re.findall(r"\r\n?|\n", verbatim)
    offset += line_ends[:row].count("\r\n") + len(verbatim) - len(verbatim.lstrip("\ufeff"))
    line_end = line_ends[: row + 1][-1] if line_ends else "\n"
    return verbatim[:offset] + addition.replace("\n", line_end) + verbatim[offset:]


def _splice(
    document: Document, paragraphs: list[Paragraph], row: int, index: int, sentence: str
) -> tuple[int, str]:
    """Return where to add what, to put `sentence` at `index` in the paragraph `row`."""
    source, sentence = document.source, " ".join(sentence.strip().splitlines())
    if document.format == "html":
        sentence = html.escape(sentence, quote=False)
    spans = _locate(paragraphs, source)
    neighbour = spans[row][max(index - 1, 0)]
    marker = _list_marker(source, neighbour) if paragraphs[row].prefixes else ""
    if marker and document.format != "html":
        separator = "\n" + marker
    else:
        own, others = _separators(source, [spans[row]]), _separators(source, spans)
        separator = statistics.mode(own or others or [" "])
    if index == 0:
        return neighbour.start, sentence + separator
    return neighbour.end, separator + sentence


def _paragraph_for(paragraphs: list[Paragraph], place: int) -> tuple[int, int]:
    """Return the paragraph that gets the sentence, and the sentence's index in it.

    Between two paragraphs, it ends the first, unless that one leads on with a colon.
    """
    for row, paragraph in enumerate(paragraphs[:-1]):
        count = len(paragraph.sentences)
        if place < count or (place == count and not paragraph.sentences[-1].endswith(":")):
            return row, place
        place -= count
    return len(paragraphs) - 1, place


def _locate(paragraphs: list[Paragraph], source: str) -> list[list[Span]]:
    """Find each paragraph's sentences, between its first line and the next paragraph's."""
    sizes = (len(line) + 1 for line in source.split("\n"))
    line_starts = list(itertools.accumulate(sizes, initial=0))
    limits = [*(line_starts[paragraph.line] for paragraph in paragraphs[1:]), len(source)]
    found: list[list[Span]] = []
    for paragraph, limit in zip(paragraphs, limits, strict=True):
        offset = max(line_starts[paragraph.line - 1], found[-1][-1].end if found else 0)
        spans = positions.locate(paragraph.sentences, source[offset:limit])
        found.append([Span(offset + start, offset + end) for start, end in spans])
    return found


def _list_marker(source: str, item: Span) -> str:
    """Return the indent and label with which an item's line starts, or "" in an inline list."""
    line_start = source.rfind("\n", 0, item.start) + 1
    before, after = (
        source[line_start : item.start].lstrip("\f"),
        source[item.end :].partition("\n")[0],
    )
    return before if _LIST_MARKER.fullmatch(before) and not after.strip() else ""


def _separators(source: str, paragraphs: list[list[Span]]) -> list[str]:
    """Return what stands between neighbouring sentences, where that is no text or markup.

    A page break is not copied.
    """
    pairs = (pair for spans in paragraphs for pair in itertools.pairwise(spans))
    gaps = (source[first.end : second.start] for first, second in pairs)
    return [_PAGE_BREAK.sub("\n", gap) for gap in gaps if _SEPARATOR.fullmatch(gap)]
