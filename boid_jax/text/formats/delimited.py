"""Read CSV and TSV: find the delimiter, and split lines into the rows of a table."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.formats import columns, tables
from boid_jax.text.paragraph import MAX_LINE, Line, Passage, ReadOptions, check_size, flag

_DELIMITERS = "\t;|,"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\W*')  # a first line that tells Excel the delimiter
_LONGEST_SAMPLE = 2000  # characters of a line, to guess from
_MIN_SHARE_SPLIT = 0.5  # the share of the rows that a delimiter must split


class _Evidence(NamedTuple):
    """What speaks for a delimiter. The fields are compared in turn, so the weightiest is first."""

    splits_header: bool
    finds_header: bool
    share_of_rows_split: float


def looks_like_table(head: list[Line]) -> bool:
    """Whether most of a file's first lines hold tabs, or a line near the top is a header."""
    lines = [line.text.strip()[:_LONGEST_SAMPLE] for line in head if line.text.strip()]
    tabbed = sum("\t" in text and not _is_list_item(text) for text in lines)
    if tabbed > len(lines) / 2:
        return True
    top = lines[: tables.TITLE_ROWS]
    return any(_is_header(text, delimiter) for text in top for delimiter in _DELIMITERS)


def _is_header(text: str, delimiter: str) -> bool:
    """Whether a line lists the names of columns, including a text column, and is not prose."""
    cells = text.split(delimiter)
    if len(cells) < 2 or text.endswith((".", "!")):
        return False
    # A space after the delimiter suggests prose, unless the line is like "id, text" or "s1, s2".
    first_cell = columns.normalised(cells[0])
    starts_with_id = first_cell.endswith("id")
    starts_numbered_series = first_cell.endswith("1")
    if f"{delimiter} " in text and not (starts_with_id or starts_numbered_series):
        return False
    return any(map(columns.is_text_name, cells))


def _is_list_item(text: str) -> bool:
    """Whether a line's only tab follows a list's label, such as "1." or a bullet.

    A number without punctuation is not a label, but the id of a table's row.
    """
    label, _, rest = text.partition("\t")
    return "\t" not in rest and labels.leading(text) == label.strip() and not label.isdecimal()


def read_delimited(
    head: list[Line], lines: Iterable[Line], name: str, options: ReadOptions
) -> Iterator[Passage]:
    """Read the paragraphs in the `lines` of a CSV or TSV file.

    `head` is a copy of the first lines, from which the delimiter is guessed.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    delimiter = options.delimiter.replace("\\t", "\t") or _guess_delimiter(head, options.field)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UserError(f"{flag('delimiter')} must be one character, or \\t")
    rows = _rows(itertools.dropwhile(_is_preamble, lines), delimiter, name)
    return tables.report(tables.read_grid(rows, name, options), name)


def _is_preamble(line: Line) -> bool:
    """Whether a line above the table is blank, or only declares the delimiter."""
    return not line.text.strip() or bool(_DECLARED_DELIMITER.fullmatch(line.text))


class _RowParser:
    """Parses CSV or TSV a row at a time, and keeps the row's lines in case it is malformed."""

    def __init__(self, lines: Iterator[Line], delimiter: str, name: str) -> None:
        self.is_tsv = delimiter == "\t"
        self.row_lines: list[Line] = []  # the lines that were read for the latest row
        self._lines = lines
        self._lines_put_back: collections.deque[Line] = collections.deque()
        self._delimiter = delimiter
        self._file_name = name

    def next_row(self) -> list[str] | None:
        """Return the next row's cells, or None at the end. A stray quote raises `csv.Error`."""
        self.row_lines = []
        reader = csv.reader(
            self._read_row_lines(), delimiter=self._delimiter, strict=True, skipinitialspace=True
        )
        cells = next(reader, None)
        if cells is None:
            return None
        spans_lines = len(self.row_lines) > 1
        if self.is_tsv and spans_lines and any("\t" in cell for cell in cells):
            raise csv.Error  # Two stray quotes have made one cell of the rows between them.
        return cells

    def put_back(self, lines: list[Line]) -> None:
        """Have these lines read again, in the same order, before any others."""
        self._lines_put_back.extendleft(reversed(lines))

    def _next_line(self) -> Line | None:
        """Return the next line to parse, or None at the end of the file."""
        if self._lines_put_back:
            return self._lines_put_back.popleft()
        return next(self._lines, None)

    def _read_row_lines(self) -> Iterator[str]:
        """Yield one row's lines to `csv.reader`, and note them in `row_lines`.

        The reader asks for a further line only while a quoted cell is still open.
        """
        row_size = 0
        while line := self._next_line():
            self.row_lines.append(line)
            is_in_quoted_cell = len(self.row_lines) > 1
            looks_like_new_row = self.is_tsv and "\t" in line.text and '"' not in line.text
            if is_in_quoted_cell and looks_like_new_row:
                raise csv.Error  # The quote that opened the cell was a stray one.
            row_size += len(line.text)
            check_size(row_size, MAX_LINE, "the row", self._file_name, self.row_lines[0].number)
            row_size += len("\n")  # A line break counts only if the row goes on after it.
            yield line.text + "\n"


def _rows(lines: Iterator[Line], delimiter: str, name: str) -> Iterator[tables.Row]:
    """Parse the lines of a CSV or TSV file into rows. A quoted cell may span several lines.

    A stray quote is read as text, and its row ends with its first line. In CSV, but not in TSV, a
    stray quote is an error if it seems to open a cell of several lines.
    """
    parser = _RowParser(lines, delimiter, name)
    while True:
        try:
            cells = parser.next_row()
        except csv.Error as error:
            first_line, *later_lines = parser.row_lines
            if later_lines and not parser.is_tsv:
                raise UserError(
                    f"{name}, line {first_line.number}: a quoted cell is not closed ({error}); "
                    'inside one, write a quote as ""'
                ) from error
            cells = _literal_cells(first_line.text, delimiter)
            parser.put_back(later_lines)  # They belong to later rows.
        if cells is None:
            return
        yield tables.make_row(parser.row_lines[0].number, cells)


def _literal_cells(text: str, delimiter: str) -> list[str]:
    """Split a line that is not valid CSV. Cells that are properly quoted are still unquoted."""
    escaped = re.escape(delimiter)
    cell_start = f"(?:^|(?<={escaped}))"
    quoted_cell = '"((?:[^"]|"")*+)"'
    bare_cell = f"([^{escaped}]*)"
    cell_end = f"(?:{escaped}|$)"
    cells = re.findall(f"{cell_start}(?:{quoted_cell}|{bare_cell}){cell_end}", text)
    return [quoted.replace('""', '"') or bare for quoted, bare in cells]


def _guess_delimiter(head: list[Line], field: str) -> str:
    """Return the delimiter that reveals a header in a file's first lines, or splits most of them.

    If none does, return the tab, so that a table of one column is not split at its commas. `field`
    is the name of the text column, if the user gave one.
    """
    texts = [line.text + "\n" for line in head if line.text.strip()]
    if texts and (declared := _DECLARED_DELIMITER.fullmatch(texts[0])):
        return declared[1]  # Excel's first line "sep=;" gives ";".
    # The tab comes first in `_DELIMITERS`, so it wins a tie.
    return max(_DELIMITERS, key=lambda delimiter: _evidence(delimiter, texts, field))


def _evidence(delimiter: str, lines: list[str], field: str) -> _Evidence:
    """Parse a file's first lines with a delimiter, and say how well the delimiter fits."""
    rows = list(csv.reader(lines, delimiter=delimiter))
    header = tables.named_header([tables.make_row(0, cells) for cells in rows], field)
    split_count = sum(
        any(_divides(delimiter, left, right) for left, right in itertools.pairwise(cells))
        for cells in rows
    )
    share = split_count / max(len(rows), 1)
    return _Evidence(
        splits_header=header is not None and len(header.cells) > 1,
        finds_header=header is not None,
        share_of_rows_split=share if share >= _MIN_SHARE_SPLIT else 0,
    )


def _divides(delimiter: str, left: str, right: str) -> bool:
    """Whether a character separates two cells, and is not punctuation ("so, we", "of 1,000").

    `left` and `right` are the texts on either side. A tab always separates, and so does a character
    after a bare number or the end of a sentence.
    """
    if delimiter == "\t" or left.isdigit() or left.rstrip().endswith((".", "!", "?")):
        return True
    if right.startswith(" "):  # as in "so, we"
        return False
    follows_words = " " in left
    adjacent_characters = left[-1:] + right[:1]
    is_inside_number = follows_words and adjacent_characters.isdigit()  # as in "of 1,000"
    return not is_inside_number
