"""A causal language model's second opinion on a paragraph's likeliest orders."""

import bisect
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from boid_jax.decode import buckets, precision
from boid_jax.decode.ranking import Order
from boid_jax.errors import UserError
from boid_jax.nn.llama import Llama, LlamaLayer, LlamaShape, PrefixTree
from boid_jax.progress import progress
from boid_jax.runtime import jit_cache
from boid_jax.store import llama_files, pretrained
from boid_jax.store.llama_files import start_tokens

MAX_TOKENS = 8192
"""The most that one pass reads, in all its texts together. This bounds its memory."""


class Blend(NamedTuple):
    """How the two opinions are combined. `python -m scripts.language_model` chose the defaults.

    Attributes:
        candidates: How many of the likeliest orders the language model reads.
        own_weight: The weight of the ordering model's log probability.
        weight: The weight of the language model's.
    """

    candidates: int = 8
    own_weight: float = 0.92
    weight: float = 0.27

    def shortlist(self, scores: Sequence[float]) -> Int[np.ndarray, " k"]:
        """Return the indices of the orders that are worth reading."""
        return np.argsort(np.negative(scores), kind="stable")[: self.candidates]

    def apply(
        self,
        scores: Sequence[float],
        read: Callable[[Int[np.ndarray, " k"]], Float[np.ndarray, " k"]],
    ) -> Float[np.ndarray, " orders"]:
        """Share out the likeliest orders' total probability anew.

        Args:
            scores: The ordering model's log probability of each order.
            read: Gives the language model's, for the orders at some indices.

        Returns:
            The new log probability of each order.
        """
        blended = np.array(scores)
        likeliest = self.shortlist(scores)
        if len(likeliest) > 1:
            own = blended[likeliest]
            merits = self.own_weight * own + self.weight * read(likeliest)
            blended[likeliest] = merits - np.logaddexp.reduce(merits) + np.logaddexp.reduce(own)
        return blended


class LanguageModel:
    """A pretrained language model on the device. Threads may share it, and take turns."""

    blend = Blend()

    def __init__(self, name: str, dtype: str | None = None) -> None:
        """Load a folder, a hub name or `name@revision`. A `dtype` of int8 is taken as None."""
        if not name:
            raise UserError("the language model's name is empty")
        self.source = pretrained.find(name)
        config = llama_files.read_config(self.source)
        try:
            self.shape = llama_files.shape_of(config)
        except KeyError as key:
            raise UserError(f"{name}: its config.json has no {key}") from key
        self._context = min(config["max_position_embeddings"], MAX_TOKENS)
        self._tokenizer = pretrained.load_tokenizer(self.source)
        if len(self._tokenizer.vocabulary) > self.shape.vocab_size:
            raise UserError(f"{name}: its tokenizer has more tokens than its vocab_size")
        self._start = start_tokens(self.source, config)
        self.dtype = dtype if dtype in ("float32", "bfloat16") else precision.available("bfloat16")
        self.shape, weights = llama_files.load_weights(self.source, self.shape, self.dtype)
        self._layers = [weights.pop(f"layers_{i}") for i in range(self.shape.num_hidden_layers)]
        self._ends, self._lock = weights, threading.Lock()

    def rescore(
        self, sentences: Sequence[str], orders: Sequence[Order], scores: Sequence[float]
    ) -> list[float]:
        """Blend the second opinion into the log probabilities of a paragraph's likeliest orders."""

        def read(indices: Int[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
            return self.log_probs(self.tokenise(sentences, [orders[i] for i in indices]))

        return self.blend.apply(scores, read).tolist()

    def tokenise(self, sentences: Sequence[str], orders: Sequence[Order]) -> list[list[int]]:
        """Return the start token and then the tokens of each order's text, joined with spaces."""
        fitted, _ = self._fit(sentences)
        texts = self._tokenizer.encode([" ".join(fitted[i] for i in order) for order in orders])
        return [[*self._start, *text][: self._context] for text in texts]

    def count_truncated(self, sentences: Sequence[str]) -> int:
        """Return how many sentences are cut short, so that the paragraph fits the context."""
        return self._fit(sentences)[1]

    def _fit(self, sentences: Sequence[str]) -> tuple[list[str], int]:
        """Cut the longest sentences to one length. Every order must hold the same words."""
        texts = [" ".join(sentence.split()) for sentence in sentences]

        def cut(characters: int) -> list[str]:
            return [text[:characters].rstrip() for text in texts]

        def overflows(characters: int) -> bool:
            encoded = self._tokenizer.encode([f" {text}" for text in cut(characters)])
            return len(self._start) + sum(map(len, encoded)) > self._context

        longest = max(map(len, texts), default=0)
        if not overflows(longest):
            return texts, 0
        share = bisect.bisect(range(1, longest), False, key=overflows)
        return cut(max(1, share)), sum(len(text) > share for text in texts)

    def log_probs(self, texts: Sequence[Sequence[int]]) -> Float[np.ndarray, " texts"]:
        """Return each text's total log probability, given its first token."""
        length = _round_up(max(map(len, texts)) - 1)
        count = max(1, MAX_TOKENS // length)
        with self._lock:
            starts = progress(range(0, len(texts), count), "reading the orders")
            return np.concatenate([self._one_pass(texts[i : i + count], length) for i in starts])

    def _one_pass(self, texts: Sequence[Sequence[int]], length: int) -> Float[np.ndarray, " texts"]:
        """Run `Llama` a layer at a time, so that one compiled layer serves them all."""
        shape = 1 << (len(texts) - 1).bit_length(), length
        tokens, paths, places = PrefixTree.of([text[:-1] for text in texts], shape)
        spare = _round_up(len(tokens)) - len(tokens)
        tree = jax.device_put(
            PrefixTree(np.pad(tokens, (0, spare)), paths, np.pad(places, (0, spare)))
        )
        targets = np.zeros(shape, np.int32)
        for row, text in zip(targets, texts, strict=False):
            row[: len(text) - 1] = text[1:]

        states = jit_cache.run(_embed, self.shape, self._ends, tree.tokens)
        for weights in self._layers:
            states = jit_cache.run(_layer, self.shape, weights, states, tree)
        table = jit_cache.run(_log_probs, self.shape, self._ends, states, tree, targets)
        rows = zip(np.asarray(table, np.float64), texts, strict=False)
        return np.array([row[: len(text) - 1].sum() for row, text in rows])


def _round_up(size: int) -> int:
    """Round up to a multiple of 32, and to few sizes. A CPU has more, as padding costs it more."""
    per_doubling = 4 if buckets.on_cpu() else 1
    step = max(32, buckets.coarse_size(size) // (2 * per_doubling))
    return step * math.ceil(max(1, size) / step)


def _embed(shape: LlamaShape, weights: PyTree, tokens: Int[Array, " nodes"]) -> PyTree:
    return Llama(shape).apply({"params": weights}, tokens, method=Llama.embed)


def _layer(shape: LlamaShape, weights: PyTree, *arrays: PyTree) -> PyTree:
    return LlamaLayer(shape).apply({"params": weights}, *arrays)


def _log_probs(shape: LlamaShape, weights: PyTree, *arrays: PyTree) -> PyTree:
    return Llama(shape).apply({"params": weights}, *arrays, method=Llama.log_probs)
