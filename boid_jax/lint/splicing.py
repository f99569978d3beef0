"""Writes a new sentence into a document's source, and changes nothing else."""

import html
import itertools
import re
import statistics
from collections.abc import Iterator

from boid_jax.lint import positions
from boid_jax.lint.documents import Document
from boid_jax.lint.positions import Span
from boid_jax.text.formats import plain
from boid_jax.text.lines import BYTE_ORDER_MARK
from boid_jax.text.paragraph import Paragraph

# What may separate sentences: whitespace, a block quote's marks, or the `eos` layout's mark.
_SEPARATOR = re.compile(r"[\s>]*|\s*<eos>\s*")
_PAGE_BREAK = re.compile(r"\n*\f\n*")
_LINE_END = re.compile(r"\r\n?|\n")
_LIST_MARKER = re.compile(r"[ \t>]*(\S{1,10}[ \t]*){1,2}")  # an indent, and "1. " or "- A. "


def paragraphs_of(document: Document) -> Iterator[Paragraph]:
    """Yield the paragraphs that a sentence may join, which leaves out plain text's headings."""
    for paragraph in document.paragraphs():
        sentences = paragraph.sentences
        is_heading = document.source and len(sentences) == 1 and plain.HEADING.match(sentences[0])
        if sentences and not is_heading:
            yield paragraph


def text_with(document: Document, paragraphs: list[Paragraph], place: int, sentence: str) -> str:
    """Return the document with `sentence` before the text's sentence number `place`.

    Word files and tables cannot be edited as text, so they are written out as a sentence a line.
    """
    if not paragraphs:
        return _with_last_line(document, sentence)
    chosen, index = _paragraph_for(paragraphs, place)
    if document.source:
        offset, addition = _splice(document, paragraphs, chosen, index, sentence)
        return _add(document, offset, addition)
    texts = [paragraph.written for paragraph in paragraphs]
    texts[chosen].insert(index, sentence)
    return "\n\n".join(map("\n".join, texts)) + "\n"


def _with_last_line(document: Document, sentence: str) -> str:
    """Return a document's source, if any, with `sentence` on a line of its own at the end."""
    line = f"{sentence}\n"
    if not document.source:
        return line
    if not document.source.endswith("\n"):
        line = "\n" + line
    return _add(document, len(document.source), line)


def _add(document: Document, offset: int, addition: str) -> str:
    """Return the file as it was written, with `addition` at an offset in the tidied source.

    The added lines end as the line at the offset does.
    """
    verbatim = document.verbatim
    line_ends = _LINE_END.findall(verbatim)
    lines_above = document.source.count("\n", 0, offset)
    # The source lacks the file's byte-order mark, and the CR of each CR LF.
    mark_length = len(verbatim) - len(verbatim.lstrip(BYTE_ORDER_MARK))
    returns_above = line_ends[:lines_above].count("\r\n")
    position = offset + mark_length + returns_above
    if line_ends:
        nearest = min(lines_above, len(line_ends) - 1)  # The last line may have no end.
        addition = addition.replace("\n", line_ends[nearest])
    return verbatim[:position] + addition + verbatim[position:]


def _splice(
    document: Document, paragraphs: list[Paragraph], chosen: int, index: int, sentence: str
) -> tuple[int, str]:
    """Return an offset in the document's source, and the text to add there.

    The addition makes `sentence` number `index` of `paragraphs[chosen]`, and includes a separator.
    """
    source = document.source
    sentence = " ".join(sentence.strip().splitlines())
    if document.format == "html":
        sentence = html.escape(sentence, quote=False)
    spans = _locate(paragraphs, source)
    # The new sentence goes after the sentence before it or, at index 0, before the first sentence.
    own_spans = spans[chosen]
    neighbour = own_spans[max(index - 1, 0)]
    marker = _list_marker(source, neighbour) if paragraphs[chosen].prefixes else ""
    if marker and document.format != "html":
        separator = "\n" + marker
    else:  # the paragraph's usual separator, or else the document's
        separators = _separators(source, [own_spans]) or _separators(source, spans)
        separator = statistics.mode(separators) if separators else " "
    if index == 0:
        return neighbour.start, sentence + separator
    return neighbour.end, separator + sentence


def _paragraph_for(paragraphs: list[Paragraph], place: int) -> tuple[int, int]:
    """Turn a place among all sentences into a paragraph's index, and a place in that paragraph.

    A place between two paragraphs ends the first, unless the first leads on with a colon.
    """
    for index, paragraph in enumerate(paragraphs[:-1]):
        count = len(paragraph.sentences)
        leads_on = paragraph.sentences[-1].endswith(":")
        if place < count or (place == count and not leads_on):
            return index, place
        place -= count
    return len(paragraphs) - 1, place


def _locate(paragraphs: list[Paragraph], source: str) -> list[list[Span]]:
    """Return the span in `source` of each sentence, by paragraph."""
    sizes = (len(line) + len("\n") for line in source.split("\n"))
    edges = list(itertools.accumulate(sizes, initial=0))
    line_starts = dict(enumerate(edges, 1))  # by the number of the line
    # Two paragraphs may share a line, so a search runs to the end of the next one's first line.
    limits = [line_starts[following.line + 1] for following in paragraphs[1:]] + [len(source)]
    found: list[list[Span]] = []
    for paragraph, limit in zip(paragraphs, limits, strict=True):
        previous_end = found[-1][-1].end if found else 0
        offset = max(line_starts[paragraph.line], previous_end)
        spans = positions.locate(paragraph.sentences, source[offset:limit])
        found.append([Span(offset + start, offset + end) for start, end in spans])
    return found


def _list_marker(source: str, item: Span) -> str:
    """Return the indent and label with which an item's line starts, or "" in an inline list."""
    line_start = source.rfind("\n", 0, item.start) + 1
    before = source[line_start : item.start].lstrip("\f")
    after = source[item.end :].partition("\n")[0]
    has_own_line = _LIST_MARKER.fullmatch(before) and not after.strip()
    return before if has_own_line else ""


def _separators(source: str, paragraphs: list[list[Span]]) -> list[str]:
    """Return the text between each two neighbouring sentences, given their spans by paragraph.

    A gap that holds words or markup is left out, and a page break becomes a line break.
    """
    pairs = (pair for spans in paragraphs for pair in itertools.pairwise(spans))
    gaps = (source[first.end : second.start] for first, second in pairs)
    return [_PAGE_BREAK.sub("\n", gap) for gap in gaps if _SEPARATOR.fullmatch(gap)]
