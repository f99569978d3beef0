"""Read CSV and TSV: find the delimiter, and split lines into the rows of a table."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from boid_jax.errors import UserError
from boid_jax.text import labels
from boid_jax.text.formats import columns, tables
from boid_jax.text.paragraph import MAX_LINE, Line, Passage, ReadOptions, check_size, flag

_DELIMITERS = "\t;|,"
_DECLARED = re.compile(r'"?sep=(.)"?\W*')  # a first line that tells Excel the delimiter


def looks_like_table(head: list[Line]) -> bool:
    """Whether most of a file's first lines hold tabs, or one of them is a table's header."""
    lines = [line.text.strip()[:2000] for line in head if line.text.strip()]
    if sum("\t" in text and not _is_list_item(text) for text in lines) * 2 > len(lines):
        return True
    for text, delimiter in itertools.product(lines[: tables.TITLE_ROWS], _DELIMITERS):
        cells = text.split(delimiter)
        is_phrase = f"{delimiter} " in text and not columns.key(cells[0]).endswith(("id", "1"))
        is_header = any(map(columns.is_text_name, cells)) and not text.endswith((".", "!"))
        if len(cells) > 1 and is_header and not is_phrase:
            return True
    return False


def _is_list_item(text: str) -> bool:
    """A word processor puts a tab after a list's label. A bare number there is a row's id."""
    label, _, rest = text.partition("\t")
    return "\t" not in rest and labels.leading(text) == label.strip() and not label.isdecimal()


def read_delimited(
    head: list[Line], lines: Iterable[Line], name: str, options: ReadOptions
) -> Iterator[Passage]:
    """The paragraphs of a table. `head` repeats its first lines, to guess the delimiter from."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    delimiter = options.delimiter.replace("\\t", "\t") or _guess_delimiter(head, options.field)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UserError(f"{flag('delimiter')} must be one character, or \\t")
    lines = itertools.dropwhile(lambda x: not x.text.strip() or _DECLARED.fullmatch(x.text), lines)
    return tables.report(tables.read_grid(_rows(lines, delimiter, name), name, options), name)


def _rows(lines: Iterator[Line], delimiter: str, name: str) -> Iterator[tables.Row]:
    """Parse rows by CSV's rules. A quote that breaks them, in TSV or within one line, is text."""
    put_back: collections.deque[Line] = collections.deque()
    taken: list[Line] = []  # the lines of the current row

    def feed() -> Iterator[str]:
        size = 0
        while line := put_back.popleft() if put_back else next(lines, None):
            taken.append(line)
            if size and delimiter == "\t" and "\t" in line.text and '"' not in line.text:
                raise csv.Error  # This is the next row, so the quote above was a stray one.
            size += len(line.text) + 1
            check_size(size - 1, MAX_LINE, "the row", name, taken[0].number)
            yield line.text + "\n"

    while True:
        taken.clear()
        reader = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            if (cells := next(reader, None)) is None:
                return
            # A stray quote closed by another, rows later, would swallow the rows between.
            if len(taken) > 1 and delimiter == "\t" and any("\t" in cell for cell in cells):
                raise csv.Error
        except csv.Error as error:
            if len(taken) > 1 and delimiter != "\t":
                raise UserError(
                    f"{name}, line {taken[0].number}: a quoted cell is not closed ({error}); "
                    'inside one, write a quote as ""'
                ) from error
            cells = _literal_cells(taken[0].text, delimiter)
            put_back.extendleft(reversed(taken[1:]))
        yield tables.make_row(taken[0].number, cells)


def _literal_cells(text: str, delimiter: str) -> list[str]:
    """Split a line that is not valid CSV. Cells that are properly quoted are still unquoted."""
    end = re.escape(delimiter)
    cell = rf'(?:^|(?<={end}))(?:"((?:[^"]|"")*+)"|([^{end}]*))(?:{end}|$)'
    return [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, text)]


def _guess_delimiter(head: list[Line], field: str) -> str:
    """The delimiter that gives a header, or else splits most rows.

    If none does, it is the tab, which leaves the commas of a single column alone.
    """
    texts = [line.text + "\n" for line in head if line.text.strip()]
    if texts and (declared := _DECLARED.fullmatch(texts[0])):
        return declared[1]

    def evidence(delimiter: str) -> tuple[bool, bool, float]:
        rows = list(csv.reader(texts, delimiter=delimiter))
        header = tables.named_header([tables.make_row(0, row) for row in rows], field)
        split = sum(any(_divides(delimiter, *two) for two in itertools.pairwise(r)) for r in rows)
        share = split / max(len(rows), 1)
        return bool(header and header.cells[1:]), bool(header), share if share >= 0.5 else 0

    return max(_DELIMITERS, key=evidence)


def _divides(delimiter: str, left: str, right: str) -> bool:
    """Whether a character separates two cells, and is not punctuation ("so, we", "of 1,000")."""
    if delimiter == "\t" or left.isdigit() or left.rstrip().endswith((".", "!", "?")):
        return True
    in_number = " " in left and (left[-1:] + right[:1]).isdigit()
    return not (right.startswith(" ") or in_number)
