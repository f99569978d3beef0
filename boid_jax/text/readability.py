"""Tells whether a model can read a text at all."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from boid_jax.text.tokenizer import Tokenizer
from boid_jax.text.vectors import VectorTokenizer

_WORD = re.compile(
    r"(?<![^\s(«„“\"¿¡])"  # after a space or an opening mark,
    r"[^\W\d_]{2,}"  # two or more letters,
    r"(?![^\s.,;:!?)»”“\"])"  # and then a space or a closing mark
)
_LETTER = re.compile(r"[^\W\d_]")
_NOT_LATIN_LETTER = re.compile(r"[^\W\d_\0-\u024f]")
_COMMON_ENGLISH_WORDS = frozenset(
    "the and of to is that it for with are this from be by or at not you he she they we his her "  # noqa: SIM905
    "have has had were which their but when if your into its can then my".split()
)
_ASCII_SHARE = 0.8  # of the tokens, above which a vocabulary is for English
_OTHER_SCRIPT_SHARE = 1 / 3  # of the letters, above which a text is in another script

# The signs of another language in the Latin script.
_FEWEST_WORDS = 6
_MAX_ENGLISH_SHARE = 0.06  # the share of the words that are in `_COMMON_ENGLISH_WORDS`
_SPLITS_PER_WORD = 0.3  # English words are split into pieces no more often than this,
_EXTRA_SPLITS_PER_TEXT = 2  # plus these few times in a text.
_SHORTEST_LONG_WORD = 4  # letters


class Readability:
    """Judges texts by a model's vocabulary. A vocabulary that is nearly all ASCII means English."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # SentencePiece puts "▁" before a piece that starts a word.
        is_ascii = [token.removeprefix("▁").isascii() for token in tokenizer.vocabulary]
        self._expects_english = np.mean(is_ascii) > _ASCII_SHARE
        # By id, whether a token counts as a word: it ends in a letter, or is the unknown token.
        self._is_word = np.array([token[-1:].isalpha() for token in tokenizer.vocabulary])
        self._is_word[tokenizer.unknown] = True

    def is_poor(self, texts: Sequence[str], ids: Sequence[Int[np.ndarray, " tokens"]]) -> bool:
        """Whether most words are unknown, or the model does not know the script or the language.

        Args:
            texts: A paragraph's sentences.
            ids: The tokens of each sentence.
        """
        if isinstance(self._tokenizer, VectorTokenizer):
            return False
        tokens = np.concatenate([np.zeros(0, int), *ids])  # There may be no sentence.
        unknown_count = (tokens == self._tokenizer.unknown).sum()
        word_count = self._is_word[tokens].sum()
        if unknown_count > word_count / 2:
            return True
        if not self._expects_english:
            return False
        text = " ".join(texts)
        return _is_in_another_script(text) or self._is_foreign(_WORD.findall(text))

    def _is_foreign(self, words: list[str]) -> bool:
        """Whether words in the Latin script are in a language other than English.

        Three signs must agree, since English jargon or a list of steps may show one or two. Common
        words such as "the" are rare, the tokenizer splits words into many pieces, and it splits at
        least half of the long lower-case words.
        """
        english_count = sum(word.lower() in _COMMON_ENGLISH_WORDS for word in words)
        if len(words) < _FEWEST_WORDS or english_count > _MAX_ENGLISH_SHARE * len(words):
            return False
        split_counts = np.array([len(pieces) - 1 for pieces in self._tokenizer.encode(words)])
        most_splits_in_english = _SPLITS_PER_WORD * len(words) + _EXTRA_SPLITS_PER_TEXT
        splits_often = split_counts.sum() > most_splits_in_english
        is_long = [len(word) >= _SHORTEST_LONG_WORD and word.islower() for word in words]
        long_word_is_split = split_counts[is_long] > 0
        splits_long_words = long_word_is_split.sum() >= len(long_word_is_split) / 2
        return bool(splits_often and splits_long_words)


def _is_in_another_script(text: str) -> bool:
    """Whether many of a text's letters are not Latin."""
    return len(_NOT_LATIN_LETTER.findall(text)) > _OTHER_SCRIPT_SHARE * len(_LETTER.findall(text))
