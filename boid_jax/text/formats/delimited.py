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
    # Prose has a space after its commas. So may a header such as "id, text" or "s1, s2".
    starts_like_header = columns.normalised(cells[0]).endswith(("id", "1"))
    if f"{delimiter} " in text and not starts_like_header:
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


def _rows(lines: Iterator[Line], delimiter: str, name: str) -> Iterator[tables.Row]:
    """Parse the lines of a CSV or TSV file into rows. A quoted cell may span several lines.

    A row with a stray quote is read as a single line in which the quote is text, and any further
    lines that the parser took for it are parsed again. Only TSV allows this for a row of several
    lines: in CSV, that is an error.
    """
    is_tsv = delimiter == "\t"
    put_back: collections.deque[Line] = collections.deque()  # the lines to parse again
    row_lines: list[Line] = []

    def feed_parser() -> Iterator[str]:
        """Give the parser as many lines as it asks for, and note them in `row_lines`."""
        size = 0
        while line := (put_back.popleft() if put_back else next(lines, None)):
            row_lines.append(line)
            if is_tsv and len(row_lines) > 1 and "\t" in line.text and '"' not in line.text:
                raise csv.Error  # This is the next row, so the quote above was a stray one.
            size += len(line.text)
            check_size(size, MAX_LINE, "the row", name, row_lines[0].number)
            size += len("\n")
            yield line.text + "\n"

    while True:
        row_lines.clear()
        parser = csv.reader(feed_parser(), delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            if (cells := next(parser, None)) is None:
                return
            # A stray quote closed by another, rows later, would swallow the rows between.
            if is_tsv and len(row_lines) > 1 and any("\t" in cell for cell in cells):
                raise csv.Error
        except csv.Error as error:
            if len(row_lines) > 1 and not is_tsv:
                raise UserError(
                    f"{name}, line {row_lines[0].number}: a quoted cell is not closed ({error}); "
                    'inside one, write a quote as ""'
                ) from error
            cells = _literal_cells(row_lines[0].text, delimiter)
            put_back.extendleft(reversed(row_lines[1:]))
        yield tables.make_row(row_lines[0].number, cells)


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
    in_number = " " in left and (left[-1:] + right[:1]).isdigit()
    return not (right.startswith(" ") or in_number)
