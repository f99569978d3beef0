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
from boid_jax.data.layouts.parts import CorpusPart, Layout, split_already
from boid_jax.errors import UserError
from boid_jax.text.lines import read_lines
from boid_jax.text.paragraph import MAX_LINE, Line, Passage, ReadOptions

_CARD_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_CARD_CONFIGS = re.compile(r"^configs\s*:", re.MULTILINE)
_FIRST_YAML_LINE = 2  # The card's first line is "---".
_UNNAMED = ""  # the split of the files that a card lists under no split's name

_PAIRS_FILE = "test_results.tsv"
_PAIR = re.compile(
    r"(?P<id>\d+)-(?P<length>\d+)-\d+"  # the paragraph, and its numbers of sentences and of pairs
    r"\t(?P<first>[^\t]*)\t(?P<second>[^\t]*)"
    r"\t[01]"  # whether the two sentences are in order
    r"\t(?P<first_position>\d+)\t(?P<second_position>\d+)"
    r"(\t.*)?"  # what B-TSort predicted
)


def declared_splits(card: epath.Path, places: Sequence[str]) -> Splits:
    """Return the split of each file that a Hugging Face card's default configuration takes.

    Args:
        card: A README.md. If its YAML header declares no configuration, the result is empty.
        places: The paths of the data files, from the card's folder.
    """
    patterns = _declared_patterns(card)
    places_by_name = {name: _matching(globs, places) for name, globs in patterns.items()}
    # If the card lists files under no split, only those count, and their paths give the splits.
    if _UNNAMED in places_by_name:
        unnamed = places_by_name[_UNNAMED]
        return splits_of_paths(unnamed) if unnamed else {}

    found: Splits = {}
    for name, split in splits_of_names(list(places_by_name)).items():
        for place in places_by_name[name]:
            if not split:
                raise UserError(
                    f"{card}: {place} is in the split {name!r}, which is none of train, validation "
                    "and test; rename that split, or move the file out of the folder"
                )
            if place in found and found[place] != split:
                raise UserError(f"{card}: {place} is in both {found[place]} and {split}")
            found[place] = split
    return found


def _declared_patterns(card: epath.Path) -> dict[str, list[str]]:
    """Return the glob patterns that a card's YAML header gives, by the name of their split."""
    header = _CARD_HEADER.match(card.read_bytes().decode("utf-8-sig", "replace"))
    if not header or not _CARD_CONFIGS.search(header[1]):
        return {}
    try:
        return _default_patterns(yaml.safe_load(header[1])["configs"] or [])
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        where = str(card)
        if mark := getattr(error, "problem_mark", None):
            where += f", line {_FIRST_YAML_LINE + mark.line}"
        raise UserError(
            f"{where}: its `configs` are not valid; each needs `data_files` that are paths, or a "
            "list of `split` and `path`"
        ) from error


def _default_patterns(configs: list[Any]) -> dict[str, list[str]]:
    """Return each split's glob patterns in a card's default configuration, or else in its first."""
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
            entry = {"split": _UNNAMED, "path": entry}
        split = str(entry["split"])
        for path in _as_list(entry["path"]):
            pattern = posixpath.normpath(posixpath.join(folder, path))
            patterns.setdefault(split, []).append(pattern)
    return patterns


def _as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of that one value."""
    return value if isinstance(value, list) else [value]


def _matching(globs: list[str], places: Sequence[str]) -> list[str]:
    """Return the paths that match any of a card's glob patterns."""
    expressions = []
    for glob in globs:
        # `datasets` allows "**" within a name, and fsspec refuses it.
        glob = re.sub(r"\*\*(?=[^/])", "**/*", glob)  # "**.csv" is "**/*.csv".
        glob = re.sub(r"(?<=[^/])\*\*", "*", glob)  # "train**" is "train*".
        expressions.append(re.compile(glob_translate(glob)))
    return [place for place in places if any(each.match(place) for each in expressions)]


def has_document_lists(root: epath.Path) -> bool:
    """Whether a folder has Logeswaran et al.'s layout."""
    return (root / "txt_tokenized").exists() and (root / "split").exists()


def document_lists(root: epath.Path, options: ReadOptions) -> Layout:
    """Return Logeswaran et al.'s layout, where `split/` lists the documents in `txt_tokenized/`.

    A document is one paragraph, with a sentence on each line.
    """
    documents = {path.name: path for path in listing.without_notices(root / "txt_tokenized")}
    candidates = listing.without_notices(root / "split")
    splits = splits_of_names([path.name for path in candidates])
    lists = [path for path in candidates if splits[path.name]]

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
        for entry in _filled_lines(list_path, options.encoding):
            document = documents[document_name(entry, list_path)]
            sentences = [line.text for line in _filled_lines(document, options.encoding)]
            yield split_already(sentences, entry.number, entry.text)

    parts = []
    listed = set()
    for path in lists:
        read_list = functools.partial(read, path)
        parts.append(CorpusPart(splits[path.name], path.name, read_list, f"split/{path.name}"))
        listed |= {document_name(entry, path) for entry in _filled_lines(path, options.encoding)}
    others = [f"split/{name} (names no split)" for name, split in splits.items() if not split]
    others += [f"txt_tokenized/{name} (in no list)" for name in documents if name not in listed]
    return Layout(parts, used=[*lists, *documents.values()], passed_over=others)


def _filled_lines(path: epath.Path, encoding: str) -> list[Line]:
    """Return a text file's lines that are not blank, without the space around them."""
    with path.open("rb") as stream:
        lines = read_lines(stream, str(path), encoding)
        return [Line(line.number, line.text.strip()) for line in lines if line.text.strip()]


def is_tfds(root: epath.Path) -> bool:
    """Whether TFDS prepared a folder. The `datasets` library writes a dataset_info.json too."""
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
                yield split_already([sentence.decode() for sentence in value], number)

    splits = splits_of_names(list(builder.info.splits))
    parts = [
        CorpusPart(split, name, functools.partial(read, name), place=name)
        for name, split in splits.items()
    ]
    return Layout(parts, used=listing.without_notices(root))


def find_sentence_pairs(root: epath.Path) -> epath.Path | None:
    """Return B-TSort's table of test pairs, if `root` is that file or a folder of nothing else."""
    path = root if root.name == _PAIRS_FILE else root / _PAIRS_FILE
    if not path.exists() or path.is_dir():
        return None
    if path != root and listing.without_notices(root) != [path]:
        return None
    with path.open("rb") as stream:
        first_line = stream.readline(MAX_LINE).decode("utf-8", "replace")
    return path if _PAIR.fullmatch(first_line.rstrip("\r\n")) else None


def sentence_pairs(path: epath.Path) -> Layout:
    """Return the layout of B-TSort's table of test pairs. All its paragraphs are test split."""
    part = CorpusPart("test", path.name, functools.partial(_rebuild_paragraphs, path), path.name)
    return Layout([part], used=[path])


def _rebuild_paragraphs(path: epath.Path) -> Iterator[Passage]:
    """Yield the paragraphs of a table with a line for each two sentences of each paragraph.

    A line gives both sentences' true positions. A paragraph keeps the id that the table gives it,
    since the id seeds its shuffle in evaluation.
    """
    by_paragraph: dict[str, dict[int, str]] = {}  # each paragraph's sentences, by position
    lengths = {}
    first_lines: dict[str, int] = {}
    for line in _filled_lines(path, "utf-8"):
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
        yield split_already(sentences, first_line, paragraph_id)
