"""A layout says how to read each file of a corpus, and which split each file is."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from etils import epath

from boid_jax.text import reader, vectors
from boid_jax.text.paragraph import Line, Passage, ReadOptions


class CorpusPart(NamedTuple):
    """Paragraphs that a layout assigns to one split, or to none.

    Attributes:
        split: "train", "validation" or "test". None leaves the choice to a hash of each paragraph.
        name: The file's own name, which goes into the corpus's digest.
        read: Yields the paragraphs.
        relative_path: The file's path within the corpus.
    """

    split: str | None
    name: str
    read: Callable[[], Iterator[Passage]]
    relative_path: str


class Layout(NamedTuple):
    """A corpus's files.

    Attributes:
        parts: What is read, in order.
        used: The files whose content decides the digest.
        passed_over: The other files, each with the reason in brackets.
    """

    parts: list[CorpusPart]
    used: list[epath.Path]
    passed_over: Sequence[str] = ()


def file_part(
    path: epath.Path, split: str | None, options: ReadOptions, relative_path: str = ""
) -> CorpusPart:
    """Describe one file of a corpus: its split, if that is known, and how to read its passages."""

    def read() -> Iterator[Passage]:
        with path.open("rb") as stream:
            if options.field == vectors.FIELD:
                yield from vectors.read_passages(stream, str(path))
            else:
                yield from reader.read_passages(stream, str(path), options)

    return CorpusPart(split, path.name, read, relative_path or path.name)


def passage_of_sentences(
    sentences: list[str], line_number: int, paragraph_id: str | None = None
) -> Passage:
    """Return a passage that is already split into sentences, and will not be split again."""
    texts = sentences or [""]  # A passage has at least one line.
    return Passage("sentences", [Line(line_number, text) for text in texts], paragraph_id)
