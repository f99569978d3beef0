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
        """Return the indices of the highest scores, best first, for the language model to judge."""
        return np.argsort(np.negative(scores), kind="stable")[: self.candidates]

    def apply(
        self,
        scores: Sequence[float],
        read: Callable[[Int[np.ndarray, " k"]], Float[np.ndarray, " k"]],
    ) -> Float[np.ndarray, " orders"]:
        """Blend a language model's log probabilities into the scores of the likeliest orders.

        Those orders keep their total probability, and only their shares of it change. The other
        orders keep their scores.

        Args:
            scores: The ordering model's log probability of each order.
            read: Takes the indices of some orders, and returns the language model's log
                probability of each.

        Returns:
            The new log probability of each order.
        """
        blended = np.array(scores)
        likeliest = self.shortlist(scores)
        if len(likeliest) > 1:
            own_scores = blended[likeliest]
            log_total = np.logaddexp.reduce(own_scores)
            logits = self.own_weight * own_scores + self.weight * read(likeliest)
            log_shares = logits - np.logaddexp.reduce(logits)
            blended[likeliest] = log_shares + log_total
        return blended


class LanguageModel:
    """A pretrained language model on the device. Threads may share it, and take turns."""

    blend = Blend()

    def __init__(self, name: str, dtype: str | None = None) -> None:
        """Load a language model from a folder, a Hugging Face name or `name@revision`.

        `dtype` may be "float32" or "bfloat16". Any other value picks the faster on this machine.
        """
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
        """Return the candidate orders of `sentences`, with new scores for the likeliest few.

        A new score blends the candidate's own with this language model's log probability.
        """
        orders = [candidate.order for candidate in candidates]

        def log_probs_of_orders(indices: Int[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
            chosen_orders = [orders[i] for i in indices]
            return self.log_probs(self.tokenise(sentences, chosen_orders))

        own_scores = [candidate.score for candidate in candidates]
        scores = self.blend.apply(own_scores, log_probs_of_orders)
        return list(map(Candidate, orders, scores.tolist()))

    def tokenise(self, sentences: Sequence[str], orders: Sequence[Order]) -> list[list[int]]:
        """For each order, join the sentences with spaces and tokenise them after a start token."""
        fitted, _ = self._fit(sentences)
        texts = self._tokenizer.encode([" ".join(fitted[i] for i in order) for order in orders])
        return [[*self._start, *text][: self._context] for text in texts]

    def count_truncated(self, sentences: Sequence[str]) -> int:
        """Return how many sentences are cut short, so that the paragraph fits the context."""
        _, truncated = self._fit(sentences)
        return truncated

    def _fit(self, sentences: Sequence[str]) -> tuple[list[str], int]:
        """Return the sentences cut so that together they fit the context, and how many were cut.

        Every order must hold the same words, so the end of the text cannot simply be dropped.
        Instead, all sentences get the same limit on their characters: the highest that fits.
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
        # This is a binary search for the first of the limits 1, 2, ... where `overflows` is True.
        lowest_overflowing = bisect.bisect_left(range(longest), True, lo=1, key=overflows)
        limit = lowest_overflowing - 1
        truncated = sum(len(text) > limit for text in texts)
        return cut(max(1, limit)), truncated  # Even if nothing fits, no sentence is emptied.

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

        The texts are merged into a prefix tree, so that a beginning that they share is computed
        once. The network is run layer by layer, so that only one layer has to be compiled.
        """
        rows = 1 << (len(texts) - 1).bit_length()  # the next power of two
        tree = PrefixTree.of([text[:-1] for text in texts], (rows, length))
        tree = jax.device_put(_pad_nodes(tree))
        targets = np.zeros((rows, length), np.int32)
        for row, text in enumerate(texts):
            targets[row, : len(text) - 1] = text[1:]

        states = jit_cache.run(_embed, self.shape, self._outer_weights, tree.tokens)
        for weights in self._layers:
            states = jit_cache.run(_layer, self.shape, weights, states, tree)
        by_token = jit_cache.run(_log_probs, self.shape, self._outer_weights, states, tree, targets)
        by_token = np.asarray(by_token, np.float64)
        return np.array([by_token[row, : len(text) - 1].sum() for row, text in enumerate(texts)])


def _pad_nodes(tree: PrefixTree) -> PrefixTree:
    """Add unused nodes to a tree, up to one of a few sizes, since each size is compiled."""
    nodes = len(tree.tokens)
    padding = (0, _round_up(nodes) - nodes)
    return tree._replace(tokens=np.pad(tree.tokens, padding), places=np.pad(tree.places, padding))


def _round_up(size: int) -> int:
    """Round a number of tokens up to one of a few sizes, since each size is compiled."""
    sizes_per_doubling = 1 if backend.current().padding_is_cheap else _SIZES_PER_DOUBLING
    power_of_two_above = buckets.coarse_size(size)
    power_of_two_below = power_of_two_above // 2
    # The sizes divide the range between those two powers into equal steps.
    step = max(_SMALLEST_STEP, power_of_two_below // sizes_per_doubling)
    steps = math.ceil(size / step)
    return step * max(1, steps)  # An empty input is padded too.


def _embed(shape: LlamaShape, weights: PyTree, tokens: Int[Array, " nodes"]) -> PyTree:
    return Llama(shape).apply({"params": weights}, tokens, method=Llama.embed)


def _layer(
    shape: LlamaShape, weights: PyTree, states: Float[Array, "nodes d"], tree: PrefixTree
) -> PyTree:
    """Apply one transformer layer to the hidden states of a prefix tree's nodes."""
    return LlamaLayer(shape).apply({"params": weights}, states, tree)


def _log_probs(
    shape: LlamaShape,
    weights: PyTree,
    states: Float[Array, "nodes d"],
    tree: PrefixTree,
    targets: Int[Array, "texts length"],
) -> PyTree:
    """Return the log probability of each target token, given the last layer's hidden states."""
    return Llama(shape).apply({"params": weights}, states, tree, targets, method=Llama.log_probs)
