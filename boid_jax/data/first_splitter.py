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
_TAIL = 12  # characters at a sentence's end, which hold its stop or its last abbreviation
_HEAD = 20  # characters at the next sentence's start, which hold its first word


def divide(passage: Passage, language: str) -> Paragraph:
    """Split a passage into sentences, by rules for English.

    A plain list is left to the general reader, which takes its labels off and uses `language`.
    """
    if passage.kind == "list":
        return reader.divide(passage, language)
    lines = [line.text for line in passage.lines if line.text.strip()]
    if passage.kind == "sentences":
        sentences = lines
    elif passage.kind == "text":
        sentences = split_text("\n".join(lines))
    else:
        sentences = split_sentences("\n".join(lines))
    return Paragraph(sentences, passage.lines[0].number, passage.id)


def split_text(text: str) -> list[str]:
    """Return the sentences of a text field, which holds one paragraph, already split or not."""
    if " <eos> " in text:
        return [part for part in _EOS.split(unwrap(text)) if part]
    lines = [line.strip() for line in text.strip().splitlines() if line.strip()]
    if len(lines) > 1 and _is_a_sentence_a_line(lines):
        return lines
    return split_sentences(text)


def _is_a_sentence_a_line(lines: list[str]) -> bool:
    """Whether some lines are a sentence each, and not the wrapped lines of a paragraph."""
    tokenised_ends = sum(line.endswith(" .") for line in lines)  # as in TFDS's scientific_papers
    if tokenised_ends > len(lines) / 2:
        return True
    if any(line[0].islower() for line in lines):
        return False
    return all(ends_sentence(line) and len(split_sentences(line)) == 1 for line in lines)


def ends_sentence(text: str) -> bool:
    """Whether a text ends with a stop, apart from any closing quotes and brackets."""
    return bool(_SENTENCE_END.search(text[-_TAIL:]))


def unwrap(text: str) -> str:
    """Join hard-wrapped lines with a space, or with nothing in scripts that use none."""
    return re.sub(r"[^\S\n]*\n\s*", " ", _CJK_LINE_BREAK.sub("", text)).strip()


def split_sentences(text: str) -> list[str]:
    """Split one paragraph. Only line breaks and the space between sentences are lost."""
    text = unwrap(text)
    # Formulas and false quotes become letters. The length stays, so a cut holds for both texts.
    masked = _MATH.sub(_hide_math, text)
    masked = _FALSE_QUOTE.sub("x", masked)
    proposed = {found["end_index"] for found in sentencex.get_sentence_boundaries("en", masked)}
    proposed |= {found.end() for found in _AFTER_A_SYMBOL.finditer(masked)}

    has_capitals = text != text.lower()
    cuts = [0]
    for cut in sorted(proposed):
        before = masked[cuts[-1] : cut]
        after = masked[cut : cut + _HEAD]
        if _is_boundary(before, after, has_capitals):
            cuts.append(cut)
    cuts.append(len(text))
    pieces = [text[start:end].strip() for start, end in itertools.pairwise(cuts)]
    return [piece for piece in pieces if piece]


def _hide_math(match: re.Match[str]) -> str:
    """Return a word such as "$xxxx", as long as a matched formula, to stand in for it.

    If the formula ends with a full stop inside its closing mark, the word ends with one too.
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
    has_no_space = before.endswith(".") and not after[:1].isspace()
    before = before.strip()
    after = after.lstrip()

    has_letter_before = re.search(r"[^\W\d_]", before)
    has_word_after = re.search(r"\w", after)
    if not has_letter_before or not has_word_after:
        return False
    if not ends_sentence(before) or after[0] in ".,;:)]":
        return False
    if has_no_space and not re.match(r"[A-Z][a-z]* ", after):  # as in "main.py"
        return False
    if has_capitals and re.match(r"[a-z]+\b", after):
        return False
    if _BEFORE_A_LABEL.search(before[-_TAIL:]) and _LABEL.match(after):  # as in "Fig. 3"
        return False
    ends_with_abbreviation = before.endswith("et al.") or _NEVER_LAST.search(before[-_TAIL:])
    if ends_with_abbreviation:  # Only a common first word, such as "We", then shows a new sentence.
        return bool(_OPENER.match(after))
    return True
