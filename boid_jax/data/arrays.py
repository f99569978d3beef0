"""A tokenised split as flat arrays. On disk they are memory-mapped, so they need not fit in RAM."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from etils import epath
from jaxtyping import ArrayLike, Bool, Int

from boid_jax.text.preprocessing import Preprocessor

if TYPE_CHECKING:
    from boid_jax.data.sources import Example

_ARRAYS = ("tokens", "sizes", "lengths")
_CHUNK = 500  # paragraphs that are tokenised together


def write_split(
    folder: Path, split: str, examples: Iterable["Example"], preprocessor: Preprocessor
) -> dict[str, int]:
    """Tokenise a split's paragraphs into files that `Split.open` reads.

    Returns:
        The counts of the paragraphs and sentences that were written, and of the sentences cut.
    """
    counts = {"kept": 0, "sentences": 0, "sentences_cut_to_max_tokens": 0}
    ids = []
    unread = iter(examples)
    with contextlib.ExitStack() as stack:
        outputs = {
            name: stack.enter_context((folder / f"{split}.{name}").open("wb")) for name in _ARRAYS
        }
        while chunk := list(itertools.islice(unread, _CHUNK)):
            texts = [text for example in chunk for text in example.sentences]
            uncut = preprocessor.tokenise(texts)
            sentences = list(map(preprocessor.truncate, uncut, texts))
            arrays = {
                "tokens": np.concatenate(sentences),
                "sizes": [len(sentence) for sentence in sentences],
                "lengths": [len(example.sentences) for example in chunk],
            }
            for name, array in arrays.items():
                outputs[name].write(np.asarray(array, np.int32).data)
            ids += [example.id for example in chunk]
            counts["kept"] += len(chunk)
            counts["sentences"] += len(sentences)
            too_long = [len(tokens) > preprocessor.max_tokens for tokens in uncut]
            counts["sentences_cut_to_max_tokens"] += sum(too_long)
    (folder / f"{split}.ids").write_text(json.dumps(ids))
    return counts


def split_is_whole(folder: epath.Path, split: str, paragraph_count: int) -> bool:
    """Whether a split's files have all the paragraphs, sentences and tokens that they should.

    Raises:
        FileNotFoundError: If a file is missing.
        ValueError: If a file ends in the middle of a value.
    """
    ids = json.loads((folder / f"{split}.ids").read_bytes())
    sentence_counts = np.frombuffer((folder / f"{split}.lengths").read_bytes(), np.int32)
    token_counts = np.frombuffer((folder / f"{split}.sizes").read_bytes(), np.int32)
    token_bytes = (folder / f"{split}.tokens").stat().length
    has_all_paragraphs = len(ids) == len(sentence_counts) == paragraph_count
    has_all_sentences = sentence_counts.sum() == len(token_counts)
    has_all_tokens = token_counts.sum() * np.dtype(np.int32).itemsize == token_bytes
    return bool(has_all_paragraphs and has_all_sentences and has_all_tokens)


def _map_into_memory(path: Path) -> Int[np.ndarray, " values"]:
    """Return a file's 32-bit integers, which are read from the disk only as they are used."""
    if path.stat().st_size == 0:  # An empty file cannot be mapped.
        return np.zeros(0, np.int32)
    return np.asarray(np.memmap(path, np.int32, "r"))


class Split:
    """The paragraphs of a split, each a list of token arrays in true order.

    Attributes:
        ids: Each paragraph's id.
        lengths: Each paragraph's number of sentences.
        sizes: Each sentence's number of tokens, for all paragraphs end to end.
        tokens: All the tokens, end to end.
        token_starts: Where each sentence starts among the tokens, and then where the last ends.
        sentence_starts: Where each paragraph starts among the sentences, and where the last ends.
        token_counts: Each paragraph's number of tokens.
        longest_sentence: The most tokens in any sentence.
        intruded: After augmentation, whether each paragraph's last sentence is an intruder.
    """

    def __init__(
        self,
        tokens: Int[np.ndarray, " tokens"],
        sizes: Int[np.ndarray, " sentences"],
        lengths: Int[np.ndarray, " paragraphs"],
        ids: Sequence[str],
        intruded: Bool[np.ndarray, " paragraphs"] | None = None,
    ) -> None:
        """Keep the arrays without copying them, and work out where each sentence starts.

        Args:
            tokens: The tokens of all the paragraphs, end to end.
            sizes: Each sentence's number of tokens.
            lengths: Each paragraph's number of sentences.
            ids: Each paragraph's id. If there are none, the paragraphs are numbered from 0.
            intruded: Whether each paragraph's last sentence is an intruder.
        """
        self.tokens = tokens
        self.sizes = sizes
        self.lengths = lengths
        self.intruded = intruded
        if len(ids):
            self.ids = [str(paragraph_id) for paragraph_id in ids]
        else:
            self.ids = [str(number) for number in range(len(lengths))]
        # Each sentence's first token, and each paragraph's first sentence. Both arrays have one
        # more entry, which marks the end of the split.
        self.token_starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        self.sentence_starts = np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])
        first_token_of_paragraph = self.token_starts[self.sentence_starts]
        self.token_counts = np.diff(first_token_of_paragraph)
        self.longest_sentence = int(sizes.max(initial=0))

    @classmethod
    def of(
        cls,
        paragraphs: Sequence[Sequence[Int[ArrayLike, " tokens"]]],
        ids: Sequence[str] = (),
        intruded: Sequence[bool] | None = None,
    ) -> "Split":
        """Return a split of paragraphs that are in memory.

        Args:
            paragraphs: Each paragraph's tokenised sentences, in true order.
            ids: Each paragraph's id, which fixes how evaluation shuffles it. By default, numbers.
            intruded: Whether each paragraph's last sentence is an intruder.
        """
        sentences = [np.asarray(each, np.int32) for paragraph in paragraphs for each in paragraph]
        return cls(
            tokens=np.concatenate([np.zeros(0, np.int32), *sentences]),
            sizes=np.array([len(sentence) for sentence in sentences], np.int32),
            lengths=np.array([len(paragraph) for paragraph in paragraphs], np.int32),
            ids=ids,
            intruded=None if intruded is None else np.array(intruded, bool),
        )

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """Return one split with the paragraphs of several, in turn."""
        paragraphs = []
        ids = []
        intruded: list[bool] = []
        for split in splits:
            paragraphs += [split[index] for index in range(len(split))]
            ids += split.ids
            intruded.extend([False] * len(split) if split.intruded is None else split.intruded)
        is_augmented = any(split.intruded is not None for split in splits)
        return cls.of(paragraphs, ids, intruded if is_augmented else None)

    def select(self, indices: Sequence[int]) -> "Split":
        """Return the paragraphs at these indices."""
        paragraphs = [self[index] for index in indices]
        ids = [self.ids[index] for index in indices]
        intruded = None if self.intruded is None else [self.intruded[index] for index in indices]
        return Split.of(paragraphs, ids, intruded)

    def where(self, keep: Callable[[str], bool]) -> "Split":
        """Return the paragraphs whose ids pass a test."""
        indices = [index for index, key in enumerate(self.ids) if keep(key)]
        return self if len(indices) == len(self) else self.select(indices)

    @classmethod
    def open(cls, folder: Path, split: str) -> "Split":
        """Open the files that `write_split` wrote."""
        arrays = [_map_into_memory(folder / f"{split}.{name}") for name in _ARRAYS]
        tokens, sizes, lengths = arrays
        ids = json.loads((folder / f"{split}.ids").read_text())
        return cls(tokens, sizes, lengths, ids)

    def as_arrays(self) -> dict[str, np.ndarray]:
        """Return the arguments from which the constructor makes this split again."""
        arrays = {"tokens": self.tokens, "sizes": self.sizes, "lengths": self.lengths}
        arrays["ids"] = np.array(self.ids)
        if self.intruded is not None:
            arrays["intruded"] = self.intruded
        return arrays

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> list[Int[np.ndarray, " tokens"]]:
        """Return the tokens of each sentence of one paragraph."""
        first_sentence = self.sentence_starts[index]
        past_last_sentence = self.sentence_starts[index + 1]
        edges = self.token_starts[first_sentence : past_last_sentence + 1].tolist()
        return [self.tokens[start:end] for start, end in itertools.pairwise(edges)]
