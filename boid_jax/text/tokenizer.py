"""Tokenizers: a word vocabulary learned from the corpus, or a pretrained model's word pieces."""

import collections
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import tokenizers

from boid_jax.text import vectors

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|\d+|\S")
_ASCII_WORD = re.compile(r"[a-z]+|[0-9]+|\S")  # gives the same for ASCII, and sooner
_NEVER = -1e4  # the log probability of a piece that no text should be cut into


def words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


class Tokenizer(Protocol):
    vocabulary: list[str]
    unknown: int

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """At least one token for each sentence, and no special tokens."""

    def to_json(self) -> str: ...


class WordTokenizer:
    """Lower-case words, numbers and single marks, so that raw and tokenised text look alike."""

    unknown = 1

    def __init__(self, vocabulary: list[str]) -> None:
        self.vocabulary = vocabulary
        self._ids = {word: index for index, word in enumerate(vocabulary)}

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int, min_count: int) -> "WordTokenizer":
        counts = collections.Counter(itertools.chain.from_iterable(map(words, sentences)))
        ranked = sorted(
            (w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w)
        )
        return cls(["[PAD]", "[UNK]", *ranked][:size])

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return [
            [self._ids.get(word, self.unknown) for word in words(text)] or [self.unknown]
            for text in sentences
        ]

    def to_json(self) -> str:
        return json.dumps({"words": self.vocabulary})


class PieceTokenizer:
    """A `tokenizer.json` of the tokenizers library, with its padding and truncation turned off."""

    def __init__(self, definition: dict) -> None:
        # Special tokens are dropped, so that a user's "[SEP]" is text like any other.
        added = definition.get("added_tokens", [])
        added_words = [token for token in added if not token["special"]]
        self._definition: dict = {
            **definition,
            "padding": None,
            "truncation": None,
            "added_tokens": added_words,
        }
        self.vocabulary: list[str]
        model = definition["model"]
        if isinstance(model["vocab"], list):  # Unigram: [piece, log probability] by id
            markers = {t["content"] for t in added if t["special"]}
            pieces: list = [[p, _NEVER if p in markers else score] for p, score in model["vocab"]]
            self._definition["model"] = {**model, "vocab": pieces}
            self.vocabulary, self.unknown = [p for p, _ in pieces], model["unk_id"]
        else:
            self.vocabulary = sorted(model["vocab"], key=model["vocab"].get)
            self.unknown = model["vocab"].get(model.get("unk_token") or "<unk>", 0)
        if added_words:
            self._add_to_vocabulary(added)
        loaded = tokenizers.Tokenizer.from_str(self.to_json())
        self._encoder: Any = loaded.compile() if hasattr(loaded, "compile") else loaded

    def _add_to_vocabulary(self, added: list[dict]) -> None:
        """The library numbers added tokens in turn, so a dropped one must leave a placeholder."""
        new = sorted((t for t in added if t["id"] >= len(self.vocabulary)), key=lambda t: t["id"])
        self.vocabulary = self.vocabulary + [token["content"] for token in new]
        unused = [{**t, "content": f"\0{t['id']}", "special": False} for t in new if t["special"]]
        kept = self._definition["added_tokens"] + unused
        self._definition["added_tokens"] = sorted(kept, key=lambda token: token["id"])

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        texts = [text.encode("utf-8", "replace").decode() for text in sentences]
        encodings = self._encoder.encode_batch(texts, add_special_tokens=False)
        return [list(encoding.ids) or [self.unknown] for encoding in encodings]

    def to_json(self) -> str:
        return json.dumps(self._definition)


def tokenizer_from_json(text: str) -> Tokenizer:
    definition = json.loads(text)
    if vectors.FIELD in definition:
        return vectors.VectorTokenizer(definition[vectors.FIELD])
    return (
        WordTokenizer(definition["words"]) if "words" in definition else PieceTokenizer(definition)
    )
