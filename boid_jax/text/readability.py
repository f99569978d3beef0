"""Tells whether a model can read a text at all."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import VectorTokenizer

_WORD = re.compile(r"(?<![^\s(«„“\"¿¡])[^\W\d_]{2,}(?![^\s.,;:!?)»”“\"])")
_LETTER, _NOT_LATIN = re.compile(r"[^\W\d_]"), re.compile(r"[^\W\d_\0-\u024f]")
_ENGLISH = frozenset(
    "the and of to is that it for with are this from be by or at not you he she they we his her "  # noqa: SIM905
    "have has had were which their but when if your into its can then my".split()
)
_FEWEST_WORDS, _MOST_ENGLISH, _FEWEST_BREAKS = 6, 0.06, 0.3


class Readability:
    """A vocabulary that is nearly all ASCII is taken to be for one language, in that script."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        plain = np.array([token.removeprefix("▁").isascii() for token in tokenizer.vocabulary])
        self._latin = plain.mean() > 0.8
        self._words = np.array([token[-1:].isalpha() for token in tokenizer.vocabulary])
        self._words[tokenizer.unknown] = True

    def is_poor(self, texts: Sequence[str], ids: Sequence[Int[np.ndarray, " tokens"]]) -> bool:
        """Whether most tokens are unknown, or the script or the language is another."""
        if isinstance(self._tokenizer, VectorTokenizer):
            return False
        tokens, text = np.concatenate([np.zeros(0, int), *ids]), " ".join(texts)
        if 2 * (tokens == self._tokenizer.unknown).sum() > self._words[tokens].sum():
            return True
        other_script = 3 * len(_NOT_LATIN.findall(text)) > len(_LETTER.findall(text))
        return bool(self._latin) and (other_script or self._is_foreign(_WORD.findall(text)))

    def _is_foreign(self, words: list[str]) -> bool:
        """Word pieces can spell out German, but it has no "the", and its words break into pieces.

        Jargon breaks too, and a list of steps may have no "the", so it takes both. Even then,
        English keeps most of its longer common words whole.
        """
        english = sum(word.lower() in _ENGLISH for word in words)
        if len(words) < _FEWEST_WORDS or english > _MOST_ENGLISH * len(words):
            return False
        breaks = np.array(list(map(len, self._tokenizer.encode(words)))) - 1
        common = breaks[[len(word) > 3 and word.islower() for word in words]]
        mostly_whole = 2 * (common == 0).sum() > len(common)
        return bool(breaks.sum() > _FEWEST_BREAKS * len(words) + 2 and not mostly_whole)
