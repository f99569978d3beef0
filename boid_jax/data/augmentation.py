"""Paragraphs altered to teach more than order: some hold passages, labels or an intruder.

A paragraph's lesson depends on its id and its neighbours alone, never on the epoch, so that a
frozen backbone need read it only once.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.data import markers
from boid_jax.data.arrays import Split
from boid_jax.data.documents import document_of
from boid_jax.models import parts
from boid_jax.text.preprocessing import Sentence, both_ends
from boid_jax.text.tokenizer import Tokenizer

_LABELLED = 0.06
_STRANGER, _RELATIVE, _GARBLED = 0.3, 0.13, 0.07  # the shares of lessons with each kind of intruder


def for_training(
    split: Split, spec: ModelSpec, share: slice = slice(None), labeller: Tokenizer | None = None
) -> Split:
    """A `share` of the paragraphs in a random order, as lessons if the model can use them.

    With a tokenizer as `labeller`, a few get the English labels of `cues`.
    """
    if share == slice(None) and not parts.finds_intruders(spec):
        return split
    order = sorted(range(len(split)), key=lambda index: _digest(split.ids[index]))
    if not parts.finds_intruders(spec):
        return split.select(order[share])
    lessons = list(_lessons(split, order, share, spec.max_tokens, labeller))
    return Split.of([each for each, _ in lessons], intruded=[flag for _, flag in lessons])


class WordShuffler:
    """Turns a tokenised sentence into word salad. The pieces of a word stay together."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Find the tokens that continue a word, in whichever way the vocabulary marks them."""
        tokens = np.array(tokenizer.vocabulary)
        marked_starts = np.char.startswith(tokens, "▁") | np.char.startswith(tokens, "Ġ")
        marks_starts = marked_starts.mean() > 0.1
        self._starts_word = marked_starts if marks_starts else ~np.char.startswith(tokens, "##")

    def __call__(self, sentence: Sentence, rng: np.random.Generator) -> Sentence:
        """Shuffle the words. Half of the time the last token, usually a stop, stays last."""
        end = len(sentence) - (rng.random() < 0.5)
        words = np.split(sentence[:end], np.flatnonzero(self._starts_word[sentence[1:end]]) + 1)
        return np.concatenate([*(words[i] for i in rng.permutation(len(words))), sentence[end:]])


def _digest(key: str) -> int:
    return int(hashlib.sha256(f"lesson {key}".encode()).hexdigest()[:16], 16)


def _lessons(
    split: Split, order: Sequence[int], share: slice, max_tokens: int, labeller: Tokenizer | None
) -> Iterator[tuple[list[Sentence], bool]]:
    """Each lesson's sentences, and whether the last is an intruder.

    That is a sentence of another document, or of the same, or its own with the tokens shuffled.
    """
    members: dict[str, list[int]] = {}
    for index in order:
        members.setdefault(document_of(split.ids[index]), []).append(index)
    for place, index in list(enumerate(order))[share]:
        rng, own = np.random.default_rng(_digest(split.ids[index])), split[index]
        kind, relatives = rng.random(), members[document_of(split.ids[index])]
        source = order[(place + 1) % len(order)]
        if kind < _RELATIVE and len(relatives) > 1:
            source = relatives[(relatives.index(index) + 1) % len(relatives)]
        sentences = _with_passages(own, rng, max_tokens)
        stray = split[source][rng.integers(split.lengths[source])]
        if kind > 1 - _GARBLED:
            yield [*sentences, rng.permutation(own[rng.integers(len(own))])], True
        elif labeller and kind > 1 - _GARBLED - _LABELLED:
            yield markers.add_markers(own, rng, labeller, max_tokens), False
        elif kind > _RELATIVE + _STRANGER or source == index:
            yield sentences, False
        else:
            yield [*sentences, stray], True


def _with_passages(
    sentences: list[Sentence], rng: np.random.Generator, limit: int
) -> list[Sentence]:
    """The longer a paragraph, the likelier that it is joined into three to five passages."""
    if rng.random() >= min((len(sentences) - 5) / 8, 0.7):
        return sentences
    cuts = np.sort(rng.choice(len(sentences) - 1, rng.integers(2, 5), replace=False)) + 1
    spans = np.split(np.arange(len(sentences)), cuts)
    return [both_ends(np.concatenate([sentences[i] for i in span]), limit) for span in spans]
