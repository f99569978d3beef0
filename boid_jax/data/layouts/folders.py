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

_CARD = "README.md"
_MARKS = re.compile(r"<eos>|[\W_]")
_SUFFIX = re.compile(r"(\.[a-z]+)?(\.gz)?$")
_NAMES_SHOWN = 5  # in an error


def folder_layout(root: epath.Path, options: ReadOptions) -> Layout:
    """Return a folder's files, in the splits that its README.md or else their names give.

    A file's `place` is its path within the folder.
    """
    paths = listing.all_files(root)
    reasons = {}  # why each file is passed over
    for place, path in paths.items():
        if not listing.is_data(place, path, options):
            reasons[place] = "no data"
    for place in _of_another_task(list(paths)):
        reasons[place] = "another task's"
    places = [place for place in paths if place not in reasons]
    if not places:
        message = f"{root}: the folder holds no data files"
        if paths:
            message += f", only {', '.join(list(paths)[:_NAMES_SHOWN])}"
        raise UserError(message)

    declared = published.declared_splits(paths[_CARD], places) if _CARD in paths else {}
    splits = _as_declared(declared) if declared else splits_of_paths(places)
    if "train" in splits.values():  # Beside named training text, no file is left to the hash.
        splits = {place: split for place, split in splits.items() if split}
    parts = []
    for place in places:
        if place in splits:
            parts.append(file_part(paths[place], splits[place], options, place))
        elif listing.may_hold_text(paths[place], options.encoding):
            raise _in_no_split(paths[place], splits, has_card=bool(declared))
        else:
            reasons[place] = "no sentences"

    for place in _in_a_second_format(parts):
        reasons[place] = "the same text in another format"
    parts = [part for part in parts if part.place not in reasons]
    passed_over = [f"{place} ({reason})" for place, reason in reasons.items()]
    return Layout(parts, [paths[part.place] for part in parts], passed_over)


def _of_another_task(places: list[str]) -> list[str]:
    """Return the files that come with ROCStories or SIND, but are not for sentence ordering.

    ROCStories comes with the Story Cloze Test, and SIND's stories in `sis` with captions in `dii`.
    """
    found = []
    cloze = [place for place in places if PurePosixPath(place).name.startswith("cloze_test")]
    has_stories = any(place not in cloze and not listing.is_notice(place) for place in places)
    if has_stories:
        found += cloze
    is_sind = any(place.startswith("sis/") for place in places)
    if is_sind:
        found += [place for place in places if place.startswith("dii/")]
    return found


def _as_declared(declared: Splits) -> Splits:
    """Return the splits that a card declares, or those of the files' names if they say the same.

    The corpus then has the same digest with a card that adds nothing as without the card.
    """
    named = splits_of_paths(list(declared))
    # A file whose name gives no split passes for training text, unless another is named as that.
    split_if_unnamed = None if "train" in named.values() else "train"
    for place, declared_split in declared.items():
        named_split = named[place] or split_if_unnamed
        if named_split != declared_split:
            return declared
    return named


def _in_no_split(path: epath.Path, splits: Splits, has_card: bool) -> UserError:
    """Return the error for a file of text that is in none of a folder's `splits`."""
    if has_card:
        return UserError(
            f"{path}: the default configuration in {_CARD} puts this file in no split; add it "
            "there, move it out of the folder, or set data.path to one configuration's subfolder"
        )
    training = next(place for place, split in splits.items() if split == "train")
    return UserError(
        f"{path}: its name gives no split, while {training} is named as training text; put train, "
        "validation or test in its name, or move it out of the folder"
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

    copies: set[tuple[str | None, str]] = set()
    for one, other in itertools.combinations(groups, 2):
        is_same_split = groups[one][0].split == groups[other][0].split
        if not is_same_split or one in copies or other in copies:
            continue
        # Files that begin differently need not be read any further.
        if next(_hashes(groups[one]), None) != next(_hashes(groups[other]), None):
            continue
        in_one = set(_hashes(groups[one]))
        in_other = set(_hashes(groups[other]))
        if in_other <= in_one:
            copies.add(other)
        elif in_one <= in_other:
            copies.add(one)

    places = []
    for key, group in groups.items():
        if key in copies:
            places += [part.place for part in group]
    return places


def _hashes(parts: list[CorpusPart]) -> Iterator[int]:
    """Yield a hash of the letters and digits of each paragraph in some files."""
    for part in parts:
        for passage in part.read():
            text = "".join(line.text for line in passage.lines)
            yield hash(_MARKS.sub("", text))
