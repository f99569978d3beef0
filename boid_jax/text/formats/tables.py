"""Turn the rows of a table, from any format, into paragraphs, and log how they were read."""

import ast
import contextlib
import itertools
import json
import logging
import operator
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.text.formats import columns, orders
from boid_jax.text.formats.columns import Sample, has_words, is_prose, normalised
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
    """Return a value as a cell: a list or a dict as it is, None or NaN as "", or else text."""
    if isinstance(value, list | dict):
        return value
    is_nan = value != value  # Only NaN differs from itself.
    return "" if value is None or is_nan else str(value).strip()


def peek(items: Iterable[Any], count: int = _SAMPLE_ROWS) -> tuple[list[Any], Iterator[Any]]:
    """The first `count` items, and an iterator that still gives all of them."""
    rest = iter(items)
    start = list(itertools.islice(rest, count))
    return start, itertools.chain(start, rest)


def report(texts: Iterable[ChosenText], file_name: str) -> Iterator[Passage]:
    """Yield the passages of all `texts`, and then log how the file was read.

    The log says which columns and grouping were chosen, and how many paragraphs they gave.
    """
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
        log.info("%s: %s: %d paragraph%s", file_name, chosen, count, "" if count == 1 else "s")


def passage(value: Any, line: int, file_name: str, identity: str | None = None) -> Passage:
    """A passage from a text or a list of sentences, even a list printed as "['A.', 'B.']"."""
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value):
        value = [_unquote(text) for text in re.findall(_STRING, value)]
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(
            f"{file_name}, line {line}: the sentences must be a text or a list of texts"
        )
    check_size(sum(map(len, texts)), MAX_PARAGRAPH, "the paragraph", file_name, line)
    if _SURROGATE.search("".join([*texts, identity or ""])):
        raise UserError(
            f"{file_name}, line {line}: invalid UTF-8, or half of a Unicode surrogate pair"
        )
    lines = [Line(line, text) for text in texts or [""]]
    return Passage("sentences" if isinstance(value, list) else "text", lines, identity)


def _unquote(text: str) -> str:
    """Parse a JSON or Python string. Invalid escapes, as in LaTeX, leave the text as written."""
    for parse in (json.loads, ast.literal_eval):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, SyntaxError):
            return parse(text)  # type: ignore[operator]
    return text[1:-1]


def named_header(rows: list[Row], field: str) -> Row | None:
    """Return the row near the top that has the name of a text column, if any does.

    That name is `field` if the user gave one, and otherwise a usual name such as "text".
    """
    headers = []
    for index, row in enumerate(rows[:TITLE_ROWS]):
        names = [cell[:_LONGEST_NAME] for cell in row.cells]
        text_columns = [i for i, each in enumerate(names) if columns.is_text_name(each, field)]
        if not text_columns:
            continue
        cells_below = [cell for i in text_columns for cell in _column(rows[index + 1 :], i)]
        if field or not _is_data(row, cells_below):
            headers.append(row)
    # A title such as "Abstract" also names a text column, so the fullest row wins.
    return max(headers, key=_filled_count, default=None)


def _is_data(row: Row, cells_below: list[str]) -> bool:
    """Whether a row that has a cell such as "story", the name of a text column, is only data.

    `cells_below` has the rest of that cell's column.
    """
    if not cells_below:  # There is only the row itself to go by.
        return any(map(_is_statement, row.cells))
    if any(map(is_prose, cells_below)):  # The column does hold text, so the row is its header.
        return False
    # A header has only short names.
    return any(is_prose(cell) or len(cell.split()) > _MOST_WORDS_IN_HEADER for cell in row.cells)


def read_grid(rows: Iterable[Row], file_name: str, options: ReadOptions) -> list[ChosenText]:
    """Read rows as a spreadsheet holds them: maybe titles, maybe a header, and then the text."""
    top_rows, rows = peek(row for row in rows if any(row.cells))
    if not top_rows:
        return []
    # A title fills a single cell, so the table starts at the first row that fills several.
    wide_rows = (row for row in top_rows[:TITLE_ROWS] if _filled_count(row) > 1)
    first_row = next(wide_rows, top_rows[0])
    if header := _find_header(top_rows, first_row, file_name, options):
        # A copy of the header further down is dropped too.
        body = (row for row in rows if row.line > header.line and row.cells != header.cells)
        return read_columns(header, body, file_name, options)
    cells_above = [cell for row in top_rows if row.line < first_row.line for cell in row.cells]
    if not any(map(is_prose, cells_above)):
        rows = (row for row in rows if row.line >= first_row.line)  # Skip the titles.
    return _read_headless(rows, first_row.line, file_name, options)


def _read_headless(
    rows: Iterable[Row], first_line: int, file_name: str, options: ReadOptions
) -> list[ChosenText]:
    """Read a table that has no header.

    If only one column holds words, it is the text. If several do, each cell is a sentence, unless
    the first of them holds titles. Then the user must choose a column with `options.field`, by a
    made-up name such as "column 2".
    """
    top_rows, rows = peek(rows)
    columns_with_words = {
        i for row in top_rows for i, cell in enumerate(row.cells) if has_words(cell)
    }
    text_column = min(columns_with_words, default=0)
    width = max(len(row.cells) for row in top_rows)
    names = [f"column {i + 1}" for i in range(width)]
    if not options.field:
        if len(columns_with_words) <= 1:
            names[text_column] = "text"
            for i in range(text_column):  # The columns before the words can only be ids.
                names[i] = "id" if i == 0 else f"id {i + 1}"
        elif not _has_titles(top_rows, text_column, options):
            passages = _paragraphs_of_cells(rows, text_column, file_name)
            return [ChosenText(passages, "no header, a paragraph a row, a sentence a cell")]
    return read_columns(Row(first_line, names), rows, file_name, options)


def _has_titles(rows: list[Row], column: int, options: ReadOptions) -> bool:
    """Whether a column seems to hold the titles of texts in other columns.

    A title does not end like a sentence, and its text, the row's longest cell, is more than a
    single sentence.
    """
    if any(map(is_prose, _column(rows, column))):
        return False
    longest_cells = (max(row.cells, key=len) for row in rows)
    return not any(columns.is_one_sentence(cell, options.language) for cell in longest_cells)


def _find_header(
    top_rows: list[Row], first_row: Row, file_name: str, options: ReadOptions
) -> Row | None:
    """Return the header among a table's `top_rows`, if any. `first_row` follows any titles."""
    if options.header == "no":
        return None
    if header := named_header(top_rows, options.field):
        return header
    starts_with_id = normalised(first_row.cells[0]) in ("id", "docid")
    if options.field or options.header == "yes" or starts_with_id:
        return first_row
    rows_below = [row for row in top_rows if row.line > first_row.line]
    if not _looks_like_header(first_row, rows_below, options.language):
        return None
    log.warning(
        "warning: %s: took line %d for a header; --header no keeps it", file_name, first_row.line
    )
    return first_row


def _looks_like_header(row: Row, rows_below: list[Row], language: str) -> bool:
    """Whether a row that has no known column name still seems to be a header.

    It must stand above prose. Its cells must be short or, as in a survey, be questions or other
    phrases above answers of several sentences.
    """
    prose_below = [cell for below in rows_below for cell in below.cells if is_prose(cell)]
    long_cells = [
        cell for cell in row.cells if is_prose(cell) or len(cell.split()) > _MOST_WORDS_IN_NAME
    ]
    if not prose_below or any(map(_is_statement, long_cells)):
        return False
    if not long_cells:
        return True
    answers = prose_below[:_ANSWERS_TRIED]
    return not any(columns.is_one_sentence(answer, language) for answer in answers)


def _paragraphs_of_cells(
    rows: Iterable[Row], first_column: int, file_name: str
) -> Iterator[Passage]:
    """Yield a paragraph for each row, with a sentence in each cell from `first_column` on.

    The first filled cell before that column is the paragraph's id. A cell with only a number, such
    as a score or a label, is not a sentence.
    """
    for line, cells in rows:
        if sentences := [cell for cell in cells[first_column:] if cell and not cell.isdigit()]:
            identity = next((cell for cell in cells[:first_column] if cell), None)
            yield passage(sentences, line, file_name, identity)


def read_columns(
    header: Row, rows: Iterable[Row], file_name: str, options: ReadOptions
) -> list[ChosenText]:
    """Read the rows under a header, as a paragraph a row or as a sentence a row."""
    names = header.cells
    padded = (Row(line, cells + [""] * (len(names) - len(cells))) for line, cells in rows)
    first_rows, rows = peek(padded)
    if not first_rows:
        return []
    sample = Sample(f"{file_name}, line {header.line}", names, [row.cells for row in first_rows])
    text_columns = columns.choose_text_columns(sample, options)
    _require_text(sample, text_columns)
    group_columns = columns.choose_group_columns(sample, text_columns, options)
    rows = _checked_rows(rows, text_columns, len(names), file_name)
    if group_columns is None:  # An empty list would mean that all rows are one paragraph.
        passages = _row_paragraphs(rows, names, text_columns, file_name)
        layout = "a paragraph a row"
    else:
        position_columns = orders.position_columns(names, taken=text_columns + group_columns)
        position_names = {i: names[i] for i in position_columns}
        passages = _grouped(rows, text_columns, group_columns, position_names, file_name)
        layout = f"a sentence a row, grouped by {sample.quote(group_columns) or 'nothing'}"
    return [ChosenText(passages, f"text from {sample.quote(text_columns)}, {layout}")]


def _require_text(sample: Sample, text_columns: list[int]) -> None:
    """Refuse the chosen text columns if the sample of rows has no letter in them.

    Columns that are empty in a full sample are allowed, since later rows may fill them.
    """
    cells = sample.cells(text_columns)
    if not cells and len(sample.rows) == _SAMPLE_ROWS:
        return
    if not any(character.isalpha() for cell in cells for character in str(cell)):
        raise sample.error(f"the column {sample.quote(text_columns)} holds no text", flag("field"))


def _checked_rows(
    rows: Iterable[Row], text_columns: list[int], width: int, file_name: str
) -> Iterator[Row]:
    """Yield the rows, but refuse one that has more cells than the header's `width`.

    A row that has prose only outside its text columns gets a warning.
    """
    for row in rows:
        if any(row.cells[width:]):
            raise UserError(
                f"{file_name}, line {row.line}: more cells than the table's {width} columns; put "
                f"quotes round text that holds the delimiter, or set {flag('delimiter')}"
            )
        if not _has_text(row, text_columns) and any(map(is_prose, row.cells)):
            log.warning("warning: %s, line %d: skipped, as it has no text", file_name, row.line)
        yield row


def _has_text(row: Row, text_columns: list[int]) -> bool:
    """Whether a row fills any of the text columns."""
    return any(row.cells[i] for i in text_columns)


def _row_paragraphs(
    rows: Iterable[Row], names: list[str], text_columns: list[int], file_name: str
) -> Iterator[Passage]:
    """Yield a paragraph for each row, with any order of its sentences that the row states.

    `names` has the header's cells.
    """
    id_columns = []
    for id_name in ID_NAMES:  # in order of preference
        id_columns += columns.indices_named(names, id_name)
    for row in rows:
        paragraph = _row_paragraph(row, text_columns, id_columns, file_name)
        yield paragraph._replace(orders=orders.stated_in_row(names, row.cells, text_columns))


def _row_paragraph(
    row: Row, text_columns: list[int], id_columns: list[int], file_name: str
) -> Passage:
    """Return a row's text as a passage, whose id is the first filled cell in `id_columns`."""
    texts = [row.cells[i] for i in text_columns]
    value = texts if len(texts) > 1 else texts[0]
    identity = next((str(row.cells[i]) for i in id_columns if row.cells[i]), None)
    paragraph = passage(value, row.line, file_name, identity)
    return paragraph if _has_text(row, text_columns) else paragraph._replace(kind="blank")


def _grouped(
    rows: Iterable[Row],
    text_columns: list[int],
    id_columns: list[int],
    position_names: dict[int, str],
    file_name: str,
) -> Iterator[Passage]:
    """Join consecutive rows with equal ids into paragraphs.

    Args:
        rows: A sentence each.
        text_columns: The columns that hold the text.
        id_columns: The columns that name the paragraph.
        position_names: The name of each column that may give a row's place in its paragraph.
        file_name: The file's name, for messages.
    """
    seen_ids = set()
    rows_with_text = (row for row in rows if _has_text(row, text_columns))
    ids_and_rows = _with_ids(rows_with_text, id_columns)
    for ids, group in itertools.groupby(ids_and_rows, key=operator.itemgetter(0)):
        group_rows = (row for _, row in group)
        group_name = "/".join(ids)
        if ids in seen_ids:
            line = next(group_rows).line
            raise UserError(
                f"{file_name}, line {line}: the rows of {group_name!r} are not together; "
                f"sort the table by its ids, or set {columns.GROUP_FLAG}"
            )
        seen_ids.add(ids)
        paragraph = _join_rows(group_rows, text_columns, position_names, file_name)
        yield paragraph._replace(id=group_name or None)


def _with_ids(rows: Iterable[Row], id_columns: list[int]) -> Iterator[tuple[tuple[str, ...], Row]]:
    """Yield each row's ids and the row. An empty id repeats the id above, as a merged cell does."""
    ids = ("",) * len(id_columns)
    for row in rows:
        ids = tuple(str(row.cells[i]) or above for i, above in zip(id_columns, ids, strict=True))
        yield ids, row


def _join_rows(
    rows: Iterable[Row], text_columns: list[int], position_names: dict[int, str], file_name: str
) -> Passage:
    """Join the text of several rows into one passage.

    `position_names` has, by index, the name of each column that may give a row's place in the
    paragraph. The passage keeps the values of those columns, so that it can be sorted later.
    """
    lines: list[Line] = []
    positions: dict[int, list[str]] = {i: [] for i in position_names}
    size = 0
    for row in rows:
        row_lines = _row_paragraph(row, text_columns, id_columns=[], file_name=file_name).lines
        lines += row_lines
        sentences = [line for line in row_lines if line.text.strip()]
        for i in position_names:  # Each of a row's sentences gets the row's position.
            positions[i] += [str(row.cells[i])] * len(sentences)
        size += sum(len(str(row.cells[i])) + len("\n") for i in text_columns)
        check_size(size, MAX_PARAGRAPH, "the paragraph", file_name, lines[0].number)
    stated = [
        StatedOrder(position_names[i], positions[i], by_row=True)
        for i in position_names
        if positions[i]
    ]
    return Passage("sentences", lines, orders=stated)


def _column(rows: list[Row], index: int) -> list[Any]:
    """Return a column's cells, from the rows that are long enough."""
    return [row.cells[index] for row in rows if index < len(row.cells)]


def _is_statement(cell: str) -> bool:
    """Whether a cell ends like a sentence, but not with a question mark."""
    return is_prose(cell) and not cell.endswith("?")


def _filled_count(row: Row) -> int:
    return sum(map(bool, row.cells))
