"""Tokenizers: a word vocabulary learned from the corpus, or a pretrained model's word pieces."""

import collections
import itertools
import json
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import tokenizers

from boid_jax.text import vectors

# A Chinese or Japanese character, a run of other letters, a run of digits, or any one mark.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|\d+|\S")
_ASCII_WORD = re.compile(r"[a-z]+|[0-9]+|\S")  # gives the same for ASCII, and sooner
_IMPOSSIBLE_SCORE = -1e4  # the log probability of a piece that no text should be cut into


def words(text: str) -> list[str]:
    """Return a text's words, numbers and punctuation marks, in lower case."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


class Tokenizer(Protocol):
    """Turns sentences into token ids.

    Attributes:
        vocabulary: The text of each token, by id.
        unknown: The id that stands for any text that the vocabulary lacks.
    """

    vocabulary: list[str]
    unknown: int

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return each sentence's token ids: at least one, and none such as [CLS] or [SEP]."""

    def to_json(self) -> str:
        """Return the text from which `tokenizer_from_json` makes this tokenizer again."""


class WordTokenizer:
    """Lower-case words, numbers and single marks, so that raw and tokenised text look alike."""

    unknown = 1

    def __init__(self, vocabulary: list[str]) -> None:
        self.vocabulary = vocabulary
        self._ids = {word: index for index, word in enumerate(vocabulary)}

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int, min_count: int) -> "WordTokenizer":
        """Return a tokenizer of the commonest words, which occur at least `min_count` times.

        The vocabulary has at most `size` entries, of which [PAD] and [UNK] are the first two.
        """
        counts = collections.Counter(itertools.chain.from_iterable(map(words, sentences)))
        common = [word for word, count in counts.items() if count >= min_count]
        common.sort(key=lambda word: (-counts[word], word))
        return cls(["[PAD]", "[UNK]", *common][:size])

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return the ids of each sentence's words. A sentence with no words gets one [UNK]."""
        encoded = []
        for text in sentences:
            ids = [self._ids.get(word, self.unknown) for word in words(text)]
            encoded.append(ids or [self.unknown])
        return encoded

    def to_json(self) -> str:
        return json.dumps({"words": self.vocabulary})


class PieceTokenizer:
    """A `tokenizer.json` of the tokenizers library, with its padding and truncation turned off."""

    def __init__(self, definition: dict) -> None:
        """Load the content of a `tokenizer.json`.

        Special tokens are disabled, so that a user's "[SEP]" is text like any other.
        """
        added = definition.get("added_tokens", [])
        ordinary_added = [token for token in added if not token["special"]]
        self._definition: dict = {
            **definition,
            "padding": None,
            "truncation": None,
            "added_tokens": ordinary_added,
        }
        self.vocabulary: list[str]
        model = definition["model"]
        vocab = model["vocab"]
        if isinstance(vocab, list):  # A unigram model lists [piece, log probability] by id.
            # It could still cut a special token out of a text, unless that is made too unlikely.
            special = {token["content"] for token in added if token["special"]}
            pieces = [
                [piece, _IMPOSSIBLE_SCORE if piece in special else score] for piece, score in vocab
            ]
            self._definition["model"] = {**model, "vocab": pieces}
            self.vocabulary = [piece for piece, _ in vocab]
            self.unknown = model["unk_id"]
        else:  # WordPiece and BPE map each piece to its id.
            self.vocabulary = sorted(vocab, key=vocab.get)
            unknown_piece = model.get("unk_token") or "<unk>"
            self.unknown = vocab.get(unknown_piece, 0)
        if ordinary_added:
            self._add_to_vocabulary(added)
        self._encoder: Any = tokenizers.Tokenizer.from_str(self.to_json())
        if hasattr(self._encoder, "compile"):  # Only some versions of `tokenizers` have this.
            self._encoder = self._encoder.compile()

    def _add_to_vocabulary(self, added: list[dict]) -> None:
        """Extend the vocabulary with those `added` tokens of `tokenizer.json` that it lacks.

        Hugging Face's tokenizers library numbers added tokens consecutively, whatever ids they
        state. Leaving a special token out would shift the ids after it, so a placeholder that no
        ordinary text contains takes its place.
        """
        by_id = operator.itemgetter("id")
        new_tokens = [token for token in added if token["id"] >= len(self.vocabulary)]
        new_tokens.sort(key=by_id)
        self.vocabulary = self.vocabulary + [token["content"] for token in new_tokens]
        placeholders = [
            {**token, "content": f"\0{token['id']}", "special": False}
            for token in new_tokens
            if token["special"]
        ]
        with_placeholders = self._definition["added_tokens"] + placeholders
        self._definition["added_tokens"] = sorted(with_placeholders, key=by_id)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return the ids of each sentence's pieces. A sentence with none gets the unknown token."""
        # A lone surrogate would make `encode_batch` raise, so each becomes "?".
        texts = [text.encode("utf-8", "replace").decode() for text in sentences]
        encodings = self._encoder.encode_batch(texts, add_special_tokens=False)
        return [list(encoding.ids) or [self.unknown] for encoding in encodings]

    def to_json(self) -> str:
        return json.dumps(self._definition)


def tokenizer_from_json(text: str) -> Tokenizer:
    """Return the tokenizer, of any of the three kinds, whose `to_json` gave this text."""
    definition = json.loads(text)
    if vectors.FIELD in definition:
        return vectors.VectorTokenizer(definition[vectors.FIELD])
    if "words" in definition:
        return WordTokenizer(definition["words"])
    return PieceTokenizer(definition)
