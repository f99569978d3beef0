"""CSV and TSV: a paragraph a row, in sentence columns or in one text column."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from boid_jax.errors import UserError
from boid_jax.text.lines import Line
from boid_jax.text.paragraph import ID_FIELDS, TEXT_FIELDS, Paragraph, ReadOptions, flag
from boid_jax.text.plain import split_text
from boid_jax.text.sentences import ends_sentence, split_sentences

_DELIMITERS = "\t;|,"
_SENTENCE_COLUMN = re.compile(r"(?:input)?(?:sentence|sent|s)(\d+)")
_TITLE_ROWS = 12  # how far down a header may be
_CELL_LINES = 200  # how many lines a quoted cell may span


class _Row(NamedTuple):
    line: int
    cells: list[str]


def looks_like_table(head: list[Line]) -> bool:
    """For files whose name does not say: tabs between cells, or a header that we know."""
    lines = [line.text.strip() for line in head if line.text.strip()]
    tabbed = sum(bool(re.search(r"^(?!(\d+[.)]|[-*•])\t).*\S *\t *\S", line)) for line in lines)
    if lines and tabbed * 2 > len(lines):
        return True
    return any(
        len(row.cells) > 1 and _is_header(row.cells, "")
        for delimiter in _DELIMITERS
        for row in itertools.islice(_rows(head, delimiter), _TITLE_ROWS)
    )


def read_table(
    head: list[Line], lines: Iterable[Line], name: str, options: ReadOptions
) -> Iterator[Paragraph]:
    delimiter = options.delimiter.replace("\\t", "\t") or _guess_delimiter(head, options.field)
    if len(delimiter) != 1:
        raise UserError(f"{flag('delimiter')} must be one character, or \\t")
    sample = list(_rows(head, delimiter))
    if not sample:
        return
    header = _find_header(sample, name, options)
    rows = _rows(lines, delimiter)
    if header:
        body = (row for row in rows if row.line > header.line and row.cells != header.cells)
        yield from _named_columns(header, body, name, options.field, delimiter)
    else:
        yield from _bare_columns(sample, rows)


def _rows(lines: Iterable[Line], delimiter: str) -> Iterator[_Row]:
    """The rows that hold anything. Quotes follow CSV's rules where they parse, else are text."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    source = iter(lines)
    ahead: list[Line] = []

    def feed() -> Iterator[str]:
        for index in range(_CELL_LINES):
            if index == len(ahead):
                ahead.extend(itertools.islice(source, 1))
            if index == len(ahead):
                return
            yield ahead[index].text + "\n"

    while ahead or ahead.extend(itertools.islice(source, 1)) or ahead:  # type: ignore[func-returns-value]
        reader = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            cells, used = next(reader), reader.line_num
            # A stray quote closed by another, rows later, would swallow the rows between.
            if used > 1 and delimiter == "\t" and any("\t" in cell for cell in cells):
                raise csv.Error
        except csv.Error:
            cells, used = _literal_cells(ahead[0].text, delimiter), 1
        row = _Row(ahead[0].number, [cell.strip() for cell in cells])
        del ahead[:used]
        if any(row.cells) and not re.fullmatch(r"sep=.?", row.cells[0]):
            yield row


def _literal_cells(text: str, delimiter: str) -> list[str]:
    """Cells of a line that is not valid CSV; those that are properly quoted are still unquoted."""
    end = re.escape(delimiter)
    cell = rf'(?:^|(?<={end}))(?:"((?:[^"]|"")*)"|([^{end}]*))(?:{end}|$)'
    return [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, text)]


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _is_header(cells: list[str], field: str) -> bool:
    if field:
        return _key(field) in map(_key, cells)
    if any(ends_sentence(cell) or len(cell.split()) > 4 for cell in cells):
        return False
    keys = map(_key, cells)
    return any(k in (*TEXT_FIELDS, "sentence") or _SENTENCE_COLUMN.fullmatch(k) for k in keys)


def _guess_delimiter(head: list[Line], field: str) -> str:
    if head and (declared := re.match(r'"?sep=(.)', head[0].text)):
        return declared[1]

    def evidence(delimiter: str) -> tuple[bool, float]:
        rows = list(_rows(head, delimiter))
        named = any(len(r.cells) > 1 and _is_header(r.cells, field) for r in rows[:_TITLE_ROWS])
        # Punctuation inside a sentence follows a word and precedes a space; a delimiter does not.
        end = re.escape(delimiter)
        pattern = "\t" if delimiter == "\t" else rf'[.!?"]\s*{end}|{end}[^\s\d]|^\d+{end}'
        split = {row.line for row in rows if len(row.cells) > 1}
        found = sum(bool(re.search(pattern, x.text)) for x in head if x.number in split)
        share = found / max(len(rows), 1)
        return named, share if share >= 0.5 else 0

    return max(_DELIMITERS, key=evidence)


def _find_header(sample: list[_Row], name: str, options: ReadOptions) -> _Row | None:
    if options.header == "no":
        return None
    known = [row for row in sample[:_TITLE_ROWS] if _is_header(row.cells, options.field)]
    if known:  # A title of one cell may also read "Abstract".
        return max(known, key=lambda row: sum(map(bool, row.cells)))
    first = next((row for row in sample if sum(map(bool, row.cells)) > 1), sample[0])
    if options.field:
        raise UserError(f"{name}, line {first.line}: no column named {options.field!r}")
    labels = not any(ends_sentence(cell) or len(cell.split()) > 3 for cell in first.cells)
    prose_below = any(ends_sentence(cell) for row in sample for cell in row.cells)
    return first if options.header == "yes" or (labels and prose_below) else None


def _named_columns(
    header: _Row, rows: Iterator[_Row], name: str, field: str, delimiter: str
) -> Iterator[Paragraph]:
    keys = [_key(cell) for cell in header.cells]
    numbered = sorted(
        (int(m[1]), i) for i, k in enumerate(keys) if (m := _SENTENCE_COLUMN.fullmatch(k))
    )
    wanted = [_key(field)] if field else TEXT_FIELDS
    text = next((keys.index(key) for key in wanted if key in keys), None)
    key = next((keys.index(key) for key in map(_key, ID_FIELDS) if key in keys), None)
    if text is None and not numbered and "sentence" not in keys:
        sample = list(itertools.islice(rows, 50))
        if len(_text_columns(sample)) > 1:
            raise UserError(
                f"{name}, line {header.line}: cannot tell which of {', '.join(header.cells)} holds "
                f"the text; name it with {flag('field')}, or call the columns sentence1, sentence2"
            )
        yield from _bare_columns(sample, itertools.chain(sample, rows))
        return

    def checked(row: _Row) -> _Row:
        if any(row.cells[len(keys) :]):
            raise UserError(
                f"{name}, line {row.line}: more cells than the header's {len(keys)}; "
                f"put quotes round text that holds {delimiter!r}"
            )
        return _Row(row.line, row.cells + [""] * len(keys))

    def identity(row: _Row) -> str | None:
        return None if key is None else row.cells[key] or None

    if text is None and not numbered:  # a sentence a row, grouped by id
        for found, group in itertools.groupby(map(checked, rows), identity):
            members = list(group)
            cells = [row.cells[keys.index("sentence")] for row in members]
            yield Paragraph([cell for cell in cells if cell], members[0].line, found)
        return
    for row in map(checked, rows):
        if text is not None and (field or not numbered):
            sentences = split_text(row.cells[text])
        else:
            sentences = [row.cells[i] for _, i in numbered if row.cells[i]]
        yield Paragraph(sentences, row.line, identity(row))


def _text_columns(sample: list[_Row]) -> list[int]:
    """The columns that hold more than numbers and single words."""
    return sorted(
        {
            i
            for row in sample
            for i, cell in enumerate(row.cells)
            if " " in cell or ends_sentence(cell)
        }
    )


def _bare_columns(sample: list[_Row], rows: Iterator[_Row]) -> Iterator[Paragraph]:
    """With no names, each cell is a sentence, unless only one column holds text."""
    wide = next((row for row in sample if sum(map(bool, row.cells)) > 1), None)
    titles = [row for row in sample if wide and row.line < wide.line]
    start = wide.line if wide and not any(ends_sentence(row.cells[0]) for row in titles) else 0
    sample = [row for row in sample if row.line >= start]
    rows = (row for row in rows if row.line >= start)
    columns = _text_columns(sample) or [0]
    first = columns[0]
    cells = [cell for row in sample for cell in row.cells[first : first + 1]]
    if len(columns) == 1 and not any(len(split_sentences(cell)) > 1 for cell in cells):
        members = list(rows)  # one sentence a row
        sentences = [
            cell for row in members for cell in row.cells[first:] if cell and not cell.isdigit()
        ]
        if members:
            yield Paragraph(sentences, members[0].line)
        return
    for row in rows:
        key = row.cells[0] if first else None
        if len(columns) == 1:
            yield Paragraph(split_text("".join(row.cells[first : first + 1])), row.line, key)
        else:
            yield Paragraph([cell for cell in row.cells[first:] if cell], row.line, key)
