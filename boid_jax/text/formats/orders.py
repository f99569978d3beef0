"""Put a table's sentences in the order that its own columns give, where the true order matters."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats.columns import in_number_order, key, stem
from boid_jax.text.paragraph import Passage, StatedOrder

# These patterns match the keys of columns, which have no case or punctuation.
_TRUE = "(?:true|gold|correct|original|orig|target|real)"
_UNIT = "(?:sentence|sent|line|utterance|turn|step)"
_WITHIN = "(?:in[a-z]+)?"  # as in position_in_paragraph
# A column that surely gives each row's place: "order", "gold_index", "sentence_no".
_ROW_POSITION = re.compile(
    f"{_TRUE}?{_UNIT}?(?:position|pos|order|ordering|ordinal|sequence|seq)"
    f"(?:index|idx|id|no|nr|num|number)?{_WITHIN}|{_TRUE}{_UNIT}?(?:index|idx|rank)"
    f"|{_UNIT}(?:index|idx|no|nr|num|number|rank){_WITHIN}|step"
)
# These may also be ids or labels, so they count only where they number a paragraph without gaps.
_COUNTER = re.compile(f"{_UNIT}id|line|turn|sid|index|idx|rank|place|n|no|nr|num|number|answer")
# Lists beside a row's sentences: of each sentence's place, or of the sentences from first to last.
_POSITION_LIST = re.compile(f"{_TRUE}?{_UNIT}?(?:position|pos|rank)s?1?")
_INDEX_LIST = re.compile("indices1?")
_ANY_ORDER = re.compile(
    "answer|order|position|rank|index|indices|idx|perm|sequence|solution|gold|correct|label|target"
)
_MAYBE_LABELS = re.compile("label|target|gold|correct")
_SHUFFLED_COPY = re.compile(r"shuffled(sent|text|para|\d|$).*")

_DECIMAL = re.compile(r"\d+\.\d+")
_LETTER_RUN = re.compile("[A-Z]{3,}")
_ENTRY = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[^\d-]{0,9}(-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d\d?)?)\D{0,2}")  # 3, 3.0, S3, 3rd
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_LONGEST_LIST = 2000  # characters
_LONGEST_QUOTE = 100  # characters of a column's values, in a message


def row_columns(names: Sequence[str], taken: Sequence[int]) -> list[int]:
    """Return the columns that may give each row's place, other than the `taken` columns.

    Names such as "index", which may mean something else, count only if no name is as sure as
    "position".
    """
    free = [i for i in range(len(names)) if i not in taken]
    sure = [i for i in free if _ROW_POSITION.fullmatch(key(names[i]))]
    return sure or [i for i in free if _COUNTER.fullmatch(key(names[i]))]


@functools.lru_cache(64)
def list_columns(names: tuple[str, ...], text: tuple[int, ...]) -> list[list[int]]:
    """Return each column, or series of numbered columns, that may order the sentences of a row.

    `names` is the header, and `text` has the indices of the columns that hold the sentences.
    """
    others = [i for i in range(len(names)) if i not in text]
    keys = {key(names[i]) for i in others}
    # The text is in order already if it has a shuffled copy beside it, or if a "confidence" shows
    # that `boid order` wrote it.
    if "confidence" in keys or any(map(_SHUFFLED_COPY.fullmatch, keys)):
        return []
    series: dict[str, list[int]] = {}
    for i in in_number_order(names, others):
        if _ANY_ORDER.search(key(names[i])) or _POSITION_LIST.fullmatch(stem(names[i])):
            series.setdefault(stem(names[i]), []).append(i)
    return list(series.values())


def stated_in_row(
    names: Sequence[str], cells: Sequence[Any], text: Sequence[int]
) -> list[StatedOrder]:
    """Return what a row's other cells say about the order of the sentences in its `text` cells."""
    found = []
    for series in list_columns(tuple(names), tuple(text)):
        if len(series) == 1:
            values = _as_list(cells[series[0]])
        else:  # A paragraph that is shorter than others leaves its last numbered columns empty.
            values = [cells[i] for i in series if cells[i] not in ("", None)]
        if len(values) > 1:
            found.append(StatedOrder(names[series[0]], list(map(str, values)), by_row=False))
    return found


def _as_list(cell: Any) -> list[Any]:
    """Read a list, which may be written as "[2, 0, 1]", "2 0 1", "C>A>B" or "CAB"."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str) or len(cell) > _LONGEST_LIST or _DECIMAL.fullmatch(cell):
        return []
    return list(cell) if _LETTER_RUN.fullmatch(cell) else _ENTRY.findall(cell)


def in_true_order(passages: Iterable[Passage], name: str) -> Iterator[Passage]:
    """Yield each passage with its sentences in the order that its table states.

    Raises:
        ValueError: If a stated order is incomplete, or can be read in two ways.
    """
    ruled_out: set[str] = set()  # the columns that have turned out to hold something else
    for passage in passages:
        if passage.orders:
            yield _reordered(passage, f"{name}, line {passage.lines[0].number}", ruled_out)
        else:
            yield passage


def _reordered(passage: Passage, where: str, ruled_out: set[str]) -> Passage:
    """Put a passage's lines in the order on which its table's columns agree.

    `ruled_out` gathers, across a file's passages, the columns that turned out to hold no order.
    """
    lines = [line for line in passage.lines if line.text.strip()]
    count = len(lines) if passage.kind == "sentences" else None
    column_by_order: dict[tuple[int, ...], str] = {}
    for stated in passage.orders:
        column = stem(stated.column)
        if stated.by_row:
            order = _order_of_rows(stated, where)
        elif _POSITION_LIST.fullmatch(column) or _INDEX_LIST.fullmatch(column):
            order = _order_of_list(stated, count, where)
        else:
            _refuse_if_ambiguous(stated, where, ruled_out)
            continue
        if order:
            column_by_order[tuple(order)] = stated.column
    if len(column_by_order) > 1:
        first, second, *_ = column_by_order.values()
        raise UserError(
            f"{where}: the columns {first!r} and {second!r} give different orders; remove or "
            "rename the one that is not the true order"
        )
    agreed = next(iter(column_by_order), ())
    if _rises(agreed):  # The lines are in order already, or no column gave an order.
        return passage._replace(orders=())
    return passage._replace(lines=[lines[i] for i in agreed], orders=())


def _order_of_rows(stated: StatedOrder, where: str) -> list[int]:
    """Return the order of a paragraph's rows, or an empty list if the column states no order."""
    numbers = _numbers(stated.values)
    is_surely_position = _ROW_POSITION.fullmatch(key(stated.column))
    if len(set(numbers)) == len(stated.values):  # Each row has a number of its own.
        has_gaps = max(numbers) - min(numbers) != len(numbers) - 1
        return _argsort(numbers) if is_surely_position or not has_gaps else []
    # Some numbers are missing or repeated. A repeat is harmless if the rows are in order anyway.
    is_incomplete = 0 < len(numbers) < len(stated.values)
    if is_surely_position and (is_incomplete or not _rises(numbers)):
        values = ", ".join(map(repr, stated.values))[:_LONGEST_QUOTE]
        raise UserError(
            f"{where}: the column {stated.column!r} must give each sentence of this paragraph a "
            f"number of its own, and has {values}"
        )
    return []


def _order_of_list(stated: StatedOrder, count: int | None, where: str) -> list[int]:
    """Return the order that a row's positions or indices give, or an empty list for no change.

    An order lists the sentences' indices from first to last. A column of indices is such a list
    already, and a column of positions gives each sentence's place, so it is inverted. `count` is
    the row's number of sentences, or None if the row's text is not yet split.
    """
    numbers = _numbers(stated.values)
    is_in_order = len(numbers) == len(stated.values) and _rises(numbers)
    is_permutation = _is_permutation(numbers, len(stated.values))
    if not numbers or is_in_order or (count is None and not is_permutation):
        return []
    if len(numbers) == count:
        if _POSITION_LIST.fullmatch(stem(stated.column)):
            if len(set(numbers)) == len(stated.values):  # Positions may have gaps.
                return _argsort(numbers)
        elif is_permutation:
            first_index = min(numbers)  # Indices may count from 0 or from 1.
            return [int(index - first_index) for index in numbers]
    raise UserError(
        f"{where}: {stated.column!r} must hold one number for each sentence, each number once, "
        "and the sentences must be a list or have a column each"
    )


def _refuse_if_ambiguous(stated: StatedOrder, where: str, ruled_out: set[str]) -> None:
    """Refuse an order under a name such as "answer", which may mean positions or indices.

    A column that holds anything but an order joins `ruled_out`, and is not refused in later rows.
    """
    numbers = _numbers(stated.values)
    column = stem(stated.column)
    if not _is_permutation(numbers, len(stated.values)):
        ruled_out.add(column)
    may_be_two_labels = len(numbers) <= 2 and _MAYBE_LABELS.search(column)  # such as [1, 0]
    if column in ruled_out or may_be_two_labels or _rises(numbers):
        return
    raise UserError(
        f"{where}: {stated.column!r} holds an order, which can be read in two ways. Rename it "
        "`indices` if it lists the sentences from first to last, or `positions` if it gives "
        "each sentence's place. Numbered columns become indices_0, indices_1 and so on"
    )


def _is_permutation(numbers: list[float], count: int) -> bool:
    """Whether the numbers are the first `count` whole numbers from 0 or from 1, in any order."""
    return sorted(numbers) in (list(range(count)), list(range(1, count + 1)))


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


def _rises(numbers: Sequence[float]) -> bool:
    """Whether no number is less than the number before."""
    return all(earlier <= later for earlier, later in itertools.pairwise(numbers))


def _argsort(numbers: list[float]) -> list[int]:
    return sorted(range(len(numbers)), key=numbers.__getitem__)
