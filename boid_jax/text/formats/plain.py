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
_PROSE_BREAK_SHARE = Fraction(1, 5)
_AMBIGUOUS_BREAK_SHARE = Fraction(1, 20)
# Shares of the lines that hold several sentences.
_MIN_SHARE_FOR_PARAGRAPHS = Fraction(2, 3)
_MAX_SHARE_FOR_LINES = Fraction(1, 3)
# How much text is split to see whether it has several sentences.
_SAMPLE_CHARACTERS = 2000
_SAMPLE_LINES = 9
# A line that was wrapped fills most of the page's width, which is counted in characters.
_FILLED_SHARE = 0.6
_USUAL_WIDTH = 100
_GREATEST_WIDTH = 160


def guess_layout(head: list[Line], name: str, language: str) -> str:
    """Guess the layout of the plain text file `name` from its first lines, `head`.

    Returns:
        A format, such as `prose` or `list`, or else `spaced` for one paragraph with a blank line
        after each sentence. docs/files.md gives the rules.
    """
    body = (Line(number, "" if _is_divider(text) else text) for number, text in head)
    blocks = list(_blocks(body, name))  # the runs of lines between blank lines
    lines = [line for block in blocks for line in block]
    # An empty text also returns here, so the code below always has a block to look at.
    if sum("<eos>" in line.text for line in lines) >= len(lines) / 2:
        return "eos"
    if _are_chen_records(blocks):
        return "chen"
    if _has_a_list_per_line(lines):
        return "paragraphs"
    labelled = [block for block in blocks if labels.leading(block[0].text) or _is_list(block)]
    if len(labelled) >= len(blocks) / 2 and _is_list(lines):
        return "list"
    return _layout_by_sentences(blocks, name, language)


def _has_a_list_per_line(lines: list[Line]) -> bool:
    """Whether each line is a whole list, as "A. One. B. Two." is, and not part of a longer list."""
    first_labels = [labels.leading(line.text) for line in lines]
    # A single list that runs over several lines would start each of them with another label.
    some_lines_start_alike = len(set(first_labels)) < len(first_labels)
    return some_lines_start_alike and all(_is_list([line]) for line in lines)


def _layout_by_sentences(blocks: list[list[Line]], name: str, language: str) -> str:
    """Guess the layout of a text from where its sentences end, or raise if that is ambiguous.

    `blocks` has the runs of lines between the text's blank lines.
    """
    lines = [line for block in blocks for line in block]
    multi_sentence_lines = [
        line for line in lines if _has_several_sentences(line.text[:_SAMPLE_CHARACTERS], language)
    ]
    break_count = len(lines) - len(blocks)  # the line breaks inside blocks
    if break_count == 0:
        return "prose" if multi_sentence_lines else "spaced"

    broken_lines = [line for block in blocks for line in lines_broken_mid_sentence(block, language)]
    if len(broken_lines) >= _PROSE_BREAK_SHARE * break_count:
        return "prose"
    if len(broken_lines) >= _AMBIGUOUS_BREAK_SHARE * break_count:
        raise UserError(
            f"{name}, line {broken_lines[0].number}: this line breaks off in mid-sentence and "
            f"most do not; set {flag('format')} to prose to join the lines, or else to lines or "
            "paragraphs"
        )

    punctuated_count = sum(map(_ends_like_sentence, lines))  # This leaves out titles.
    fewest_for_paragraphs = _MIN_SHARE_FOR_PARAGRAPHS * punctuated_count
    if multi_sentence_lines and len(multi_sentence_lines) >= fewest_for_paragraphs:
        return "paragraphs"
    if len(multi_sentence_lines) <= _MAX_SHARE_FOR_LINES * len(lines):
        return "lines"
    raise UserError(
        f"{name}, line {multi_sentence_lines[0].number}: this line holds several sentences and "
        f"others hold one, so a line may be a sentence or a paragraph; set {flag('format')} to "
        "lines or paragraphs"
    )


def _are_chen_records(blocks: list[list[Line]]) -> bool:
    """Whether runs of lines are the records of Chen et al.'s arXiv corpus.

    A record has a line for the paper's id, a line for its categories, and then its sentences.
    """
    starts = [_joined_text(block[:2]) for block in blocks if len(block) >= 2]
    first_has_sentences = len(blocks[0]) > 2
    return first_has_sentences and all(map(_CHEN_RECORD.fullmatch, starts))


def lines_broken_mid_sentence(lines: list[Line], language: str) -> list[Line]:
    """Return those of a paragraph's lines whose last sentence clearly goes on in the next line."""
    is_punctuated = (
        any(map(_ends_like_sentence, lines))
        or lines[-1].text.endswith(":")
        or _has_several_sentences(_joined_text(lines[:_SAMPLE_LINES]), language)
    )
    if not is_punctuated:
        return []  # Text without punctuation does not show where its sentences end.
    longest_line = max(len(line.text) for line in lines)
    page_width = min(longest_line, _USUAL_WIDTH)
    # A line that was wrapped fills most of the page, and is at least half as long as any other.
    shortest_full_line = max(_FILLED_SHARE * page_width, longest_line / 2)
    uses_capitals = not lines[0].text[0].islower()

    def runs_on(line: str, following: str) -> bool:
        """Whether the next line starts in lower case, or the two look like wrapped prose."""
        if uses_capitals and following[0].islower():
            return True
        is_full = shortest_full_line <= len(line) <= _GREATEST_WIDTH
        return is_full and any(_has_several_sentences(text, language) for text in (line, following))

    return [
        line
        for line, following in itertools.pairwise(lines)
        if not _ends_like_sentence(line) and runs_on(line.text, following.text)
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
    """Yield the paragraphs in the lines between two headings, as the `layout` divides them.

    "paragraphs" and "eos" have a paragraph a line. "spaced" has one paragraph, with a blank line
    after each sentence. In the other layouts, a blank line ends a paragraph.
    """
    if layout in ("spaced", "paragraphs", "eos"):
        lines = (line for line in lines if line.text.strip())
    if layout == "paragraphs":
        yield from (Passage("prose", [line]) for line in lines)
    elif layout == "eos":
        for number, text in lines:
            sentences = [
                Line(number, piece.strip()) for piece in text.split("<eos>") if piece.strip()
            ]
            if sentences:
                yield Passage("sentences", sentences)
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
    else:  # "lines" and "spaced" have a sentence a line.
        yield from (Passage("sentences", block) for block in _blocks(lines, name))


def _chen_record(block: list[Line]) -> Passage:
    """Read a record of Chen et al.'s corpus: an id, categories, and then a sentence a line."""
    id_line = block[0]
    sentences = block[2:] or [Line(id_line.number, "")]  # A passage needs at least one line.
    return Passage("sentences", sentences, id_line.text)


def gather_lists(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Join a list's items across blank lines, and separate each list from its introduction."""
    gathered: list[Passage] = []  # the latest passages, which may form one list
    gathered_labels: list[str] = []
    gathered_size = 0  # in characters
    for passage in passages:
        line_labels = []  # "" for a line that has no label
        if passage.kind == "text":
            line_labels = [labels.leading(line.text) for line in passage.lines]
        if not _continues_list(line_labels, gathered_labels, passage_count=len(gathered)):
            yield from _as_list(gathered)
            gathered, gathered_labels = [], []
            gathered_size = 0
        gathered.append(passage)
        gathered_labels += [label for label in line_labels if label]
        gathered_size += sum(len(line.text) + len("\n") for line in passage.lines)
        first_line = gathered[0].lines[0]
        check_size(gathered_size, MAX_PARAGRAPH, "the paragraph", name, first_line.number)
    yield from _as_list(gathered)


def _continues_list(line_labels: list[str], list_labels: list[str], passage_count: int) -> bool:
    """Whether a passage continues the list above it, across a blank line.

    Args:
        line_labels: The label, such as "2." or "-", of each of the passage's lines, or "".
        list_labels: The labels of the list so far.
        passage_count: The number of passages in the list so far.
    """
    first_label = line_labels[0] if line_labels else ""
    if not first_label or not list_labels:
        return False
    is_one_item = not any(line_labels[1:])
    is_bullet = not any(map(str.isalnum, first_label))
    if is_bullet:  # Bullets have no sequence, so only the spacing can show that the list goes on.
        has_one_item_per_passage = len(list_labels) == passage_count
        return is_one_item and has_one_item_per_passage
    # A lone item may have any new label. Several items must start with the next label in sequence.
    fits_sequence = is_one_item or labels.follows(list_labels[-1], first_label)
    return fits_sequence and first_label not in list_labels


def _as_list(passages: list[Passage]) -> Iterator[Passage]:
    """Yield the passages as an introduction and a list, or unchanged if they hold no list."""
    lines = [line for passage in passages for line in passage.lines]
    is_text = bool(passages) and passages[0].kind == "text"
    items = labels.from_text(_joined_text(lines)) if is_text else []
    if len(items) < 2:
        yield from passages
        return
    first_label, first_text = items[0]
    has_introduction = not first_label
    if has_introduction and first_text.rstrip(" \t").endswith("\n"):  # The list starts a new line.
        line_count = first_text.count("\n")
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
    """Whether a line is unpunctuated and much shorter than the next, which starts a sentence."""
    next_word = following.text.split()[0]
    # Wrapping would not have broken a line that fills under half the room before the next word.
    room = len(following.text) - len(next_word)
    is_short = len(line.text) < room / 2
    is_unpunctuated = line.text[-1].isalnum()
    return is_short and is_unpunctuated and following.text[0].isupper()


def _is_list(lines: list[Line]) -> bool:
    """Whether labels, such as "A." or bullets, cut the lines into several items."""
    return len(labels.from_text(_joined_text(lines))) > 1


def _has_several_sentences(text: str, language: str) -> bool:
    return len(split_sentences(text, language)) > 1


def _ends_like_sentence(line: Line) -> bool:
    return ends_sentence(line.text)


def _joined_text(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines)
