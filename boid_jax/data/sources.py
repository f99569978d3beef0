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
from boid_jax.data.layouts.parts import CorpusPart, Layout, file_part, passage_of_sentences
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
_DAILY_FILE = re.compile(r"\d{4}-\d\d-\d\d(\.\d+)?\.json")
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
    """Return a fingerprint of our code and the libraries that turn files into tokens."""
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
        """The splits that the corpus's files belong to. None stands for files of no named split."""
        return {part.split for part in self.parts}

    def as_test(self) -> "Source":
        """Return this corpus with all its paragraphs in the test split."""
        if self.given_splits == {"test"}:
            return self
        parts = [part._replace(split="test") for part in self.parts]
        digest = files.fingerprint([self.digest, "test"])
        return dataclasses.replace(self, digest=digest, parts=parts)

    def first(self, count: int) -> "Source":
        """Return this corpus with only the first `count` paragraphs of each split, or all if 0.

        The files that name no split count together as one split.
        """
        if not count:
            return self
        digest = files.fingerprint([self.digest, count])
        return dataclasses.replace(self, digest=digest, limit=count)

    def report(self) -> None:
        """Log which file goes to which split."""
        for file_split, destinations in self._destinations().items():
            paths = [part.relative_path for part in self.parts if part.split == file_split]
            described = ", ".join(destinations)
            if len(destinations) > 1:
                described += " (by a hash)"
            log.info("%s: %s from %s", self.label, described, _listed(paths))
        if self.passed_over:
            log.info("%s: passed over %s", self.label, _listed(self.passed_over))

    def _destinations(self) -> dict[str | None, list[str]]:
        """Return, for each split that has files, the splits that those files' paragraphs go to.

        A split with no files takes paragraphs from a donor: the files that name no split (None), or
        else the training files, or else the validation files. Test files are never divided.
        """
        given = self.given_splits
        destinations: dict[str | None, list[str]] = {
            split: [split] for split in SPLITS if split in given
        }
        missing = set(SPLITS) - given
        for donor in (None, "train", "validation"):
            if donor in given:
                own_split = donor or "train"  # Files that name no split are mainly for training.
                fed_by_donor = {own_split, *missing}
                destinations[donor] = [split for split in SPLITS if split in fed_by_donor]
                break
        return destinations

    def examples(self) -> Iterator[tuple[str, Example]]:
        """Read the corpus's files, and yield each paragraph as (its split, the paragraph).

        A paragraph that has no id in its file gets one such as "test-12", from its line's number.
        If its split has several files, the id names the file too, as in "test-a.txt-12".
        """
        for name in self.downloads:
            download(name)
        destinations = self._destinations()  # A file's paragraphs may go to several splits.
        file_labels = self._file_labels()
        seen_ids: set[str | None] = set()
        read_so_far: collections.Counter[str | None] = collections.Counter()
        for part, file_label in zip(self.parts, file_labels, strict=True):
            remaining = None if self.limit is None else self.limit - read_so_far[part.split]
            for passage in itertools.islice(part.read(), remaining):
                read_so_far[part.split] += 1
                if self.distinct:  # Only the first paragraph with each id is kept.
                    if passage.id in seen_ids:
                        continue
                    seen_ids.add(passage.id)
                paragraph = self._divide(passage)
                split = _choose_split(paragraph, destinations[part.split])
                paragraph_id = paragraph.id or f"{split}-{file_label}{paragraph.line}"
                yield split, Example(paragraph_id, paragraph.sentences)

    def _divide(self, passage: Passage) -> Paragraph:
        """Split a passage into sentences. If its lines carry vectors, so do the sentences."""
        paragraph = SPLITTERS[self.splitter](passage, self.language)
        if own_vectors := vectors.vectors_of([line.text for line in passage.lines]):
            embedded = vectors.with_vectors(paragraph.sentences, own_vectors)
            return paragraph._replace(sentences=embedded)
        return paragraph

    def _file_labels(self) -> list[str]:
        """Return a label for each file, which keeps its paragraphs' ids unique within its split.

        A split's only file needs none. Any other has its name, or its path if that name recurs.
        """
        files_in_split = collections.Counter(part.split for part in self.parts)
        namesakes = collections.Counter((part.split, part.name) for part in self.parts)
        labels = []
        for part in self.parts:
            if files_in_split[part.split] == 1:
                labels.append("")
            elif namesakes[part.split, part.name] == 1:
                labels.append(f"{part.name}-")
            else:
                labels.append(f"{part.relative_path}-")
        return labels

    def read(self, split: str) -> Iterator[Example]:
        """Yield one split's paragraphs in the files' order, from a cache that is built once."""
        cached = files.cache_dir() / "sentences" / f"{self.digest}_{reader_version()}"
        with files.building(cached) as folder:
            if folder:  # `folder` is None if the cache has the sentences already.
                self._write(folder)
        with (
            (cached / f"{split}.jsonl").open() as lines,
            (cached / f"{split}.vectors").open("rb") as vector_file,
        ):
            for line in lines:
                paragraph_id, sentences, has_vectors = json.loads(line)
                if has_vectors:
                    sentences = vectors.with_vectors(sentences, np.load(vector_file))
                yield Example(paragraph_id, sentences)

    def _write(self, folder: Path) -> None:
        """Write two files for each split: its paragraphs as JSON Lines, and any of their vectors.

        The second file has a NumPy array for each paragraph with vectors, one after another.
        """
        with contextlib.ExitStack() as stack:
            text_files = {}
            vector_files = {}
            for split in SPLITS:
                text_files[split] = stack.enter_context((folder / f"{split}.jsonl").open("w"))
                vector_files[split] = stack.enter_context((folder / f"{split}.vectors").open("wb"))
            examples = tqdm(self.examples(), "reading", unit=" paragraphs", disable=None)
            for split, example in examples:
                own_vectors = vectors.vectors_of(example.sentences)
                row = [example.id, example.sentences, bool(own_vectors)]
                text_files[split].write(json.dumps(row) + "\n")
                if own_vectors:
                    np.save(vector_files[split], own_vectors)
            bytes_written = sum(file.tell() for file in text_files.values())
            if not bytes_written:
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
    if pairs_file := published.find_sentence_pairs(root):
        return published.sentence_pairs(pairs_file)
    if not root.is_dir():
        return Layout([file_part(root, split=None, options=options)], used=[root])
    if published.has_document_lists(root):
        return published.document_lists(root, options)
    if published.is_tfds(root):
        return published.prepared_tfds(root, options)
    return folders.folder_layout(root, options)


def _demo_source() -> Source:
    """Return the demo's corpus, which is the prose in the installed libraries' docstrings."""

    def read() -> Iterator[Passage]:
        for number, sentences in enumerate(docstrings.paragraphs(), 1):
            yield passage_of_sentences(sentences, number)

    splitter = 1
    sizes = [(file.name, file.stat().st_size) for file in docstrings.source_files()]
    return Source(
        label="the docstrings",
        digest=files.fingerprint([splitter, sizes]),
        parts=[
            CorpusPart(split=None, name="demo", read=read, relative_path="the installed libraries")
        ],
        splitter=splitter,
        language="en",
        is_standard=True,
    )


def full_arxiv(path: str, options: ReadOptions, splitter: int) -> Source:
    """Return the full arXiv corpus, which has a file of papers for each day to the end of 2016.

    Validation and test papers come only from the sample, which is the first half of 2016. A revised
    paper is in several files, and only its first reading counts. So the sample is read first, which
    keeps its papers in their splits, and then the other days from the newest.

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

    # A file's name is its date, as in 2016-01-04.json, so names compare as dates do.
    days = [file for file in found if _DAILY_FILE.fullmatch(file.name) and file.name < _FULL_END]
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
    # With the split None, a hash of each paper's id sends it to training, validation or test.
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
    """Return the corpus that a layout describes, with a digest of its files and how they are read.

    For files that are yet to be downloaded, `pinned` gives the checksums that go into the digest.
    """
    if pinned:
        content = [(file.name, pinned[file]) for file in layout.used]
    else:
        content = [(file.name, files.sha256(file)) for file in layout.used]
    splits = [(part.split, part.name) for part in layout.parts]
    # The digests that runs have saved may lack `language` and `group_by`. Each of those options is
    # left out if it has no effect, so that the saved digests still match.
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
