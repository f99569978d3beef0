"""Alters training paragraphs, so that a model learns more than their order.

Some get an intruder, markers or scrambled words, and some are joined into passages or with the
paragraphs that follow. The result depends on the paragraph's id and never on the epoch, so that
its pair features can be cached.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.data import documents, markers
from boid_jax.data.arrays import Split
from boid_jax.models import parts
from boid_jax.text.preprocessing import Sentence, both_ends
from boid_jax.text.tokenizer import Tokenizer

_KINDS = {
    "unchanged": 0.38,
    "run": 0.08,
    "markers": 0.05,
    "other_document": 0.24,
    "same_document": 0.15,
    "scrambled_sentence": 0.04,
    "all_scrambled": 0.03,
    "repeated": 0.03,
}
"""The share of each kind of change. A paragraph that cannot take its kind stays unchanged."""
_RUN_SENTENCES = (10, 24)  # the range from which the length of a run of paragraphs is drawn


def for_training(
    split: Split,
    spec: ModelSpec,
    tokenizer: Tokenizer,
    share: Sequence[int] | None = None,
    english: bool = False,
) -> Split:
    """Return training paragraphs, which are augmented if the model learns to find intruders.

    Args:
        split: All the paragraphs, from which intruders are drawn too.
        spec: The model.
        tokenizer: The one that made `split`.
        share: The indices of the paragraphs to return. By default, all.
        english: Whether to add markers such as "Step 1", which are English.
    """
    if not parts.finds_intruders(spec):
        return split if share is None else split.select(share)
    indices = range(len(split)) if share is None else share
    augment = _Augmenter(split, tokenizer, spec.max_tokens, english)
    examples = [augment(index) for index in indices]
    paragraphs, intruded = [each for each, _ in examples], [flag for _, flag in examples]
    return Split.of(paragraphs, [split.ids[index] for index in indices], intruded)


def seed_of(paragraph_id: str) -> int:
    """Return a number that looks random, and depends on a paragraph's id alone."""
    return int(hashlib.sha256(f"lesson {paragraph_id}".encode()).hexdigest()[:16], 16)


class WordShuffler:
    """Turns a tokenised sentence into word salad. The pieces of a word stay together."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Find the tokens that start a word, in whichever way the vocabulary marks them."""
        tokens = np.array(tokenizer.vocabulary)
        marked_starts = np.char.startswith(tokens, "▁") | np.char.startswith(tokens, "Ġ")
        marks_starts = marked_starts.mean() > 0.1
        self._starts_word = marked_starts if marks_starts else ~np.char.startswith(tokens, "##")

    def __call__(self, sentence: Sentence, rng: np.random.Generator) -> Sentence:
        """Shuffle the words. Half of the time the last token, usually a stop, stays last."""
        end = len(sentence) - (rng.random() < 0.5)
        words = np.split(sentence[:end], np.flatnonzero(self._starts_word[sentence[1:end]]) + 1)
        return np.concatenate([*(words[i] for i in rng.permutation(len(words))), sentence[end:]])


def join_into_passages(
    sentences: list[Sentence], count: int, rng: np.random.Generator
) -> list[Sentence]:
    """Join consecutive sentences into `count` passages, at random boundaries."""
    cuts = np.sort(rng.choice(len(sentences) - 1, count - 1, replace=False)) + 1
    runs = np.split(np.arange(len(sentences)), cuts)
    return [np.concatenate([sentences[i] for i in run]) for run in runs]


class _Augmenter:
    def __init__(self, split: Split, tokenizer: Tokenizer, max_tokens: int, english: bool) -> None:
        self._split, self._tokenizer = split, tokenizer
        self._max_tokens, self._english = max_tokens, english
        self._shuffle_words = WordShuffler(tokenizer)
        self._documents = documents.group_by_document(split.ids)
        self._sources = documents.group_by_source(split.ids)

    def __call__(self, index: int) -> tuple[list[Sentence], bool]:
        """Return a paragraph's sentences, and whether the last of them is an intruder."""
        key, own = self._split.ids[index], self._split[index]
        rng = np.random.default_rng(seed_of(key))
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        document = self._documents[documents.document_of(key)]
        if kind == "run":
            return self._run(document[document.index(index) :], rng), False
        if kind == "markers" and self._english:
            return markers.add_markers(own, rng, self._tokenizer, self._max_tokens), False
        if kind == "all_scrambled":  # Any of them counts as the intruder.
            salad = [self._shuffle_words(own[i], rng) for i in rng.permutation(len(own))]
            return salad, True

        sentences, one_of_its_own = self._with_passages(own, rng), own[rng.integers(len(own))]
        if kind == "scrambled_sentence":
            return [*sentences, self._shuffle_words(one_of_its_own, rng)], True
        if kind == "repeated":
            return [*sentences, sentences[rng.integers(len(sentences))]], True
        if kind in ("other_document", "same_document"):
            same = kind == "same_document" and len(document) > 1
            pool = document if same else self._sources[documents.source_of(key)]
            if (other := pool[rng.integers(len(pool))]) != index:
                return [
                    *sentences,
                    self._split[other][rng.integers(self._split.lengths[other])],
                ], True
        return sentences, False

    def _run(self, onward: list[int], rng: np.random.Generator) -> list[Sentence]:
        """Extend the first of a document's paragraphs with those that follow it without a gap."""
        ids, sentences = self._split.ids, self._split[onward[0]]
        wanted = max(len(sentences), int(rng.integers(*_RUN_SENTENCES, endpoint=True)))
        for steps, index in enumerate(onward[1:], 1):
            gap = documents.number_of(ids[index]) != documents.number_of(ids[onward[0]]) + steps
            if gap or len(sentences) >= wanted:
                break
            sentences += self._split[index]
        return sentences[:wanted]

    def _with_passages(self, sentences: list[Sentence], rng: np.random.Generator) -> list[Sentence]:
        """The longer a paragraph, the likelier that it is joined into three to five passages."""
        if rng.random() >= min((len(sentences) - 5) / 8, 0.7):
            return sentences
        passages = join_into_passages(sentences, int(rng.integers(3, 6)), rng)
        return [both_ends(passage, self._max_tokens) for passage in passages]
