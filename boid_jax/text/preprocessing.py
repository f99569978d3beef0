"""The one way from sentences to tokens, for training, evaluation, ordering and saliency."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from boid_jax.text.sentences import split_sentences
from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import EmbeddedSentence

Sentence = Int[np.ndarray, " tokens"]
"""A tokenised sentence or passage."""

_LIGATURES = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"}
)


def both_ends(sentence: Sentence, limit: int) -> Sentence:
    """Keep at most `limit` tokens: two thirds from the start, and one third from the end."""
    if len(sentence) <= limit:
        return sentence
    from_end = limit // 3
    return np.concatenate([sentence[: limit - from_end], sentence[len(sentence) - from_end :]])


def _without_ligatures(text: str) -> str:
    """Spell out ligatures such as "ﬁ".

    An `EmbeddedSentence` is left as it is, since a changed copy would lose the sentence's vector.
    """
    if text.isascii() or isinstance(text, EmbeddedSentence):
        return text
    return text.translate(_LIGATURES)


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """A model's tokenizer, with its rule for text that is too long.

    Attributes:
        tokenizer: Turns text into token ids.
        max_tokens: How many tokens of each sentence the model takes.
        keep_ends: Whether a long passage of several sentences keeps both its start and its end.
            Otherwise it keeps its start, as a long sentence always does.
    """

    tokenizer: Tokenizer
    max_tokens: int
    keep_ends: bool = False

    def tokenise(self, texts: Sequence[str]) -> list[Sentence]:
        """Return all the tokens of each text."""
        encoded = self.tokenizer.encode([_without_ligatures(text) for text in texts])
        return [np.array(ids, np.int32) for ids in encoded]

    def truncate(self, tokens: Sentence, text: str) -> Sentence:
        """Cut the tokens of `text`, or any array that is aligned with them, to the limit.

        With `keep_ends`, a text of several sentences loses its middle. Any other loses its end.
        """
        is_too_long = len(tokens) > self.max_tokens
        if is_too_long and self.keep_ends:
            has_several_sentences = len(split_sentences(text)) > 1
            if has_several_sentences:
                return both_ends(tokens, self.max_tokens)
        return tokens[: self.max_tokens]
