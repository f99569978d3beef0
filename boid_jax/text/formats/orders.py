"""Put a table's sentences in the order that its own columns give, where the true order matters."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from boid_jax.errors import UserError
from boid_jax.text.formats.columns import in_number_order, normalised, series_name
from boid_jax.text.paragraph import Passage, StatedOrder

# These patterns match the normalised names of columns, which have no case or punctuation.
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
_VAGUE_POSITION = re.compile(
    f"{_UNIT}id|line|turn|sid|index|idx|rank|place|n|no|nr|num|number|answer"
)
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


def position_columns(names: Sequence[str], taken: Sequence[int]) -> list[int]:
    """Return the indices of the columns that may give each row's position in its paragraph.

    `names` is the header, and the `taken` columns are left out. A vague name such as "index" counts
    only if no column has a clear name such as "position".
    """
    free = {i: normalised(name) for i, name in enumerate(names) if i not in taken}
    clearly_named = [i for i, name in free.items() if _ROW_POSITION.fullmatch(name)]
    return clearly_named or [i for i, name in free.items() if _VAGUE_POSITION.fullmatch(name)]


@functools.lru_cache(64)
def _order_list_columns(names: tuple[str, ...], text_columns: tuple[int, ...]) -> list[list[int]]:
    """Return each column, or series of numbered columns, that may order the sentences of a row.

    `names` is the header. All columns, including `text_columns`, are given as indices into it.
    """
    others = [i for i in range(len(names)) if i not in text_columns]
    other_names = {normalised(names[i]) for i in others}
    # The text is in order already if the table is the output of `boid order`, which has a column
    # "confidence", or if another column holds a shuffled copy of the text.
    if "confidence" in other_names or any(map(_SHUFFLED_COPY.fullmatch, other_names)):
        return []
    columns_by_series: dict[str, list[int]] = {}
    for i in in_number_order(names, others):
        series = series_name(names[i])  # "order1" for each of "order_1", "order_2" and so on
        if _ANY_ORDER.search(normalised(names[i])) or _POSITION_LIST.fullmatch(series):
            columns_by_series.setdefault(series, []).append(i)
    return list(columns_by_series.values())


def stated_in_row(
    names: Sequence[str], cells: Sequence[Any], text_columns: Sequence[int]
) -> list[StatedOrder]:
    """Return what a row's other cells say about the order of the sentences in its text columns.

    `names` is the header. An order is a list in one cell, or fills a series of numbered columns.
    """
    stated = []
    for series in _order_list_columns(tuple(names), tuple(text_columns)):
        if len(series) == 1:
            values = _as_list(cells[series[0]])
        else:  # A paragraph that is shorter than others leaves its last numbered columns empty.
            values = [cells[i] for i in series if cells[i] not in ("", None)]
        if len(values) > 1:
            stated.append(StatedOrder(names[series[0]], list(map(str, values)), by_row=False))
    return stated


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

    `where` names the file and line, for errors. `ruled_out` has the columns that held something
    other than an order in the file's earlier passages, and is updated in place.
    """
    lines = [line for line in passage.lines if line.text.strip()]
    sentence_count = len(lines) if passage.kind == "sentences" else None  # None if not yet split
    column_by_order: dict[tuple[int, ...], str] = {}
    for stated in passage.orders:
        column = series_name(stated.column)
        if stated.by_row:  # Each sentence has its own row, with its position in this column.
            order = _order_of_rows(stated, where)
        elif _POSITION_LIST.fullmatch(column) or _INDEX_LIST.fullmatch(column):
            order = _order_of_list(stated, sentence_count, where)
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
    if _is_sorted(agreed):  # The lines are in order already, or no column gave an order.
        return passage._replace(orders=())
    return passage._replace(lines=[lines[i] for i in agreed], orders=())


def _order_of_rows(stated: StatedOrder, where: str) -> list[int]:
    """Return the indices that sort a paragraph's rows by the positions that a column gives them.

    The list is empty if the column gives no order. A vaguely named column, such as "index", gives
    an order only if its numbers have no gaps.
    """
    numbers = _numbers(stated.values)
    is_named_as_position = _ROW_POSITION.fullmatch(normalised(stated.column))
    if len(set(numbers)) == len(stated.values):  # Each row has a number of its own.
        has_gaps = max(numbers) - min(numbers) != len(numbers) - 1
        return _argsort(numbers) if is_named_as_position or not has_gaps else []
    # Some numbers are missing or repeated. A repeat is harmless if the rows are in order anyway.
    is_incomplete = 0 < len(numbers) < len(stated.values)
    if is_named_as_position and (is_incomplete or not _is_sorted(numbers)):
        values = ", ".join(map(repr, stated.values))[:_LONGEST_QUOTE]
        raise UserError(
            f"{where}: the column {stated.column!r} must give each sentence of this paragraph a "
            f"number of its own, and has {values}"
        )
    return []


def _order_of_list(stated: StatedOrder, sentence_count: int | None, where: str) -> list[int]:
    """Return the indices of a row's sentences from first to last, or an empty list for no change.

    A column of indices holds that list already. A column of positions gives each sentence's place,
    so it is inverted. `sentence_count` is None if the row's text is not yet split.
    """
    numbers = _numbers(stated.values)
    is_in_order = len(numbers) == len(stated.values) and _is_sorted(numbers)
    if not numbers or is_in_order:
        return []
    is_permutation = _is_permutation(numbers, len(stated.values))
    if sentence_count is None and not is_permutation:
        return []  # Nothing suggests that these numbers are an order.
    if len(numbers) == sentence_count:
        holds_positions = _POSITION_LIST.fullmatch(series_name(stated.column))
        are_distinct = len(set(numbers)) == len(stated.values)
        if holds_positions and are_distinct:  # Positions may have gaps.
            return _argsort(numbers)
        if is_permutation:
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
    column = series_name(stated.column)
    if not _is_permutation(numbers, len(stated.values)):
        ruled_out.add(column)
    # Under a name such as "label", the value [1, 0] may be two class labels and not an order.
    may_be_two_labels = len(numbers) <= 2 and _MAYBE_LABELS.search(column)
    if column in ruled_out or may_be_two_labels or _is_sorted(numbers):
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
    """Convert values such as "2", "third" or "c" to numbers, and leave out any other value."""
    found: list[float] = []
    for value in map(str.lower, values):
        if number := _NUMBER.fullmatch(value):
            found.append(float(number[1]))
        elif value in _ORDINALS:
            found.append(_ORDINALS.index(value))
        elif re.fullmatch("[a-z]", value):
            found.append(ord(value) - ord("a"))
    return found


def _is_sorted(numbers: Sequence[float]) -> bool:
    """Whether no number is less than the number before."""
    return all(earlier <= later for earlier, later in itertools.pairwise(numbers))


def _argsort(numbers: list[float]) -> list[int]:
    return sorted(range(len(numbers)), key=numbers.__getitem__)
