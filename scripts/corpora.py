"""The held-out texts that the bundled models are measured on. docs/data.md has the layout."""

import itertools
from pathlib import Path

from boid_jax.data.documents import document_of, number_of
from boid_jax.data.sources import Example, find_source
from boid_jax.text.paragraph import ReadOptions

Text = list[str]
"""The items of a text in their true order. They are sentences, unless said otherwise."""

PROSE = ("wiki", "stories", "news", "howto", "science")
MORE = ("more/wiki", "more/stories", "more/news", "more/howto", "more/essays")
"""These corpora hold whole documents, from which long texts can be cut."""
UNSEEN = {"roc": "valid.tsv", "sind": "dev.tsv"}
"""The corpora that the default model did not train on, each with its validation file."""
SAMPLE_SIZE = 400  # paragraphs of a corpus, unless a job says otherwise
_LONG_TEXT_SENTENCES = (8, 16, 32)
_LONG_TEXT_PARAGRAPHS = 5


class Corpora:
    """Reads the corpora under the folder `data`."""

    def __init__(self, data: Path) -> None:
        self.data = data

    def examples(self, name: str, split: str = "validation") -> list[Example]:
        """Return a split's paragraphs of two or more sentences, with their ids."""
        folder = self.data / "prose" / name if name in PROSE else self.data / name
        file = f"{split}.jsonl.gz"
        if name in UNSEEN:
            file = "test.tsv" if split == "test" else UNSEEN[name]
        source = find_source(name, str(folder / file), ReadOptions(), splitter=1)
        return [example for _, example in source.examples() if len(example.sentences) > 1]

    def texts(self, name: str, count: int = SAMPLE_SIZE, split: str = "validation") -> list[Text]:
        """Return the first `count` of a split's `examples`, without their ids."""
        return [example.sentences for example in self.examples(name, split)[:count]]

    def long_texts(self, split: str) -> dict[str, list[Text]]:
        """Return long texts that are cut from the starts of unbroken runs of paragraphs.

        Under "8", "16" and "32", a text has that many sentences. Under "passages", a text's items
        are five whole paragraphs.
        """
        as_sentences = []  # for each corpus, its runs
        as_paragraphs = []
        for name in MORE:
            runs = _unbroken_runs(self.examples(name, split))
            as_sentences.append([list(itertools.chain(*run)) for run in runs])
            as_paragraphs.append([list(map(" ".join, run)) for run in runs])
        texts = {str(size): _starts_in_turn(as_sentences, size) for size in _LONG_TEXT_SENTENCES}
        return texts | {"passages": _starts_in_turn(as_paragraphs, _LONG_TEXT_PARAGRAPHS)}


def _unbroken_runs(examples: list[Example]) -> list[list[Text]]:
    """Group the paragraphs that follow each other in a document, with none missing between."""
    runs: list[list[Text]] = []
    expected = None
    for key, sentences in examples:
        if (document_of(key), number_of(key)) != expected:
            runs.append([])
        runs[-1].append(sentences)
        expected = document_of(key), number_of(key) + 1
    return runs


def _starts_in_turn(corpora: list[list[Text]], size: int) -> list[Text]:
    """Return the first `size` items of each text that has so many, from each corpus in turn."""
    starts = []
    for texts in corpora:
        starts.append([text[:size] for text in texts if len(text) >= size])
    in_turn = itertools.chain(*itertools.zip_longest(*starts))
    return [text for text in in_turn if text is not None]
