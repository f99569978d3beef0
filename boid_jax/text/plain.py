"""Plain text layouts: lines, paragraphs, prose, lists, `<eos>` lines and Chen et al.'s records."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from boid_jax.errors import UserError
from boid_jax.text.lines import Line
from boid_jax.text.paragraph import Paragraph, flag
from boid_jax.text.sentences import ends_sentence, split_sentences, unwrap

_MARKER = re.compile(
    r"\s*(?:[-*+–—]\s+|[•◦▪‣·・]\s*|\(?(\d{1,3}|[a-z])[.):]\s+|(\d{1,3})[、．）]\s*)"
)
_HEADING = re.compile(r"#{1,6}\s")
_EOS = re.compile(r"\s*<eos>\s*")
_RECORD_ID = re.compile(r"[\w./:-]*\d[\w./:-]*(?<![.:])")


def guess_layout(head: list[Line], name: str) -> str:
    """Name the layout of a text from its first lines."""
    blocks = [[line.text.strip() for line in block] for block in _blocks(head)]
    lines = [line for block in blocks for line in block]
    if not lines:
        return "lines"
    if len(blocks[0]) > 2 and all(map(_is_record, blocks)):
        return "chen"
    if sum("<eos>" in line for line in lines) * 2 >= len(lines):
        return "eos"
    listed = sum(_is_list(block) for block in blocks)
    if sum(bool(_MARKER.match(line)) for line in lines) > 1 and listed * 2 >= len(blocks):
        return "list"
    if len(lines) == 1 or _is_wrapped(blocks):
        return "prose"
    several = [len(split_sentences(line)) > 1 for line in lines]
    if len(lines) == len(blocks):
        return "prose" if any(several) else "spaced"
    if sum(several) * 3 <= len(lines):
        return "lines"
    if sum(several) * 3 >= len(lines) * 2:
        return "paragraphs"
    example = [line for block in _blocks(head) for line in block][several.index(True)]
    raise UserError(
        f"{name}, line {example.number}: this line holds several sentences and others hold one, "
        f"so a line may be a sentence or a paragraph; set {flag('format')} to lines or paragraphs"
    )


def _blocks(lines: Iterable[Line], keep_headings: bool = False) -> Iterator[list[Line]]:
    """The runs of lines between blank lines and Markdown headings."""

    def is_text(line: Line) -> bool:
        return bool(line.text.strip()) and (keep_headings or not _HEADING.match(line.text))

    return (list(block) for text, block in itertools.groupby(lines, is_text) if text)


def _is_record(block: list[str]) -> bool:
    return bool(_RECORD_ID.fullmatch(block[0])) and not any(map(ends_sentence, block[1:2]))


def _is_list(block: list[str]) -> bool:
    return bool(_MARKER.match(block[0])) or sum(bool(_MARKER.match(line)) for line in block) > 1


def _is_wrapped(blocks: list[list[str]]) -> bool:
    """Whether full lines break off in mid-sentence, in a text that punctuates its sentences."""
    breaks = [(a, b, block) for block in blocks for a, b in itertools.pairwise(block)]
    if not breaks or sum(ends_sentence(block[-1]) for block in blocks) * 2 < len(blocks) - 1:
        return False
    lines = [line for block in blocks for line in block]
    width = sorted(map(len, lines))[len(lines) * 9 // 10]
    cased = any(line != line.lower() for line in lines)
    open_ends = runs_on = 0
    for line, following, block in breaks:
        full = len(line) + 1 + len(following.split()[0]) > 0.7 * width
        if full and not ends_sentence(line) and ends_sentence(block[-1]):
            open_ends += 1
            runs_on += cased and following[0].islower() and not block[0][0].islower()
    if not open_ends:  # The sample may end inside the only block.
        open_ends = sum(not ends_sentence(a) for a, _, _ in breaks)
        stops_inside = sum(len(split_sentences(line)) > 1 for line in lines)
        return open_ends * 2 > len(breaks) and stops_inside * 5 > len(lines)
    return runs_on * 5 >= len(breaks) or (open_ends > 1 and open_ends * 2 > len(breaks))


def _sentence_a_line(lines: Iterable[Line]) -> Iterator[Paragraph]:
    for block in _blocks(lines):
        yield Paragraph([line.text.strip() for line in block], block[0].number)


def _double_spaced(lines: Iterable[Line]) -> Iterator[Paragraph]:
    return _sentence_a_line(line for line in lines if line.text.strip())


def _paragraph_a_line(lines: Iterable[Line]) -> Iterator[Paragraph]:
    for line in lines:
        if line.text.strip() and not _HEADING.match(line.text):
            yield Paragraph(split_sentences(line.text), line.number)


def _prose(lines: Iterable[Line]) -> Iterator[Paragraph]:
    for block in _blocks(lines):
        yield Paragraph(split_sentences("\n".join(line.text for line in block)), block[0].number)


def _eos(lines: Iterable[Line]) -> Iterator[Paragraph]:
    for line in lines:
        if sentences := [part for part in _EOS.split(line.text.strip()) if part]:
            yield Paragraph(sentences, line.number)


def _chen(lines: Iterable[Line]) -> Iterator[Paragraph]:
    """An id line, a line of categories, then a sentence a line."""
    for block in _blocks(lines, keep_headings=True):
        texts = [line.text.strip() for line in block]
        yield Paragraph(texts[2:], block[0].number, texts[0])


def _lists(lines: Iterable[Line]) -> Iterator[Paragraph]:
    """An item is a sentence. Text around the lists forms paragraphs of its own."""
    items: list[str] = []
    start = 0
    for block in _blocks(lines):
        lead = list(itertools.takewhile(lambda line: not _MARKER.match(line.text), block))
        new: list[str] = []
        for line in block[len(lead) :]:
            if marker := _MARKER.match(line.text):
                new.append(line.text[marker.end() :])
            else:
                new[-1] += "\n" + line.text
        first = _MARKER.match(block[0].text)
        label = first and (first[1] or first[2])
        # Blank lines between items do not end a list, unless its numbering starts again.
        continues = first and (label not in ("1", "a") if label else len(new) == 1)
        if items and not continues:
            yield Paragraph(items, start)
            items = []
        yield from _prose(lead)
        if new and not items:
            start = block[len(lead)].number
        items += [unwrap(item) for item in new if item.strip()]
    if items:
        yield Paragraph(items, start)


READERS: dict[str, Callable[[Iterable[Line]], Iterator[Paragraph]]] = {
    "lines": _sentence_a_line,
    "spaced": _double_spaced,
    "paragraphs": _paragraph_a_line,
    "prose": _prose,
    "list": _lists,
    "eos": _eos,
    "chen": _chen,
}


def split_text(text: str) -> list[str]:
    """The sentences of a text field: one paragraph, already split or not."""
    lines = [line.strip() for line in text.strip().splitlines() if line.strip()]
    if " <eos> " in text:
        return [part for part in _EOS.split(unwrap(text)) if part]
    # TFDS's scientific_papers has a tokenised sentence a line.
    if len(lines) > 1 and sum(line.endswith(" .") for line in lines) * 2 > len(lines):
        return lines
    if len(lines) > 1 and all(ends_sentence(x) and len(split_sentences(x)) == 1 for x in lines):
        return lines if not any(line[0].islower() for line in lines) else split_sentences(text)
    return split_sentences(text)
