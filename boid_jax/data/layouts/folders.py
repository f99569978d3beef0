"""Lays out a folder of files. Each data file is used, or the folder is refused with its name."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from etils import epath

from boid_jax.data.layouts import listing, published
from boid_jax.data.layouts.names import Splits, splits_of_paths
from boid_jax.data.layouts.parts import CorpusPart, Layout, file_part
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions

_README = "README.md"
_NOT_LETTER_OR_DIGIT = re.compile(r"<eos>|[\W_]")
_SUFFIX = re.compile(r"(\.[a-z]+)?(\.gz)?$")
_NAMES_SHOWN = 5  # in an error


def folder_layout(root: epath.Path, options: ReadOptions) -> Layout:
    """Return a folder's data files, in the splits that its README.md or else their names give.

    Raises:
        UserError: If there are no data files, or if a file of text is left without a split.
    """
    paths = listing.all_files(root)  # by their paths within the folder
    skip_reasons = {}
    for file, path in paths.items():
        if not listing.is_data(file, path, options):
            skip_reasons[file] = "no data"
    for file in _of_another_task(list(paths)):
        skip_reasons[file] = "another task's"
    data_files = [file for file in paths if file not in skip_reasons]
    if not data_files:
        message = f"{root}: the folder holds no data files"
        if paths:
            message += f", only {', '.join(list(paths)[:_NAMES_SHOWN])}"
        raise UserError(message)

    declared = published.declared_splits(paths[_README], data_files) if _README in paths else {}
    splits = _as_declared(declared) if declared else splits_of_paths(data_files)
    if "train" in splits.values():  # If any file is named for training, every file needs a split.
        splits = {file: split for file, split in splits.items() if split}
    parts = []
    for file in data_files:
        if file in splits:
            parts.append(file_part(paths[file], splits[file], options, relative_path=file))
        elif listing.may_hold_text(paths[file], options.encoding):
            raise _in_no_split(paths[file], splits, readme_has_splits=bool(declared))
        else:
            skip_reasons[file] = "no sentences"

    for file in _in_a_second_format(parts):
        skip_reasons[file] = "the same text in another format"
    parts = [part for part in parts if part.relative_path not in skip_reasons]
    passed_over = [f"{file} ({reason})" for file, reason in skip_reasons.items()]
    return Layout(parts, [paths[part.relative_path] for part in parts], passed_over)


def _of_another_task(paths: list[str]) -> list[str]:
    """Return the files that come with ROCStories or SIND, but are not for sentence ordering.

    ROCStories comes with the Story Cloze Test, and SIND's stories in `sis` with captions in `dii`.
    """
    found = []
    cloze = [path for path in paths if PurePosixPath(path).name.startswith("cloze_test")]
    others = (path for path in paths if path not in cloze)
    has_stories = any(not listing.is_notice(path) for path in others)
    if has_stories:
        found += cloze
    is_sind = any(path.startswith("sis/") for path in paths)
    if is_sind:
        found += [path for path in paths if path.startswith("dii/")]
    return found


def _as_declared(declared: Splits) -> Splits:
    """Return the splits that a README.md declares, unless the files' names already imply them.

    In that case, return the splits that the names give, which may have None in place of "train".
    The corpus's digest then stays the same as it would be without the README.md.
    """
    named = splits_of_paths(list(declared))
    # A file whose name gives no split counts as "train", unless another file's name gives "train".
    split_if_unnamed = None if "train" in named.values() else "train"
    for file, declared_split in declared.items():
        named_split = named[file] or split_if_unnamed
        if named_split != declared_split:
            return declared
    return named


def _in_no_split(path: epath.Path, splits: Splits, readme_has_splits: bool) -> UserError:
    """Return the error for a file of text that is in none of a folder's `splits`."""
    if readme_has_splits:
        return UserError(
            f"{path}: the default configuration in {_README} puts this file in no split; add it "
            "there, move it out of the folder, or set data.path to one configuration's subfolder"
        )
    training_file = next(file for file, split in splits.items() if split == "train")
    return UserError(
        f"{path}: its name gives no split, while {training_file} is named as training text; put "
        "train, validation or test in its name, or move it out of the folder"
    )


def _in_a_second_format(parts: list[CorpusPart]) -> list[str]:
    """Return the paths of the files that only repeat their split's text in another format.

    The files of one split that have one suffix, such as all of train*.csv, are compared as a group.
    """
    groups: dict[tuple[str | None, str], list[CorpusPart]] = collections.defaultdict(list)
    for part in parts:
        suffix = _SUFFIX.search(part.name.lower())
        assert suffix is not None  # The pattern also matches where there is no suffix.
        groups[part.split, suffix[0]].append(part)

    redundant: set[tuple[str | None, str]] = set()
    for one, other in itertools.combinations(groups, 2):
        is_same_split = groups[one][0].split == groups[other][0].split
        if not is_same_split or one in redundant or other in redundant:
            continue
        first_of_one = next(_paragraph_hashes(groups[one]), None)
        first_of_other = next(_paragraph_hashes(groups[other]), None)
        if first_of_one != first_of_other:  # This saves reading the rest of the files.
            continue
        paragraphs_of_one = set(_paragraph_hashes(groups[one]))
        paragraphs_of_other = set(_paragraph_hashes(groups[other]))
        if paragraphs_of_other <= paragraphs_of_one:
            redundant.add(other)
        elif paragraphs_of_one <= paragraphs_of_other:
            redundant.add(one)

    paths = []
    for key, group in groups.items():
        if key in redundant:
            paths += [part.relative_path for part in group]
    return paths


def _paragraph_hashes(parts: list[CorpusPart]) -> Iterator[int]:
    """Yield a hash of the letters and digits of each paragraph in some files."""
    for part in parts:
        for passage in part.read():
            text = "".join(line.text for line in passage.lines)
            yield hash(_NOT_LETTER_OR_DIGIT.sub("", text))
