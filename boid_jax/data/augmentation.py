"""Alters training paragraphs, so that a model learns more than their order.

Some get an intruder, markers or scrambled words, and some are joined into passages or with the
paragraphs that follow. The result depends on the paragraph's id and never on the epoch, so that
what a frozen backbone computes for the paragraph can be cached.
"""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from boid_jax.config.spec import ModelSpec
from boid_jax.data import documents, markers
from boid_jax.data.arrays import Split
from boid_jax.models import parts
from boid_jax.text.preprocessing import Sentence, both_ends
from boid_jax.text.tokenizer import Tokenizer

_CHANCE_OF_KIND = {
    "unchanged": 0.38,
    "extended": 0.08,
    "markers": 0.05,
    "other_document": 0.24,
    "same_document": 0.15,
    "scrambled_sentence": 0.04,
    "all_scrambled": 0.03,
    "repeated": 0.03,
}
"""The chance of each kind of change. A paragraph that cannot take its kind stays unchanged."""
_EXTENDED_LENGTHS = (10, 24)  # the range of sentences to which a paragraph may be extended
_PASSAGE_COUNTS = (3, 5)  # the range from which the number of passages is drawn
_LONGEST_NEVER_JOINED = 5  # sentences; only a longer paragraph may be joined into passages
_JOIN_CHANCE_PER_SENTENCE = 1 / 8  # for each further sentence
_MAX_JOIN_CHANCE = 0.7
_MIN_PREFIXED_SHARE = 0.1  # of the tokens, in a vocabulary that prefixes the start of each word


def for_training(
    split: Split,
    spec: ModelSpec,
    tokenizer: Tokenizer,
    indices: Sequence[int] | None = None,
    english: bool = False,
) -> Split:
    """Return training paragraphs, which are augmented if the model learns to find intruders.

    Args:
        split: All the paragraphs, from which intruders are drawn too.
        spec: The model.
        tokenizer: The tokenizer that made `split`.
        indices: Which of the paragraphs to return. By default, all.
        english: Whether to add markers such as "Step 1", which are English.
    """
    if not parts.finds_intruders(spec):
        return split if indices is None else split.select(indices)
    if indices is None:
        indices = range(len(split))
    augment = _Augmenter(split, tokenizer, spec.max_tokens, english)
    paragraphs = []
    intruded = []
    for index in indices:
        sentences, has_intruder = augment(index)
        paragraphs.append(sentences)
        intruded.append(has_intruder)
    return Split.of(paragraphs, [split.ids[index] for index in indices], intruded)


def seed_of(paragraph_id: str) -> int:
    """Return a number that looks random, and depends on a paragraph's id alone."""
    # Evaluation shuffles by the hash of the bare id. The salt "lesson" makes this hash unrelated.
    return int(hashlib.sha256(f"lesson {paragraph_id}".encode()).hexdigest()[:16], 16)


class WordShuffler:
    """Turns a tokenised sentence into word salad. The pieces of a word stay together."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        """Note, for each token of the vocabulary, whether it starts a word."""
        tokens = np.array(tokenizer.vocabulary)
        # SentencePiece puts "▁" before the first piece of a word, and byte-level BPE puts "Ġ".
        has_word_prefix = np.char.startswith(tokens, "▁") | np.char.startswith(tokens, "Ġ")
        if has_word_prefix.mean() > _MIN_PREFIXED_SHARE:
            self._starts_word = has_word_prefix
        else:  # WordPiece puts "##" before every later piece of a word.
            self._starts_word = ~np.char.startswith(tokens, "##")

    def __call__(self, sentence: Sentence, rng: np.random.Generator) -> Sentence:
        """Return a tokenised sentence with its words in a random order.

        Half of the time the last token, which is usually a full stop, stays last.
        """
        end = len(sentence)
        if rng.random() < 0.5:
            end -= 1
        later_word_starts = np.flatnonzero(self._starts_word[sentence[1:end]]) + 1
        words = np.split(sentence[:end], later_word_starts)
        shuffled = [words[i] for i in rng.permutation(len(words))]
        return np.concatenate([*shuffled, sentence[end:]])


def join_into_passages(
    sentences: list[Sentence], count: int, rng: np.random.Generator
) -> list[Sentence]:
    """Join consecutive sentences into `count` passages, at random boundaries."""
    gap_count = len(sentences) - 1  # Gap i lies between sentences i and i + 1.
    gaps_to_cut = rng.choice(gap_count, size=count - 1, replace=False)
    later_passage_starts = np.sort(gaps_to_cut) + 1
    edges = [0, *later_passage_starts, len(sentences)]
    return [np.concatenate(sentences[start:end]) for start, end in itertools.pairwise(edges)]


class _Augmenter:
    """Gives each paragraph of a split one kind of change, which is drawn by the paragraph's id."""

    def __init__(self, split: Split, tokenizer: Tokenizer, max_tokens: int, english: bool) -> None:
        self._split = split
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        self._english = english
        self._shuffle_words = WordShuffler(tokenizer)
        self._documents = documents.group_by_document(split.ids)
        self._sources = documents.group_by_source(split.ids)

    def __call__(self, index: int) -> tuple[list[Sentence], bool]:
        """Alter one paragraph, by a kind of change that is drawn with its id as the seed.

        Returns:
            The new sentences, and whether the last of them is an intruder, which does not belong.
        """
        original = self._split[index]
        rng = np.random.default_rng(seed_of(self._split.ids[index]))
        kinds = list(_CHANCE_OF_KIND)
        chances = list(_CHANCE_OF_KIND.values())
        kind = rng.choice(kinds, p=chances)
        if kind == "extended":
            return self._with_following_paragraphs(index, rng), False
        if kind == "markers" and self._english:
            return markers.add_markers(original, rng, self._tokenizer, self._max_tokens), False
        if kind == "all_scrambled":  # No sentence belongs, so the last serves as the intruder.
            order = rng.permutation(len(original))
            return [self._shuffle_words(original[i], rng) for i in order], True

        # Any other paragraph may be joined into passages, and some kinds then add an intruder.
        sentences = self._maybe_as_passages(original, rng)
        # Only one kind uses this sentence, but moving its draw would change the draws that follow.
        own_sentence = original[rng.integers(len(original))]
        intruder = None
        if kind == "scrambled_sentence":
            intruder = self._shuffle_words(own_sentence, rng)
        elif kind == "repeated":
            intruder = sentences[rng.integers(len(sentences))]
        elif kind in ("other_document", "same_document"):
            intruder = self._sentence_of_another(index, rng, same_document=kind == "same_document")
        if intruder is None:
            return sentences, False
        return [*sentences, intruder], True

    def _document_around(self, index: int) -> list[int]:
        """Return the indices of all the paragraphs in a paragraph's document, in reading order."""
        return self._documents[documents.document_of(self._split.ids[index])]

    def _sentence_of_another(
        self, index: int, rng: np.random.Generator, same_document: bool
    ) -> Sentence | None:
        """Draw a sentence of another paragraph, or return None if the draw hits paragraph `index`.

        The other paragraph is from the same document if that is asked for and the document has
        several paragraphs. Otherwise it is from anywhere in the same source, such as Wikipedia.
        """
        document = self._document_around(index)
        if same_document and len(document) > 1:
            candidates = document
        else:
            candidates = self._sources[documents.source_of(self._split.ids[index])]
        other_index = candidates[rng.integers(len(candidates))]
        if other_index == index:
            return None
        other = self._split[other_index]
        return other[rng.integers(len(other))]

    def _with_following_paragraphs(self, index: int, rng: np.random.Generator) -> list[Sentence]:
        """Return a paragraph's sentences and those that follow it, up to a random length.

        The sentences end early where the document does, or where a paragraph is missing from it.
        """
        ids = self._split.ids
        sentences = self._split[index]
        drawn_length = int(rng.integers(*_EXTENDED_LENGTHS, endpoint=True))
        target_length = max(len(sentences), drawn_length)
        document = self._document_around(index)
        following = document[document.index(index) + 1 :]
        next_number = documents.number_of(ids[index]) + 1
        for other in following:
            comes_after_gap = documents.number_of(ids[other]) != next_number
            if comes_after_gap or len(sentences) >= target_length:
                break
            sentences += self._split[other]
            next_number += 1
        return sentences[:target_length]

    def _maybe_as_passages(
        self, sentences: list[Sentence], rng: np.random.Generator
    ) -> list[Sentence]:
        """Return the sentences as they are, or by chance joined into a few longer passages.

        The more sentences there are, the likelier they are to be joined.
        """
        chance = (len(sentences) - _LONGEST_NEVER_JOINED) * _JOIN_CHANCE_PER_SENTENCE
        if rng.random() >= min(chance, _MAX_JOIN_CHANCE):
            return sentences
        count = int(rng.integers(*_PASSAGE_COUNTS, endpoint=True))
        passages = join_into_passages(sentences, count, rng)
        return [both_ends(passage, self._max_tokens) for passage in passages]
