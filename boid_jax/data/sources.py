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

from etils import epath
from tqdm import tqdm

from boid_jax import files
from boid_jax.data import docstrings, first_splitter
from boid_jax.data.download import checksums, download
from boid_jax.data.layouts import folders, published
from boid_jax.data.layouts.parts import Layout, Part, file_part, split_already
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
_ARXIV_LISTS = ("arxiv", "arxiv_rest")
_DAY = re.compile(r"\d{4}-\d\d-\d\d(\.\d+)?\.json")


@functools.cache
def reader_version() -> str:
    """Return a name that changes with any code that turns files into sentences or tokens."""
    package = Path(files.__file__).parent
    code = sorted([*package.glob("text/**/*.py"), *package.glob("data/layouts/*.py")])
    modules = ("first_splitter", "sources", "selection", "overlap")
    code += [package / "data" / f"{name}.py" for name in modules]
    libraries = ("sentencex", "markdown-it-py", "mdit-py-plugins", "mammoth", "tokenizers")
    return files.fingerprint([*map(files.sha256, code), *map(metadata.version, libraries)])


class Example(NamedTuple):
    """A paragraph in its true order."""

    id: str
    sentences: list[str]


@dataclasses.dataclass(frozen=True)
class Source:
    label: str  # for messages
    digest: str  # changes with the content
    parts: list[Part]
    splitter: int
    language: str
    distinct: bool = False  # whether a paragraph is dropped if its id came before
    downloads: tuple[str, ...] = ()  # fetched only once the text is needed
    limit: int | None = None  # how many paragraphs are read of each split of the layout
    passed_over: Sequence[str] = ()  # files, each with the reason
    is_standard: bool = False  # whether it is one of our own data sets, whose splits are fixed

    @property
    def given_splits(self) -> set[str | None]:
        """The splits that the layout names, and None if it leaves files to the hash."""
        return {part.split for part in self.parts}

    def as_test(self) -> "Source":
        """A source whose test split is all of this one's paragraphs."""
        if self.given_splits == {"test"}:
            return self
        parts = [part._replace(split="test") for part in self.parts]
        digest = files.fingerprint([self.digest, "test"])
        return dataclasses.replace(self, digest=digest, parts=parts)

    def report(self) -> None:
        """Log which file goes to which split."""
        cut = [x for x in SPLITS if x in ("train", self._donor) or x not in self.given_splits]
        for split in (*SPLITS, None):
            use = split or "train"
            if split == self._donor and len(cut) > 1:
                use = f"{', '.join(cut)} (by a hash)"
            if places := [part.place for part in self.parts if part.split == split]:
                log.info("%s: %s from %s", self.label, use, _listed(places))
        if self.passed_over:
            log.info("%s: passed over %s", self.label, _listed(self.passed_over))

    @property
    def _donor(self) -> str | None:
        """The split from which the missing ones are cut, or "" if there is only a test split."""
        return next((x for x in (None, "train", "validation") if x in self.given_splits), "")

    def first(self, count: int) -> "Source":
        """A source that stops reading early, or for a `count` of 0 this one."""
        digest = files.fingerprint([self.digest, count])
        return dataclasses.replace(self, digest=digest, limit=count) if count else self

    def examples(self) -> Iterator[tuple[str, Example]]:
        """Every paragraph with its split. Splits that the layout lacks are cut off by a hash."""
        given, donor = self.given_splits, self._donor
        in_split = collections.Counter(part.split for part in self.parts)
        namesakes = collections.Counter((part.split, part.name) for part in self.parts)
        seen: set[str | None] = set()
        counts: collections.Counter[str | None] = collections.Counter()
        for name in self.downloads:
            download(name)
        for part in self.parts:
            alone = in_split[part.split] == 1
            file = part.name if namesakes[part.split, part.name] == 1 else part.place
            left = self.limit and self.limit - counts[part.split]
            for passage in itertools.islice(part.read(), left):
                counts[part.split] += 1
                if self.distinct:
                    if passage.id in seen:
                        continue
                    seen.add(passage.id)
                paragraph = SPLITTERS[self.splitter](passage, self.language)
                split = part.split or "train"
                if part.split == donor:
                    split = _hashed_split(paragraph, given - {donor})
                place = paragraph.line if alone else f"{file}-{paragraph.line}"
                yield split, Example(paragraph.id or f"{split}-{place}", paragraph.sentences)

    def read(self, split: str) -> Iterator[Example]:
        """One split's paragraphs, in the order of the source. Splitting sentences is cached."""
        cached = files.cache_dir() / "sentences" / f"{self.digest}_{reader_version()}"
        with files.building(cached) as folder:
            if folder:
                self._write(folder)
        with (cached / f"{split}.jsonl").open() as lines:
            for line in lines:
                yield Example(*json.loads(line))

    def _write(self, folder: Path) -> None:
        with contextlib.ExitStack() as stack:
            outputs = {x: stack.enter_context((folder / f"{x}.jsonl").open("w")) for x in SPLITS}
            for split, example in tqdm(
                self.examples(), "reading", unit=" paragraphs", disable=None
            ):
                outputs[split].write(json.dumps(example) + "\n")
            if not any(output.tell() for output in outputs.values()):
                raise UserError(f"{self.label}: the corpus is empty")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _hashed_split(paragraph: Paragraph, given: set[str | None]) -> str:
    key = paragraph.id or "\n".join(map(vectors.without_vector, paragraph.sentences))
    bucket = int(hashlib.sha256(key.encode()).hexdigest(), 16) % 20
    split = {0: "test", 1: "validation"}.get(bucket, "train")
    return "train" if split in given else split


def find_source(name: str, path: str, options: ReadOptions, splitter: int = 2) -> Source:
    """With no `path`, a data set that has a pinned download is fetched."""
    if name == "demo" and not path:
        sizes = [(file.name, file.stat().st_size) for file in docstrings.source_files()]

        def read() -> Iterator[Passage]:
            return (split_already(x, i) for i, x in enumerate(docstrings.paragraphs(), 1))

        digest = files.fingerprint([1, sizes])
        parts = [Part(None, name, read, "the installed libraries")]
        return Source("the docstrings", digest, parts, 1, "en", is_standard=True)
    path = path or DOWNLOAD + name
    wanted = path.removeprefix(DOWNLOAD)
    root = files.resolve(download(wanted) if path.startswith(DOWNLOAD) else path)
    if not root.exists():
        raise UserError(f"{root}: no such file or folder (data.path, or another corpus's path)")
    if not root.is_dir():
        layout = Layout([file_part(root, None, options)], [root])
    elif published.has_document_lists(root):
        layout = published.document_lists(root, options)
    elif published.is_tfds(root):
        layout = published.prepared_tfds(root, options)
    else:
        layout = folders.folder_layout(root, options)
    source = source_of(root, layout, options, splitter)
    return dataclasses.replace(source, is_standard=path.startswith(DOWNLOAD))


def full_arxiv(path: str, options: ReadOptions, splitter: int) -> Source:
    """The mirror's daily files to the end of 2016. Only the sample's days give held-out papers.

    They come first, and then the newest, so a revised paper is read once and never changes split.
    The pinned checksums give its digest, so a run that has its tokens downloads nothing.
    """
    downloads = () if path else _ARXIV_LISTS
    pinned = {epath.Path(file): x for name in downloads for file, x in checksums(name).items()}
    root = files.resolve(path or next(iter(pinned)).parent)
    found = published.without_notices(root) if path and root.is_dir() else list(pinned)
    days = sorted((f for f in found if _DAY.fullmatch(f.name)), key=lambda file: file.name)
    sample = [file for file in days if "2016-01" <= file.name < "2016-07"]
    rest = [file for file in days if file.name < "2016-01" or "2016-07" <= file.name < "2017"][::-1]
    if not sample:
        raise UserError(
            f"{root}: data.size=full needs a folder of the mirror's daily files, with those of "
            "the first half of 2016, such as 2016-01-04.json. Unset data.path to download them"
        )
    parts = [file_part(file, None, options) for file in sample]
    parts += [file_part(file, "train", options) for file in rest]
    source = source_of(root, Layout(parts, sample + rest), options, splitter, pinned)
    return dataclasses.replace(source, distinct=True, downloads=downloads, is_standard=True)


def source_of(
    root: epath.Path,
    layout: Layout,
    options: ReadOptions,
    splitter: int,
    pinned: dict[epath.Path, str] | None = None,
) -> Source:
    """Return the corpus of a layout. `pinned` has the checksums of files yet to be downloaded."""
    parts, used, passed_over = layout
    content = [(file.name, pinned[file] if pinned else files.sha256(file)) for file in used]
    splits = [(part.split, part.name) for part in parts]
    settings = dataclasses.asdict(options)
    if splitter == 1:  # It has no language, and its runs' digests name none.
        del settings["language"]
    if not options.group_by:  # Runs that are older than this option keep their digest.
        del settings["group_by"]
    digest = files.fingerprint([splitter, settings, content, splits])
    return Source(str(root), digest, parts, splitter, options.language, passed_over=passed_over)
