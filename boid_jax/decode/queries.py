"""A paragraph as the predictor takes it: its tokens, and what the caller knows besides."""

from collections.abc import Sequence
from typing import NamedTuple

from boid_jax.decode.constraints import Precedence
from boid_jax.decode.features import PreferredPairs, count_truncated
from boid_jax.store.saved import SavedModel
from boid_jax.text.preprocessing import Sentence


class Query(NamedTuple):
    """A paragraph to order or to score. One from a prepared corpus has nothing but its tokens.

    Attributes:
        tokens: The tokens of each sentence that is not blank. The model sees only these.
        sentences: The caller's own strings, with any blank ones.
        kept: The index in `sentences` of each entry of `tokens`.
        truncated: How many sentences were cut short.
        unreadable: Whether the script or the language is foreign to the model.
        precedes: Which entries of `tokens` must come before which.
        preferred_pairs: The pairs of those entries to encode first, if there are too many for all.
    """

    tokens: Sequence[Sentence]
    sentences: Sequence[str] = ()
    kept: Sequence[int] = ()
    truncated: int = 0
    unreadable: bool = False
    precedes: Precedence = None
    preferred_pairs: PreferredPairs = None

    @property
    def texts(self) -> list[str]:
        """The text of the sentences that the model sees, in the same order as `tokens`."""
        return [self.sentences[index] for index in self.kept]


def tokenise(model: SavedModel, sentences: Sequence[str]) -> Query:
    """Tokenise a paragraph's sentences, skipping blank ones.

    The result also says how many were cut short, and whether the text is foreign to the model.
    """
    kept = [index for index, sentence in enumerate(sentences) if sentence.strip()]
    texts = [sentences[index] for index in kept]
    preprocessor = model.preprocessor
    uncut = preprocessor.tokenise(texts)
    return Query(
        tokens=list(map(preprocessor.truncate, uncut, texts)),
        sentences=sentences,
        kept=kept,
        truncated=count_truncated(model.spec, [len(tokens) for tokens in uncut]),
        unreadable=model.readability.is_poor(texts, uncut),
    )
