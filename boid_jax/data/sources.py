"""A corpus as paragraphs in three splits, from any of the layouts of docs/data.md."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from etils import epath
from tqdm import tqdm

from boid_jax import files
from boid_jax.data import docstrings, first_splitter
from boid_jax.data.download import checksums, download
from boid_jax.data.layouts import folders, listing, published
from boid_jax.data.layouts.parts import CorpusPart, Layout, file_part, split_already
from boid_jax.errors import UserError
from boid_jax.text import reader, vectors
from boid_jax.text.paragraph import Paragraph, Passage, ReadOptions

log = logging.getLogger(__name__)
SPLITS = ("train", "validation", "test")
DOWNLOAD = "download:"
"""Before a data set's name, this stands for the path of its pinned download."""
# Add a version when the same text would be split differently. Runs resume with their own.
SPLITTERS = {1: first_splitter.divide, 2: reader.divide}
_NAMES_SHOWN = 20  # of each split, in the log
_HASH_BUCKETS = 20  # One is for the test split, one for validation, and the rest for training.
_ARXIV_LISTS = ("arxiv", "arxiv_rest")
_DAY = re.compile(r"\d{4}-\d\d-\d\d(\.\d+)?\.json")
# These are compared with the names of the mirror's daily files. An end is not included.
_SAMPLE_START = "2016-01"
_SAMPLE_END = "2016-07"
_FULL_END = "2017"
_READING_CODE = (
    "text/**/*.py",
    "data/layouts/*.py",
    "data/docstrings.py",
    "data/first_splitter.py",
    "data/sources.py",
    "data/selection.py",
    "data/overlap.py",
    "data/arrays.py",
)
_READING_LIBRARIES = ("sentencex", "markdown-it-py", "mdit-py-plugins", "mammoth", "tokenizers")


@functools.cache
def reader_version() -> str:
    """Return a name that changes with any code that turns files into sentences or tokens."""
    package = Path(files.__file__).parent
    code = sorted(path for pattern in _READING_CODE for path in package.glob(pattern))
    versions = [metadata.version(library) for library in _READING_LIBRARIES]
    return files.fingerprint([*map(files.sha256, code), *versions])


class Example(NamedTuple):
    """A paragraph in its true order."""

    id: str
    sentences: list[str]


@dataclasses.dataclass(frozen=True)
class Source:
    """A corpus as text: its files, and how they are read into three splits of paragraphs.

    Attributes:
        label: Names the corpus in messages.
        digest: Changes with the files' content, and with the options for reading them.
        parts: The files, each with the split that the layout gives it.
        splitter: The version of the sentence splitter, which is a key of `SPLITTERS`.
        language: The text's language, for the sentence splitter.
        distinct: Whether a paragraph is dropped if its id came before.
        downloads: The data sets to fetch, but only once the text is needed.
        limit: The most paragraphs that are read of each split of the layout.
        passed_over: The files that are not read, each with the reason.
        is_standard: Whether this is a download or the demo, whose splits are fixed.
    """

    label: str
    digest: str
    parts: list[CorpusPart]
    splitter: int
    language: str
    distinct: bool = False
    downloads: tuple[str, ...] = ()
    limit: int | None = None
    passed_over: Sequence[str] = ()
    is_standard: bool = False

    @property
    def given_splits(self) -> set[str | None]:
        """The splits that the layout names, and None if it leaves any files to the hash."""
        return {part.split for part in self.parts}

    def as_test(self) -> "Source":
        """Return this corpus with all its paragraphs in the test split."""
        if self.given_splits == {"test"}:
            return self
        parts = [part._replace(split="test") for part in self.parts]
        digest = files.fingerprint([self.digest, "test"])
        return dataclasses.replace(self, digest=digest, parts=parts)

    def first(self, count: int) -> "Source":
        """Return this corpus cut to `count` paragraphs of each split of the layout; 0 cuts none."""
        if not count:
            return self
        digest = files.fingerprint([self.digest, count])
        return dataclasses.replace(self, digest=digest, limit=count)

    def report(self) -> None:
        """Log which file goes to which split."""
        for given, splits in self._destinations().items():
            places = [part.place for part in self.parts if part.split == given]
            use = ", ".join(splits)
            if len(splits) > 1:
                use += " (by a hash)"
            log.info("%s: %s from %s", self.label, use, _listed(places))
        if self.passed_over:
            log.info("%s: passed over %s", self.label, _listed(self.passed_over))

    def _destinations(self) -> dict[str | None, list[str]]:
        """Return, for each split that the layout gives, the splits that its paragraphs go to.

        The splits that the layout lacks are cut from one donor: the files that name no split, or
        else the training files, or else the validation files. Test files are never divided.
        """
        given = self.given_splits
        destinations: dict[str | None, list[str]] = {
            split: [split] for split in SPLITS if split in given
        }
        for donor in (None, "train", "validation"):
            if donor in given:
                # The donor feeds "train", its own split, and every split that the layout lacks.
                destinations[donor] = [
                    split for split in SPLITS if split in ("train", donor) or split not in given
                ]
                break
        return destinations

    def examples(self) -> Iterator[tuple[str, Example]]:
        """Yield every paragraph, after the name of its split. Nothing is cached.

        A paragraph that has no id in its file gets one such as "test-12", from its line's number.
        """
        for name in self.downloads:
            download(name)
        destinations = self._destinations()
        file_labels = self._file_labels()
        seen_ids: set[str | None] = set()
        read_so_far: collections.Counter[str | None] = collections.Counter()
        for part, file_label in zip(self.parts, file_labels, strict=True):
            remaining = None if self.limit is None else self.limit - read_so_far[part.split]
            for passage in itertools.islice(part.read(), remaining):
                read_so_far[part.split] += 1
                if self.distinct:
                    if passage.id in seen_ids:
                        continue
                    seen_ids.add(passage.id)
                paragraph = self._divide(passage)
                split = _choose_split(paragraph, destinations[part.split])
                paragraph_id = paragraph.id or f"{split}-{file_label}{paragraph.line}"
                yield split, Example(paragraph_id, paragraph.sentences)

    def _divide(self, passage: Passage) -> Paragraph:
        """Split a passage into sentences. Any that brought their own vectors keep them."""
        paragraph = SPLITTERS[self.splitter](passage, self.language)
        if own_vectors := vectors.vectors_of([line.text for line in passage.lines]):
            embedded = vectors.with_vectors(paragraph.sentences, own_vectors)
            return paragraph._replace(sentences=embedded)
        return paragraph

    def _file_labels(self) -> list[str]:
        """Return for each file what tells it from the others of its split, in a paragraph's id."""
        files_in_split = collections.Counter(part.split for part in self.parts)
        namesakes = collections.Counter((part.split, part.name) for part in self.parts)
        labels = []
        for part in self.parts:
            if files_in_split[part.split] == 1:
                labels.append("")
            elif namesakes[part.split, part.name] == 1:
                labels.append(f"{part.name}-")
            else:
                labels.append(f"{part.place}-")
        return labels

    def read(self, split: str) -> Iterator[Example]:
        """Yield one split's paragraphs, in the files' order. The split sentences are cached."""
        cached = files.cache_dir() / "sentences" / f"{self.digest}_{reader_version()}"
        with files.building(cached) as folder:
            if folder:  # `folder` is None if the cache has the sentences already.
                self._write(folder)
        with (
            (cached / f"{split}.jsonl").open() as lines,
            (cached / f"{split}.vectors").open("rb") as tables,
        ):
            for line in lines:
                paragraph_id, sentences, has_vectors = json.loads(line)
                if has_vectors:
                    sentences = vectors.with_vectors(sentences, np.load(tables))
                yield Example(paragraph_id, sentences)

    def _write(self, folder: Path) -> None:
        """Write two files for each split: its paragraphs as JSON Lines, and any of their vectors.

        The second file has a NumPy array for each paragraph with vectors, one after another.
        """
        with contextlib.ExitStack() as stack:
            lines = {}
            tables = {}
            for split in SPLITS:
                lines[split] = stack.enter_context((folder / f"{split}.jsonl").open("w"))
                tables[split] = stack.enter_context((folder / f"{split}.vectors").open("wb"))
            examples = tqdm(self.examples(), "reading", unit=" paragraphs", disable=None)
            for split, example in examples:
                own_vectors = vectors.vectors_of(example.sentences)
                row = [example.id, example.sentences, bool(own_vectors)]
                lines[split].write(json.dumps(row) + "\n")
                if own_vectors:
                    np.save(tables[split], own_vectors)
            if not any(output.tell() for output in lines.values()):
                raise UserError(f"{self.label}: the corpus is empty")


def _listed(names: Sequence[str]) -> str:
    """Return the first few names with commas between them, and the count of any others."""
    text = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        text += f" and {len(names) - _NAMES_SHOWN:,} more"
    return text


def _choose_split(paragraph: Paragraph, splits: list[str]) -> str:
    """Return which of some splits a paragraph goes to, by a hash of its id or else of its text.

    If there are several splits, "train" is one of them, and each of the others gets a twentieth.
    """
    if len(splits) == 1:
        return splits[0]
    key = paragraph.id or "\n".join(paragraph.sentences)
    bucket = int(hashlib.sha256(key.encode()).hexdigest(), 16) % _HASH_BUCKETS
    if bucket == 0 and "test" in splits:
        return "test"
    if bucket == 1 and "validation" in splits:
        return "validation"
    return "train"


def find_source(name: str, path: str, options: ReadOptions, splitter: int = 2) -> Source:
    """Return the corpus at a path, or with no path the data set of a name.

    Args:
        name: The data set. With no `path`, it is downloaded, unless it is the demo.
        path: A file or a folder, or "download:" and the name of a data set.
        options: How to read the files.
        splitter: The version of the sentence splitter.
    """
    if name == "demo" and not path:
        return _demo_source()
    path = path or DOWNLOAD + name
    is_download = path.startswith(DOWNLOAD)
    root = files.resolve(download(path.removeprefix(DOWNLOAD)) if is_download else path)
    if not root.exists():
        raise UserError(f"{root}: no such file or folder (data.path, or another corpus's path)")
    source = from_layout(root, _layout_of(root, options), options, splitter)
    return dataclasses.replace(source, is_standard=is_download)


def _layout_of(root: epath.Path, options: ReadOptions) -> Layout:
    """Recognise how a file or a folder holds its corpus, and return that layout."""
    if pairs := published.find_sentence_pairs(root):
        return published.sentence_pairs(pairs)
    if not root.is_dir():
        return Layout([file_part(root, None, options)], used=[root])
    if published.has_document_lists(root):
        return published.document_lists(root, options)
    if published.is_tfds(root):
        return published.prepared_tfds(root, options)
    return folders.folder_layout(root, options)


def _demo_source() -> Source:
    """Return the demo's corpus, which is the prose in the installed libraries' docstrings."""

    def read() -> Iterator[Passage]:
        for number, sentences in enumerate(docstrings.paragraphs(), 1):
            yield split_already(sentences, number)

    splitter = 1
    sizes = [(file.name, file.stat().st_size) for file in docstrings.source_files()]
    return Source(
        label="the docstrings",
        digest=files.fingerprint([splitter, sizes]),
        parts=[CorpusPart(None, "demo", read, "the installed libraries")],
        splitter=splitter,
        language="en",
        is_standard=True,
    )


def full_arxiv(path: str, options: ReadOptions, splitter: int) -> Source:
    """Return arXiv in full: the mirror's daily files to the end of 2016.

    Only the days of the sample give held-out papers. Those days are read first, and then the
    others from the newest, so a revised paper is read once and never changes its split.

    Args:
        path: A folder of the daily files. If it is empty, they are downloaded, but only when their
            text is read. So a run that already has its tokens downloads nothing.
        options: How to read the files.
        splitter: The version of the sentence splitter.
    """
    downloads = () if path else _ARXIV_LISTS
    pinned: dict[epath.Path, str] = {}
    for name in downloads:
        pinned |= {epath.Path(file): checksum for file, checksum in checksums(name).items()}
    if path:
        root = files.resolve(path)
        found = listing.without_notices(root) if root.is_dir() else []
    else:
        found = list(pinned)
        root = found[0].parent

    days = [file for file in found if _DAY.fullmatch(file.name) and file.name < _FULL_END]
    sample = []
    rest = []
    for day in sorted(days, key=lambda file: file.name):
        if _SAMPLE_START <= day.name < _SAMPLE_END:
            sample.append(day)
        else:
            rest.append(day)
    rest.reverse()
    if not sample:
        raise UserError(
            f"{root}: data.size=full needs a folder of the mirror's daily files, with those of "
            "the first half of 2016, such as 2016-01-04.json. Unset data.path to download them"
        )
    # The split None leaves the sample's papers to the hash, which holds some of them out.
    parts = [file_part(file, None, options) for file in sample]
    parts += [file_part(file, "train", options) for file in rest]
    source = from_layout(root, Layout(parts, sample + rest), options, splitter, pinned)
    return dataclasses.replace(source, distinct=True, downloads=downloads, is_standard=True)


def from_layout(
    root: epath.Path,
    layout: Layout,
    options: ReadOptions,
    splitter: int,
    pinned: dict[epath.Path, str] | None = None,
) -> Source:
    """Return the corpus of a layout. `pinned` has the checksums of files yet to be downloaded."""
    if pinned:
        content = [(file.name, pinned[file]) for file in layout.used]
    else:
        content = [(file.name, files.sha256(file)) for file in layout.used]
    splits = [(part.split, part.name) for part in layout.parts]
    # Runs store the digest, so what goes into it must not change.
    settings = dataclasses.asdict(options)
    if splitter == 1:  # The first splitter has no language.
        del settings["language"]
    if not options.group_by:
        del settings["group_by"]
    return Source(
        label=str(root),
        digest=files.fingerprint([splitter, settings, content, splits]),
        parts=layout.parts,
        splitter=splitter,
        language=options.language,
        passed_over=layout.passed_over,
    )
