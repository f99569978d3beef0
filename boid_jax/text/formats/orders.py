"""Put a table's sentences in the order that its own columns give, where the true order matters."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats.columns import key, stem
from boid_jax.text.paragraph import Passage, StatedOrder

_TRUE = "(?:true|gold|correct|original|orig|target|real)"
_UNIT = "(?:sentence|sent|line|utterance|turn|step)"
_WITHIN = "(?:in[a-z]+)?"  # as in position_in_paragraph
_POSITION = re.compile(
    f"{_TRUE}?{_UNIT}?(?:position|pos|order|ordering|ordinal|sequence|seq)"
    f"(?:index|idx|id|no|nr|num|number)?{_WITHIN}|{_TRUE}{_UNIT}?(?:index|idx|rank)"
    f"|{_UNIT}(?:index|idx|no|nr|num|number|rank){_WITHIN}|step"
)
# These may also be ids or labels, so they count only where they number a paragraph without gaps.
_COUNTER = re.compile(f"{_UNIT}id|line|turn|sid|index|idx|rank|place|n|no|nr|num|number|answer")
_POSITIONS = re.compile(f"{_TRUE}?{_UNIT}?(?:position|pos|rank)s?1?")
_INDICES = re.compile("indices1?")
_ANY_ORDER = re.compile(
    "answer|order|position|rank|index|indices|idx|perm|sequence|solution|gold|correct|label|target"
)
_NUMBER = re.compile(r"[^\d-]{0,9}(-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d\d?)?)\D{0,2}")  # 3, 3.0, S3, 3rd
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_LONGEST_LIST = 2000  # characters


def row_columns(names: Sequence[str], taken: Sequence[int]) -> list[int]:
    """Return the columns that may give each row's place, where a row is a sentence."""
    free = [i for i in range(len(names)) if i not in taken]
    sure = [i for i in free if _POSITION.fullmatch(key(names[i]))]
    return sure or [i for i in free if _COUNTER.fullmatch(key(names[i]))]


@functools.lru_cache(64)
def list_columns(names: tuple[str, ...], text: tuple[int, ...]) -> list[list[int]]:
    """Return each column, or series of numbered columns, that may order the sentences of a row."""
    others = [i for i in range(len(names)) if i not in text]
    keys = {key(names[i]) for i in others}
    # Beside a shuffled copy, or in the output of `boid order`, the text is in order already.
    if "confidence" in keys or any(
        re.fullmatch(r"shuffled(sent|text|para|\d|$).*", x) for x in keys
    ):
        return []
    series: dict[str, list[int]] = {}
    for i in sorted(others, key=lambda i: (len(key(names[i])), key(names[i]))):
        if _ANY_ORDER.search(key(names[i])) or _POSITIONS.fullmatch(stem(names[i])):
            series.setdefault(stem(names[i]), []).append(i)
    return list(series.values())


def stated_in_row(
    names: Sequence[str], cells: Sequence[Any], text: Sequence[int]
) -> list[StatedOrder]:
    """Return what a row's other cells say about the order of its sentences."""
    found = []
    for series in list_columns(tuple(names), tuple(text)):
        values = [cells[i] for i in series] if series[1:] else _as_list(cells[series[0]])
        # A paragraph that is shorter than others leaves the last of its numbered columns empty.
        filled = [str(x) for x in values if not series[1:] or x not in ("", None)]
        if len(filled) > 1:
            found.append(StatedOrder(names[series[0]], filled, by_row=False))
    return found


def _as_list(cell: Any) -> list[Any]:
    """Read a list, which may be written as "[2, 0, 1]", "2 0 1", "C>A>B" or "CAB"."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str) or len(cell) > _LONGEST_LIST or re.fullmatch(r"\d+\.\d+", cell):
        return []
    return list(cell) if re.fullmatch("[A-Z]{3,}", cell) else re.findall(r"[^\W_]+", cell)


def in_true_order(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Yield each passage in the order that its table states.

    Raises:
        ValueError: If that order is incomplete, or can be read in two ways.
    """
    no_orders: set[str] = set()  # the columns that have turned out to hold something else
    for passage in passages:
        if not passage.orders:
            yield passage
            continue
        where = f"{name}, line {passage.lines[0].number}"
        lines = [line for line in passage.lines if line.text.strip()]
        count = len(lines) if passage.kind == "sentences" else None
        orders: dict[tuple[int, ...], str] = {}
        for stated in passage.orders:
            if stated.by_row:
                order = _of_rows(stated, where)
            else:
                order = _of_list(stated, count, where, no_orders)
            if order:
                orders[tuple(order)] = stated.column
        if len(orders) > 1:
            first, second, *_ = orders.values()
            raise UserError(
                f"{where}: the columns {first!r} and {second!r} give different orders; remove or "
                "rename the one that is not the true order"
            )
        found = next(iter(orders), ())
        if list(found) != sorted(found):
            passage = passage._replace(lines=[lines[i] for i in found])
        yield passage._replace(orders=())


def _of_rows(stated: StatedOrder, where: str) -> list[int]:
    """Return the order of a paragraph's rows, or nothing if the column states none."""
    numbers = _numbers(stated.values)
    is_sure = _POSITION.fullmatch(key(stated.column))
    if len(numbers) == len(stated.values) == len(set(numbers)):
        has_gaps = max(numbers) - min(numbers) != len(numbers) - 1
        return _argsort(numbers) if is_sure or not has_gaps else []
    is_incomplete = 0 < len(numbers) < len(stated.values)
    if is_sure and (is_incomplete or not _rises(numbers)):
        raise UserError(
            f"{where}: the column {stated.column!r} must give each sentence of this paragraph a "
            f"number of its own, and has {', '.join(map(repr, stated.values))[:100]}"
        )
    return []


def _of_list(stated: StatedOrder, count: int | None, where: str, no_orders: set[str]) -> list[int]:
    """Return the order of a row's `count` sentences, or nothing if the list states none."""
    numbers, column = _numbers(stated.values), stem(stated.column)
    is_complete = len(numbers) == len(stated.values)
    is_permutation = is_complete and sorted(numbers) in (
        list(range(len(numbers))),
        list(range(1, len(numbers) + 1)),
    )
    are_positions, are_indices = _POSITIONS.fullmatch(column), _INDICES.fullmatch(column)
    if not (are_positions or are_indices):
        if not is_permutation:
            no_orders.add(column)
        may_be_labels = len(numbers) < 3 and re.search("label|target|gold|correct", column)
        if column in no_orders or may_be_labels or _rises(numbers):
            return []
        raise UserError(
            f"{where}: {stated.column!r} holds an order, which can be read in two ways. Rename it "
            "`indices` if it lists the sentences from first to last, or `positions` if it gives "
            "each sentence's place. Numbered columns become indices_0, indices_1 and so on"
        )
    if not numbers or (is_complete and _rises(numbers)) or (count is None and not is_permutation):
        return []
    is_valid = is_permutation or (are_positions and len(set(numbers)) == len(stated.values))
    if not is_valid or len(numbers) != count:
        raise UserError(
            f"{where}: {stated.column!r} must hold one number for each sentence, each number once, "
            "and the sentences must be a list or have a column each"
        )
    return _argsort(numbers) if are_positions else [int(x - min(numbers)) for x in numbers]


def _numbers(values: Sequence[str]) -> list[float]:
    """Return the values that are numbers, ordinals or single letters, as numbers."""
    found: list[float] = []
    for value in map(str.lower, values):
        if number := _NUMBER.fullmatch(value):
            found.append(float(number[1]))
        elif value in _ORDINALS:
            found.append(_ORDINALS.index(value))
        elif re.fullmatch("[a-z]", value):
            found.append(ord(value) - ord("a"))
    return found


def _rises(numbers: list[float]) -> bool:
    return all(earlier <= later for earlier, later in itertools.pairwise(numbers))


def _argsort(numbers: list[float]) -> list[int]:
    return sorted(range(len(numbers)), key=numbers.__getitem__)
