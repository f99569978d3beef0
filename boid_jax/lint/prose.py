"""Chooses the running prose of a document, and cuts it into pieces for the model."""

import itertools
import re
from collections.abc import Iterator

from boid_jax.lint.blocks import Block
from boid_jax.text.sentences import ends_sentence
from boid_jax.text.windows import windows

_MAX_LINK_SHARE = 0.5
_MIN_LETTERS = 8  # in a last sentence; "(#842)." and "Default: 4." are notes
_LISTING_HEADING = re.compile(
    r"[\W\d]*(references|bibliography|works cited|see also|further reading)\W*", re.IGNORECASE
)
# How an entry of a bibliography starts: "[3] ", "Okafor, N." or "N. Okafor and".
_CITATION = re.compile(r"\[\w+\] |[A-Z][\w'-]+, [A-Z]\.|([A-Z]\. ?)+[A-Z][\w'-]+(,| and| et al)")


def pieces(block: Block) -> Iterator[Block]:
    """Yield the parts of a paragraph to check. Each part has from two to twelve sentences."""
    if _is_listing(block):
        return
    for run in _complete_runs(block.sentences):
        for first, past_last in windows(len(run)):
            start = run[0] + first
            end = run[0] + past_last
            yield block._replace(
                sentences=block.sentences[start:end],
                lines=block.lines[start:end],
                continues=block.continues or start > 0,
            )


def _is_listing(block: Block) -> bool:
    """Whether a paragraph is an entry of an API listing, a list of links or a bibliography."""
    return bool(
        block.container in ("definition", "footnote")
        or (block.container == "item" and block.opens_with_name)
        or block.link_share > _MAX_LINK_SHARE
        or _LISTING_HEADING.fullmatch(block.heading)
        or _CITATION.match(block.sentences[0])
    )


def _complete_runs(sentences: list[str]) -> Iterator[list[int]]:
    """Yield the indices of each run of complete sentences.

    This leaves out a sentence that leads into code with a colon, and a short note at the end.
    """
    complete = list(map(ends_sentence, sentences))
    if sum(map(str.isalpha, sentences[-1])) < _MIN_LETTERS:
        complete[-1] = False
    for is_complete, run in itertools.groupby(range(len(sentences)), lambda i: complete[i]):
        if is_complete:
            yield list(run)
