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
from boid_jax.decode.ranking import Candidate, Order
from boid_jax.errors import UserError
from boid_jax.nn.llama import Llama, LlamaLayer, LlamaShape, PrefixTree
from boid_jax.progress import progress
from boid_jax.runtime import backend, jit_cache
from boid_jax.store import llama_files, pretrained
from boid_jax.store.llama_files import start_tokens

MAX_TOKENS = 8192
"""The most that one pass reads, in all its texts together. This bounds its memory."""
_SMALLEST_STEP = 32  # between the sizes to which inputs are padded
_SIZES_PER_DOUBLING = 4  # where padding is dear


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
        """Share the likeliest orders' total probability among them, by both opinions.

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
            log_shares = merits - np.logaddexp.reduce(merits)
            blended[likeliest] = log_shares + np.logaddexp.reduce(own)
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
        self._outer_weights = weights  # the embeddings, the last norm and the head
        self._lock = threading.Lock()

    def rescore(self, sentences: Sequence[str], candidates: Sequence[Candidate]) -> list[Candidate]:
        """Blend the second opinion into the scores of a paragraph's likeliest orders."""
        orders = [candidate.order for candidate in candidates]

        def read(indices: Int[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
            return self.log_probs(self.tokenise(sentences, [orders[i] for i in indices]))

        scores = self.blend.apply([candidate.score for candidate in candidates], read)
        return list(map(Candidate, orders, scores.tolist()))

    def tokenise(self, sentences: Sequence[str], orders: Sequence[Order]) -> list[list[int]]:
        """Return the start token and then the tokens of each order's text, joined with spaces."""
        fitted, _ = self._fit(sentences)
        texts = self._tokenizer.encode([" ".join(fitted[i] for i in order) for order in orders])
        return [[*self._start, *text][: self._context] for text in texts]

    def count_truncated(self, sentences: Sequence[str]) -> int:
        """Return how many sentences are cut short, so that the paragraph fits the context."""
        return self._fit(sentences)[1]

    def _fit(self, sentences: Sequence[str]) -> tuple[list[str], int]:
        """Return the sentences cut so that together they fit the context, and how many were cut.

        The longest are all cut to one length, since every order must hold the same words.
        """
        texts = [" ".join(sentence.split()) for sentence in sentences]

        def cut(characters: int) -> list[str]:
            return [text[:characters].rstrip() for text in texts]

        def overflows(characters: int) -> bool:
            encoded = self._tokenizer.encode([f" {text}" for text in cut(characters)])
            return len(self._start) + sum(map(len, encoded)) > self._context

        longest = max(map(len, texts), default=0)
        if not overflows(longest):
            return texts, 0
        # `overflows` is False up to some number of characters, and True from there on. The range
        # starts at 1, so the count of False values is that number.
        most_that_fit = bisect.bisect(range(1, longest), False, key=overflows)
        return cut(max(1, most_that_fit)), sum(len(text) > most_that_fit for text in texts)

    def log_probs(self, texts: Sequence[Sequence[int]]) -> Float[np.ndarray, " texts"]:
        """Return each text's total log probability, given its first token."""
        length = _round_up(max(map(len, texts)) - 1)  # The last token is predicted, and not read.
        per_pass = max(1, MAX_TOKENS // length)
        passes = []
        with self._lock:
            for start in progress(range(0, len(texts), per_pass), "reading the orders"):
                passes.append(self._one_pass(texts[start : start + per_pass], length))
        return np.concatenate(passes)

    def _one_pass(self, texts: Sequence[Sequence[int]], length: int) -> Float[np.ndarray, " texts"]:
        """Return the log probabilities of some texts, which are padded to `length` tokens.

        Texts share the work on their common beginnings, as a tree. `Llama` runs a layer at a
        time, so that one compiled layer serves them all.
        """
        rows = 1 << (len(texts) - 1).bit_length()  # the next power of two
        tree = PrefixTree.of([text[:-1] for text in texts], (rows, length))
        # `tokens` and `places` have an entry for each node, and are padded to a round number.
        tokens, paths, places = tree
        spare_nodes = _round_up(len(tokens)) - len(tokens)
        tree = PrefixTree(np.pad(tokens, (0, spare_nodes)), paths, np.pad(places, (0, spare_nodes)))
        tree = jax.device_put(tree)
        targets = np.zeros((rows, length), np.int32)
        for row, text in enumerate(texts):
            targets[row, : len(text) - 1] = text[1:]

        states = jit_cache.run(_embed, self.shape, self._outer_weights, tree.tokens)
        for weights in self._layers:
            states = jit_cache.run(_layer, self.shape, weights, states, tree)
        by_token = jit_cache.run(_log_probs, self.shape, self._outer_weights, states, tree, targets)
        by_token = np.asarray(by_token, np.float64)
        return np.array([by_token[row, : len(text) - 1].sum() for row, text in enumerate(texts)])


def _round_up(size: int) -> int:
    """Round a number of tokens up to one of a few sizes, since each size is compiled."""
    sizes_per_doubling = 1 if backend.current().padding_is_cheap else _SIZES_PER_DOUBLING
    power_of_two_below = buckets.coarse_size(size) // 2
    step = max(_SMALLEST_STEP, power_of_two_below // sizes_per_doubling)
    return step * math.ceil(max(1, size) / step)


def _embed(shape: LlamaShape, weights: PyTree, tokens: Int[Array, " nodes"]) -> PyTree:
    return Llama(shape).apply({"params": weights}, tokens, method=Llama.embed)


def _layer(shape: LlamaShape, weights: PyTree, *arrays: PyTree) -> PyTree:
    return LlamaLayer(shape).apply({"params": weights}, *arrays)


def _log_probs(shape: LlamaShape, weights: PyTree, *arrays: PyTree) -> PyTree:
    return Llama(shape).apply({"params": weights}, *arrays, method=Llama.log_probs)
