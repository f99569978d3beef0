"""Dotted keys, and the comma-separated lists that some values hold."""

from collections.abc import Iterator
from typing import Any

from boid_jax.config.presets import PAPER_SUFFIX


def flatten(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value in a nested dict with its dotted key, such as `("train.epochs", 8)`."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, hashable(value)


def hashable(value: Any) -> Any:
    """Turn lists, which JSON gives, back into tuples."""
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def split_list(text: str) -> list[str]:
    """Return the items of a comma-separated list, without surrounding spaces or empty items."""
    return [item.strip() for item in text.split(",") if item.strip()]


def split_presets(text: str) -> list[str]:
    """Split a comma-separated list of presets, in which `,paper` belongs to the preset before it.

    So `attnet,paper,berson` gives `attnet+paper` and `berson`.
    """
    entries: list[str] = []
    for item in split_list(text):
        if entries and item.split("+")[0] == "paper":  # Settings may follow: paper+train.epochs=2
            entries[-1] += f"+{item}"
        else:
            entries.append(item)
    return entries


def split_preset(entry: str) -> tuple[str, list[str]]:
    """Split `berson+paper+train.epochs=2` into the preset `berson_paper` and its settings."""
    preset, *additions = entry.split("+")
    if "paper" in additions:
        preset += PAPER_SUFFIX
    return preset, [addition for addition in additions if addition != "paper"]


def preset_argument(recorded: str) -> str:
    """Spell a config's `preset`, such as `berson_paper`, as the manual does: `berson,paper`."""
    return recorded.replace(PAPER_SUFFIX, ",paper")
