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
    may_have_headings = bool(document.source)  # Tables and binary formats have no source.
    for paragraph in document.paragraphs():
        sentences = paragraph.sentences
        looks_like_heading = len(sentences) == 1 and plain.HEADING.match(sentences[0])
        if may_have_headings and looks_like_heading:
            continue
        if sentences:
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

    The text is `sentence` with a separator, and the offset puts it at `index` among the sentences
    of `paragraphs[chosen]`.
    """
    source = document.source
    sentence = " ".join(sentence.strip().splitlines())
    if document.format == "html":
        sentence = html.escape(sentence, quote=False)
    spans = _locate(paragraphs, source)
    # The new sentence goes after the sentence before it or, at index 0, before the first sentence.
    own_spans = spans[chosen]
    neighbour = own_spans[max(index - 1, 0)]
    is_list = bool(paragraphs[chosen].prefixes)
    marker = _list_marker(source, neighbour) if is_list else ""
    if marker and document.format != "html":  # In HTML, a new line does not start a new item.
        separator = "\n" + marker
    else:
        separator = _usual_separator(source, own_spans, spans)
    if index == 0:
        return neighbour.start, sentence + separator
    return neighbour.end, separator + sentence


def _usual_separator(source: str, paragraph: list[Span], all_paragraphs: list[list[Span]]) -> str:
    """Return the commonest text between two sentences in a paragraph, or else in the document."""
    separators = _separators(source, [paragraph])
    if not separators:
        separators = _separators(source, all_paragraphs)
    return statistics.mode(separators) if separators else " "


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
    line_spans = _line_spans(source)
    # Two paragraphs may share a line, so a search runs to the end of the next one's first line.
    search_ends = [line_spans[following.line].end for following in paragraphs[1:]]
    search_ends.append(len(source))
    found = []
    previous_end = 0  # of the paragraph before
    for paragraph, search_end in zip(paragraphs, search_ends, strict=True):
        search_start = max(line_spans[paragraph.line].start, previous_end)
        relative_spans = positions.locate(paragraph.sentences, source[search_start:search_end])
        spans = [Span(search_start + start, search_start + end) for start, end in relative_spans]
        found.append(spans)
        previous_end = spans[-1].end
    return found


def _line_spans(source: str) -> dict[int, Span]:
    """Return the span of each line with its line break, by the line's number from 1."""
    spans = {}
    start = 0
    for number, line in enumerate(source.split("\n"), 1):
        end = start + len(line) + len("\n")
        spans[number] = Span(start, end)
        start = end
    return spans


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
