"""Writes a new sentence into a document's source, and changes nothing else."""

import html
import itertools
import re
import statistics

from boid_jax.text.paragraph import Paragraph
from boid_jax.tools.linting import positions
from boid_jax.tools.linting.documents import Document
from boid_jax.tools.linting.positions import Span

# What may separate sentences: whitespace, a block quote's marks, or the `eos` layout's mark.
_SEPARATOR = re.compile(r"[\s>]*|\s*<eos>\s*")
_LIST_MARKER = re.compile(r"[ \t>]*(\S{1,10}[ \t]*){1,2}")


def lines_with(
    document: Document, paragraphs: list[Paragraph], place: int, sentence: str
) -> list[str]:
    """Return the document's lines with `sentence` before the text's sentence number `place`.

    A format that has no source, such as Word, gives a sentence a line.
    """
    paragraphs = [paragraph for paragraph in paragraphs if paragraph.sentences]
    if not paragraphs:
        return [*document.source.splitlines(), sentence]
    row, index = _paragraph_for(paragraphs, place)
    if document.source:
        return _splice(document, paragraphs, row, index, sentence).removesuffix("\n").split("\n")
    texts = [[*paragraph.sentences, ""] for paragraph in paragraphs]
    texts[row].insert(index, sentence)
    return list(itertools.chain(*texts))[:-1]


def _splice(
    document: Document, paragraphs: list[Paragraph], row: int, index: int, sentence: str
) -> str:
    """Return the source with `sentence` at `index` in the paragraph `row`."""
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
        return source[: neighbour.start] + sentence + separator + source[neighbour.start :]
    return source[: neighbour.end] + separator + sentence + source[neighbour.end :]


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
    before, after = source[line_start : item.start], source[item.end :].partition("\n")[0]
    return before if _LIST_MARKER.fullmatch(before) and not after.strip() else ""


def _separators(source: str, paragraphs: list[list[Span]]) -> list[str]:
    """Return what stands between neighbouring sentences, where that is no text or markup."""
    pairs = (pair for spans in paragraphs for pair in itertools.pairwise(spans))
    gaps = (source[first.end : second.start] for first, second in pairs)
    return [gap for gap in gaps if _SEPARATOR.fullmatch(gap)]
