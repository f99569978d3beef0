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
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
# An inch mark, which would open a quotation. The first group passes over true quotations.
_INCHES = re.compile(r"""((?<![^\s(\[—])"[^"]{1,1000}")|(?<=[\d¼-¾⅛-⅞])["”]""")
# A paragraph that is all one quotation, or all in brackets, and which may hold others.
_ENCLOSED = re.compile(
    "|".join(
        rf"[{a}](?:[^{a}{b}]|(?<=[\s(—])[{a}](?=\S)[^{a}{b}]*[{b}])*+[{b}]\.?"
        for a, b in ('""', "''", "“”", "‘’", "„“", "«»", "»«", "「」", "『』", "()")
    )
)
# Words that often start a sentence.
OPENER = (
    r"(?:I|We|You|He|She|It|They|The|This|That|These|Those|There|Then|Our|My|His|Her|Their|Its"
    r"|A|An|In|As|For|But|When|What|Why|How|If|After|Here|However)[ ,'’]"
)
# Short last words that sentencex mistakes for abbreviations, as in "past me. I".
_LAST_WORD = re.compile(rf" (?:[a-z]{{2,5}}(?=\. [A-Z])|[A-Za-z]{{2,4}}(?=\. {OPENER}))")

# Boundaries that sentencex misses: after a sentence in brackets, before a number, after a
# symbol ("of order p. We"), and after Spanish doubled initials ("EE. UU. Luego").
_MISSED = re.compile(
    r"[.!?](?<=[a-z]{4}.)[)\]] (?=[A-Z])|\.(?<=[a-zß-ÿ]{5}\.) (?=\d)|[。！？](?=\d)"
    rf"|\.(?<=[ /-]\w\.) (?={OPENER})"
    r"|\.(?:(?<=\b[A-Z]{2}\. [A-Z]{2}\.)|(?<=\b[A-Z]{2}\.[A-Z]{2}\.)) (?=[¿¡]|[A-ZÁ-Ú][a-zá-ú ])"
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
_DOUBLED_INITIALS = re.compile(r"\b([A-Z])\1\.\n([A-Z])\2\b")
# Who spoke, after a question or a cry: `"Is it you?" Maria asked.`
_SPEECH_TAG = re.compile(
    rf"""[?!…—]["”’']\n(?:I |(?!{OPENER}|No)(?:[A-ZÀ-Þ][\w.’'-]* (?:[a-z]+ly )?){{1,3}})"""
    r"(?:(?:ask|answer|call|shout|yell|scream|shriek|roar|whisper|murmur|mutter|exclaim|demand"
    r"|[ei]nquir|wonder|add|repeat|insist|plead|begg|snapp|gasp|hiss|growl|groan|sobb|urg|warn"
    r"|protest|retort|echo|bellow|stammer|suggest|continu|interrupt)(?:e?s|ed)"
    r"|sa(?:id|ys)|(?:cr|repl)ie[ds]|thought|told|wanted to know)\b(?! (?:no|nothing|that)\b)"
)
_GLUED = re.compile(r"[A-ZÀ-ÞА-Я][a-zß-ÿа-я]*,? |[\u0590-\u06ff]{2}")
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
    return bool(_END.search(text.rstrip()[-30:]))


def split_sentences(text: str, language: str = "en") -> list[str]:
    """Split one paragraph. Only whitespace and hyphens that broke a word are removed."""
    text, language = unwrap(text), language_code(language)
    # Each substitution keeps the length, so a position in the masked text is one in the original.
    plain = _CODE.sub(lambda found: "X".ljust(len(found[0]), "x"), text)
    plain = _SPACE.sub(lambda found: " " * len(found[0]), plain)
    plain = plain.translate(_OWN_STOPS.get(language, {}))
    plain = _INCHES.sub(lambda found: found[1] or "x", _MATH.sub(_hide_math, plain))
    if _ENCLOSED.fullmatch(_APOSTROPHE.sub("x", plain)):
        plain = f" {plain[1:]}"  # Without its opening mark, it is split.
    plain = _FALSE_QUOTE.sub("x", plain)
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
        if _is_boundary(before, plain[cut : cut + 60], language, cased):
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
    if any(rule.search(f"{last[-4:]}\n{after}") for rule in (_DOUBLED_INITIALS, _SPEECH_TAG)):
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
    return not _SELDOM_LAST.search(last) or bool(re.match(OPENER, after))
