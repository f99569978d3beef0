"""Turn the rows of a table, from any format, into paragraphs, and log how they were read."""

import ast
import contextlib
import itertools
import json
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.text.formats import columns, orders
from boid_jax.text.formats.columns import Sample, has_words, is_prose, key
from boid_jax.text.paragraph import (
    MAX_PARAGRAPH,
    Line,
    Passage,
    ReadOptions,
    StatedOrder,
    check_size,
    flag,
)

log = logging.getLogger(__name__)
ID_NAMES = ("id", "storyid")
TITLE_ROWS = 12  # how far down a header may be
_SAMPLE_ROWS = 200
_MOST_CHOICES_LOGGED = 5
_LONGEST_NAME = 100  # characters of a cell, to compare with the names of text columns
_MOST_WORDS_IN_HEADER = 4  # in a cell of a header that names a text column
_MOST_WORDS_IN_NAME = 3  # in a cell of a header with no known name
_ANSWERS_TRIED = 3  # cells, to tell whether a table is a survey
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""  # in single or double quotes
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_STRING}\s*+,?\s*+)*+\]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ChosenText(NamedTuple):
    """Passages, and a description for the log of any columns and grouping chosen for them."""

    passages: Iterable[Passage]
    choice: str = ""


class Row(NamedTuple):
    """A row's line in its file, and its cells: texts or, in JSON and Parquet, also lists."""

    line: int
    cells: list[Any]


def make_row(line: int, values: Iterable[Any]) -> Row:
    """Convert numbers and dates to text, and None and NaN to empty cells."""
    return Row(line, list(map(_cell, values)))


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value
    is_nan = value != value
    return "" if value is None or is_nan else str(value).strip()


def peek(items: Iterable[Any], count: int = _SAMPLE_ROWS) -> tuple[list[Any], Iterator[Any]]:
    """The first `count` items, and an iterator that still gives all of them."""
    rest = iter(items)
    start = list(itertools.islice(rest, count))
    return start, itertools.chain(start, rest)


def report(texts: Iterable[ChosenText], name: str) -> Iterator[Passage]:
    """Yield the passages of all texts. Then log what was chosen, and how many were read."""
    choices = set()
    count = 0
    for passages, choice in texts:
        if choice:
            choices.add(choice)
        for each in passages:
            if each.kind != "blank":
                count += 1
            yield each
    if choices:
        chosen = "; ".join(sorted(choices)[:_MOST_CHOICES_LOGGED])
        log.info("%s: %s: %d paragraph%s", name, chosen, count, "" if count == 1 else "s")


def passage(value: Any, line: int, name: str, identity: str | None = None) -> Passage:
    """A passage from a text or a list of sentences, even a list printed as "['A.', 'B.']"."""
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value):
        value = [_unquote(text) for text in re.findall(_STRING, value)]
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{name}, line {line}: the sentences must be a text or a list of texts")
    check_size(sum(map(len, texts)), MAX_PARAGRAPH, "the paragraph", name, line)
    if _SURROGATE.search("".join([*texts, identity or ""])):
        raise UserError(f"{name}, line {line}: invalid UTF-8, or half of a Unicode surrogate pair")
    lines = [Line(line, text) for text in texts or [""]]
    return Passage("sentences" if isinstance(value, list) else "text", lines, identity)


def _unquote(text: str) -> str:
    """Parse a JSON or Python string. Invalid escapes, as in LaTeX, leave the text as written."""
    for parse in (json.loads, ast.literal_eval):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, SyntaxError):
            return parse(text)  # type: ignore[operator]
    return text[1:-1]


def named_header(rows: list[Row], field: str) -> Row | None:
    """Return the row near the top that names a text column, or the column `field`, if any does."""
    headers = []
    for index, row in enumerate(rows[:TITLE_ROWS]):
        names = [cell[:_LONGEST_NAME] for cell in row.cells]
        named = [i for i, each in enumerate(names) if columns.is_text_name(each, field)]
        if not named:
            continue
        below = [cell for i in named for cell in _column(rows[index + 1 :], i)]
        if field or not _is_data(row, below):
            headers.append(row)
    # A title such as "Abstract" also names a text column, so the fullest row wins.
    return max(headers, key=_filled_count, default=None)


def _is_data(row: Row, below: list[str]) -> bool:
    """Whether a row is data, although a cell reads "story" or another name of a text column.

    `below` has the cells under each such name. The row is data if it has a long cell while none of
    those cells is prose. With nothing below, the row is data if it holds a statement.
    """
    if not below:
        return any(map(_is_statement, row.cells))
    is_long = any(is_prose(cell) or len(cell.split()) > _MOST_WORDS_IN_HEADER for cell in row.cells)
    return is_long and not any(map(is_prose, below))


def read_grid(rows: Iterable[Row], name: str, options: ReadOptions) -> list[ChosenText]:
    """Read rows as a spreadsheet holds them: maybe titles, maybe a header, and then the text."""
    start, rows = peek(row for row in rows if any(row.cells))
    if not start:
        return []
    # A title fills a single cell, so the table starts at the first row that fills several.
    first = next((row for row in start[:TITLE_ROWS] if _filled_count(row) > 1), start[0])
    if header := _find_header(start, first, name, options):
        # A copy of the header further down is dropped too.
        body = (row for row in rows if row.line > header.line and row.cells != header.cells)
        return read_columns(header, body, name, options)
    above = [cell for row in start if row.line < first.line for cell in row.cells]
    if not any(map(is_prose, above)):
        rows = (row for row in rows if row.line >= first.line)  # Skip the titles.
    return _read_headless(rows, first.line, name, options)


def _read_headless(
    rows: Iterable[Row], first_line: int, name: str, options: ReadOptions
) -> list[ChosenText]:
    """Read a table that has no header, by making up a header or by taking a sentence a cell.

    A lone column of words is named "text". Several columns of words hold a sentence a cell, unless
    the first holds titles. In that case, or with `options.field`, the names are "column 1" and on.
    """
    start, rows = peek(rows)
    wordy = {i for row in start for i, cell in enumerate(row.cells) if has_words(cell)}
    text = min(wordy, default=0)  # the first column that has words
    width = max(len(row.cells) for row in start)
    names = [f"column {i + 1}" for i in range(width)]
    if not options.field:
        if len(wordy) <= 1:
            names[text] = "text"
            for i in range(text):  # The columns before the words can only be ids.
                names[i] = "id" if i == 0 else f"id {i + 1}"
        elif not _has_titles(start, text, options):
            passages = _cell_rows(rows, text, name)
            return [ChosenText(passages, "no header, a paragraph a row, a sentence a cell")]
    return read_columns(Row(first_line, names), rows, name, options)


def _has_titles(rows: list[Row], column: int, options: ReadOptions) -> bool:
    """Whether a column seems to hold the titles of texts in other columns.

    No cell of the column may end like a sentence, and no row's longest cell may be just one
    sentence.
    """
    if any(map(is_prose, _column(rows, column))):
        return False
    longest_cells = (max(row.cells, key=len) for row in rows)
    return not any(columns.is_one_sentence(cell, options.language) for cell in longest_cells)


def _find_header(start: list[Row], first: Row, name: str, options: ReadOptions) -> Row | None:
    """Return the header among a table's `start`, if any. `first` is the row below any titles."""
    if options.header == "no":
        return None
    if header := named_header(start, options.field):
        return header
    if options.field or options.header == "yes" or key(first.cells[0]) in ("id", "docid"):
        return first
    # With no known name, `first` is a header only if it stands above prose. Its cells must be short
    # or, as in a survey, be questions or other phrases above answers of several sentences.
    below = [cell for row in start if row.line > first.line for cell in row.cells if is_prose(cell)]
    phrases = [
        cell for cell in first.cells if is_prose(cell) or len(cell.split()) > _MOST_WORDS_IN_NAME
    ]
    if not below or any(map(_is_statement, phrases)):
        return None
    answers = below[:_ANSWERS_TRIED]
    if phrases and any(columns.is_one_sentence(cell, options.language) for cell in answers):
        return None
    log.warning("warning: %s: took line %d for a header; --header no keeps it", name, first.line)
    return first


def _cell_rows(rows: Iterable[Row], first: int, name: str) -> Iterator[Passage]:
    """Yield a paragraph for each row, with a sentence in each cell from the column `first` on."""
    for line, cells in rows:
        if sentences := [cell for cell in cells[first:] if cell and not cell.isdigit()]:
            identity = next((cell for cell in cells[:first] if cell), None)
            yield passage(sentences, line, name, identity)


def read_columns(
    header: Row, rows: Iterable[Row], name: str, options: ReadOptions
) -> list[ChosenText]:
    """Read the rows under a header, as a paragraph a row or as a sentence a row."""
    names = header.cells
    padded = (Row(line, cells + [""] * (len(names) - len(cells))) for line, cells in rows)
    start, rows = peek(padded)
    if not start:
        return []
    sample = Sample(f"{name}, line {header.line}", names, [row.cells for row in start])
    text = columns.text_columns(sample, options)
    _require_text(sample, text)
    groups = columns.group_columns(sample, text, options)
    rows = _checked(rows, text, len(names), name)
    if groups is None:
        passages = _row_paragraphs(rows, names, text, name)
        layout = "a paragraph a row"
    else:
        # These columns may give a row's place in its paragraph.
        places = {i: names[i] for i in orders.row_columns(names, taken=text + groups)}
        passages = _grouped(rows, text, groups, places, name)
        layout = f"a sentence a row, grouped by {sample.quote(groups) or 'nothing'}"
    return [ChosenText(passages, f"text from {sample.quote(text)}, {layout}")]


def _require_text(sample: Sample, text: list[int]) -> None:
    """Refuse text columns that hold no letter, unless they are empty so far and more rows come."""
    cells = sample.cells(text)
    if not cells and len(sample.rows) == _SAMPLE_ROWS:
        return
    if not any(character.isalpha() for cell in cells for character in str(cell)):
        raise sample.error(f"the column {sample.quote(text)} holds no text", flag("field"))


def _checked(rows: Iterable[Row], text: list[int], width: int, name: str) -> Iterator[Row]:
    """Refuse a row that is wider than the header, and warn of prose outside the text columns."""
    for row in rows:
        if any(row.cells[width:]):
            raise UserError(
                f"{name}, line {row.line}: more cells than the table's {width} columns; put "
                f"quotes round text that holds the delimiter, or set {flag('delimiter')}"
            )
        if not _has_text(row, text) and any(map(is_prose, row.cells)):
            log.warning("warning: %s, line %d: skipped, as it has no text", name, row.line)
        yield row


def _has_text(row: Row, text: list[int]) -> bool:
    """Whether a row fills any of the columns whose indices are in `text`."""
    return any(row.cells[i] for i in text)


def _row_paragraphs(
    rows: Iterable[Row], names: list[str], text: list[int], name: str
) -> Iterator[Passage]:
    """Yield each row's `text` columns as a paragraph. `names` has the header's cells."""
    ids = [i for id_name in ID_NAMES for i, column in enumerate(names) if key(column) == id_name]
    for row in rows:
        paragraph = _paragraph(row, text, ids, name)
        yield paragraph._replace(orders=orders.stated_in_row(names, row.cells, text))


def _paragraph(row: Row, text: list[int], ids: list[int], name: str) -> Passage:
    """Return a row's `text` columns, named by the first of the `ids` columns that is not empty."""
    value = [row.cells[i] for i in text] if len(text) > 1 else row.cells[text[0]]
    identity = next((str(row.cells[i]) for i in ids if row.cells[i]), None)
    found = passage(value, row.line, name, identity)
    return found if _has_text(row, text) else found._replace(kind="blank")


def _grouped(
    rows: Iterable[Row], text: list[int], ids: list[int], places: dict[int, str], name: str
) -> Iterator[Passage]:
    """Join consecutive rows with equal ids into paragraphs.

    Args:
        rows: A sentence each.
        text: The columns that hold the text.
        ids: The columns that name the paragraph. An empty id repeats the id above, as when merged.
        places: The name of each column that may give a row's place in its paragraph.
        name: The file's name, for messages.
    """
    finished = set()
    current = ("",) * len(ids)

    def identity(row: Row) -> tuple[str, ...]:
        nonlocal current
        current = tuple(str(row.cells[i]) or above for i, above in zip(ids, current, strict=True))
        return current

    rows_with_text = (row for row in rows if _has_text(row, text))
    for group, members in itertools.groupby(rows_with_text, identity):
        group_name = "/".join(group)
        if group in finished:
            line = next(members).line
            raise UserError(
                f"{name}, line {line}: the rows of {group_name!r} are not together; "
                f"sort the table by its ids, or set {columns.GROUP_FLAG}"
            )
        finished.add(group)
        paragraph = _joined(members, text, places, name)  # noqa: B031 (the first use raised)
        yield paragraph._replace(id=group_name or None)


def _joined(rows: Iterable[Row], text: list[int], places: dict[int, str], name: str) -> Passage:
    """Join the `text` columns of rows into a passage, with the orders that `places` may state."""
    lines: list[Line] = []
    values: dict[int, list[str]] = {i: [] for i in places}
    size = 0
    for row in rows:
        row_lines = _paragraph(row, text, ids=[], name=name).lines
        lines += row_lines
        for i in places:  # Each of a row's sentences gets the row's value.
            values[i] += [str(row.cells[i]) for line in row_lines if line.text.strip()]
        size += sum(len(str(row.cells[i])) + len("\n") for i in text)
        check_size(size, MAX_PARAGRAPH, "the paragraph", name, lines[0].number)
    stated = [StatedOrder(places[i], values[i], by_row=True) for i in places if values[i]]
    return Passage("sentences", lines, orders=stated)


def _column(rows: list[Row], index: int) -> list[Any]:
    """Return a column's cells, from the rows that are long enough."""
    return [row.cells[index] for row in rows if index < len(row.cells)]


def _is_statement(cell: str) -> bool:
    """Whether a cell ends like a sentence and is no question, which a survey's header may be."""
    return is_prose(cell) and not cell.endswith("?")


def _filled_count(row: Row) -> int:
    return sum(map(bool, row.cells))
