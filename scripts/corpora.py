"""The held-out texts that the bundled models are measured on. docs/data.md has the layout."""

import itertools
from collections.abc import Callable
from pathlib import Path

from boid_jax.data.sources import Example, find_source
from boid_jax.text.paragraph import ReadOptions
from scripts import measures

PROSE = ("wiki", "stories", "news", "howto", "science")
MORE = ("more/wiki", "more/stories", "more/news", "more/howto", "more/essays")
UNSEEN = {"roc": "valid.tsv", "sind": "dev.tsv"}
LENGTHS = (8, 16, 32)
FIRST = 400


class Corpora:
    def __init__(self, data: Path) -> None:
        self.data = data

    def examples(self, name: str, split: str = "validation") -> list[Example]:
        folder = self.data / "prose" / name if name in PROSE else self.data / name
        file = f"{split}.jsonl.gz"
        if name in UNSEEN:
            file = "test.tsv" if split == "test" else UNSEEN[name]
        source = find_source(name, str(folder / file), ReadOptions(), splitter=1)
        return [example for _, example in source.examples() if len(example.sentences) > 1]

    def texts(self, name: str, count: int = FIRST, split: str = "validation") -> list[list[str]]:
        return [example.sentences for example in self.examples(name, split)[:count]]

    def long_texts(self, split: str) -> dict[str, list[list[str]]]:
        """The starts of unbroken texts that are long enough, taken from the five sets in turn."""
        kinds = [measures.unbroken_runs(self.examples(name, split)) for name in MORE]

        def starts(size: int, items: Callable[[list[list[str]]], list[str]]) -> list[list[str]]:
            long = [[run[:size] for run in map(items, kind) if len(run) >= size] for kind in kinds]
            return [text for turn in itertools.zip_longest(*long) for text in turn if text]

        texts = {str(size): starts(size, lambda run: sum(run, [])) for size in LENGTHS}
        return texts | {"passages": starts(5, lambda run: list(map(" ".join, run)))}
