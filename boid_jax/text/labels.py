"""Labels, such as "A.", "(ii)", "S1:" or a bullet, which name sentences and are not text."""

import re

from boid_jax.text.sentences import BEFORE_A_NUMBER, OPENER, ends_sentence

_BULLET = (
    r"(?:[-*+–—](?:[ \t]\[[ xX]\])?\s+(?![-*–—] )|o\t\s*"
    r"|[•‣⁃∙·・→⇒■-◿★☆☐-☒✓✔❖➔-➾\uf000-\uf0ff]\s*)"  # The last range is Word's symbol fonts.
)
_VALUE = r"(?:\d{1,2}\.){0,2}\d{1,3}|(?!o\t)[A-Za-z]|[ivx]{2,5}|[IVX]{2,5}"
_CLOSE = r"\.?[.):\]](?=\s|$|[A-Z][a-z ]|[\u3040-\u9fff])|[）．、：]| [-–—](?=\s)|(?=\t| +[A-Z])"
_BARE_NUMBER = r"[\d.]{0,8}\d +[A-Z]"  # "2 Americans"
_LABEL = re.compile(
    rf"(?<![^\s。！？])(?:(?:{_BULLET})?(?!{_BARE_NUMBER})(?P<label>(?P<open>[(\[（]?)"
    rf"(?P<word>(?i:sentence |step |[sq#](?=\d)))?(?P<value>{_VALUE})(?P<close>{_CLOSE}))\s*"
    rf"|(?P<bullet>{_BULLET}|[①-⑳Ⓐ-ⓩ❶-❿]\s*))"
)
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = [tens + units for tens in ("", "x", "xx") for units in _UNITS]
_Mark = re.Match[str]


def leading(text: str) -> str:
    """Return the possible label at the start of a text, or "". It may still be an initial."""
    mark = _LABEL.match(text.lstrip())
    return _name(mark) if mark and not _is_bare(mark) else ""


def follows(first: str, second: str) -> bool:
    """Whether one label comes right after another in a series."""
    a, b = _LABEL.match(f"{first} "), _LABEL.match(f"{second} ")
    return bool(a and b and _places(a, 1) & _places(b))


def from_sentences(sentences: list[str]) -> list[tuple[str, str]]:
    """Return each sentence's prefix and text. Labels count only if most sentences have one."""
    found = [_LABEL.match(text.lstrip()) for text in sentences]
    marks = [mark for mark in found if mark and mark.end() < len(mark.string)]
    kept = _confirmed(marks, {mark for mark in marks if not _is_weak(mark)})
    if 2 * len(kept) <= len(sentences):
        kept = []
    items = {mark.string: (_prefix(mark), mark.string[mark.end() :]) for mark in kept}
    return [items.get(text.lstrip(), ("", text)) for text in sentences]


def from_text(text: str, language: str = "en") -> list[tuple[str, str]]:
    """Cut a text into (prefix, text) items. A prefix is a label and the space after it, or ""."""
    text = text.strip()
    marks = _confirmed(*_candidates(text))
    # A label with nothing after it stays in the text, or it would be lost.
    taken = {mark.start() for mark in marks} | {len(text)}
    marks = [mark for mark in marks if mark.end() not in taken or not re.search(r"\w", mark[0])]
    if len(marks) == 1 and not _stands_alone(marks[0], language):
        marks = []
    starts = [*(mark.start() for mark in marks), len(text)]
    items = [(_prefix(m), text[m.end() : end]) for m, end in zip(marks, starts[1:], strict=True)]
    return [item for item in [("", text[: starts[0]]), *items] if item[1].strip()] or [("", text)]


def _candidates(text: str) -> tuple[list[_Mark], set[_Mark]]:
    """Return the matches that stand where a label may, and those that are certainly labels."""
    opening = _LABEL.match(text)
    marks: list[_Mark] = []
    sure: set[_Mark] = set()
    loose: set[_Mark] = set()  # inline, after an item that has no full stop
    for mark in _LABEL.finditer(text):
        before = text[max(mark.start() - 40, 0) : mark.start()]
        own_line = not mark.start() or before.rstrip(" \t\xa0").endswith("\n")
        if not own_line and (_is_bare(mark) or _name(mark) in "-*+–—"):
            continue
        stop = ends_sentence(before) or before.rstrip().endswith((":", "："))
        alike = bool(marks) and _style(mark) == _style(marks[0])
        if own_line:
            expected = marks[0] in sure and (alike or mark["bullet"]) if marks else stop or opening
            if (expected or mark["word"]) and not _is_weak(mark):
                sure.add(mark)
        elif BEFORE_A_NUMBER.search(before):
            continue  # "Fig. 2."
        elif marks and marks[-1].end() == mark.start() and marks[-1] not in loose:
            continue  # initials
        elif not stop:
            is_next = alike and (mark["bullet"] or _places(marks[-1], 1) & _places(mark))
            if not (opening and is_next):
                continue
            loose.add(mark)
        elif not opening and (mark["open"] == "[" or text[mark.end() : mark.end() + 1].islower()):
            continue  # a citation, or a list inside a sentence
        elif mark["word"]:
            sure.add(mark)
        marks.append(mark)
    taken = {_name(mark) for mark in marks if mark not in loose and not mark["bullet"]}
    enough = len(marks) > 2 or not (opening and opening["close"] == ".")
    return [m for m in marks if m not in loose or (enough and _name(m) not in taken)], sure


def _stands_alone(mark: _Mark, language: str) -> bool:
    """Whether a lone label counts: it opens the text and is no ordinal, citation or dash."""
    ordinal = language != "en" and mark["close"] == "."
    cited = mark["open"] and mark.string[mark.end() : mark.end() + 1].islower()
    return not (mark.start() or ordinal or cited or _name(mark) in "–—")


def _confirmed(marks: list[_Mark], sure: set[_Mark]) -> list[_Mark]:
    """Keep the certain labels and those in a series, in any order, unless they are initials."""
    places = {place for mark in marks for place in _places(mark)}
    serial = {mark for mark in marks if (_places(mark, 1) | _places(mark, -1)) & places}
    numbers = {number for mark in serial if not _is_bare(mark) for _, number in _places(mark)}
    if (len(serial) < 3 and 1 not in numbers) or _are_initials(serial, numbers):
        serial = set()
    found = [mark if mark in sure or mark in serial else _bullet(mark) for mark in marks]
    bullets = sum(bool(mark and mark["bullet"]) for mark in found) > 1
    return [m for m in found if m and (m in sure or m in serial or bullets)]


def _bullet(mark: _Mark) -> _Mark | None:
    """The bullet that a match is or starts with, as "- E. coli" does."""
    return mark if mark["bullet"] else _LABEL.match(mark.string, mark.start(), mark.start("label"))


def _are_initials(series: set[_Mark], numbers: set[int]) -> bool:
    """Whether letters in a series abbreviate names, as in "E. coli" or "K. Lee".

    Before capitals they are labels if they include A or P, as an exam's do, or if one stands before
    a word such as "The".
    """
    if not all(re.fullmatch(r"[A-Z]\.", _name(mark)) and "\t" not in mark[0] for mark in series):
        return False
    following = [mark.string[mark.end() : mark.end() + 10] for mark in series]
    if any(re.match(OPENER, text) for text in following):
        return False
    return 2 * sum(text[:1].islower() for text in following) >= len(series) or not numbers & {1, 16}


def _name(mark: _Mark) -> str:
    return (mark["label"] or mark["bullet"]).strip()


def _prefix(mark: _Mark) -> str:
    """All that a match covers, on one line."""
    return re.sub(r"\s*\n\s*", " ", mark[0])


def _style(mark: _Mark) -> tuple[str | None, ...]:
    return mark["open"], mark["word"], mark["close"]


def _is_bare(mark: _Mark) -> bool:
    """Whether only a space follows the letter or number."""
    return mark["close"] == "" and "\t" not in mark[0]


def _is_weak(mark: _Mark) -> bool:
    """Whether a sentence could start the same way: "J. Smith", "Q: Why", "A Man", "1 - 2"."""
    if _is_bare(mark):
        return True
    if mark["bullet"] or mark["word"] or ")" in mark["close"] or mark["open"] and mark["close"]:
        return False
    return not mark["value"].isdecimal() or not mark["close"] or mark["close"][0] == " "


def _places(mark: _Mark, step: int = 0) -> set[tuple[tuple, int]]:
    """Return (series, position + step) for each series of a label. "i" is a letter and roman."""
    section, _, value = (mark["value"] or "").lower().rpartition(".")
    numbers = {
        "digits": value.isdecimal() and int(value),
        "letters": len(value) == 1 and value.isalpha() and ord(value) - ord("a") + 1,
        "roman": value in _ROMAN and _ROMAN.index(value),
    }
    return {
        ((kind, section, *_style(mark)), number + step)
        for kind, number in numbers.items()
        if number
    }
