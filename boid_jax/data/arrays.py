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


def write_split(
    folder: Path, split: str, examples: Iterable["Example"], preprocessor: Preprocessor
) -> dict[str, int]:
    """Tokenise the examples, and return how many paragraphs and sentences were written or cut."""
    counts = {"kept": 0, "sentences": 0, "sentences_cut_to_max_tokens": 0}
    source, ids = iter(examples), []
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context((folder / f"{split}.{x}").open("wb")) for x in _ARRAYS]
        while chunk := list(itertools.islice(source, 500)):
            texts = [text for example in chunk for text in example.sentences]
            whole = preprocessor.tokenise(texts)
            sentences = list(map(preprocessor.truncate, whole, texts))
            lengths = [len(example.sentences) for example in chunk]
            arrays = np.concatenate(sentences), list(map(len, sentences)), lengths
            for output, array in zip(outputs, arrays, strict=True):
                output.write(np.asarray(array, np.int32).data)
            ids += [example.id for example in chunk]
            counts["kept"] += len(chunk)
            counts["sentences"] += len(sentences)
            too_long = [len(tokens) > preprocessor.max_tokens for tokens in whole]
            counts["sentences_cut_to_max_tokens"] += sum(too_long)
    (folder / f"{split}.ids").write_text(json.dumps(ids))
    return counts


def split_is_whole(folder: epath.Path, split: str, paragraphs: int) -> bool:
    """Whether the files of `write_split` agree with each other, and hold so many paragraphs.

    Raises:
        FileNotFoundError: If one is missing.
        ValueError: If one ends in the middle of a value.
    """
    ids = json.loads((folder / f"{split}.ids").read_bytes())
    lengths = np.frombuffer((folder / f"{split}.lengths").read_bytes(), np.int32)
    sizes = np.frombuffer((folder / f"{split}.sizes").read_bytes(), np.int32)
    token_bytes = (folder / f"{split}.tokens").stat().length
    return bool(
        len(ids) == len(lengths) == paragraphs
        and lengths.sum() == len(sizes)
        and sizes.sum() * sizes.itemsize == token_bytes
    )


class Split:
    """The paragraphs of a split, each a list of token arrays in true order.

    Attributes:
        ids: Each paragraph's id.
        lengths: Each paragraph's number of sentences.
        sizes: Each sentence's number of tokens, for all paragraphs end to end.
        tokens: All the tokens, end to end.
        token_starts: Where each sentence starts among the tokens.
        sentence_starts: Where each paragraph starts among the sentences.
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
        self.tokens, self.lengths, self.intruded = tokens, lengths, intruded
        self.sizes = sizes
        self.ids = list(map(str, ids if len(ids) else range(len(lengths))))
        self.token_starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        self.sentence_starts = np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])
        self.token_counts = np.diff(self.token_starts[self.sentence_starts])
        self.longest_sentence = int(sizes.max(initial=0))

    @classmethod
    def of(
        cls,
        paragraphs: Sequence[Sequence[Int[ArrayLike, " tokens"]]],
        ids: Sequence[str] = (),
        intruded: Sequence[bool] | None = None,
    ) -> "Split":
        """From paragraphs in memory. Ids fix how evaluation shuffles each; by default, numbers."""
        sentences = [np.asarray(each, np.int32) for paragraph in paragraphs for each in paragraph]
        return cls(
            np.concatenate([np.zeros(0, np.int32), *sentences]),
            np.array(list(map(len, sentences)), np.int32),
            np.array(list(map(len, paragraphs)), np.int32),
            ids,
            None if intruded is None else np.array(intruded, bool),
        )

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """Concatenate splits."""
        flags = [flag for each in splits if each.intruded is not None for flag in each.intruded]
        paragraphs = [split[index] for split in splits for index in range(len(split))]
        return cls.of(paragraphs, [key for split in splits for key in split.ids], flags or None)

    def select(self, indices: Sequence[int]) -> "Split":
        """Return the paragraphs at these indices."""
        return Split.of([self[index] for index in indices], [self.ids[index] for index in indices])

    def where(self, keep: Callable[[str], bool]) -> "Split":
        """Return the paragraphs whose ids pass a test."""
        indices = [index for index, key in enumerate(self.ids) if keep(key)]
        return self if len(indices) == len(self) else self.select(indices)

    @classmethod
    def open(cls, folder: Path, split: str) -> "Split":
        """Open what `write_split` wrote."""
        tokens, sizes, lengths = (
            np.asarray(np.memmap(path, np.int32, "r"))
            if path.stat().st_size
            else np.zeros(0, np.int32)
            for path in (folder / f"{split}.{name}" for name in _ARRAYS)
        )
        return cls(tokens, sizes, lengths, json.loads((folder / f"{split}.ids").read_text()))

    def as_arrays(self) -> dict[str, np.ndarray]:
        """Return the arguments from which the constructor makes this split again."""
        arrays = {"tokens": self.tokens, "sizes": self.sizes, "lengths": self.lengths}
        arrays["ids"] = np.array(self.ids)
        return arrays if self.intruded is None else arrays | {"intruded": self.intruded}

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> list[Int[np.ndarray, " tokens"]]:
        first, last = self.sentence_starts[index], self.sentence_starts[index + 1]
        edges = self.token_starts[first : last + 1].tolist()
        return [self.tokens[start:end] for start, end in itertools.pairwise(edges)]
