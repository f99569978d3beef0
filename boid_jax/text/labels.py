"""Labels, such as "A.", "(ii)", "S1:" or a bullet, which name sentences and are not text.

Most matches of the pattern for a label could also be prose ("J. Smith"), so a match counts as a
label only if its position or the other matches confirm it.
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
_BRACKET = r"[(\[（]?"
_KEYWORD = r"(?i:sentence |step |[sq#](?=\d))"
_VALUE = (
    r"(?:\d{1,2}\.){0,2}\d{1,3}"  # "7" or "2.1.7"
    r"|(?!o\t)[A-Za-z]"
    r"|[ivx]{2,5}|[IVX]{2,5}"
)
_ENDING = (
    r"\.?[.):\]](?=\s|$|[A-Z][a-z ]|[\u3040-\u9fff])"  # punctuation, then a space or a sentence
    r"|[）．、：]"
    r"| [-–—](?=\s)"
    r"|(?=\t| +[A-Z])"  # no punctuation, but a tab or a capital
)
_LABEL = f"(?P<bracket>{_BRACKET})(?P<keyword>{_KEYWORD})?(?P<value>{_VALUE})(?P<ending>{_ENDING})"

_AFTER_A_GAP = r"(?<![^\s。！？])"
_QUANTITY = r"[\d.]{0,8}\d +[A-Z]"  # "2 Americans"
_POSSIBLE_LABEL = re.compile(
    rf"{_AFTER_A_GAP}(?:"
    rf"{_BULLET}?(?!{_QUANTITY})(?P<label>{_LABEL})\s*"
    rf"|(?P<bullet>{_BULLET}|{_CIRCLED})"
    r")"
)
_LabelMatch = re.Match[str]

_LONG_DASHES = ("–", "—")
_PUNCTUATION_BULLETS = ("-", "*", "+", *_LONG_DASHES)  # bullets only at the start of a line
_INITIAL = re.compile(r"[A-Z]\.")
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN = [tens + units for tens in ("", "x", "xx") for units in _ROMAN_UNITS]  # by value
_PLACES_OF_A_AND_P = {1, 16}  # Exams letter their sentences from A, or from P.
_CONVINCING_COUNT = 3  # This many possible labels are no coincidence.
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
    match = _POSSIBLE_LABEL.match(text.lstrip())
    if match is None or _is_unpunctuated(match):
        return ""
    return _label_text(match)


def follows(first: str, second: str) -> bool:
    """Whether the label `second` comes right after the label `first` in a series."""
    earlier = _POSSIBLE_LABEL.match(f"{first} ")
    later = _POSSIBLE_LABEL.match(f"{second} ")
    return earlier is not None and later is not None and _is_successor(earlier, later)


def from_sentences(sentences: list[str]) -> list[tuple[str, str]]:
    """Split each sentence into (prefix, text). A prefix is a label such as "A. ", or "".

    Unless most of the sentences have a label, every prefix is "".
    """
    at_starts = [_POSSIBLE_LABEL.match(text.lstrip()) for text in sentences]
    matches = [match for match in at_starts if match and _text_after(match)]
    certain = {match for match in matches if not _could_be_prose(match)}
    labels = _confirmed_labels(matches, certain)
    if len(labels) <= len(sentences) / 2:
        return [("", text) for text in sentences]
    # `match.string` is the sentence that was matched, without its leading space.
    item_by_sentence = {
        match.string: (_prefix(match), match.string[match.end() :]) for match in labels
    }
    return [item_by_sentence.get(text.lstrip(), ("", text)) for text in sentences]


def from_text(text: str, language: str = "en") -> list[tuple[str, str]]:
    """Cut a text into (prefix, text) items. A prefix is a label and the space after it, or ""."""
    text = text.strip()
    candidates, certain = _find_candidates(text)
    labels = _without_empty_items(_confirmed_labels(candidates, certain), text)
    if len(labels) == 1 and not _counts_alone(labels[0], language):
        labels = []

    starts = [match.start() for match in labels] + [len(text)]
    items = [("", text[: starts[0]])]  # any introduction
    for match, end in zip(labels, starts[1:], strict=True):
        items.append((_prefix(match), text[match.end() : end]))
    filled = [(prefix, item) for prefix, item in items if item.strip()]
    return filled or [("", text)]


def _without_empty_items(labels: list[_LabelMatch], text: str) -> list[_LabelMatch]:
    """Drop each lettered or numbered label that has no text after it, since it is text itself."""
    item_ends = {match.start() for match in labels} | {len(text)}  # An item ends at the next label.
    kept = []
    for match in labels:
        has_text = match.end() not in item_ends
        if has_text or not re.search(r"\w", match[0]):  # A bullet is kept even with no text.
            kept.append(match)
    return kept


def _find_candidates(text: str) -> tuple[list[_LabelMatch], set[_LabelMatch]]:
    """Return the possible labels in a text, such as "A.", and those of them that are certain.

    A label may start a line, follow a sentence, or continue the list that opens the text.
    """
    opening_label = _POSSIBLE_LABEL.match(text)
    candidates: list[_LabelMatch] = []
    mid_sentence: set[_LabelMatch] = set()  # such as "2." in "1. Mix 2. Bake"
    for match in _POSSIBLE_LABEL.finditer(text):
        if _starts_a_line(match):
            candidates.append(match)
        elif _is_second_initial(match, candidates, mid_sentence) or _belongs_to_sentence(match):
            continue
        elif _follows_stop_or_colon(match):
            # In a text that opens with a label, even "[3] shows" is taken for an item of the list.
            if opening_label or not _could_be_citation_or_clause(match):
                candidates.append(match)
        elif opening_label and _continues_list(match, candidates):
            candidates.append(match)
            mid_sentence.add(match)
    certain = _certain_labels(candidates, mid_sentence)
    doubtful = _doubtful_labels(candidates, mid_sentence, opening_label)
    return [match for match in candidates if match not in doubtful], certain


def _is_second_initial(
    match: _LabelMatch, earlier: list[_LabelMatch], mid_sentence: set[_LabelMatch]
) -> bool:
    """Whether a possible label directly follows another, as "K." does in "J. K. Smith".

    `earlier` has the possible labels before `match`. Those in `mid_sentence` do not count, since
    they may be a sentence's last word, as "B." is in "Take vitamin B. C. Rest."
    """
    if not earlier:
        return False
    previous = earlier[-1]
    return previous.end() == match.start() and previous not in mid_sentence


def _could_be_citation_or_clause(match: _LabelMatch) -> bool:
    """Whether a possible label looks like the citation "[3]", or like "(a)" in "(a) the cost"."""
    return match["bracket"] == "[" or _precedes_lower_case(match)


def _certain_labels(
    candidates: list[_LabelMatch], mid_sentence: set[_LabelMatch]
) -> set[_LabelMatch]:
    """Return those of a text's possible labels that are surely labels, even without a series.

    The candidates in `mid_sentence` neither start a line nor follow a sentence, so none is certain.
    """
    certain: set[_LabelMatch] = set()
    for match in candidates:
        if _starts_a_line(match):
            if _is_certain_at_line_start(match, first=candidates[0], certain=certain):
                certain.add(match)
        elif match["keyword"] and match not in mid_sentence:  # A keyword is "Step" in "Step 2:".
            certain.add(match)
    return certain


def _is_certain_at_line_start(
    match: _LabelMatch, first: _LabelMatch, certain: set[_LabelMatch]
) -> bool:
    """Whether a possible label that starts a line is surely a label, and not wrapped prose.

    `first` is the text's first possible label, which may be `match` itself. `certain` has the
    earlier matches that are surely labels.
    """
    if _could_be_prose(match):
        return False
    if match["keyword"]:  # "Step" in "Step 2:"
        return True
    if match is first:
        return match.start() == 0 or _follows_stop_or_colon(match)
    if first not in certain:  # No list has surely begun, so this may be a wrapped line.
        return False
    is_punctuated_like_first = _style(match) == _style(first)
    return bool(match["bullet"]) or is_punctuated_like_first


def _belongs_to_sentence(match: _LabelMatch) -> bool:
    """Whether a possible label inside a line is only part of a sentence.

    Examples are the "A" in "A Man", a dash, and the "2." in "Fig. 2.".
    """
    if _is_unpunctuated(match) or _label_text(match) in _PUNCTUATION_BULLETS:
        return True
    return bool(BEFORE_A_NUMBER.search(_text_before(match)))


def _continues_list(match: _LabelMatch, earlier: list[_LabelMatch]) -> bool:
    """Whether a possible label continues the list that has the `earlier` labels.

    It must be punctuated like the first of them, and be a bullet or come next after the last.
    """
    if not earlier or _style(match) != _style(earlier[0]):
        return False
    return bool(match["bullet"]) or _is_successor(earlier[-1], match)


def _doubtful_labels(
    candidates: list[_LabelMatch], mid_sentence: set[_LabelMatch], opening_label: _LabelMatch | None
) -> set[_LabelMatch]:
    """Return the possible labels in mid-sentence that are likely to be words of their sentence.

    `candidates` has all of a text's possible labels. Those in `mid_sentence` neither start a line
    nor follow a sentence's end. `opening_label` is the one that starts the text, if any does.
    """
    # In "A. Take vitamin B. Rest.", two candidates are too few to show that "B." is a label.
    labels_end_in_full_stop = opening_label is not None and opening_label["ending"] == "."
    if labels_end_in_full_stop and len(candidates) < _CONVINCING_COUNT:
        return mid_sentence
    # A "B." in mid-sentence is also doubtful if another "B." stands between two sentences.
    between_sentences = [match for match in candidates if match not in mid_sentence]
    labels_elsewhere = {_label_text(match) for match in between_sentences if not match["bullet"]}
    return {match for match in mid_sentence if _label_text(match) in labels_elsewhere}


def _counts_alone(match: _LabelMatch, language: str) -> bool:
    """Whether a text's only possible label is a true label, which must open the text."""
    if match.start() > 0:
        return False
    is_ordinal = language != "en" and match["ending"] == "."  # "3. Mai"
    is_citation = bool(match["bracket"]) and _precedes_lower_case(match)  # "[3] shows"
    is_speech = _label_text(match) in _LONG_DASHES  # "— Hello," she said.
    return not (is_ordinal or is_citation or is_speech)


def _confirmed_labels(matches: list[_LabelMatch], certain: set[_LabelMatch]) -> list[_LabelMatch]:
    """Return the true labels among the possible ones.

    These are the `certain` ones, those that form a series, and bullets if there are several.
    """
    confirmed = certain | _in_series(matches)
    confirmed_and_bullets = []
    for match in matches:
        if match in confirmed:
            confirmed_and_bullets.append(match)
        elif bullet := _bullet_of(match):  # In "- E. coli", "E." is no label, but "- " may be one.
            confirmed_and_bullets.append(bullet)
    bullet_count = sum(1 for match in confirmed_and_bullets if match["bullet"])
    if bullet_count > 1:
        return confirmed_and_bullets
    return [match for match in matches if match in confirmed]


def _in_series(matches: list[_LabelMatch]) -> set[_LabelMatch]:
    """Return the possible labels that form a series such as "1.", "2.", "3.", in any order."""
    # A label's place is its kind of numbering and its number. "i." has two: letter 9, and roman 1.
    places = {match: _places(match) for match in matches}
    occupied = set().union(*places.values())
    series = set()
    for match in matches:
        for place in places[match]:
            has_neighbour = place.moved(1) in occupied or place.moved(-1) in occupied
            if has_neighbour:
                series.add(match)
    punctuated_numbers: set[int] = set()  # "2." and "b)" both give 2, and a bare "B" gives none.
    for match in series:
        if not _is_unpunctuated(match):
            punctuated_numbers.update(place.number for place in places[match])
    starts_at_one = 1 in punctuated_numbers
    if len(series) < _CONVINCING_COUNT and not starts_at_one:  # So short a series may be chance.
        return set()
    if _are_initials(series, punctuated_numbers):
        return set()
    return series


def _bullet_of(match: _LabelMatch) -> _LabelMatch | None:
    """Return only the bullet of a possible label, if it has one: "- " for "- E." in "- E. coli"."""
    if match["bullet"]:
        return match
    # Match again in only the text before the label, where nothing but a bullet can stand.
    return _POSSIBLE_LABEL.match(match.string, match.start(), match.start("label"))


def _are_initials(series: set[_LabelMatch], numbers: set[int]) -> bool:
    """Whether a series of possible labels only abbreviates names, as in "E. coli" or "K. Lee".

    `numbers` has the letters' places in the alphabet.
    """
    if not all(_INITIAL.fullmatch(_label_text(match)) for match in series):
        return False
    if any("\t" in match[0] for match in series):
        return False  # A tab sets off a list's label, and never an initial.
    if any(re.match(OPENER, _text_after(match)) for match in series):
        return False  # A word that often opens a sentence, such as "The", is no surname.
    before_lower_case = sum(map(_precedes_lower_case, series))
    if before_lower_case >= len(series) / 2:
        return True
    return numbers.isdisjoint(_PLACES_OF_A_AND_P)  # Labels start at A or, in some exams, at P.


def _could_be_prose(match: _LabelMatch) -> bool:
    """Whether a possible label could also start a sentence: "J. Smith", "Q: Why" or "1 - 2"."""
    if _is_unpunctuated(match):
        return True
    if match["bullet"] or match["keyword"]:  # A keyword is "Step" in "Step 2:".
        return False
    ending = match["ending"]  # what follows the letter or number: ".", ")", " -" or ""
    if ")" in ending:  # "a)" or "(a)"
        return False
    if match["bracket"] and ending:  # The bracket opens the label, as in "[a]".
        return False
    has_punctuation = ending != "" and not ending.startswith(" ")
    is_punctuated_number = match["value"].isdecimal() and has_punctuation  # "1." or "1:"
    return not is_punctuated_number


def _is_unpunctuated(match: _LabelMatch) -> bool:
    """Whether only a space, and no punctuation or tab, follows a label's letter or number."""
    return match["ending"] == "" and "\t" not in match[0]


def _is_successor(earlier: _LabelMatch, later: _LabelMatch) -> bool:
    """Whether `later` is the next label after `earlier` in some series."""
    return any(place.moved(1) in _places(later) for place in _places(earlier))


def _places(match: _LabelMatch) -> set[_Place]:
    """Return a label's place in each series that it may belong to.

    "i." has two places, as the ninth letter and the first roman numeral. A bullet has no place.
    """
    if match["bullet"]:
        return set()
    section, _, value = match["value"].lower().rpartition(".")  # "2.1.7" is 7 in section "2.1".
    number_by_kind = {}
    if value.isdecimal() and int(value) > 0:
        number_by_kind["digits"] = int(value)
    if len(value) == 1 and value.isalpha():
        number_by_kind["letters"] = ord(value) - ord("a") + 1
    if value in _ROMAN:
        number_by_kind["roman"] = _ROMAN.index(value)
    style = _style(match)
    return {_Place((kind, section, *style), number) for kind, number in number_by_kind.items()}


def _label_text(match: _LabelMatch) -> str:
    """Return the matched label, such as "A." for "- A. ", or the bullet if that is all there is."""
    return (match["label"] or match["bullet"]).strip()


def _prefix(match: _LabelMatch) -> str:
    """Return the whole match, which is a label with any bullet and spaces, on one line."""
    return re.sub(r"\s*\n\s*", " ", match[0])


def _style(match: _LabelMatch) -> tuple[str | None, ...]:
    """Return what the labels of a series share: "(", "Step " and ")" for "(Step 2)"."""
    return match["bracket"], match["keyword"], match["ending"]


def _text_before(match: _LabelMatch) -> str:
    start = max(match.start() - _CHARACTERS_BEFORE, 0)
    return match.string[start : match.start()]


def _text_after(match: _LabelMatch) -> str:
    return match.string[match.end() : match.end() + _CHARACTERS_AFTER]


def _starts_a_line(match: _LabelMatch) -> bool:
    return match.start() == 0 or _text_before(match).rstrip(" \t\xa0").endswith("\n")


def _precedes_lower_case(match: _LabelMatch) -> bool:
    return _text_after(match)[:1].islower()


def _follows_stop_or_colon(match: _LabelMatch) -> bool:
    before = _text_before(match)
    return ends_sentence(before) or before.rstrip().endswith((":", "："))
