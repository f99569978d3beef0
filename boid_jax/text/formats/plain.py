"""Plain text layouts: lines, paragraphs, prose, lists, `<eos>` lines and Chen et al.'s records."""

import itertools
import re
from collections.abc import Iterable, Iterator

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.paragraph import MAX_PARAGRAPH, Line, Passage, check_size, flag
from boid_jax.text.sentences import ends_sentence, split_sentences

_HEADING = re.compile(r"#{1,6}\s(?!.*\.\s*$)|([-=*_] ?){3,}+\s*$")  # or a rule
_CHEN_RECORD = re.compile(r"(?=[^\n]*\d)(?=.*[.-])[\w./:-]*\w\n([a-z-]+(\.[\w-]+)? *)+", re.DOTALL)


def guess_layout(head: list[Line], name: str, language: str) -> str:
    """Name the layout of a text from its first lines."""
    blocks = list(_blocks(head, name))
    lines = [line for block in blocks for line in block]
    if sum("<eos>" in line.text for line in lines) * 2 >= len(lines):
        return "eos"
    if len(blocks[0]) > 2 and all(_CHEN_RECORD.fullmatch(_text(b[:2])) for b in blocks if b[1:]):
        return "chen"
    questions = sum(len(labels.from_text(line.text)) > 1 for line in lines)
    if questions == len(lines) > len({labels.leading(line.text) for line in lines}):
        return "paragraphs"  # Each line is a whole list.
    listed = sum(bool(labels.leading(b[0].text) or labels.from_text(_text(b))[1:]) for b in blocks)
    if listed * 2 >= len(blocks) and len(labels.from_text(_text(lines))) > 1:
        return "list"
    several = [line for line in lines if len(split_sentences(line.text[:2000], language)) > 1]
    if not (breaks := len(lines) - len(blocks)):
        return "prose" if several else "spaced"
    broken = [line for block in blocks for line in broken_off(block, language)]
    if len(broken) * 5 >= breaks:
        return "prose"
    if len(broken) * 20 >= breaks:
        raise UserError(
            f"{name}, line {broken[0].number}: this line breaks off in mid-sentence and most do "
            f"not; set {flag('format')} to prose to join the lines, or else to lines or paragraphs"
        )
    if several and len(several) * 3 >= sum(map(_closed, lines)) * 2:  # Titles do not count.
        return "paragraphs"
    if len(several) * 3 <= len(lines):
        return "lines"
    raise UserError(
        f"{name}, line {several[0].number}: this line holds several sentences and others hold one, "
        f"so a line may be a sentence or a paragraph; set {flag('format')} to lines or paragraphs"
    )


def broken_off(block: list[Line], language: str) -> list[Line]:
    """The lines whose last sentence plainly goes on in the next line."""
    if not any(map(_closed, block)) and len(split_sentences(_text(block[:9]), language)) < 2:
        return []
    width, cased = max(len(line.text) for line in block), not block[0].text[0].islower()

    def runs_on(line: str, following: str) -> bool:
        full = min(width, 100) * 0.6 <= len(line) <= 160 and width <= 2 * len(line)
        return (cased and following[0].islower()) or (
            full and any(len(split_sentences(text, language)) > 1 for text in (line, following))
        )

    return [a for a, b in itertools.pairwise(block) if not _closed(a) and runs_on(a.text, b.text)]


def read_plain(lines: Iterable[Line], layout: str, name: str) -> Iterator[Passage]:
    if layout in ("spaced", "paragraphs", "eos"):
        lines = (line for line in lines if line.text.strip())
    if layout == "paragraphs":
        yield from (Passage("prose", [line]) for line in lines if not _HEADING.match(line.text))
    elif layout == "eos":
        for number, text in lines:
            if parts := [
                Line(number, part.strip()) for part in text.split("<eos>") if part.strip()
            ]:
                yield Passage("sentences", parts)
    elif layout == "list":
        yield from gather_lists((Passage("text", block) for block in _blocks(lines, name)), name)
    elif layout == "chen":  # an id line, a line of categories, then a sentence a line
        for first, *rest in _blocks(lines, name, headings=False):
            yield Passage("sentences", rest[1:] or [first._replace(text="")], first.text)
    elif layout == "prose":
        for block in _blocks(lines, name):
            titled = len(block) > 1 and _is_title(block[0], block[1])
            yield from (Passage("prose", part) for part in (block[:titled], block[titled:]) if part)
    else:
        yield from (Passage("sentences", block) for block in _blocks(lines, name))


def gather_lists(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Join a list's items across blank lines, and part it from the text that introduces it."""
    held: list[Passage] = []
    seen: list[str] = []
    size = 0
    for passage in passages:
        found = [labels.leading(line.text) for line in passage.lines]
        marks = list(filter(None, found)) if passage.kind == "text" else []
        if not (seen and marks and found[0]):
            goes_on = False
        elif any(map(str.isalnum, marks[0])):
            goes_on = marks[0] not in seen and (
                len(marks) == 1 or labels.follows(seen[-1], marks[0])
            )
        else:  # Bullets have no series, so only a list that is spaced throughout goes on.
            goes_on = len(marks) == 1 and len(seen) == len(held)
        if not goes_on:
            yield from _list(held)
            held, seen, size = [], [], 0
        held.append(passage)
        seen += marks
        size += sum(len(line.text) + 1 for line in passage.lines)
        check_size(size, MAX_PARAGRAPH, "the paragraph", name, held[0].lines[0].number)
    yield from _list(held)


def _list(held: list[Passage]) -> Iterator[Passage]:
    lines = [line for passage in held for line in passage.lines]
    items = labels.from_text(_text(lines)) if held and held[0].kind == "text" else []
    if len(items) < 2:
        yield from held
        return
    label, lead = items[0]
    start = 0 if label or not lead.rstrip(" \t").endswith("\n") else lead.count("\n")
    if start:
        yield Passage("text", lines[:start])
    yield Passage("list", lines[start:])


def _blocks(lines: Iterable[Line], name: str, headings: bool = True) -> Iterator[list[Line]]:
    """The runs of lines between blank lines and Markdown headings."""
    block: list[Line] = []
    size = 0
    for number, text in itertools.chain(lines, [Line(0, "")]):
        if (text := text.strip()) and not (headings and _HEADING.match(text)):
            block.append(Line(number, text))
            size += len(text) + 1
            check_size(size - 1, MAX_PARAGRAPH, "the paragraph", name, block[0].number)
        elif block:
            yield block
            block, size = [], 0


def _is_title(line: Line, following: Line) -> bool:
    short = 2 * len(line.text) + len(following.text.split()[0]) < len(following.text)
    return short and line.text[-1].isalnum() and following.text[0].isupper()


def _closed(line: Line) -> bool:
    return ends_sentence(line.text)


def _text(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines)
