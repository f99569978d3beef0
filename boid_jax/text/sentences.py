"""Sentence splitting: sentencex's boundaries, with our corrections."""

import functools
import itertools
import re

import sentencex

from boid_jax.errors import UserError
from boid_jax.text.paragraph import flag
from boid_jax.text.wrapping import unwrap

# The Markdown reader puts inline code between these noncharacters, so that it is never split.
CODE_START, CODE_END = "\ufdd0", "\ufdd1"
_CODE = re.compile(f"{CODE_START}[^{CODE_START}{CODE_END}]*{CODE_END}")
# Marks that end a sentence in one language only: the Greek question mark, the Armenian full stop.
_LANGUAGE_STOPS = {"el": str.maketrans(";\u037e", "??"), "hy": str.maketrans(":", "։")}

_STOP = r"[.!?…。．！？｡؟۔।॥։።፧။។]"
_CLOSING_MARK = r"[\"'“”‘’«»)\]}」』）*_\s¹²³⁰-⁹]"
_FOOTNOTE_MARK = r"\[\w{1,4}\]"
_EMOJI = r"[\u2600-\u27bf\U0001f000-\U0001faff\ufe0f\u200d]"
_SMILEY = r"[:;]-?[()DP]"
_END = re.compile(rf"{_STOP}(?:{_CLOSING_MARK}|{_FOOTNOTE_MARK}|{_EMOJI}|{_SMILEY})*+$")
_LONGEST_END = 30  # characters
# sentencex takes quadratic time on text with no spaces, so it gets a long text in windows.
_WINDOW = re.compile(r".{1,5000}[^。]*。?", re.DOTALL)

# The next patterns are hidden from sentencex. A formula has a maximum length, so that one stray
# dollar sign cannot hide a paragraph. A dollar sign beside a number and a space is a price.
_MATH = re.compile(
    r"\$\$.{1,300}?\$\$"
    r"|\\\(.{1,150}?\\\)"
    r"|\\\[.{1,300}?\\\]"
    r"|\$(?!(?<=\d\$)[\s.,])(?:"  # a single dollar sign, but not that of "5$ ", and then
    r"(?!\d)[^$]{1,150}\$"  # a formula that starts with no digit,
    r"|(?![\d,.]+[kKmMB]?\s[A-Za-z]{2})[^$]{1,150}\$(?!\d))"  # or is not "$5k or" or "$5-$6"
)
# Unusual spaces, a terminal's colour codes, and lone surrogates, which sentencex rejects.
_ODD_SPACE = re.compile(r"[\t\xa0\u202f\ud800-\udfff]|\x1b\[[\d;]*m")
# Apostrophes, LaTeX accents and LaTeX quotes, which would pair up as one long quotation.
_FALSE_QUOTE = re.compile(r"""`|"(?<=\\")|'(?<![.!?]')(?<![.!?]'')""")
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
# An inch mark, which would open a quotation. True quotations are matched in order to skip them.
_INCHES = re.compile(r"""(?P<quotation>(?<![^\s(\[—])"[^"]{1,1000}")|(?<=[\d¼-¾⅛-⅞])["”]""")
_ENCLOSING_PAIRS = ('""', "''", "“”", "‘’", "„“", "«»", "»«", "「」", "『』", "()")


def _enclosed_by(opening: str, closing: str) -> str:
    """Return a pattern for text in quotes or brackets, which may hold further pairs of them."""
    other_character = f"[^{opening}{closing}]"
    # One mark may both open and close, so an inner pair must open after a gap and before a word.
    after_a_gap = r"(?<=[\s(—])"
    before_a_word = r"(?=\S)"
    inner_pair = f"{after_a_gap}[{opening}]{before_a_word}{other_character}*[{closing}]"
    content = f"(?:{other_character}|{inner_pair})*+"
    return rf"[{opening}]{content}[{closing}]\.?"


# A paragraph that is all one quotation, or all in brackets.
_ENCLOSED = re.compile("|".join(_enclosed_by(pair[0], pair[1]) for pair in _ENCLOSING_PAIRS))
# Words that often start a sentence.
OPENER = (
    r"(?:I|We|You|He|She|It|They|The|This|That|These|Those|There|Then|Our|My|His|Her|Their|Its"
    r"|A|An|In|As|For|But|When|What|Why|How|If|After|Here|However)[ ,'’]"
)
# Short last words that sentencex mistakes for abbreviations, as in "past me. I".
_MISTAKEN_FOR_ABBREVIATION = re.compile(
    rf" (?:[a-z]{{2,5}}(?=\. [A-Z])|[A-Za-z]{{2,4}}(?=\. {OPENER}))"
)

# Boundaries that sentencex misses. Each pattern starts with its stop, which makes the search quick.
_MISSED_BOUNDARY = re.compile(
    r"[.!?](?<=[a-z]{4}.)[)\]] (?=[A-Z])"  # after a sentence in brackets
    r"|\.(?<=[a-zß-ÿ]{5}\.) (?=\d)|[。！？](?=\d)"  # before a number
    rf"|\.(?<=[ /-]\w\.) (?={OPENER})"  # after a symbol: "of order p. We"
    # After Spanish doubled initials: "EE. UU. Luego".
    r"|\.(?:(?<=\b[A-Z]{2}\. [A-Z]{2}\.)|(?<=\b[A-Z]{2}\.[A-Z]{2}\.)) (?=[¿¡]|[A-ZÁ-Ú][a-zá-ú ])"
)
# What follows a stop and still belongs to its sentence: emoji and raised footnote marks.
_TRAILER = re.compile(rf"(?:\s*(?:{_EMOJI}|{_SMILEY}(?!\S))|(?<=\S)[¹²³⁰-⁹])+")

# How many characters around a proposed boundary decide on it.
_LOOK_BEHIND = 80
_LOOK_AHEAD = 60
_ENDING_LENGTH = 16  # enough for an abbreviation and the word before it
_STOP_LENGTH = 4  # enough for a stop and a quote, or for " EE."

# Patterns by which `_is_boundary` rejects a proposed boundary.
_LETTER = re.compile(r"[^\W\d_]")
_LETTER_OR_DIGIT = re.compile(r"\w")
_LOWER_CASE_WORD = re.compile(r"[a-zß-ÿа-я]+\b")
BEFORE_A_NUMBER = re.compile(
    r"\b(eqn?s?|refs?|thms?|figs?|secs?|sect|tab|lem|prop|cor|def|alg|app|chap|ch|vol|nos?|pp?"
    r"|approx|ca)\.\s*$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[\d(\[$~\\]|[IVX]+\b(?! [a-z])|[A-Z]\.?\d")  # "3", "(3)", "IV", "A.3"
_NEVER_ENDS_SENTENCE = re.compile(
    r"\b(e\.g|i\.e|cf|vs?|viz|resp|w\.r\.t|a\.k\.a|incl|esp|feat|Mrs?|Dr)\.$"
)
_SELDOM_ENDS_SENTENCE = re.compile(
    r"(\b(et al|Phys|Rev|Lett|Math|Nucl|Proc|Ann|Adv|Comput|Chem|Soc|Sci|Theor|Appl|Mod|Natl|Acad"
    r"|Commun|Int|Amer|Mech|Stat)|\b[A-Z]\.[ -]?[A-Z])\.$"
)
# An ending that is no abbreviation: a word of three letters or more, a bracket, or a year.
_FULL_WORD = re.compile(r"(?:(?<![.\w])(?!etc)[^\W\dA-Z]{3}|[^\W\dA-Z]{4}|\)|\d{4})\.$")
_CONNECTIVE = re.compile(r"(of|and|or|in|to|for|at|per|with|which|is|are) ")
# The next two patterns span a boundary, which a line break stands for.
_DOUBLED_INITIALS = re.compile(r"\b([A-Z])\1\.\n([A-Z])\2\b")  # inside "EE. UU."
# Who spoke, after a question or a cry: `"Is it you?" Maria asked.`
_SPEECH_TAG = re.compile(
    rf"""[?!…—]["”’']\n(?:I |(?!{OPENER}|No)(?:[A-ZÀ-Þ][\w.’'-]* (?:[a-z]+ly )?){{1,3}})"""
    r"(?:(?:ask|answer|call|shout|yell|scream|shriek|roar|whisper|murmur|mutter|exclaim|demand"
    r"|[ei]nquir|wonder|add|repeat|insist|plead|begg|snapp|gasp|hiss|growl|groan|sobb|urg|warn"
    r"|protest|retort|echo|bellow|stammer|suggest|continu|interrupt)(?:e?s|ed)"
    r"|sa(?:id|ys)|(?:cr|repl)ie[ds]|thought|told|wanted to know)\b(?! (?:no|nothing|that)\b)"
)
# A word that starts a sentence even with no space before it, as in "noon.However".
_SURE_SENTENCE_START = re.compile(r"[A-ZÀ-ÞА-Я][a-zß-ÿа-я]*,? |[\u0590-\u06ff]{2}")
# Full stops that end no sentence in one language: "am 3. Mai", "M. Dupont".
_ABBREVIATION = {
    "de": r"(?i)\b(am|im|vom|zum|zur|beim|ins|d(er|ie|as|e[mns])|([ms]?ein|ihr|jed)\w*) \d{1,3}\.$",
    "fr": r"\bMM?\.$",
}


@functools.cache
def language_code(language: str) -> str:
    """Return the lower-case language without its region: `de` for `DE` or `de-AT`."""
    if not (found := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", language.lower())):
        raise UserError(f"{flag('language')} is {language!r}, and must be a code such as en or de")
    return found[1]


def ends_sentence(text: str) -> bool:
    """Whether a text ends with a full stop, a question mark or the like.

    Closing quotes, brackets, footnote marks and emoji may follow it.
    """
    return bool(_END.search(text.rstrip()[-_LONGEST_END:]))


def split_sentences(text: str, language: str = "en") -> list[str]:
    """Split one paragraph. Only whitespace and hyphens that broke a word are removed."""
    text = unwrap(text)
    language = language_code(language)
    masked = _mask_for_splitter(text, language)  # Its positions are the same as in `text`.
    has_capitals = text != text.lower()
    cuts = [0]
    for cut in _proposed_cuts(masked, language):
        before = masked[max(cuts[-1], cut - _LOOK_BEHIND) : cut]
        # Emoji and footnote marks after a full stop belong to the sentence that it ends.
        if trailer := _TRAILER.match(text, cut):
            cut = trailer.end()
        after = masked[cut : cut + _LOOK_AHEAD]
        if _is_boundary(before, after, language, has_capitals):
            cuts.append(cut)
    pieces = (text[start:end].strip() for start, end in itertools.pairwise([*cuts, len(text)]))
    return [piece for piece in pieces if piece]


def without_code_marks(text: str) -> str:
    """Remove the marks that the Markdown reader puts around inline code."""
    return text.replace(CODE_START, "").replace(CODE_END, "")


def _mask_for_splitter(text: str, language: str) -> str:
    """Replace the characters that would mislead sentencex, the library that splits sentences.

    The result is as long as `text`, so that a position in one is the same position in the other.
    """
    text = _CODE.sub(lambda found: "X".ljust(len(found[0]), "x"), text)  # Code becomes "Xxxx".
    text = _ODD_SPACE.sub(lambda found: " " * len(found[0]), text)
    text = text.translate(_LANGUAGE_STOPS.get(language, {}))  # The Greek ";" becomes "?".
    text = _MATH.sub(_hide_math, text)
    # The inch mark in 12" becomes "x". The pattern also matches quotations, to leave them alone.
    text = _INCHES.sub(lambda found: found["quotation"] or "x", text)
    is_all_in_quotes_or_brackets = _ENCLOSED.fullmatch(_APOSTROPHE.sub("x", text))
    if is_all_in_quotes_or_brackets:
        text = " " + text[1:]  # sentencex never splits inside these, so hide the opening one.
    return _FALSE_QUOTE.sub("x", text)


def _proposed_cuts(masked: str, language: str) -> list[int]:
    """Return the sorted positions at which a sentence may end.

    They are the boundaries that the sentencex library finds, and some that it is known to miss.
    """
    cuts = {found.end() for found in _MISSED_BOUNDARY.finditer(masked)}
    if language == "en":
        # sentencex would take some short words before a full stop for abbreviations.
        masked = _MISTAKEN_FOR_ABBREVIATION.sub(_hide_word, masked)
    for window in _WINDOW.finditer(masked):  # sentencex can be slow on a long text.
        for boundary in sentencex.get_sentence_boundaries(language, window[0]):
            cuts.add(window.start() + boundary["end_index"])
    return sorted(cuts)


def _hide_math(found: re.Match[str]) -> str:
    """Replace a LaTeX formula by "$xxx" of the same length, but keep a closing full stop."""
    without_closing_delimiter = found[0].rstrip("$\\)] ")
    last_character = "." if without_closing_delimiter.endswith(".") else "x"
    return "$" + "x" * (len(found[0]) - 2) + last_character


def _hide_word(found: re.Match[str]) -> str:
    """Replace a matched space and word by " zzz" of the same length, which is no abbreviation."""
    return " " + "z" * (len(found[0]) - 1)


def _is_boundary(before: str, after: str, language: str, has_capitals: bool) -> bool:
    """Whether a sentence ends between the texts `before` and `after`.

    `has_capitals` says whether the paragraph uses capitals at all. If it does, a lower-case start
    of `after` suggests that the sentence goes on.
    """
    lacks_space = before.endswith(".") and not after[:1].isspace()  # as in "noon.However"
    before = before.strip()
    after = after.lstrip()
    has_text_on_both_sides = _LETTER.search(before) and _LETTER_OR_DIGIT.search(after)
    if not has_text_on_both_sides or not ends_sentence(before):
        return False
    ending = before[-_ENDING_LENGTH:]
    if after[0] in ".,;:)]" or _NEVER_ENDS_SENTENCE.search(ending):  # "e.g."
        return False
    both_sides = f"{before[-_STOP_LENGTH:]}\n{after}"  # The line break marks the boundary.
    # No sentence ends inside "EE. UU.", or before the speaker in `"Is it you?" Maria asked.`
    if _DOUBLED_INITIALS.search(both_sides) or _SPEECH_TAG.search(both_sides):
        return False
    if lacks_space and not _SURE_SENTENCE_START.match(after):
        return False
    starts_in_lower_case = has_capitals and _LOWER_CASE_WORD.match(after)
    if starts_in_lower_case:
        may_follow_abbreviation = not _FULL_WORD.search(ending)
        if may_follow_abbreviation or _CONNECTIVE.match(after):  # "and", "of", "which"
            return False
    if BEFORE_A_NUMBER.search(ending) and _NUMBER.match(after):  # "Fig. 2"
        return False
    if language in _ABBREVIATION and re.search(_ABBREVIATION[language], ending):
        return False
    # An abbreviation such as "et al." ends a sentence only before a word such as "The".
    if _SELDOM_ENDS_SENTENCE.search(ending):
        return bool(re.match(OPENER, after))
    return True
