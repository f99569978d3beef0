"""A tokenised split on disk: flat, memory-mapped arrays, so that a corpus need not fit in RAM."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Int

from boid_jax.data.sources import Example
from boid_jax.text.tokenizer import Tokenizer

_ARRAYS = ("tokens", "sizes", "lengths")


def write_split(
    folder: Path, split: str, examples: Iterable[Example], tokenizer: Tokenizer, max_tokens: int
) -> dict[str, int]:
    """Tokenise the examples, and return how many paragraphs and sentences were written or cut."""
    counts = {"kept": 0, "sentences": 0, "sentences_cut_to_max_tokens": 0}
    source, ids = iter(examples), []
    paths = [folder / f"{split}.{name}" for name in _ARRAYS]
    with (
        paths[0].open("wb") as tokens,
        paths[1].open("wb") as sizes,
        paths[2].open("wb") as lengths,
    ):
        while chunk := list(itertools.islice(source, 500)):
            encoded = tokenizer.encode([text for example in chunk for text in example.sentences])
            tokens.write(
                np.array([t for found in encoded for t in found[:max_tokens]], np.int32).data
            )
            sizes.write(np.array([min(len(found), max_tokens) for found in encoded], np.int32).data)
            lengths.write(np.array([len(example.sentences) for example in chunk], np.int32).data)
            ids += [example.id for example in chunk if split != "train"]
            counts["kept"] += len(chunk)
            counts["sentences"] += len(encoded)
            counts["sentences_cut_to_max_tokens"] += sum(
                len(found) > max_tokens for found in encoded
            )
    (folder / f"{split}.ids").write_text(json.dumps(ids))
    return counts


class Split:
    """The paragraphs of a split, each a list of token arrays in true order."""

    def __init__(self, folder: Path, split: str) -> None:
        paths = [folder / f"{split}.{name}" for name in _ARRAYS]
        self._tokens, sizes, self.lengths = (
            np.asarray(np.memmap(path, np.int32, "r"))
            if path.stat().st_size
            else np.zeros(0, np.int32)
            for path in paths
        )
        self._token_starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        self._sentence_starts = np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])
        self.token_counts = np.diff(self._token_starts[self._sentence_starts])
        self.longest_sentence = int(sizes.max(initial=0))
        self.ids: list[str] = json.loads((folder / f"{split}.ids").read_text())

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> list[Int[np.ndarray, " tokens"]]:
        first, last = self._sentence_starts[index], self._sentence_starts[index + 1]
        edges = self._token_starts[first : last + 1].tolist()
        return [self._tokens[start:end] for start, end in itertools.pairwise(edges)]
