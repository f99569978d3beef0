"""Labels, such as "A.", "(ii)", "S1:" or a bullet, which name sentences and are not text.

A *mark* is a piece of text that looks like a label. Most marks could also be prose ("J. Smith"),
so a mark counts as a label only if its position or the other marks confirm it.
"""

import re
from typing import NamedTuple

from boid_jax.text.sentences import BEFORE_A_NUMBER, OPENER, ends_sentence

_DASH_BULLET = r"[-*+–—](?:[ \t]\[[ xX]\])?\s+(?![-*–—] )"  # "- " or "- [x] ", but not "- - -"
_LETTER_O_BULLET = r"o\t\s*"  # Word's second level of bullets, when pasted
_SYMBOL_BULLET = r"[•‣⁃∙·・→⇒■-◿★☆☐-☒✓✔❖➔-➾\uf000-\uf0ff]\s*"  # ends with Word's symbol fonts
_BULLET = f"(?:{_DASH_BULLET}|{_LETTER_O_BULLET}|{_SYMBOL_BULLET})"
_CIRCLED = r"[①-⑳Ⓐ-ⓩ❶-❿]\s*"

# The four parts of a label such as "(Step 2)".
_OPEN = r"[(\[（]?"
_WORD = r"(?i:sentence |step |[sq#](?=\d))"
_VALUE = (
    r"(?:\d{1,2}\.){0,2}\d{1,3}"  # "7" or "2.1.7"
    r"|(?!o\t)[A-Za-z]"
    r"|[ivx]{2,5}|[IVX]{2,5}"
)
_CLOSE = (
    r"\.?[.):\]](?=\s|$|[A-Z][a-z ]|[\u3040-\u9fff])"  # punctuation, then a space or a sentence
    r"|[）．、：]"
    r"| [-–—](?=\s)"
    r"|(?=\t| +[A-Z])"  # no punctuation, but a tab or a capital
)
_LABEL = f"(?P<open>{_OPEN})(?P<word>{_WORD})?(?P<value>{_VALUE})(?P<close>{_CLOSE})"

_AFTER_A_GAP = r"(?<![^\s。！？])"
_QUANTITY = r"[\d.]{0,8}\d +[A-Z]"  # "2 Americans"
_MARK = re.compile(
    rf"{_AFTER_A_GAP}(?:"
    rf"{_BULLET}?(?!{_QUANTITY})(?P<label>{_LABEL})\s*"
    rf"|(?P<bullet>{_BULLET}|{_CIRCLED})"
    r")"
)
_Mark = re.Match[str]

_LONG_DASHES = ("–", "—")
_ALSO_PUNCTUATION = ("-", "*", "+", *_LONG_DASHES)  # bullets only at the start of a line
_INITIAL = re.compile(r"[A-Z]\.")
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = [tens + units for tens in ("", "x", "xx") for units in _ROMAN_UNITS]  # by value
_EXAM_STARTS = {1, 16}  # Exams letter their sentences from A, or from P.
_CONVINCING_COUNT = 3  # This many marks are no coincidence.
_CHARACTERS_BEFORE = 40
_CHARACTERS_AFTER = 10


class _Place(NamedTuple):
    """Where a label stands in a series: "(c)" is number 3 of the letters in round brackets."""

    series: tuple[str | None, ...]
    number: int

    def moved(self, step: int) -> "_Place":
        return _Place(self.series, self.number + step)


def leading(text: str) -> str:
    """Return the possible label at the start of a text, or "". The label may be an initial."""
    mark = _MARK.match(text.lstrip())
    if mark is None or _is_bare(mark):
        return ""
    return _name(mark)


def follows(first: str, second: str) -> bool:
    """Whether the label `second` comes right after the label `first` in a series."""
    earlier = _MARK.match(f"{first} ")
    later = _MARK.match(f"{second} ")
    return earlier is not None and later is not None and _is_successor(earlier, later)


def from_sentences(sentences: list[str]) -> list[tuple[str, str]]:
    """Return each sentence's prefix and text. Labels count only if most sentences are labelled."""
    matches = [_MARK.match(text.lstrip()) for text in sentences]
    marks = [mark for mark in matches if mark and _text_after(mark)]
    certain = {mark for mark in marks if not _could_be_prose(mark)}
    labels = _confirmed(marks, certain)
    if len(labels) <= len(sentences) / 2:
        return [("", text) for text in sentences]
    # A mark's `string` is its whole sentence, less any leading space.
    labelled = {mark.string: (_prefix(mark), mark.string[mark.end() :]) for mark in labels}
    return [labelled.get(text.lstrip(), ("", text)) for text in sentences]


def from_text(text: str, language: str = "en") -> list[tuple[str, str]]:
    """Cut a text into (prefix, text) items. A prefix is a label and the space after it, or ""."""
    text = text.strip()
    candidates, certain = _candidates(text)
    labels = _without_empty_items(_confirmed(candidates, certain), text)
    if len(labels) == 1 and not _counts_alone(labels[0], language):
        labels = []

    starts = [mark.start() for mark in labels] + [len(text)]
    items = [("", text[: starts[0]])]  # any introduction
    for mark, end in zip(labels, starts[1:], strict=True):
        items.append((_prefix(mark), text[mark.end() : end]))
    filled = [(prefix, item) for prefix, item in items if item.strip()]
    return filled or [("", text)]


def _without_empty_items(labels: list[_Mark], text: str) -> list[_Mark]:
    """Drop each letter or number that labels nothing, so that it stays in the text."""
    item_ends = {mark.start() for mark in labels} | {len(text)}  # An item ends at the next label.
    kept = []
    for mark in labels:
        labels_nothing = mark.end() in item_ends
        if not (labels_nothing and re.search(r"\w", mark[0])):
            kept.append(mark)
    return kept


def _candidates(text: str) -> tuple[list[_Mark], set[_Mark]]:
    """Return the marks that stand where a label may, and the subset that are certainly labels.

    A label may start a line, follow a sentence, or continue the list that opens the text.
    """
    opening = _MARK.match(text)  # the mark that opens the text, if any
    marks: list[_Mark] = []
    certain: set[_Mark] = set()
    loose: set[_Mark] = set()  # inside a line, after an item that has no full stop
    for mark in _MARK.finditer(text):
        if _starts_a_line(mark):
            marks.append(mark)
            if _is_certain_at_line_start(mark, marks[0], certain):
                certain.add(mark)
            continue

        touches_last = bool(marks) and marks[-1].end() == mark.start()
        is_second_initial = touches_last and marks[-1] not in loose  # "J. K. Smith"
        if is_second_initial or _belongs_to_sentence(mark):
            continue
        if _follows_stop_or_colon(mark):
            is_citation_or_clause = mark["open"] == "[" or _precedes_lower_case(mark)
            if opening or not is_citation_or_clause:
                marks.append(mark)
                if mark["word"]:  # "Step 2:"
                    certain.add(mark)
        elif opening and _continues_list(mark, marks):
            marks.append(mark)
            loose.add(mark)
    return _without_doubtful(marks, loose, opening), certain


def _is_certain_at_line_start(mark: _Mark, first: _Mark, certain: set[_Mark]) -> bool:
    """Whether a mark that starts a line is surely a label, and not wrapped prose.

    `first` is the text's first candidate, which may be `mark`. `certain` has the labels so far. The
    first candidate must open the text or follow a stop or a colon. A later mark needs the first to
    be certain, and must be a bullet or be written like the first.
    """
    if _could_be_prose(mark):
        return False
    if mark["word"]:  # "Step 2:"
        return True
    if mark is first:
        return mark.start() == 0 or _follows_stop_or_colon(mark)
    return first in certain and (bool(mark["bullet"]) or _style(mark) == _style(first))


def _belongs_to_sentence(mark: _Mark) -> bool:
    """Whether a mark inside a line is prose: "A" in "A Man", a dash, or "2." in "Fig. 2."."""
    if _is_bare(mark) or _name(mark) in _ALSO_PUNCTUATION:
        return True
    return bool(BEFORE_A_NUMBER.search(_text_before(mark)))


def _continues_list(mark: _Mark, earlier: list[_Mark]) -> bool:
    """Whether a mark is written like the first of the `earlier` marks, and follows the last."""
    if not earlier or _style(mark) != _style(earlier[0]):
        return False
    return bool(mark["bullet"]) or _is_successor(earlier[-1], mark)


def _without_doubtful(marks: list[_Mark], loose: set[_Mark], opening: _Mark | None) -> list[_Mark]:
    """Drop the `loose` marks, which follow no full stop, where they may be part of a sentence.

    In "A. Take vitamin B. Rest.", two marks are too few to tell. A loose mark also gives way to a
    better placed mark of the same name. `opening` is the mark that starts the text.
    """
    opens_with_full_stop = opening is not None and opening["close"] == "."
    if opens_with_full_stop and len(marks) < _CONVINCING_COUNT:
        return [mark for mark in marks if mark not in loose]
    well_placed = {_name(mark) for mark in marks if mark not in loose and not mark["bullet"]}
    return [mark for mark in marks if mark not in loose or _name(mark) not in well_placed]


def _counts_alone(mark: _Mark, language: str) -> bool:
    """Whether a text's only mark is a label: it opens the text, and is not how prose may open."""
    if mark.start() > 0:
        return False
    is_ordinal = language != "en" and mark["close"] == "."  # "3. Mai"
    is_citation = bool(mark["open"]) and _precedes_lower_case(mark)  # "[3] shows"
    is_speech = _name(mark) in _LONG_DASHES
    return not (is_ordinal or is_citation or is_speech)


def _confirmed(marks: list[_Mark], certain: set[_Mark]) -> list[_Mark]:
    """Return the marks that are labels: the certain, those in a series, and repeated bullets."""
    accepted = certain | _in_series(marks)
    # A mark that is not accepted may still be a bullet, or start with a bullet.
    readings = [mark if mark in accepted else _bullet_of(mark) for mark in marks]
    accepted_or_bullets = [mark for mark in readings if mark is not None]
    bullet_count = sum(1 for mark in accepted_or_bullets if mark["bullet"])
    if bullet_count > 1:
        return accepted_or_bullets
    return [mark for mark in marks if mark in accepted]


def _in_series(marks: list[_Mark]) -> set[_Mark]:
    """Return the marks that form a series such as "1.", "2.", "3.", written in any order."""
    places = {mark: _places(mark) for mark in marks}
    occupied = {place for own in places.values() for place in own}
    series = set()
    for mark in marks:
        for place in places[mark]:
            if place.moved(1) in occupied or place.moved(-1) in occupied:
                series.add(mark)
    punctuated = [mark for mark in series if not _is_bare(mark)]
    numbers = {place.number for mark in punctuated for place in places[mark]}
    # Two neighbours may be chance, unless one is a series' first label and has punctuation.
    is_convincing = len(series) >= _CONVINCING_COUNT or 1 in numbers
    if not is_convincing or _are_initials(series, numbers):
        return set()
    return series


def _bullet_of(mark: _Mark) -> _Mark | None:
    """Return the bullet that a mark is or starts with, as the mark "- E." of "- E. coli" does."""
    if mark["bullet"]:
        return mark
    # Match again in only the text before the label, where nothing but a bullet can stand.
    return _MARK.match(mark.string, mark.start(), mark.start("label"))


def _are_initials(series: set[_Mark], numbers: set[int]) -> bool:
    """Whether the letters of a series abbreviate names, as in "E. coli" or "K. Lee".

    `numbers` has the letters' places in the alphabet.
    """
    if not all(_INITIAL.fullmatch(_name(mark)) and "\t" not in mark[0] for mark in series):
        return False
    if any(re.match(OPENER, _text_after(mark)) for mark in series):
        return False  # No name is "The".
    before_lower_case = sum(map(_precedes_lower_case, series))
    if before_lower_case >= len(series) / 2:
        return True
    return numbers.isdisjoint(_EXAM_STARTS)  # A series of labels would include an A or a P.


def _could_be_prose(mark: _Mark) -> bool:
    """Whether a sentence could start the same way: "J. Smith", "Q: Why", "A Man", "1 - 2"."""
    if _is_bare(mark):
        return True
    if mark["bullet"] or mark["word"]:
        return False
    close = mark["close"]  # what ends the mark after its letter or number: ".", ")", " -" or ""
    is_bracketed = ")" in close or bool(mark["open"] and close)
    has_punctuation = close != "" and not close.startswith(" ")
    is_plain_number = mark["value"].isdecimal() and has_punctuation  # "1." or "1:"
    return not (is_bracketed or is_plain_number)


def _is_bare(mark: _Mark) -> bool:
    """Whether only a space follows the letter or number."""
    return mark["close"] == "" and "\t" not in mark[0]


def _is_successor(earlier: _Mark, later: _Mark) -> bool:
    """Whether `later` is the next label after `earlier` in some series."""
    return any(place.moved(1) in _places(later) for place in _places(earlier))


def _places(mark: _Mark) -> set[_Place]:
    """Return a mark's place in each series that it may belong to.

    "i." has two places, as the ninth letter and the first roman numeral. A bullet has no place.
    """
    if mark["bullet"]:
        return set()
    section, _, value = mark["value"].lower().rpartition(".")  # "2.1.7" is 7 in section "2.1".
    numbers = {}
    if value.isdecimal() and int(value) > 0:
        numbers["digits"] = int(value)
    if len(value) == 1 and value.isalpha():
        numbers["letters"] = ord(value) - ord("a") + 1
    if value in _ROMAN:
        numbers["roman"] = _ROMAN.index(value)
    style = _style(mark)
    return {_Place((kind, section, *style), number) for kind, number in numbers.items()}


def _name(mark: _Mark) -> str:
    """Return a mark's label, such as "A." for "- A. ", or else its bullet."""
    return (mark["label"] or mark["bullet"]).strip()


def _prefix(mark: _Mark) -> str:
    """Return all the text that a mark covers, on one line."""
    return re.sub(r"\s*\n\s*", " ", mark[0])


def _style(mark: _Mark) -> tuple[str | None, ...]:
    """Return what the labels of one series have in common: every part but the value."""
    return mark["open"], mark["word"], mark["close"]


def _text_before(mark: _Mark) -> str:
    start = max(mark.start() - _CHARACTERS_BEFORE, 0)
    return mark.string[start : mark.start()]


def _text_after(mark: _Mark) -> str:
    return mark.string[mark.end() : mark.end() + _CHARACTERS_AFTER]


def _starts_a_line(mark: _Mark) -> bool:
    return mark.start() == 0 or _text_before(mark).rstrip(" \t\xa0").endswith("\n")


def _precedes_lower_case(mark: _Mark) -> bool:
    return _text_after(mark)[:1].islower()


def _follows_stop_or_colon(mark: _Mark) -> bool:
    before = _text_before(mark)
    return ends_sentence(before) or before.rstrip().endswith((":", "："))
