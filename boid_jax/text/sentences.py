"""Sentence splitting: sentencex's boundaries, with the corrections that docs/files.md measures."""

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
_OWN_STOPS = {"el": str.maketrans(";\u037e", "??"), "hy": str.maketrans(":", "։")}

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
_SPACE = re.compile(r"[\t\xa0\u202f\ud800-\udfff]|\x1b\[[\d;]*m")
# Apostrophes, LaTeX accents and LaTeX quotes, which would pair up as one long quotation.
_FALSE_QUOTE = re.compile(r"""`|"(?<=\\")|'(?<![.!?]')(?<![.!?]'')""")
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
# An inch mark, which would open a quotation. True quotations are matched in order to skip them.
_INCHES = re.compile(r"""(?P<quotation>(?<![^\s(\[—])"[^"]{1,1000}")|(?<=[\d¼-¾⅛-⅞])["”]""")
_ENCLOSING_PAIRS = ('""', "''", "“”", "‘’", "„“", "«»", "»«", "「」", "『』", "()")


def _enclosed_by(opening: str, closing: str) -> str:
    """Return a pattern for text between two marks, which may hold further pairs of the marks."""
    no_mark = f"[^{opening}{closing}]"
    inner_pair = rf"(?<=[\s(—])[{opening}](?=\S){no_mark}*[{closing}]"
    return rf"[{opening}](?:{no_mark}|{inner_pair})*+[{closing}]\.?"


# A paragraph that is all one quotation, or all in brackets.
_ENCLOSED = re.compile("|".join(_enclosed_by(pair[0], pair[1]) for pair in _ENCLOSING_PAIRS))
# Words that often start a sentence.
OPENER = (
    r"(?:I|We|You|He|She|It|They|The|This|That|These|Those|There|Then|Our|My|His|Her|Their|Its"
    r"|A|An|In|As|For|But|When|What|Why|How|If|After|Here|However)[ ,'’]"
)
# Short last words that sentencex mistakes for abbreviations, as in "past me. I".
_LAST_WORD = re.compile(rf" (?:[a-z]{{2,5}}(?=\. [A-Z])|[A-Za-z]{{2,4}}(?=\. {OPENER}))")

# Boundaries that sentencex misses. Each pattern starts with its stop, which makes the search quick.
_MISSED = re.compile(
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
_NEVER_LAST = re.compile(r"\b(e\.g|i\.e|cf|vs?|viz|resp|w\.r\.t|a\.k\.a|incl|esp|feat|Mrs?|Dr)\.$")
_SELDOM_LAST = re.compile(
    r"(\b(et al|Phys|Rev|Lett|Math|Nucl|Proc|Ann|Adv|Comput|Chem|Soc|Sci|Theor|Appl|Mod|Natl|Acad"
    r"|Commun|Int|Amer|Mech|Stat)|\b[A-Z]\.[ -]?[A-Z])\.$"
)
# An ending that is no abbreviation: a word of three letters or more, a bracket, or a year.
_FULL_WORD = re.compile(r"(?:(?<![.\w])(?!etc)[^\W\dA-Z]{3}|[^\W\dA-Z]{4}|\)|\d{4})\.$")
_GOES_ON = re.compile(r"(of|and|or|in|to|for|at|per|with|which|is|are) ")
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
_GLUED_START = re.compile(r"[A-ZÀ-ÞА-Я][a-zß-ÿа-я]*,? |[\u0590-\u06ff]{2}")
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
    """Whether a text ends with a stop, and then at most quotes, brackets, footnotes or emoji."""
    return bool(_END.search(text.rstrip()[-_LONGEST_END:]))


def split_sentences(text: str, language: str = "en") -> list[str]:
    """Split one paragraph. Only whitespace and hyphens that broke a word are removed."""
    text = unwrap(text)
    language = language_code(language)
    masked = _masked(text, language)  # This is as long as `text`, so their positions agree.
    has_capitals = text != text.lower()
    cuts = [0]
    for cut in _proposed_cuts(masked, language):
        before = masked[max(cuts[-1], cut - _LOOK_BEHIND) : cut]
        if trailer := _TRAILER.match(text, cut):  # Emoji and footnote marks stay with the stop.
            cut = trailer.end()
        after = masked[cut : cut + _LOOK_AHEAD]
        if _is_boundary(before, after, language, has_capitals):
            cuts.append(cut)
    pieces = (text[start:end].strip() for start, end in itertools.pairwise([*cuts, len(text)]))
    return [piece for piece in pieces if piece]


def without_code_marks(text: str) -> str:
    """Remove the marks that the Markdown reader puts around inline code."""
    return text.replace(CODE_START, "").replace(CODE_END, "")


def _masked(text: str, language: str) -> str:
    """Replace what would mislead sentencex, and keep every other character at its position."""
    text = _CODE.sub(lambda found: "X".ljust(len(found[0]), "x"), text)  # Code becomes "Xxxx".
    text = _SPACE.sub(lambda found: " " * len(found[0]), text)
    text = text.translate(_OWN_STOPS.get(language, {}))
    text = _MATH.sub(_hide_math, text)
    # An inch mark becomes "x". A whole quotation matches too, and is put back unchanged.
    text = _INCHES.sub(lambda found: found["quotation"] or "x", text)
    if _ENCLOSED.fullmatch(_APOSTROPHE.sub("x", text)):
        text = " " + text[1:]  # sentencex splits no quotation, so hide the opening mark.
    return _FALSE_QUOTE.sub("x", text)


def _proposed_cuts(masked: str, language: str) -> list[int]:
    """Return the sorted positions where sentencex, or a pattern of ours, would end a sentence."""
    cuts = {found.end() for found in _MISSED.finditer(masked)}
    if language == "en":
        # sentencex would take some short words before a full stop for abbreviations.
        masked = _LAST_WORD.sub(_hide_word, masked)
    for window in _WINDOW.finditer(masked):
        for boundary in sentencex.get_sentence_boundaries(language, window[0]):
            cuts.add(window.start() + boundary["end_index"])
    return sorted(cuts)


def _hide_math(found: re.Match[str]) -> str:
    """Replace a formula by a word of the same length. A closing full stop is kept."""
    stop = "." if found[0].rstrip("$\\)] ").endswith(".") else "x"
    return "$" + "x" * (len(found[0]) - 2) + stop


def _hide_word(found: re.Match[str]) -> str:
    """Replace a space and a word by a space and a word of the same length that is unknown."""
    return " " + "z" * (len(found[0]) - 1)


def _is_boundary(before: str, after: str, language: str, has_capitals: bool) -> bool:
    """Whether a sentence ends between the texts `before` and `after`.

    Lower case after the boundary counts against it only if the paragraph `has_capitals`.
    """
    is_glued = before.endswith(".") and not after[:1].isspace()  # as in "noon.However"
    before = before.strip()
    after = after.lstrip()
    has_text_on_both_sides = _LETTER.search(before) and _LETTER_OR_DIGIT.search(after)
    if not has_text_on_both_sides or not ends_sentence(before):
        return False
    last = before[-_ENDING_LENGTH:]
    if after[0] in ".,;:)]" or _NEVER_LAST.search(last):
        return False
    across = f"{before[-_STOP_LENGTH:]}\n{after}"  # The line break marks the boundary.
    if _DOUBLED_INITIALS.search(across) or _SPEECH_TAG.search(across):
        return False
    if is_glued and not _GLUED_START.match(after):
        return False
    # Lower case starts a sentence only after a full word, and never with a word such as "and".
    starts_in_lower_case = has_capitals and _LOWER_CASE_WORD.match(after)
    if starts_in_lower_case and (_GOES_ON.match(after) or not _FULL_WORD.search(last)):
        return False
    if BEFORE_A_NUMBER.search(last) and _NUMBER.match(after):  # "Fig. 2"
        return False
    if language in _ABBREVIATION and re.search(_ABBREVIATION[language], last):
        return False
    if _SELDOM_LAST.search(last):  # "et al." ends a sentence only before a word such as "The".
        return bool(re.match(OPENER, after))
    return True
