"""Tells whether a model can read a text at all."""

import numpy as np
from jaxtyping import Int

from boid_jax.text.tokenizer import Tokenizer


class Readability:
    """A token is unreadable if it is unknown, or of another script than an English vocabulary's.

    Word pieces spell out Greek or Chinese letter by letter, so few of those are unknown.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        plain = np.array([token.isascii() for token in tokenizer.vocabulary])
        self._words = np.array([token[-1:].isalpha() for token in tokenizer.vocabulary])
        self._unreadable = self._words & ~plain & (plain.mean() > 0.8)
        self._words[tokenizer.unknown] = self._unreadable[tokenizer.unknown] = True

    def is_poor(self, ids: Int[np.ndarray, " tokens"]) -> bool:
        return bool(2 * self._unreadable[ids].sum() > self._words[ids].sum())
