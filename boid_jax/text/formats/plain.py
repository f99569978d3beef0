"""Plain text layouts: lines, paragraphs, prose, lists, `<eos>` lines and Chen et al.'s records."""

import itertools
import re
from collections.abc import Iterable, Iterator

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.paragraph import MAX_PARAGRAPH, Line, Passage, check_size, flag
from boid_jax.text.sentences import ends_sentence, split_sentences

# "# of cups used" and "# 5 won." are prose.
HEADING = re.compile(r"\s*(?!# [a-z\d]+ [a-z])#{1,6}\s(?!.*[.,;]\s*$)")
_RULE = re.compile(r"\s*([-=*_] ?){3,}+\s*$")
_CHEN_RECORD = re.compile(r"(?=[^\n]*\d)(?=.*[.-])[\w./:-]*\w\n([a-z-]+(\.[\w-]+)? *)+", re.DOTALL)


def guess_layout(head: list[Line], name: str, language: str) -> str:
    """Guess the layout of a text from its first lines, by the rules in docs/files.md."""
    blocks = list(_blocks((Line(n, "" if _parts(text) else text) for n, text in head), name))
    lines = [line for block in blocks for line in block]
    if sum("<eos>" in line.text for line in lines) * 2 >= len(lines):
        return "eos"
    if len(blocks[0]) > 2 and all(_CHEN_RECORD.fullmatch(_text(b[:2])) for b in blocks if b[1:]):
        return "chen"
    labels_repeat = len({labels.leading(line.text) for line in lines}) < len(lines)
    if labels_repeat and all(len(labels.from_text(line.text)) > 1 for line in lines):
        return "paragraphs"  # Each line is a whole list.
    listed = sum(bool(labels.leading(b[0].text) or labels.from_text(_text(b))[1:]) for b in blocks)
    if listed * 2 >= len(blocks) and len(labels.from_text(_text(lines))) > 1:
        return "list"
    several = [line for line in lines if len(split_sentences(line.text[:2000], language)) > 1]
    if not (breaks := len(lines) - len(blocks)):  # the line breaks inside blocks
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
    """Return the lines whose last sentence clearly continues on the next line."""
    punctuated = any(map(_closed, block)) or block[-1].text.endswith(":")
    if not punctuated and len(split_sentences(_text(block[:9]), language)) < 2:
        return []
    width, cased = max(len(line.text) for line in block), not block[0].text[0].islower()

    def runs_on(line: str, following: str) -> bool:
        full = min(width, 100) * 0.6 <= len(line) <= 160 and width <= 2 * len(line)
        return (cased and following[0].islower()) or (
            full and any(len(split_sentences(text, language)) > 1 for text in (line, following))
        )

    return [a for a, b in itertools.pairwise(block) if not _closed(a) and runs_on(a.text, b.text)]


def read_plain(lines: Iterable[Line], layout: str, name: str) -> Iterator[Passage]:
    """Group lines into paragraphs. A heading is a paragraph of its own."""
    has_headings = layout not in ("eos", "chen")
    for parts, run in itertools.groupby(lines, lambda line: has_headings and _parts(line.text)):
        if parts:
            headings = (Line(number, text.strip()) for number, text in run if HEADING.match(text))
            yield from (Passage("heading", [line]) for line in headings)
        else:
            yield from _read_section(run, layout, name)


def _parts(text: str) -> bool:
    """Whether a line is a heading or a rule, which parts the paragraphs on either side."""
    return bool(HEADING.match(text) or _RULE.match(text))


def _read_section(lines: Iterable[Line], layout: str, name: str) -> Iterator[Passage]:
    """Read the lines between two headings. `spaced` is one paragraph with blank lines in it."""
    if layout in ("spaced", "paragraphs", "eos"):
        lines = (line for line in lines if line.text.strip())
    if layout == "paragraphs":
        yield from (Passage("prose", [line]) for line in lines)
    elif layout == "eos":
        for number, text in lines:
            parts = [Line(number, part.strip()) for part in text.split("<eos>") if part.strip()]
            if parts:
                yield Passage("sentences", parts)
    elif layout == "list":
        yield from gather_lists((Passage("text", block) for block in _blocks(lines, name)), name)
    elif layout == "chen":  # an id line, a line of categories, then a sentence a line
        for first, *rest in _blocks(lines, name):
            yield Passage("sentences", rest[1:] or [first._replace(text="")], first.text)
    elif layout == "prose":
        for block in _blocks(lines, name):
            if len(block) > 1 and _is_title(block[0], block[1]):
                yield Passage("prose", [block.pop(0)])
            yield Passage("prose", block)
    else:
        yield from (Passage("sentences", block) for block in _blocks(lines, name))


def gather_lists(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Join a list's items across blank lines, and separate it from its introduction."""
    held: list[Passage] = []
    seen: list[str] = []
    size = 0
    for passage in passages:
        found = [labels.leading(line.text) for line in passage.lines]
        marks = list(filter(None, found)) if passage.kind == "text" else []
        if not (seen and marks and found[0]):
            goes_on = False
        elif any(map(str.isalnum, marks[0])):
            is_next = len(marks) == 1 or labels.follows(seen[-1], marks[0])
            goes_on = is_next and marks[0] not in seen
        else:  # Bullets have no order, so a list continues only if every item has its own block.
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
    """Yield the passages as an introduction and a list, or unchanged if they hold no list."""
    lines = [line for passage in held for line in passage.lines]
    items = labels.from_text(_text(lines)) if held and held[0].kind == "text" else []
    if len(items) < 2:
        yield from held
        return
    label, introduction = items[0]
    if not label and introduction.rstrip(" \t").endswith("\n"):
        yield Passage("text", lines[: introduction.count("\n")])
        lines = lines[introduction.count("\n") :]
    yield Passage("list", lines)


def _blocks(lines: Iterable[Line], name: str) -> Iterator[list[Line]]:
    """Yield the runs of lines between blank lines."""
    block: list[Line] = []
    size = 0
    for number, text in itertools.chain(lines, [Line(0, "")]):
        if text := text.strip():
            block.append(Line(number, text))
            size += len(text) + 1
            check_size(size - 1, MAX_PARAGRAPH, "the paragraph", name, block[0].number)
        elif block:
            yield block
            block, size = [], 0


def _is_title(line: Line, following: Line) -> bool:
    """Whether a line has no stop and is much shorter than the next, which starts a sentence."""
    short = 2 * len(line.text) + len(following.text.split()[0]) < len(following.text)
    return short and line.text[-1].isalnum() and following.text[0].isupper()


def _closed(line: Line) -> bool:
    return ends_sentence(line.text)


def _text(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines)
