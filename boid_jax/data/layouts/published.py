"""The layouts in which others publish corpora, where the files' names do not give the splits.

These are a Hugging Face data set's card, Logeswaran et al.'s lists of documents, a data set that
TFDS has prepared, and B-TSort's table of sentence pairs.
"""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from etils import epath
from fsspec.utils import glob_translate

from boid_jax import files
from boid_jax.data.layouts import listing
from boid_jax.data.layouts.names import Splits, splits_of_names, splits_of_paths
from boid_jax.data.layouts.parts import CorpusPart, Layout, passage_of_sentences
from boid_jax.errors import UserError
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import MAX_LINE, Line, Passage, ReadOptions

_CARD_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_CARD_CONFIGS = re.compile(r"^configs\s*:", re.MULTILINE)
_FIRST_YAML_LINE = 2  # The card's first line is "---".
_NO_SPLIT_NAME = ""  # the split of the files that a card lists under no split's name

_PAIRS_FILE = "test_results.tsv"
_PAIR = re.compile(
    r"(?P<id>\d+)-(?P<length>\d+)-\d+"  # the paragraph, and its numbers of sentences and of pairs
    r"\t(?P<first>[^\t]*)\t(?P<second>[^\t]*)"
    r"\t[01]"  # whether the two sentences are in order
    r"\t(?P<first_position>\d+)\t(?P<second_position>\d+)"
    r"(\t.*)?"  # what B-TSort predicted
)


def declared_splits(card: epath.Path, paths: Sequence[str]) -> Splits:
    """Return the split of each file that the README.md of a Hugging Face data set declares.

    Args:
        card: The README.md. The default configuration in its YAML header lists each split's files.
            If there is no configuration, the result is empty.
        paths: The paths of the data files, from the card's folder.
    """
    patterns = _declared_patterns(card)
    paths_by_split_name = {name: _matching(globs, paths) for name, globs in patterns.items()}
    # A card may list files without naming a split. Then only those count, split by their paths.
    if _NO_SPLIT_NAME in paths_by_split_name:
        unnamed = paths_by_split_name[_NO_SPLIT_NAME]
        return splits_of_paths(unnamed) if unnamed else {}

    found: Splits = {}
    for name, split in splits_of_names(list(paths_by_split_name)).items():
        for path in paths_by_split_name[name]:
            if not split:
                raise UserError(
                    f"{card}: {path} is in the split {name!r}, which is none of train, validation "
                    "and test; rename that split, or move the file out of the folder"
                )
            if path in found and found[path] != split:
                raise UserError(f"{card}: {path} is in both {found[path]} and {split}")
            found[path] = split
    return found


def _declared_patterns(card: epath.Path) -> dict[str, list[str]]:
    """Return the glob patterns in a README.md's YAML header, by the name of their split."""
    header = _CARD_HEADER.match(card.read_bytes().decode("utf-8-sig", "replace"))
    if not header or not _CARD_CONFIGS.search(header[1]):
        return {}
    try:
        return _default_patterns(yaml.safe_load(header[1])["configs"] or [])
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        where = str(card)
        if yaml_position := getattr(error, "problem_mark", None):
            where += f", line {_FIRST_YAML_LINE + yaml_position.line}"
        raise UserError(
            f"{where}: its `configs` are not valid; each needs `data_files` that are paths, or a "
            "list of `split` and `path`"
        ) from error


def _default_patterns(configs: list[Any]) -> dict[str, list[str]]:
    """Return each split's glob patterns, given the `configs` of a Hugging Face data set's card.

    The default configuration is read, or else the first. Its `data_files` may be a path, a list of
    paths, a list of {"split": ..., "path": ...}, or a mapping from splits to paths.
    """
    configs = [each for each in configs if not isinstance(each, str)]  # A bare name has no files.
    if not configs:
        return {}
    defaults = [c for c in configs if c.get("default") or c.get("config_name") == "default"]
    config = defaults[0] if defaults else configs[0]
    folder = config.get("data_dir") or ""
    entries = config.get("data_files") or "**"
    if isinstance(entries, dict):
        entries = [{"split": split, "path": path} for split, path in entries.items()]

    patterns: dict[str, list[str]] = {}
    for entry in _as_list(entries):
        if isinstance(entry, str):
            entry = {"split": _NO_SPLIT_NAME, "path": entry}
        split = str(entry["split"])
        for path in _as_list(entry["path"]):
            pattern = posixpath.normpath(posixpath.join(folder, path))
            patterns.setdefault(split, []).append(pattern)
    return patterns


def _as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of that one value."""
    return value if isinstance(value, list) else [value]


def _matching(globs: list[str], paths: Sequence[str]) -> list[str]:
    """Return the paths that match any of the glob patterns, as Hugging Face reads those."""
    expressions = []
    for glob in globs:
        # Hugging Face allows "**" within a name, but `glob_translate` refuses it.
        glob = re.sub(r"\*\*(?=[^/])", "**/*", glob)  # "**.csv" is "**/*.csv".
        glob = re.sub(r"(?<=[^/])\*\*", "*", glob)  # "train**" is "train*".
        expressions.append(re.compile(glob_translate(glob)))
    return [path for path in paths if any(each.match(path) for each in expressions)]


def has_document_lists(root: epath.Path) -> bool:
    """Whether a folder has Logeswaran et al.'s layout."""
    return (root / "txt_tokenized").exists() and (root / "split").exists()


def document_lists(root: epath.Path, options: ReadOptions) -> Layout:
    """Return Logeswaran et al.'s layout, where `split/` lists the documents in `txt_tokenized/`.

    A document is one paragraph, with a sentence on each line.
    """
    documents = {path.name: path for path in listing.without_notices(root / "txt_tokenized")}
    split_folder_files = listing.without_notices(root / "split")
    splits = splits_of_names([path.name for path in split_folder_files])
    list_paths = [path for path in split_folder_files if splits[path.name]]

    def document_name(entry: Line, list_path: epath.Path) -> str:
        """Return the name of the file that one line of a list stands for.

        For the line "12", the file may be named 12, 12.txt or a12.txt.
        """
        for name in (entry.text, f"{entry.text}.txt", f"a{entry.text}.txt"):
            if name in documents:
                return name
        raise UserError(
            f"{list_path}, line {entry.number}: txt_tokenized has no file for {entry.text!r}"
        )

    def read(list_path: epath.Path) -> Iterator[Passage]:
        """Yield the documents that one list names."""
        for entry in _nonblank_lines(list_path, options.encoding):
            document = documents[document_name(entry, list_path)]
            sentences = [line.text for line in _nonblank_lines(document, options.encoding)]
            yield passage_of_sentences(sentences, entry.number, entry.text)

    parts = []
    listed_documents = set()
    for path in list_paths:
        read_list = functools.partial(read, path)
        parts.append(CorpusPart(splits[path.name], path.name, read_list, f"split/{path.name}"))
        for entry in _nonblank_lines(path, options.encoding):
            listed_documents.add(document_name(entry, path))
    unlisted = [name for name in documents if name not in listed_documents]
    passed_over = [f"split/{name} (names no split)" for name, split in splits.items() if not split]
    passed_over += [f"txt_tokenized/{name} (in no list)" for name in unlisted]
    return Layout(parts, used=[*list_paths, *documents.values()], passed_over=passed_over)


def _nonblank_lines(path: epath.Path, encoding: str) -> list[Line]:
    """Return a text file's lines that are not blank, without the space around them."""
    with path.open("rb") as stream:
        lines = read_lines(stream, str(path), encoding)
        return [Line(line.number, line.text.strip()) for line in lines if line.text.strip()]


def is_tfds(root: epath.Path) -> bool:
    """Whether a folder holds a data set that TensorFlow Datasets has prepared.

    A dataset_info.json is not proof enough, since Hugging Face's `datasets` writes one too.
    """
    if not (root / "dataset_info.json").exists():
        return False
    names = [path.name for path in files.children(root)]
    # "record-" is in the names of the shards, as in "x-train.array_record-00000-of-00001".
    return any("features.json" in name or "record-" in name for name in names)


def prepared_tfds(root: epath.Path, options: ReadOptions) -> Layout:
    """Return the layout of a data set that TFDS has prepared as ArrayRecord files."""
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(root)
    field = options.field or "abstract"
    is_array_record = "array_record" in str(builder.info.file_format).lower()
    if field not in builder.info.features or not is_array_record:
        raise UserError(
            f"{root}: expected a TFDS data set in array_record format with a feature {field!r}"
        )

    def read(name: str) -> Iterator[Passage]:
        """Yield the paragraphs of the split that TFDS knows by this name."""
        for number, record in enumerate(builder.as_data_source(name), 1):
            value = record[field]
            if isinstance(value, bytes):
                yield Passage("text", [Line(number, value.decode())])
            else:
                yield passage_of_sentences([sentence.decode() for sentence in value], number)

    splits = splits_of_names(list(builder.info.splits))
    parts = [
        CorpusPart(split, name, functools.partial(read, name), relative_path=name)
        for name, split in splits.items()
    ]
    return Layout(parts, used=listing.without_notices(root))


def find_sentence_pairs(root: epath.Path) -> epath.Path | None:
    """Return the path of the test set that B-TSort published as sentence pairs, or else None.

    `root` must be that file, or a folder that holds no other data.
    """
    path = root if root.name == _PAIRS_FILE else root / _PAIRS_FILE
    if not path.exists() or path.is_dir():
        return None
    is_alone = path == root or listing.without_notices(root) == [path]
    if not is_alone:
        return None
    with path.open("rb") as stream:
        first_line = stream.readline(MAX_LINE).decode("utf-8", "replace")
    return path if _PAIR.fullmatch(first_line.rstrip("\r\n")) else None


def sentence_pairs(path: epath.Path) -> Layout:
    """Return the layout of the test set that B-TSort published as a table of sentence pairs."""
    read = functools.partial(_rebuild_paragraphs, path)
    part = CorpusPart(split="test", name=path.name, read=read, relative_path=path.name)
    return Layout([part], used=[path])


def _rebuild_paragraphs(path: epath.Path) -> Iterator[Passage]:
    """Yield whole paragraphs from a table that has a line for every pair of their sentences.

    A line gives both sentences' true positions. A paragraph keeps the id that the table gives it,
    since the id seeds its shuffle in evaluation.
    """
    by_paragraph: dict[str, dict[int, str]] = {}  # each paragraph's sentences, by position
    lengths = {}
    first_lines: dict[str, int] = {}
    for line in _nonblank_lines(path, "utf-8"):
        pair = _PAIR.fullmatch(line.text)
        if not pair:
            raise UserError(f"{path}, line {line.number}: expected a pair of sentences of B-TSort")
        paragraph_id = pair["id"]
        lengths[paragraph_id] = int(pair["length"])
        first_lines.setdefault(paragraph_id, line.number)
        by_position = by_paragraph.setdefault(paragraph_id, {})
        by_position[int(pair["first_position"])] = pair["first"]
        by_position[int(pair["second_position"])] = pair["second"]

    for paragraph_id, by_position in by_paragraph.items():
        length = lengths[paragraph_id]
        first_line = first_lines[paragraph_id]
        if len(by_position) != length or max(by_position) >= length:
            raise UserError(
                f"{path}, line {first_line}: the pairs of paragraph {paragraph_id} do not give "
                f"its {length} sentences"
            )
        sentences = [by_position[position] for position in range(length)]
        yield passage_of_sentences(sentences, first_line, paragraph_id)
