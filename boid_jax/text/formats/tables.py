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
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_STRING}\s*+,?\s*+)*+\]")
# Passages, after a description of the columns and grouping chosen for them, if any were.
Part = tuple[str, Iterable[Passage]]


class Row(NamedTuple):
    """A row's line in its file, and its cells: texts or, in JSON and Parquet, also lists."""

    line: int
    cells: list[Any]


def make_row(line: int, values: Iterable[Any]) -> Row:
    """Convert numbers and dates to text, and None and NaN to empty cells."""
    cells = ("" if value is None or value != value else value for value in values)
    return Row(line, [c if isinstance(c, list | dict) else str(c).strip() for c in cells])


def peek(items: Iterable[Any], count: int = _SAMPLE_ROWS) -> tuple[list[Any], Iterator[Any]]:
    """The first `count` items, and an iterator that still gives all of them."""
    rest = iter(items)
    start = list(itertools.islice(rest, count))
    return start, itertools.chain(start, rest)


def report(parts: Iterable[Part], name: str) -> Iterator[Passage]:
    """Yield the passages of all parts. Then log what was chosen, and the number of paragraphs."""
    choices, count = set(), 0
    for choice, passages in parts:
        choices.add(choice)
        for each in passages:
            count += each.kind != "blank"
            yield each
    if chosen := "; ".join(sorted(choices - {""})[:5]):
        log.info("%s: %s: %d paragraph%s", name, chosen, count, "" if count == 1 else "s")


def passage(value: Any, line: int, name: str, identity: str | None = None) -> Passage:
    """A passage from a text or a list of sentences, which may be printed as pandas prints one."""
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value):
        value = [_unquote(text) for text in re.findall(_STRING, value)]
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{name}, line {line}: the sentences must be a text or a list of texts")
    check_size(sum(map(len, texts)), MAX_PARAGRAPH, "the paragraph", name, line)
    if re.search("[\ud800-\udfff]", "".join([*texts, identity or ""])):
        raise UserError(f"{name}, line {line}: invalid UTF-8, or half of a Unicode surrogate pair")
    lines = [Line(line, text) for text in texts or [""]]
    return Passage("sentences" if isinstance(value, list) else "text", lines, identity)


def _unquote(text: str) -> str:
    """Parse a JSON or Python string. One with invalid escapes, as in LaTeX, is kept as written."""
    for parse in (json.loads, ast.literal_eval):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, SyntaxError):
            return parse(text)  # type: ignore[operator]
    return text[1:-1]


def named_header(rows: list[Row], field: str) -> Row | None:
    """The row near the top that names a text column, if there is one."""
    found = []
    for index, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        named = [i for i, cell in enumerate(cells) if columns.is_text_name(cell[:100], field)]
        below = [cell for row in rows[index + 1 :] for i in named for cell in row.cells[i : i + 1]]
        # A row of data may also hold the word "story", as a label beside its text.
        is_long = any(is_prose(cell) or len(cell.split()) > 4 for cell in cells)
        is_data = is_long if below else any(map(_is_statement, cells))
        if named and (field or not is_data or any(map(is_prose, below))):
            found.append(rows[index])
    return max(found, key=_filled, default=None)  # A title of one cell may also be "Abstract".


def read_grid(rows: Iterable[Row], name: str, options: ReadOptions) -> list[Part]:
    """Read rows as a spreadsheet holds them: maybe titles, maybe a header, and then the text."""
    start, rows = peek(row for row in rows if any(row.cells))
    if not start:
        return []
    first = next((row for row in start[:TITLE_ROWS] if _filled(row) > 1), start[0])
    if header := options.header != "no" and _find_header(start, first, name, options):
        body = (row for row in rows if row.line > header.line and row.cells != header.cells)
        return read_columns(header, body, name, options)
    if not any(any(map(is_prose, row.cells)) for row in start if row.line < first.line):
        start, rows = peek(row for row in rows if row.line >= first.line)  # Skip the titles.
    # With no header, the columns before the first one with words can only be ids.
    wordy = {i for row in start for i, cell in enumerate(row.cells) if has_words(cell)}
    text, width = min(wordy, default=0), max(len(row.cells) for row in start)
    names = [f"column {i + 1}" for i in range(width)]
    if len(wordy) <= 1 and not options.field:
        names[: text + 1] = [f"id {i + 1}" if i else "id" for i in range(text)] + ["text"]
    elif not options.field and not _has_titles(start, text, options):
        return [("no header, a paragraph a row, a sentence a cell", _cell_rows(rows, text, name))]
    return read_columns(Row(first.line, names), rows, name, options)


def _has_titles(rows: list[Row], column: int, options: ReadOptions) -> bool:
    """Whether a column holds no sentences, and each row has a cell of several."""
    if any(is_prose(cell) for row in rows for cell in row.cells[column : column + 1]):
        return False
    texts = (max(row.cells, key=len) for row in rows)
    return not any(columns.is_sentence(text, options.language) for text in texts)


def _find_header(start: list[Row], first: Row, name: str, options: ReadOptions) -> Row | None:
    """The header, if there is one. `first` is the first row below any titles."""
    if header := named_header(start, options.field):
        return header
    if options.field or options.header == "yes" or key(first.cells[0]) in ("id", "docid"):
        return first
    # Column names are short or, in a survey, are questions above answers of several sentences.
    below = [cell for row in start if row.line > first.line for cell in row.cells if is_prose(cell)]
    phrases = [cell for cell in first.cells if is_prose(cell) or len(cell.split()) > 3]
    if not below or any(map(_is_statement, phrases)):
        return None
    if phrases and any(columns.is_sentence(cell, options.language) for cell in below[:3]):
        return None
    log.warning("warning: %s: took line %d for a header; --header no keeps it", name, first.line)
    return first


def _cell_rows(rows: Iterable[Row], first: int, name: str) -> Iterator[Passage]:
    """A paragraph for each row, with a sentence in each cell from the column `first` on."""
    for line, cells in rows:
        if sentences := [cell for cell in cells[first:] if cell and not cell.isdigit()]:
            yield passage(sentences, line, name, next(filter(None, cells[:first]), None))


def read_columns(header: Row, rows: Iterable[Row], name: str, options: ReadOptions) -> list[Part]:
    """Read the rows under a header, as a paragraph a row or as a sentence a row."""
    width = len(header.cells)
    start, rows = peek(Row(line, cells + [""] * (width - len(cells))) for line, cells in rows)
    if not start:
        return []
    sample = Sample(f"{name}, line {header.line}", header.cells, [row.cells for row in start])
    text = columns.text_columns(sample, options)
    cells = sample.cells(text)
    if not any(map(str.isalpha, "".join(map(str, cells)))) and (cells or len(start) < _SAMPLE_ROWS):
        raise sample.error(f"the column {sample.quote(text)} holds no text", flag("field"))
    groups = columns.group_columns(sample, text, options)
    rows = _checked(rows, text, width, name)
    if groups is None:
        ids = [i for each in ID_NAMES for i in range(width) if key(header.cells[i]) == each]
        passages = (
            _paragraph(row, text, ids, name)._replace(
                orders=orders.stated_in_row(header.cells, row.cells, text)
            )
            for row in rows
        )
        return [(f"text from {sample.quote(text)}, a paragraph a row", passages)]
    layout = f"a sentence a row, grouped by {sample.quote(groups) or 'nothing'}"
    places = {i: header.cells[i] for i in orders.row_columns(header.cells, text + groups)}
    grouped = _grouped(rows, text, groups, places, name)
    return [(f"text from {sample.quote(text)}, {layout}", grouped)]


def _checked(rows: Iterable[Row], text: list[int], width: int, name: str) -> Iterator[Row]:
    """Refuse a row that is wider than the header, and warn of one whose text may be elsewhere."""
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
    return any(row.cells[i] for i in text)


def _paragraph(row: Row, text: list[int], ids: list[int], name: str) -> Passage:
    """A row's text, named by the first of its ids that is not empty."""
    value = [row.cells[i] for i in text] if len(text) > 1 else row.cells[text[0]]
    identity = next((str(row.cells[i]) for i in ids if row.cells[i]), None)
    found = passage(value, row.line, name, identity)
    return found if _has_text(row, text) else found._replace(kind="blank")


def _grouped(
    rows: Iterable[Row], text: list[int], ids: list[int], places: dict[int, str], name: str
) -> Iterator[Passage]:
    """Join consecutive rows with equal ids. An empty id repeats the one above, as when merged.

    `places` names the columns that may give each row's place in its paragraph.
    """
    seen, current = set(), ("",) * len(ids)

    def identity(row: Row) -> tuple[str, ...]:
        nonlocal current
        current = tuple(str(row.cells[i]) or old for i, old in zip(ids, current, strict=True))
        return current

    for group, members in itertools.groupby((r for r in rows if _has_text(r, text)), identity):
        lines: list[Line] = []
        values: dict[int, list[str]] = {i: [] for i in places}
        size = 0
        for row in members:
            if group in seen:
                raise UserError(
                    f"{name}, line {row.line}: the rows of {'/'.join(group)!r} are not together; "
                    f"sort the table by its ids, or set {columns.GROUP_FLAG}"
                )
            own = _paragraph(row, text, [], name).lines
            lines += own
            for i in places:
                values[i] += [str(row.cells[i]) for line in own if line.text.strip()]
            size += sum(len(str(row.cells[i])) + 1 for i in text)
            check_size(size, MAX_PARAGRAPH, "the paragraph", name, lines[0].number)
        seen.add(group)
        stated = [StatedOrder(places[i], values[i], by_row=True) for i in places if values[i]]
        yield Passage("sentences", lines, "/".join(group) or None, stated)


def _is_statement(cell: str) -> bool:
    return is_prose(cell) and not cell.endswith("?")


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))
