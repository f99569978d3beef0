"""`data.splitter=1`: the sentence splitter that defines the published test sets.

Our own rules here never change. Those of sentencex may, so a run records its version.
"""

import itertools
import re

import sentencex

from boid_jax.text import reader
from boid_jax.text.paragraph import Paragraph, Passage

_EOS = re.compile(r"\s*<eos>\s*")
_CJK = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_CLOSERS = "\"'”’»)\\]}」』）*_"
_SENTENCE_END = re.compile(rf"[.!?…。！？؟।][{_CLOSERS}\s]*$")
_LINE_BREAK = re.compile(r"[^\S\n]*\n\s*")  # with the space around it
_CJK_LINE_BREAK = re.compile(rf"(?<=[{_CJK}])\s*\n\s*(?=[{_CJK}])")
# Bounded, so that one stray dollar sign cannot swallow a paragraph. A closing sign before a
# digit is a second price.
_MATH = re.compile(
    r"\$\$.{1,300}?\$\$|\$(?!\d)[^$]{1,150}\$|\$(?![\d,.]+\s[a-z]{2})[^$]{1,150}\$(?!\d)"
    r"|\\\(.{1,150}?\\\)|\\\[.{1,300}?\\\]"
)
# Apostrophes, LaTeX accents and LaTeX quotes, which would pair up as one long quotation.
_FALSE_QUOTE = re.compile(r"""(?<=\\)["`]|`|(?<![.!?])(?<![.!?]')'""")
_AFTER_A_SYMBOL = re.compile(r"(?<=[\s/-])\w{1,2}\. (?=(We|The|This|These|In|It|Our|Here) )")
_REFERENCE_WORD = re.compile(
    r"\b(eqn?s?|refs?|thms?|figs?|secs?|sect|tab|lem|prop|cor|def|alg|app|chap|ch|vol|nos?|pp?"
    r"|approx|ca)\.$",
    re.IGNORECASE,
)
_REFERENCE_NUMBER = re.compile(r"[\d(\[$~\\]|[IVX]+\b|[A-Z]\.?\d")
_ABBREVIATION = re.compile(
    r"(\b(e\.g|i\.e|cf|vs|viz|resp|w\.r\.t|a\.k\.a|Phys|Rev|Lett|Math|Nucl|Proc|Ann|Adv|Comput"
    r"|Chem|Soc|Sci|Theor|Appl|Mod|Natl|Acad|Commun|Int|Amer|Mech|Stat)"
    r"|(^|[ .,(-])[A-Z]\.[ -]?[A-Z])"
    r"\.$"
)
_COMMON_FIRST_WORD = re.compile(
    r"(We|The|This|These|In|It|Our|They|He|She|However|Here|A|An|As|For)\b[ ,]"
)
_TAIL_LENGTH = 12  # characters at a sentence's end, which hold its stop or its last abbreviation
_HEAD_LENGTH = 20  # characters at the next sentence's start, which hold its first word


def divide(passage: Passage, language: str) -> Paragraph:
    """Split a passage into sentences, by rules for English.

    A list of labelled items, such as "1." and "2.", goes to `reader.divide` instead, which takes
    the labels off. Only that case uses `language`.
    """
    if passage.kind == "list":
        return reader.divide(passage, language)
    lines = [line.text for line in passage.lines if line.text.strip()]
    if passage.kind == "sentences":
        sentences = lines
    elif passage.kind == "text":  # It may be wrapped prose, or be split into sentences already.
        sentences = split_text("\n".join(lines))
    else:
        sentences = split_sentences("\n".join(lines))
    return Paragraph(sentences, passage.lines[0].number, passage.id)


def split_text(text: str) -> list[str]:
    """Return the sentences of one paragraph, which "<eos>" or line breaks may already separate."""
    if " <eos> " in text:
        return [part for part in _EOS.split(unwrap(text)) if part]
    lines = [line.strip() for line in text.strip().splitlines() if line.strip()]
    if len(lines) > 1 and _is_a_sentence_a_line(lines):
        return lines
    return split_sentences(text)


def _is_a_sentence_a_line(lines: list[str]) -> bool:
    """Whether some lines are a sentence each, and not the wrapped lines of a paragraph."""
    # Tokenised text, as in TFDS's scientific_papers, has a space before a sentence's full stop.
    tokenised_ends = sum(line.endswith(" .") for line in lines)
    if tokenised_ends > len(lines) / 2:
        return True
    if any(line[0].islower() for line in lines):
        return False
    return all(ends_sentence(line) and len(split_sentences(line)) == 1 for line in lines)


def ends_sentence(text: str) -> bool:
    """Whether a text ends with ".", "?" or the like, apart from closing quotes and brackets."""
    return bool(_SENTENCE_END.search(text[-_TAIL_LENGTH:]))


def unwrap(text: str) -> str:
    """Join hard-wrapped lines with a space, or with nothing between Chinese or Japanese text."""
    text = _CJK_LINE_BREAK.sub("", text)
    return _LINE_BREAK.sub(" ", text).strip()


def split_sentences(text: str) -> list[str]:
    """Split a paragraph into sentences. Only line breaks and the space between sentences are lost.

    The sentencex library proposes where to cut, and our own rules accept or refuse each cut.
    """
    text = unwrap(text)
    # Formulas and apostrophes mislead sentencex, so letters replace them. `masked` is as long as
    # `text`, so a position in one is the same position in the other.
    masked = _MATH.sub(_hide_math, text)
    masked = _FALSE_QUOTE.sub("x", masked)
    proposed = {found["end_index"] for found in sentencex.get_sentence_boundaries("en", masked)}
    # sentencex misses the end of a sentence such as "It has order p.", taking "p." for an initial.
    proposed |= {found.end() for found in _AFTER_A_SYMBOL.finditer(masked)}

    has_capitals = text != text.lower()
    cuts = [0]
    for cut in sorted(proposed):
        before = masked[cuts[-1] : cut]
        after = masked[cut : cut + _HEAD_LENGTH]
        if _is_boundary(before, after, has_capitals):
            cuts.append(cut)
    cuts.append(len(text))
    pieces = [text[start:end].strip() for start, end in itertools.pairwise(cuts)]
    return [piece for piece in pieces if piece]


def _hide_math(match: re.Match[str]) -> str:
    """Return a word such as "$xxxx", as long as a matched formula, to stand in for it.

    If the formula ends with a full stop before its closing "$" or bracket, so does the word.
    """
    formula = match[0]
    ends_with_stop = formula.rstrip("$\\)] ").endswith(".")
    last = "." if ends_with_stop else "x"
    return "$".ljust(len(formula) - 1, "x") + last


def _is_boundary(before: str, after: str, has_capitals: bool) -> bool:
    """Whether a sentence ends at a proposed cut.

    Args:
        before: The text from the last sentence's end to the cut.
        after: The first few characters after the cut.
        has_capitals: Whether the paragraph has any capital letter. If so, sentences start with one.
    """
    lacks_space_after_stop = before.endswith(".") and not after[:1].isspace()
    before = before.strip()
    after = after.lstrip()

    has_letter_before = re.search(r"[^\W\d_]", before)
    has_word_after = re.search(r"\w", after)
    if not has_letter_before or not has_word_after:
        return False
    if not ends_sentence(before) or after[0] in ".,;:)]":
        return False
    next_word_is_capitalised = re.match(r"[A-Z][a-z]* ", after)
    if lacks_space_after_stop and not next_word_is_capitalised:  # as in "main.py"
        return False
    next_word_is_lower_case = re.match(r"[a-z]+\b", after)
    if has_capitals and next_word_is_lower_case:
        return False
    tail = before[-_TAIL_LENGTH:]
    if _REFERENCE_WORD.search(tail) and _REFERENCE_NUMBER.match(after):  # as in "Fig. 3"
        return False
    if before.endswith("et al.") or _ABBREVIATION.search(tail):
        return bool(_COMMON_FIRST_WORD.match(after))  # such as "We" or "The"
    return True
