"""Sentence splitting: sentencex's boundaries, with the corrections that docs/files.md measures."""

import functools
import itertools
import re

import sentencex

from boid_jax.errors import UserError
from boid_jax.text.paragraph import flag

# The Markdown reader puts inline code between these noncharacters, so that it is never split.
CODE_START, CODE_END = "\ufdd0", "\ufdd1"
_CODE = re.compile(f"{CODE_START}[^{CODE_START}{CODE_END}]*{CODE_END}")
# Marks that end a sentence in one language only: the Greek question mark, the Armenian full stop.
_OWN_STOPS = {"el": str.maketrans(";\u037e", "??"), "hy": str.maketrans(":", "։")}

# A stop, and the quotes, brackets, footnote marks and emoji that may follow it.
_END = re.compile(
    r"[.!?…。．！？｡؟۔।॥։።፧။។](?:[\"'“”‘’«»)\]}」』）*_\s¹²³⁰-⁹]|\[\w{1,4}\]"
    r"|[\u2600-\u27bf\U0001f000-\U0001faff\ufe0f\u200d]|[:;]-?[()DP])*+$"
)
# sentencex takes quadratic time on text with no spaces, so it gets a long text in windows.
_WINDOW = re.compile(r".{1,5000}[^。]*。?", re.DOTALL)

# The next patterns are hidden from sentencex. A formula has a maximum length, so that one stray
# dollar sign cannot hide a paragraph. A dollar sign beside a number and a space is a price.
_MATH = re.compile(
    r"\$\$.{1,300}?\$\$|\\\(.{1,150}?\\\)|\\\[.{1,300}?\\\]|\$(?!(?<=\d\$)[\s.,])"
    r"(?:(?!\d)[^$]{1,150}\$|(?![\d,.]+[kKmMB]?\s[A-Za-z]{2})[^$]{1,150}\$(?!\d))"
)
# Unusual spaces, a terminal's colour codes, and lone surrogates, which sentencex rejects.
_SPACE = re.compile(r"[\t\xa0\u202f\ud800-\udfff]|\x1b\[[\d;]*m")
# Apostrophes, LaTeX accents and LaTeX quotes, which would pair up as one long quotation.
_FALSE_QUOTE = re.compile(r"""`|"(?<=\\")|'(?<![.!?]')(?<![.!?]'')""")
# Words that often start a sentence.
_OPENER = (
    r"(?:I|We|You|He|She|It|They|The|This|That|These|Those|There|Then|Our|My|His|Her|Their|Its"
    r"|A|An|In|As|For|But|When|What|Why|How|If|After|Here|However)[ ,'’]"
)
# Short last words that sentencex mistakes for abbreviations, as in "past me. I".
_LAST_WORD = re.compile(rf" (?:[a-z]{{2,5}}(?=\. [A-Z])|[A-Za-z]{{2,4}}(?=\. {_OPENER}))")

# Boundaries that sentencex misses: after a sentence in brackets, before a number, and after a
# symbol ("of order p. We").
_MISSED = re.compile(
    r"[.!?](?<=[a-z]{4}.)[)\]] (?=[A-Z])|\.(?<=[a-zß-ÿ]{5}\.) (?=\d)|[。！？](?=\d)"
    rf"|\.(?<=[ /-]\w\.) (?={_OPENER})"
)
# What follows a stop and still belongs to its sentence: footnote marks and emoji.
_TRAILER = re.compile(
    r"(?:\s*(?:[\u2600-\u27bf\U0001f000-\U0001faff\ufe0f\u200d]|[:;]-?[()DP](?!\S))"
    r"|(?<=\S)[¹²³⁰-⁹])*"
)

# Patterns by which `_is_boundary` rejects a proposed boundary.
BEFORE_A_NUMBER = re.compile(
    r"\b(eqn?s?|refs?|thms?|figs?|secs?|sect|tab|lem|prop|cor|def|alg|app|chap|ch|vol|nos?|pp?"
    r"|approx|ca)\.\s*$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[\d(\[$~\\]|[IVX]+\b(?! [a-z])|[A-Z]\.?\d")
_NEVER_LAST = re.compile(r"\b(e\.g|i\.e|cf|vs?|viz|resp|w\.r\.t|a\.k\.a|incl|esp|feat|Mrs?|Dr)\.$")
_SELDOM_LAST = re.compile(
    r"(\b(et al|Phys|Rev|Lett|Math|Nucl|Proc|Ann|Adv|Comput|Chem|Soc|Sci|Theor|Appl|Mod|Natl|Acad"
    r"|Commun|Int|Amer|Mech|Stat)|\b[A-Z]\.[ -]?[A-Z])\.$"
)
_FULL_WORD = re.compile(r"(?:(?<![.\w])(?!etc)[^\W\dA-Z]{3}|[^\W\dA-Z]{4}|\)|\d{4})\.$")
_GOES_ON = re.compile(r"(of|and|or|in|to|for|at|per|with|which|is|are) ")
_GLUED = re.compile(r"[A-ZÀ-ÞА-Я][a-zß-ÿа-я]*,? |[\u0590-\u06ff]{2}")
_ABBREVIATION = {
    "de": r"(?i)\b(am|im|vom|zum|zur|beim|ins|d(er|ie|as|e[mns])|([ms]?ein|ihr|jed)\w*) \d{1,3}\.$",
    "fr": r"\bMM?\.$",
}

# Patterns by which `unwrap` joins lines.
_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_WORD_START = re.compile(r"[\w-]*\w[-‐\xad]$")
_WORD_END = re.compile(r"(?!(and|or|to|und|oder) )\w[\w-]{0,40}")  # not in "two- and three-way"
_COMPOUND = re.compile(
    r"(self|well|non|so|half|cross|two|three|four|five)-(?!(cial|lu|lv|ing|ed|es)).*"
    r"|.*-(based|known|like|specific|dimensional|scale|term|level|quality|free|driven|aware|related"
    r"|order|dependent|type|energy|range|world|resolution|trained|defined|called|year|old)"
)


@functools.cache
def language_code(language: str) -> str:
    """Return the lower-case language without its region: `de` for `DE` or `de-AT`."""
    if not (found := re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", language.lower())):
        raise UserError(f"{flag('language')} is {language!r}, and must be a code such as en or de")
    return found[1]


def ends_sentence(text: str) -> bool:
    return bool(_END.search(text.rstrip()[-30:]))


def unwrap(text: str) -> str:
    """Join hard-wrapped lines, and the words that a hyphen broke across them."""
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    for index, (line, following) in enumerate(itertools.pairwise(lines)):
        start = line[-1] in "-‐\xad" and _WORD_START.search(line[-40:])
        if start and (end := _WORD_END.match(following)):
            if line[-1] == "\xad" or not _is_compound(start[0] + end[0], text[:20_000]):
                lines[index] = line[:-1]
        elif not _CJK.match(line[-1] + following[0]):
            lines[index] += " "
    return "".join(lines)


def _is_compound(word: str, context: str) -> bool:
    """Whether a hyphen at the end of a line belongs to its word."""
    if word in context or word.replace("-", "", 1) in context:
        return word in context
    return not re.fullmatch(r"[^\W\d]+[-‐][^\W\d]+", word) or bool(
        not word[1:].islower() or _COMPOUND.fullmatch(word.lower())
    )


def split_sentences(text: str, language: str = "en") -> list[str]:
    """Split one paragraph. Only whitespace and hyphens that broke a word are removed."""
    text, language = unwrap(text), language_code(language)
    # Each substitution keeps the length, so a position in the masked text is one in the original.
    plain = _CODE.sub(lambda found: "X".ljust(len(found[0]), "x"), text)
    plain = _SPACE.sub(lambda found: " " * len(found[0]), plain)
    plain = plain.translate(_OWN_STOPS.get(language, {}))
    plain = _FALSE_QUOTE.sub("x", _MATH.sub(_hide_math, plain))
    masked = _LAST_WORD.sub(_hide_word, plain) if language == "en" else plain
    proposed = {
        window.start() + found["end_index"]
        for window in _WINDOW.finditer(masked)
        for found in sentencex.get_sentence_boundaries(language, window[0])
    }
    cased, cuts = text != text.lower(), [0]
    for cut in sorted(proposed | {found.end() for found in _MISSED.finditer(plain)}):
        before = plain[max(cuts[-1], cut - 80) : cut]
        cut = _TRAILER.match(text, cut).end()  # type: ignore[union-attr]
        if _is_boundary(before, plain[cut : cut + 20], language, cased):
            cuts.append(cut)
    pieces = (text[start:end].strip() for start, end in itertools.pairwise([*cuts, len(text)]))
    return [piece for piece in pieces if piece]


def without_code_marks(text: str) -> str:
    return text.replace(CODE_START, "").replace(CODE_END, "")


def _hide_math(found: re.Match[str]) -> str:
    """Replace a formula by a word of the same length. A closing full stop is kept."""
    stop = "." if found[0].rstrip("$\\)] ").endswith(".") else "x"
    return "$" + "x" * (len(found[0]) - 2) + stop


def _hide_word(found: re.Match[str]) -> str:
    return " " + "z" * (len(found[0]) - 1)


def _is_boundary(before: str, after: str, language: str, cased: bool) -> bool:
    """Whether to accept a proposed boundary. `cased` says that the paragraph has capitals."""
    glued = before[-1:] == "." and not after[:1].isspace()
    before, after = before.strip(), after.lstrip()
    if not (re.search(r"[^\W\d_]", before) and re.search(r"\w", after) and ends_sentence(before)):
        return False
    last = before[-16:]
    if after[0] in ".,;:)]" or _NEVER_LAST.search(last):
        return False
    if glued and not _GLUED.match(after):
        return False
    lower = cased and re.match(r"[a-zß-ÿа-я]+\b", after)
    if lower and (_GOES_ON.match(after) or not _FULL_WORD.search(last)):
        return False
    if BEFORE_A_NUMBER.search(last) and _NUMBER.match(after):
        return False
    if language in _ABBREVIATION and re.search(_ABBREVIATION[language], last):
        return False
    return not _SELDOM_LAST.search(last) or bool(re.match(_OPENER, after))
