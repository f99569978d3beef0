"""`data.splitter=1`: how the published corpora were split.

Our own rules here never change. Those of sentencex may, so a run records its version.
"""

import re

import sentencex

from boid_jax.text import reader
from boid_jax.text.paragraph import Paragraph, Passage

_EOS = re.compile(r"\s*<eos>\s*")
_CJK = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_CLOSERS = "\"'”’»)\\]}」』）*_"
_SENTENCE_END = re.compile(rf"[.!?…。！？؟।][{_CLOSERS}\s]*$")
_CJK_LINE_BREAK = re.compile(rf"(?<=[{_CJK}])\s*\n\s*(?=[{_CJK}])")
# Bounded, so that one stray dollar sign cannot swallow a paragraph. A closing sign before a
# digit is a second price.
_MATH = re.compile(
    r"\$\$.{1,300}?\$\$|\$(?!\d)[^$]{1,150}\$|\$(?![\d,.]+\s[a-z]{2})[^$]{1,150}\$(?!\d)"
    r"|\\\(.{1,150}?\\\)|\\\[.{1,300}?\\\]"
)
# Apostrophes, LaTeX accents and LaTeX quotes, which would pair up as one long quotation.
_FALSE_QUOTE = re.compile(r"""(?<=\\)["`]|`|(?<![.!?])(?<![.!?]')'""")
# sentencex takes a closing symbol or unit ("of order p.") for an initial.
_AFTER_A_SYMBOL = re.compile(r"(?<=[\s/-])\w{1,2}\. (?=(We|The|This|These|In|It|Our|Here) )")
_BEFORE_A_LABEL = re.compile(
    r"\b(eqn?s?|refs?|thms?|figs?|secs?|sect|tab|lem|prop|cor|def|alg|app|chap|ch|vol|nos?|pp?"
    r"|approx|ca)\.$",
    re.IGNORECASE,
)
_LABEL = re.compile(r"[\d(\[$~\\]|[IVX]+\b|[A-Z]\.?\d")
_NEVER_LAST = re.compile(
    r"(\b(e\.g|i\.e|cf|vs|viz|resp|w\.r\.t|a\.k\.a|Phys|Rev|Lett|Math|Nucl|Proc|Ann|Adv|Comput"
    r"|Chem|Soc|Sci|Theor|Appl|Mod|Natl|Acad|Commun|Int|Amer|Mech|Stat)"
    r"|(^|[ .,(-])[A-Z]\.[ -]?[A-Z])"
    r"\.$"
)
_OPENER = re.compile(r"(We|The|This|These|In|It|Our|They|He|She|However|Here|A|An|As|For)\b[ ,]")


def divide(passage: Passage, language: str) -> Paragraph:
    """It knows only English, and takes labels off only in a plain list."""
    kind, lines, identity = passage.kind, passage.lines, passage.id
    if kind == "list":
        return reader.divide(passage, language)
    sentences = [line.text for line in lines if line.text.strip()]
    if kind != "sentences":
        sentences = (split_text if kind == "text" else split_sentences)("\n".join(sentences))
    return Paragraph(sentences, lines[0].number, identity)


def split_text(text: str) -> list[str]:
    """The sentences of a text field: one paragraph, already split or not."""
    lines = [line.strip() for line in text.strip().splitlines() if line.strip()]
    if " <eos> " in text:
        return [part for part in _EOS.split(unwrap(text)) if part]
    # TFDS's scientific_papers has a tokenised sentence a line.
    if len(lines) > 1 and sum(line.endswith(" .") for line in lines) * 2 > len(lines):
        return lines
    if len(lines) > 1 and all(ends_sentence(x) and len(split_sentences(x)) == 1 for x in lines):
        return lines if not any(line[0].islower() for line in lines) else split_sentences(text)
    return split_sentences(text)


def ends_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-12:]))


def unwrap(text: str) -> str:
    """Join hard-wrapped lines with a space, or with nothing in scripts that use none."""
    return re.sub(r"[^\S\n]*\n\s*", " ", _CJK_LINE_BREAK.sub("", text)).strip()


def split_sentences(text: str) -> list[str]:
    """Split one paragraph. Only line breaks and the space between sentences are lost."""
    text = unwrap(text)
    masked = _FALSE_QUOTE.sub("x", _MATH.sub(_hide_math, text))
    cased = text != text.lower()
    cuts = [0]
    proposed = {found["end_index"] for found in sentencex.get_sentence_boundaries("en", masked)}
    for cut in sorted(proposed | {found.end() for found in _AFTER_A_SYMBOL.finditer(masked)}):
        if _is_boundary(masked[cuts[-1] : cut], masked[cut : cut + 20], cased):
            cuts.append(cut)
    pieces = (text[a:b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [piece for piece in pieces if piece]


def _hide_math(match: re.Match[str]) -> str:
    """A word of the same length, which keeps a full stop that closes the formula."""
    stop = "." if match[0].rstrip("$\\)] ").endswith(".") else "x"
    return "$" + "x" * (len(match[0]) - 2) + stop


def _is_boundary(before: str, after: str, cased: bool) -> bool:
    glued = before[-1:] == "." and not after[:1].isspace()
    before, after = before.strip(), after.lstrip()
    if not re.search(r"[^\W\d_]", before) or not re.search(r"\w", after):
        return False
    if (
        not ends_sentence(before)
        or after[0] in ".,;:)]"
        or (glued and not re.match(r"[A-Z][a-z]* ", after))
    ):
        return False
    if cased and re.match(r"[a-z]+\b", after):
        return False
    if _BEFORE_A_LABEL.search(before[-12:]) and _LABEL.match(after):
        return False
    if before.endswith("et al.") or _NEVER_LAST.search(before[-12:]):
        return bool(_OPENER.match(after))
    return True
