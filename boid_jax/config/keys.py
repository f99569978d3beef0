"""Dotted keys and comma-separated values."""

from collections.abc import Iterator
from typing import Any


def flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, hashable(value)


def hashable(value: Any) -> Any:
    """Turn lists, which JSON gives, back into tuples."""
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def split_preset(entry: str) -> tuple[str, list[str]]:
    """Split `berson+paper+train.epochs=2` into the preset `berson,paper` and its settings."""
    name, *settings = entry.split("+")
    preset = f"{name},paper" if "paper" in settings else name
    return preset, [setting for setting in settings if setting != "paper"]


def preset_argument(recorded: str) -> str:
    """Turn a config's `preset`, such as `berson_paper`, into what `make_config` takes."""
    return recorded.replace("_paper", ",paper")
