"""Finds the splits of a corpus in a file or folder, in any of the layouts of docs/data.md."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from etils import epath
from tqdm import tqdm

from boid_jax import files
from boid_jax.data import docstrings, first_splitter
from boid_jax.data.download import checksums, download
from boid_jax.errors import UserError
from boid_jax.text import reader, vectors
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import Line, Paragraph, Passage, ReadOptions

SPLITS = ("train", "validation", "test")
DOWNLOAD = "download:"
"""Before a data set's name, this stands for the path of its pinned download."""
# Add a version when the same text would be split differently. Runs resume with their own.
SPLITTERS = {1: first_splitter.divide, 2: reader.divide}
_SPLIT_NAMES = {
    "train": r"train(ing)?|2013le_papers",
    "validation": r"val|valid|validation|dev|2014_papers",
    "test": r"test(ing)?|2015_papers",
}
_NOT_DATA = re.compile(
    r"\.|readme|licen[cs]e|checksums\.tsv|thumbs\.db|desktop\.ini", re.IGNORECASE
)
_ARXIV_LISTS = ("arxiv", "arxiv_rest")
_DAY = re.compile(r"\d{4}-\d\d-\d\d(\.\d+)?\.json")


@functools.cache
def reader_version() -> str:
    """Return a name that changes with any code that turns files into sentences or tokens."""
    package = Path(files.__file__).parent
    code = sorted(package.glob("text/**/*.py")) + [Path(first_splitter.__file__), Path(__file__)]
    libraries = ("sentencex", "markdown-it-py", "mdit-py-plugins", "mammoth", "tokenizers")
    return files.fingerprint([*map(files.sha256, code), *map(metadata.version, libraries)])


class Example(NamedTuple):
    """A paragraph in its true order."""

    id: str
    sentences: list[str]


class _Part(NamedTuple):
    """Paragraphs that a layout assigns to one split, or to none."""

    split: str | None
    name: str
    read: Callable[[], Iterator[Passage]]


@dataclasses.dataclass(frozen=True)
class Source:
    label: str  # for messages
    digest: str  # changes with the content
    parts: list[_Part]
    splitter: int
    language: str
    distinct: bool = False  # whether a paragraph is dropped if its id came before
    downloads: tuple[str, ...] = ()  # fetched only once the text is needed
    limit: int | None = None  # how many paragraphs are read of each split of the layout

    def first(self, count: int) -> "Source":
        """A source that stops reading early, or for a `count` of 0 this one."""
        digest = files.fingerprint([self.digest, count])
        return dataclasses.replace(self, digest=digest, limit=count) if count else self

    def examples(self) -> Iterator[tuple[str, Example]]:
        """Every paragraph with its split. Splits that the layout lacks are cut off by a hash."""
        given = {part.split for part in self.parts}
        donor = next((split for split in (None, "train", "validation") if split in given), "")
        seen: set[str | None] = set()
        counts: collections.Counter[str | None] = collections.Counter()
        for name in self.downloads:
            download(name)
        for part in self.parts:
            alone = sum(other.split == part.split for other in self.parts) == 1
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
                place = paragraph.line if alone else f"{part.name}-{paragraph.line}"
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
            return (_whole(found, i) for i, found in enumerate(docstrings.paragraphs(), 1))

        digest = files.fingerprint([1, sizes])
        return Source("the docstrings", digest, [_Part(None, name, read)], 1, "en")
    path = path or DOWNLOAD + name
    wanted = path.removeprefix(DOWNLOAD)
    root = files.resolve(download(wanted) if path.startswith(DOWNLOAD) else path)
    if not root.exists():
        raise UserError(f"{root}: no such file or folder (data.path, or another corpus's path)")
    if not root.is_dir():
        parts, used = [_file_part(root, None, options)], [root]
    elif (root / "txt_tokenized").exists() and (root / "split").exists():
        parts, used = _document_lists(root, options)
    elif (root / "dataset_info.json").exists():
        parts, used = _prepared_tfds(root, options), _data_files(root)
    else:
        parts, used = _folder(root / "sis" if (root / "sis").exists() else root, options)
    return _source(root, parts, used, options, splitter)


def full_arxiv(path: str, options: ReadOptions, splitter: int) -> Source:
    """The mirror's daily files to the end of 2016. Only the sample's days give held-out papers.

    They come first, and then the newest, so a revised paper is read once and never changes split.
    The pinned checksums give its digest, so a run that has its tokens downloads nothing.
    """
    downloads = () if path else _ARXIV_LISTS
    pinned = {epath.Path(file): x for name in downloads for file, x in checksums(name).items()}
    root = files.resolve(path or next(iter(pinned)).parent)
    found = _data_files(root) if path and root.is_dir() else list(pinned)
    days = sorted((f for f in found if _DAY.fullmatch(f.name)), key=lambda file: file.name)
    sample = [file for file in days if "2016-01" <= file.name < "2016-07"]
    rest = [file for file in days if file.name < "2016-01" or "2016-07" <= file.name < "2017"][::-1]
    if not sample:
        raise UserError(
            f"{root}: data.size=full needs a folder of the mirror's daily files, with those of "
            "the first half of 2016, such as 2016-01-04.json. Unset data.path to download them"
        )
    parts = [_file_part(file, None, options) for file in sample]
    parts += [_file_part(file, "train", options) for file in rest]
    source = _source(root, parts, sample + rest, options, splitter, pinned)
    return dataclasses.replace(source, distinct=True, downloads=downloads)


def _source(
    root: epath.Path,
    parts: list[_Part],
    used: list[epath.Path],
    options: ReadOptions,
    splitter: int,
    pinned: dict[epath.Path, str] | None = None,
) -> Source:
    content = [(file.name, pinned[file] if pinned else files.sha256(file)) for file in used]
    layout = [(part.split, part.name) for part in parts]
    settings = dataclasses.asdict(options)
    if splitter == 1:  # It has no language, and its runs' digests name none.
        del settings["language"]
    if not options.group_by:  # Runs that are older than this option keep their digest.
        del settings["group_by"]
    digest = files.fingerprint([splitter, settings, content, layout])
    return Source(str(root), digest, parts, splitter, options.language)


def _whole(sentences: list[str], line: int, key: str | None = None) -> Passage:
    return Passage("sentences", [Line(line, text) for text in sentences or [""]], key)


def _split_of(name: str) -> str | None:
    for split, pattern in _SPLIT_NAMES.items():
        if re.search(rf"(?<![a-z])({pattern})(?![a-z])", name.lower()):
            return split
    return None


def _data_files(folder: epath.Path) -> list[epath.Path]:
    found = []
    for path in files.children(folder):
        if not _NOT_DATA.match(path.name):
            found += _data_files(path) if path.is_dir() else [path]
    return found


def _file_part(path: epath.Path, split: str | None, options: ReadOptions) -> _Part:
    def read() -> Iterator[Passage]:
        with path.open("rb") as stream:
            if options.field == vectors.FIELD:
                yield from vectors.read_passages(stream, str(path))
            else:
                yield from reader.read_passages(stream, str(path), options)

    return _Part(split, path.name, read)


def _folder(root: epath.Path, options: ReadOptions) -> tuple[list[_Part], list[epath.Path]]:
    """Files or subfolders named after their splits. Other files count only if none is `train`."""
    paths = _data_files(root)
    if not paths:
        raise UserError(f"{root}: the folder holds no data files")
    # ROCStories comes with the Story Cloze Test, whose `val` and `test` belong to another task.
    paths = [path for path in paths if not path.name.startswith("cloze_test")] or paths
    splits = [_split_of(path.parts[len(root.parts)]) for path in paths]
    if "train" in splits:
        paths = [path for path, split in zip(paths, splits, strict=True) if split]
        splits = list(filter(None, splits))
    return [_file_part(*pair, options) for pair in zip(paths, splits, strict=True)], paths


def _document_lists(root: epath.Path, options: ReadOptions) -> tuple[list[_Part], list[epath.Path]]:
    """Logeswaran et al.'s layout: `split/` lists the documents in `txt_tokenized/`."""
    documents = {path.name: path for path in _data_files(root / "txt_tokenized")}
    lists = [path for path in _data_files(root / "split") if _split_of(path.name)]

    def texts(path: epath.Path) -> list[tuple[int, str]]:
        with path.open("rb") as stream:
            lines = read_lines(stream, str(path), options.encoding)
            return [(line.number, line.text.strip()) for line in lines if line.text.strip()]

    def part(listing: epath.Path) -> _Part:
        def read() -> Iterator[Passage]:
            for number, entry in texts(listing):
                names = [n for n in (entry, f"{entry}.txt", f"a{entry}.txt") if n in documents]
                if not names:
                    raise UserError(
                        f"{listing}, line {number}: txt_tokenized has no file for {entry!r}"
                    )
                yield _whole([text for _, text in texts(documents[names[0]])], number, entry)

        return _Part(_split_of(listing.name), listing.name, read)

    return [part(listing) for listing in lists], [*lists, *documents.values()]


def _prepared_tfds(root: epath.Path, options: ReadOptions) -> list[_Part]:
    """A data set that TFDS has prepared as ArrayRecord files, such as `scientific_papers`."""
    import tensorflow_datasets as tfds

    builder, field = tfds.builder_from_directory(root), options.field or "abstract"
    if (
        field not in builder.info.features
        or "array_record" not in str(builder.info.file_format).lower()
    ):
        raise UserError(
            f"{root}: expected a TFDS data set in array_record format with a feature {field!r}"
        )

    def part(split: str) -> _Part:
        def read() -> Iterator[Passage]:
            for number, record in enumerate(builder.as_data_source(split), 1):
                if isinstance(value := record[field], bytes):
                    yield Passage("text", [Line(number, value.decode())])
                else:
                    yield _whole([sentence.decode() for sentence in value], number)

        return _Part(_split_of(split), split, read)

    return [part(split) for split in builder.info.splits]
