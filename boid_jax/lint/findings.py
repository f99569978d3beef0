"""Decides whether the model's report on a paragraph is worth a writer's attention.

The constants were tuned for few false flags on edited manuals, with scripts/manuals.py.
"""

import textwrap
from typing import TYPE_CHECKING, NamedTuple

from boid_jax.lint.blocks import Block

if TYPE_CHECKING:
    from boid_jax.orderer import Report

THRESHOLD = 0.7
# Many edited paragraphs read well in another order too, so the odds of a wrong order are divided.
_ORDER_DISCOUNT = 16
# A sentence that follows code or a list often refers back, to what the model does not see.
_OPENING_DISCOUNT = 5
_QUOTE_WIDTH = 50  # characters
_ELLIPSIS = "..."


class Finding(NamedTuple):
    """A fault to show to a writer. `kind` is "intruder", "move" or "incoherent"."""

    line: int
    kind: str
    confidence: float
    message: str


def judge(piece: Block, report: "Report", threshold: float) -> Finding | None:
    """Return the surest finding, if it passes the threshold.

    A paragraph gets at most one finding, since a single fault makes the rest look odd too. The
    finding is "incoherent" only if neither an intruder nor a move passes the threshold.
    """
    if report.unreadable:
        return None
    candidates = [_intruder(piece, report)]
    if report.moves:
        candidates.append(_move(piece, report))
    best = max(candidates, key=lambda finding: finding.confidence)
    if best.confidence <= threshold:
        best = _incoherence(piece, report)
    return best if best.confidence > threshold else None


def _intruder(piece: Block, report: "Report") -> Finding:
    """Name the sentence that is likeliest to come from another text."""
    confidence = max(report.intruders)
    index = report.intruders.index(confidence)
    message = f"{_quote(piece.sentences[index])} may not belong here"
    return Finding(piece.lines[index], "intruder", confidence, message)


def _move(piece: Block, report: "Report") -> Finding:
    """Suggest the report's best move of a sentence, with the probability that any is needed."""
    move = report.moves[0]
    chance_of_any_move = sum(each.confidence for each in report.moves)
    # A long paragraph has more places to go wrong, so its odds of a fault are raised.
    odds_factor: float = len(piece.sentences) - 1
    # All odds are lowered, since edited prose often reads well in another order too.
    odds_factor /= _ORDER_DISCOUNT
    changes_opening = move.sentence == 0 or move.place == 0
    # After code or a list, the first sentence often refers back to what the model does not see.
    if piece.continues and changes_opening:
        odds_factor /= _OPENING_DISCOUNT
    confidence = _scale_odds(chance_of_any_move, odds_factor)
    side = "before" if move.place < move.sentence else "after"
    moved = piece.sentences[move.sentence]
    other = piece.sentences[move.place]
    message = f"{_quote(moved)} may belong {side} {_quote(other)}"
    return Finding(piece.lines[move.sentence], "move", confidence, message)


def _incoherence(piece: Block, report: "Report") -> Finding:
    """Report the paragraph as a whole, with the probability that something is wrong."""
    # The odds are lowered, since edited prose often reads well in another order too.
    confidence = _scale_odds(1 - report.coherence, 1 / _ORDER_DISCOUNT)
    message = f"the sentences from {_quote(piece.sentences[0])} may be out of order, or unrelated"
    return Finding(piece.lines[0], "incoherent", confidence, message)


def _scale_odds(probability: float, factor: float) -> float:
    """Return the probability whose odds are `factor` times those of `probability`."""
    scaled = probability * factor
    return scaled / (scaled + max(1 - probability, 0))


def _quote(sentence: str) -> str:
    """Return the start of a sentence, in quotes and on one line."""
    text = " ".join(sentence.split())
    short = textwrap.shorten(text, _QUOTE_WIDTH, placeholder=_ELLIPSIS)
    if short == _ELLIPSIS:  # The first word alone is too long.
        short = text[: _QUOTE_WIDTH - len(_ELLIPSIS)] + _ELLIPSIS
    return f'"{short}"'
