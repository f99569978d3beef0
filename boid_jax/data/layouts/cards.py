"""Reads the splits that a Hugging Face data set declares in the YAML header of its README.md."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

import yaml
from etils import epath
from fsspec.utils import glob_translate

from boid_jax.data.layouts.names import Splits, splits_of_names, splits_of_paths
from boid_jax.errors import UserError

_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_CONFIGS = re.compile(r"^configs\s*:", re.MULTILINE)


def declared_splits(card: epath.Path, places: Sequence[str]) -> Splits:
    """Return the split of each file that the card's default configuration takes.

    Args:
        card: A README.md. If it declares no configuration, nothing is returned.
        places: The paths of the data files, from the card's folder.
    """
    header = _HEADER.match(card.read_bytes().decode("utf-8-sig", "replace"))
    if not header or not _CONFIGS.search(header[1]):
        return {}
    try:
        patterns = _patterns(yaml.safe_load(header[1])["configs"] or [])
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{card}, line {mark.line + 2}" if mark else str(card)
        raise UserError(
            f"{where}: its `configs` are not valid; each needs `data_files` that are paths, or a "
            "list of `split` and `path`"
        ) from error
    taken = {name: _matching(globs, places) for name, globs in patterns.items()}
    if "" in taken:
        return splits_of_paths(taken[""]) if taken[""] else {}
    found: Splits = {}
    for name, split in splits_of_names(list(taken)).items():
        for place in taken[name]:
            if not split:
                raise UserError(
                    f"{card}: {place} is in the split {name!r}, which is none of train, validation "
                    "and test; rename that split, or move the file out of the folder"
                )
            if found.setdefault(place, split) != split:
                raise UserError(f"{card}: {place} is in both {found[place]} and {split}")
    return found


def _patterns(configs: list[Any]) -> dict[str, list[str]]:
    """Return the patterns of each split. Those that name no split are under ""."""
    configs = [each for each in configs if not isinstance(each, str)]  # Old cards list only names.
    if not configs:
        return {}
    defaults = [c for c in configs if c.get("default") or c.get("config_name") == "default"]
    config = (defaults or configs)[0]
    declared = config.get("data_files") or "**"
    if isinstance(declared, dict):
        declared = [{"split": split, "path": path} for split, path in declared.items()]
    patterns: dict[str, list[str]] = {}
    for entry in _listed(declared):
        split, paths = ("", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        for path in _listed(paths):
            joined = posixpath.join(config.get("data_dir") or "", path)
            patterns.setdefault(str(split), []).append(posixpath.normpath(joined))
    return patterns


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matching(globs: list[str], places: Sequence[str]) -> list[str]:
    # `datasets` takes "**.csv" for "**/*.csv", and fsspec refuses it.
    globs = [re.sub(r"\*\*(?=[^/])", "**/*", glob) for glob in globs]
    globs = [re.sub(r"(?<=[^/])\*\*", "*", glob) for glob in globs]
    return [x for x in places if any(re.match(glob_translate(glob), x) for glob in globs)]
