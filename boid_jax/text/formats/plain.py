"""Plain text layouts: lines, paragraphs, prose, lists, `<eos>` lines and Chen et al.'s records."""

import itertools
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.paragraph import MAX_PARAGRAPH, Line, Passage, check_size, flag
from boid_jax.text.sentences import ends_sentence, split_sentences

# "# of cups used" is prose by its lower case, and "# 5 won." by its stop.
HEADING = re.compile(r"\s*(?!# [a-z\d]+ [a-z])#{1,6}\s(?!.*[.,;]\s*$)")
_RULE = re.compile(r"\s*([-=*_] ?){3,}+\s*$")
# The first two lines of one of Chen et al.'s records, such as "0704.0001" and "hep-ph cs.CL".
_CHEN_ID = r"(?=[^\n]*\d)(?=.*[.-])[\w./:-]*\w"
_CHEN_CATEGORIES = r"([a-z-]+(\.[\w-]+)? *)+"
_CHEN_RECORD = re.compile(rf"{_CHEN_ID}\n{_CHEN_CATEGORIES}", re.DOTALL)

# Shares of the line breaks that fall in mid-sentence.
_BROKEN_IN_PROSE = Fraction(1, 5)
_BROKEN_IN_DOUBT = Fraction(1, 20)
# Shares of the lines that hold several sentences.
_SEVERAL_IN_PARAGRAPHS = Fraction(2, 3)
_SEVERAL_IN_LINES = Fraction(1, 3)
# How much text is split to see whether it has several sentences.
_SAMPLE_CHARACTERS = 2000
_SAMPLE_LINES = 9
# A line that was wrapped fills most of the page's width, which is counted in characters.
_FILLED_SHARE = 0.6
_USUAL_WIDTH = 100
_GREATEST_WIDTH = 160


def guess_layout(head: list[Line], name: str, language: str) -> str:
    """Guess the layout of a text from its first lines, by the rules in docs/files.md.

    Returns:
        A plain format, or `spaced` for one paragraph with a blank line after each sentence.
    """
    body = (Line(number, "" if _is_divider(text) else text) for number, text in head)
    blocks = list(_blocks(body, name))
    lines = [line for block in blocks for line in block]
    # A text with no lines passes this test too, so the tests below always have a block.
    if sum("<eos>" in line.text for line in lines) >= len(lines) / 2:
        return "eos"
    if _are_chen_records(blocks):
        return "chen"
    # Each line may be a whole list, as in "A. One. B. Two.", so that the lines start alike.
    labels_repeat = len({labels.leading(line.text) for line in lines}) < len(lines)
    if labels_repeat and all(_is_list([line]) for line in lines):
        return "paragraphs"
    labelled = [block for block in blocks if labels.leading(block[0].text) or _is_list(block)]
    if len(labelled) >= len(blocks) / 2 and _is_list(lines):
        return "list"
    return _layout_by_sentences(blocks, name, language)


def _layout_by_sentences(blocks: list[list[Line]], name: str, language: str) -> str:
    """Guess the layout of a text without marks or labels, from where its sentences end."""
    lines = [line for block in blocks for line in block]
    with_several = [
        line for line in lines if _has_several_sentences(line.text[:_SAMPLE_CHARACTERS], language)
    ]
    break_count = len(lines) - len(blocks)  # the line breaks inside blocks
    if break_count == 0:
        return "prose" if with_several else "spaced"

    broken = [line for block in blocks for line in broken_off(block, language)]
    if len(broken) >= _BROKEN_IN_PROSE * break_count:
        return "prose"
    if len(broken) >= _BROKEN_IN_DOUBT * break_count:
        raise UserError(
            f"{name}, line {broken[0].number}: this line breaks off in mid-sentence and most do "
            f"not; set {flag('format')} to prose to join the lines, or else to lines or paragraphs"
        )

    with_stop_count = sum(map(_ends_with_stop, lines))  # Titles do not count.
    if with_several and len(with_several) >= _SEVERAL_IN_PARAGRAPHS * with_stop_count:
        return "paragraphs"
    if len(with_several) <= _SEVERAL_IN_LINES * len(lines):
        return "lines"
    raise UserError(
        f"{name}, line {with_several[0].number}: this line holds several sentences and others hold "
        f"one, so a line may be a sentence or a paragraph; set {flag('format')} to lines or "
        "paragraphs"
    )


def _are_chen_records(blocks: list[list[Line]]) -> bool:
    """Whether blocks start with an id and a line of categories, and the first has sentences too."""
    starts = [_text(block[:2]) for block in blocks if len(block) >= 2]
    return len(blocks[0]) > 2 and all(map(_CHEN_RECORD.fullmatch, starts))


def broken_off(block: list[Line], language: str) -> list[Line]:
    """Return the lines whose last sentence clearly continues on the next line.

    Such a line has no stop, and shows one of two signs. Either the next line starts in lower case
    though the block does not, or the line is as long as a wrapped line and one of the two lines
    holds several sentences. A block with no sign of punctuation has no such lines.
    """
    is_punctuated = any(map(_ends_with_stop, block)) or block[-1].text.endswith(":")
    if not is_punctuated and not _has_several_sentences(_text(block[:_SAMPLE_LINES]), language):
        return []
    width = max(len(line.text) for line in block)
    shortest_full_line = max(_FILLED_SHARE * min(width, _USUAL_WIDTH), width / 2)
    uses_capitals = not block[0].text[0].islower()

    def runs_on(line: str, following: str) -> bool:
        if uses_capitals and following[0].islower():
            return True
        is_full = shortest_full_line <= len(line) <= _GREATEST_WIDTH
        return is_full and any(_has_several_sentences(text, language) for text in (line, following))

    return [
        line
        for line, following in itertools.pairwise(block)
        if not _ends_with_stop(line) and runs_on(line.text, following.text)
    ]


def read_plain(lines: Iterable[Line], layout: str, name: str) -> Iterator[Passage]:
    """Group lines into paragraphs. A heading is a paragraph of its own."""
    if layout in ("eos", "chen"):  # These layouts have no headings.
        yield from _read_section(lines, layout, name)
        return
    for are_dividers, run in itertools.groupby(lines, lambda line: _is_divider(line.text)):
        if are_dividers:
            headings = (Line(number, text.strip()) for number, text in run if HEADING.match(text))
            yield from (Passage("heading", [line]) for line in headings)
        else:
            yield from _read_section(run, layout, name)


def _is_divider(text: str) -> bool:
    """Whether a line is a heading or a rule, which divides the paragraphs on either side."""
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
    elif layout == "chen":
        yield from map(_chen_record, _blocks(lines, name))
    elif layout == "prose":
        for block in _blocks(lines, name):
            if len(block) > 1 and _is_title(block[0], block[1]):
                yield Passage("prose", block[:1])
                yield Passage("prose", block[1:])
            else:
                yield Passage("prose", block)
    else:
        yield from (Passage("sentences", block) for block in _blocks(lines, name))


def _chen_record(block: list[Line]) -> Passage:
    """Read a block of an id line, a line of categories, and then a sentence a line."""
    id_line = block[0]
    sentences = block[2:] or [Line(id_line.number, "")]  # A passage needs at least one line.
    return Passage("sentences", sentences, id_line.text)


def gather_lists(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Join a list's items across blank lines, and separate each list from its introduction."""
    held: list[Passage] = []  # the passages that may be one list
    held_labels: list[str] = []
    size = 0
    for passage in passages:
        line_labels = []  # "" for a line that has no label
        if passage.kind == "text":
            line_labels = [labels.leading(line.text) for line in passage.lines]
        if not _continues_list(line_labels, held_labels, len(held)):
            yield from _as_list(held)
            held, held_labels = [], []
            size = 0
        held.append(passage)
        held_labels += [label for label in line_labels if label]
        size += sum(len(line.text) + len("\n") for line in passage.lines)
        check_size(size, MAX_PARAGRAPH, "the paragraph", name, held[0].lines[0].number)
    yield from _as_list(held)


def _continues_list(line_labels: list[str], list_labels: list[str], block_count: int) -> bool:
    """Whether a block goes on with the list above.

    Args:
        line_labels: The label of each of the block's lines, or "".
        list_labels: The labels of the list so far.
        block_count: The number of blocks in the list so far.
    """
    first = line_labels[0] if line_labels else ""
    if not first or not list_labels:
        return False
    is_one_item = not any(line_labels[1:])
    is_bullet = not any(map(str.isalnum, first))
    if is_bullet:  # Bullets have no order, so a list goes on only if each item has its own block.
        return is_one_item and len(list_labels) == block_count
    # A lone item may have any new label. A block of several items must start with the next label.
    is_next = is_one_item or labels.follows(list_labels[-1], first)
    return is_next and first not in list_labels


def _as_list(passages: list[Passage]) -> Iterator[Passage]:
    """Yield the passages as an introduction and a list, or unchanged if they hold no list."""
    lines = [line for passage in passages for line in passage.lines]
    is_text = bool(passages) and passages[0].kind == "text"
    items = labels.from_text(_text(lines)) if is_text else []
    if len(items) < 2:
        yield from passages
        return
    label, introduction = items[0]
    if not label and introduction.rstrip(" \t").endswith("\n"):  # It has lines of its own.
        line_count = introduction.count("\n")
        yield Passage("text", lines[:line_count])
        lines = lines[line_count:]
    yield Passage("list", lines)


def _blocks(lines: Iterable[Line], name: str) -> Iterator[list[Line]]:
    """Yield the runs of lines between blank lines, with each line stripped."""
    block: list[Line] = []
    characters = 0
    for number, text in lines:
        if text := text.strip():
            line_breaks = len(block)
            block.append(Line(number, text))
            characters += len(text)
            size = characters + line_breaks
            check_size(size, MAX_PARAGRAPH, "the paragraph", name, block[0].number)
        elif block:
            yield block
            block = []
            characters = 0
    if block:
        yield block


def _is_title(line: Line, following: Line) -> bool:
    """Whether a line has no stop and is much shorter than the next, which starts a sentence."""
    next_word = following.text.split()[0]
    # Twice the line, and the next word too, would fit in the next line, so this is no wrapping.
    is_short = 2 * len(line.text) + len(next_word) < len(following.text)
    return is_short and line.text[-1].isalnum() and following.text[0].isupper()


def _is_list(lines: list[Line]) -> bool:
    """Whether labels cut the lines into several items."""
    return len(labels.from_text(_text(lines))) > 1


def _has_several_sentences(text: str, language: str) -> bool:
    return len(split_sentences(text, language)) > 1


def _ends_with_stop(line: Line) -> bool:
    return ends_sentence(line.text)


def _text(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines)
