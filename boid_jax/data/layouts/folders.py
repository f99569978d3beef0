"""Lays out a folder of files. Each data file is used, or the folder is refused with its name."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from etils import epath

from boid_jax.data.layouts import cards, listing
from boid_jax.data.layouts.names import Splits, splits_of_paths
from boid_jax.data.layouts.parts import Layout, Part, file_part
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.vectors import without_vector

_CARD = "README.md"
_MARKS = re.compile(r"<eos>|[\W_]")


def folder_layout(root: epath.Path, options: ReadOptions) -> Layout:
    """Return a folder's files, in the splits that its README.md or else their names give."""
    paths = listing.all_files(root)
    reasons = {x: "no data" for x, path in paths.items() if not listing.is_data(x, path, options)}
    reasons |= dict.fromkeys(_of_another_task(list(paths)), "another task's")
    places = [place for place in paths if place not in reasons]
    if not places:
        others = f", only {', '.join(list(paths)[:5])}" if paths else ""
        raise UserError(f"{root}: the folder holds no data files{others}")

    declared = cards.declared_splits(paths[_CARD], places) if _CARD in paths else {}
    splits = _as_declared(declared) if declared else splits_of_paths(places)
    if "train" in splits.values():
        splits = {place: split for place, split in splits.items() if split}
    for place in places:
        if place not in splits:
            if listing.may_hold_text(paths[place], options.encoding):
                raise _in_no_split(paths[place], splits, bool(declared))
            reasons[place] = "no sentences"

    parts = [file_part(paths[x], splits[x], options, x) for x in places if x in splits]
    reasons |= dict.fromkeys(_in_a_second_format(parts), "the same text in another format")
    parts = [part for part in parts if part.place not in reasons]
    passed_over = [f"{place} ({reason})" for place, reason in reasons.items()]
    return Layout(parts, [paths[part.place] for part in parts], passed_over)


def _of_another_task(places: list[str]) -> list[str]:
    """ROCStories comes with the Story Cloze Test, and SIND's stories with captions in `dii`."""
    cloze = [x for x in places if PurePosixPath(x).name.startswith("cloze_test")]
    has_stories = any(x not in cloze and not listing.is_notice(x) for x in places)
    is_sind = any(x.startswith("sis/") for x in places)
    return (cloze if has_stories else []) + [x for x in places if is_sind and x.startswith("dii/")]


def _as_declared(declared: Splits) -> Splits:
    """Where a card says what the names say, the corpus has the same digest as without the card."""
    named = splits_of_paths(list(declared))
    unnamed_are = None if "train" in named.values() else "train"
    agree = all((named[place] or unnamed_are) == split for place, split in declared.items())
    return named if agree else declared


def _in_no_split(path: epath.Path, splits: Splits, has_card: bool) -> UserError:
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


def _in_a_second_format(parts: list[Part]) -> list[str]:
    """Return the files of any format whose paragraphs the same split has in another format."""
    formats: dict[tuple[str | None, str], list[Part]] = collections.defaultdict(list)
    for part in parts:
        suffix = re.search(r"(\.[a-z]+)?(\.gz)?$", part.name.lower())
        formats[part.split, suffix[0] if suffix else ""].append(part)
    copies: set[tuple[str | None, str]] = set()
    for one, other in itertools.combinations(formats, 2):
        if one[0] != other[0] or one in copies or other in copies:
            continue
        # Files that begin differently need not be read any further.
        if next(_texts(formats[one]), None) != next(_texts(formats[other]), None):
            continue
        first, second = set(_texts(formats[one])), set(_texts(formats[other]))
        if second <= first:
            copies.add(other)
        elif first <= second:
            copies.add(one)
    return [part.place for key in formats if key in copies for part in formats[key]]


def _texts(parts: list[Part]) -> Iterator[int]:
    """Yield a hash of each paragraph's letters and digits."""
    for part in parts:
        for passage in part.read():
            text = "".join(without_vector(line.text) for line in passage.lines)
            yield hash(_MARKS.sub("", text))
