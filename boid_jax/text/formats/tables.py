"""Rows and columns, from any file: which columns hold the text, and which rows belong together."""

import ast
import functools
import itertools
import json
import logging
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from boid_jax.errors import UserError
from boid_jax.text.paragraph import MAX_PARAGRAPH, Line, Passage, ReadOptions, check_size, flag
from boid_jax.text.sentences import ends_sentence, split_sentences
from boid_jax.text.terminal import printable

log = logging.getLogger(__name__)
ID_FIELDS = ("id", "storyid")
TEXT_FIELDS = ("sentences", "text", "abstract", "paragraph", "story", "content", "body")
OWN_FIELDS = ("sentences", "text", "abstract", "content", "body")  # The others may be ids.
TITLE_ROWS = 12  # how far down a header may be
_SAMPLE_ROWS = 200
_NUMBERED = re.compile(r"(?:input)?(?:sentence|sent|s)(\d{1,4})")
_GROUP = re.compile(r"(?!sent|line)(.*id|(doc|para|story|article|passage|group|question).*)")
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_STRING}\s*+,?\s*+)*+\]")


class Row(NamedTuple):
    line: int
    cells: list[Any]  # texts, or in a format that has them, lists of texts


@functools.lru_cache(1024)
def key(name: str) -> str:
    """A column's or field's name, less its case and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def numbered_columns(keys: Iterable[str]) -> list[int]:
    """Where `sentence1`, `sentence2`... are."""
    found = ((_NUMBERED.fullmatch(name), index) for index, name in enumerate(keys))
    return [index for _, index in sorted((int(m[1]), index) for m, index in found if m)]


def is_header(cells: Sequence[str], field: str) -> bool:
    keys = [key(cell[:100]) for cell in cells]
    if field:
        return key(field) in keys
    if any(len(cell.split()) > 4 or (" " in cell and ends_sentence(cell)) for cell in cells):
        return False
    return bool({"sentence", *TEXT_FIELDS} & set(keys) or numbered_columns(keys))


def make_row(line: int, values: Iterable[Any], name: str) -> Row:
    cells = [_cell(value) for value in values]
    size = max((len(cell) for cell in cells), default=0)
    check_size(size, MAX_PARAGRAPH, "a cell", name, line)
    return Row(line, cells)


def _cell(value: Any) -> Any:
    if value is None or value != value:
        return ""
    return value if isinstance(value, list) else str(value).strip()


def passage(value: Any, line: int, name: str, identity: str | None = None) -> Passage:
    """A text, or a list of sentences, which may be printed as pandas and NumPy print one."""
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value):
        value = [_literal(text) for text in re.findall(_STRING, value)]
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UserError(f"{name}, line {line}: the sentences must be a text or a list of texts")
    check_size(sum(map(len, texts)), MAX_PARAGRAPH, "the paragraph", name, line)
    try:
        "".join([*texts, identity or ""]).encode()
    except UnicodeError:
        raise UserError(f"{name}, line {line}: half of a Unicode surrogate pair") from None
    kind: Any = "sentences" if isinstance(value, list) else "text"
    return Passage(kind, [Line(line, text) for text in texts or [""]], identity)


def _literal(text: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # LaTeX's backslashes are no escapes.
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(text)  # type: ignore[operator]
            except (ValueError, SyntaxError):
                continue
    return text[1:-1]


def read_grid(rows: Iterable[Row], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Rows as a spreadsheet holds them: maybe titles, maybe a header, and then the text."""
    sample, rows = _peek(row for row in rows if any(row.cells))
    if not sample:
        return
    wide = next((row for row in sample[:TITLE_ROWS] if _filled(row) > 1), sample[0])
    if header := _find_header(sample, wide, name, options):
        body = (row for row in rows if row.line > header.line and row.cells != header.cells)
        yield from read_columns(header, body, name, options)
        return
    titled = not any(_has_prose(row) for row in sample if row.line < wide.line)
    sample, rows = _peek(row for row in rows if not titled or row.line >= wide.line)
    columns = _wordy_columns(sample) or [0]
    first = columns[0]
    if len(columns) == 1:  # The columns before it can only be ids.
        width = max(len(row.cells) for row in sample)
        cells = ["id"] * first + ["text"] + [""] * (width - first - 1)
        yield from read_columns(Row(0, cells), rows, name, ReadOptions(language=options.language))
        return
    for line, cells in rows:
        identity = next(filter(None, cells[:first]), None)
        if sentences := [cell for cell in cells[first:] if cell and not cell.isdigit()]:
            yield passage(sentences, line, name, identity)


def _find_header(sample: list[Row], wide: Row, name: str, options: ReadOptions) -> Row | None:
    if options.header == "no":
        return None
    if known := [row for row in sample[:TITLE_ROWS] if is_header(row.cells, options.field)]:
        return max(known, key=_filled)  # A title of one cell may also read "Abstract".
    if options.field or options.header == "yes" or key(wide.cells[0]) in ("id", "docid"):
        return wide
    wordy = any(ends_sentence(cell) or len(cell.split()) > 3 for cell in wide.cells)
    if wordy or not any(map(_has_prose, sample)):
        return None
    log.warning("warning: %s: took line %d for a header; --header no keeps it", name, wide.line)
    return wide


def read_columns(
    header: Row, rows: Iterable[Row], name: str, options: ReadOptions
) -> Iterator[Passage]:
    """A paragraph a row, or else a sentence a row."""
    keys = [key(cell) for cell in header.cells]
    sample, rows = _peek(rows)
    if not sample:
        return
    sample = [Row(line, cells + [""] * len(keys)) for line, cells in sample]
    columns = _text_columns(header, keys, sample, name, options.field)
    rows = _with_text(rows, columns, len(keys), name)
    texts = [row.cells[columns[0]] for row in sample if row.cells[columns[0]]]
    if len(sample) < _SAMPLE_ROWS and not any(row.cells[i] for row in sample for i in columns):
        raise UserError(f"{name}: the column {header.cells[columns[0]]!r} holds no text")
    if len(columns) == 1 and (
        keys[columns[0]] == "sentence"
        or keys[columns[0]] not in ("sentences", "abstract", "paragraph", "story")
        and all(_is_sentence(text, options.language) for text in texts)
    ):
        groups = _group_columns(header, keys, sample, columns[0], name)
        yield from _grouped(rows, columns[0], groups, name)
        return
    ids = [keys.index(each) for each in ID_FIELDS if each in keys]
    for line, cells in rows:
        value = cells[columns[0]] if len(columns) == 1 else [cells[i] for i in columns]
        yield passage(value, line, name, next((str(cells[i]) for i in ids if cells[i]), None))


def _text_columns(
    header: Row, keys: list[str], sample: list[Row], name: str, field: str
) -> list[int]:
    if not field and (numbered := numbered_columns(keys)):
        return numbered
    wanted = [key(field)] if field else [*OWN_FIELDS, "sentence", "paragraph", "story"]
    named = [
        [i for i, found in enumerate(keys) if found == each] for each in wanted if each in keys
    ]
    wordy = [i for i in _wordy_columns(sample) if i < len(keys)]
    if named:  # A column `paragraph` or `story` may hold only numbers or titles.
        prose = {i for row in sample for i in wordy if ends_sentence(str(row.cells[i]))}
        return max(named, key=lambda columns: (columns[0] in prose, columns[0] in wordy))
    if len(wordy) == 1 and not field:
        return wordy
    problem = f"none is named {field!r}" if field else "cannot tell which holds the text"
    listed = printable(", ".join(filter(None, header.cells))[:200])
    raise UserError(
        f"{name}, line {header.line}: of the columns {listed}, {problem}; name one with "
        f"{flag('field')}, or call them sentence1, sentence2"
    )


def _with_text(rows: Iterable[Row], columns: list[int], width: int, name: str) -> Iterator[Row]:
    for row in rows:
        if any(row.cells[width:]):
            raise UserError(
                f"{name}, line {row.line}: more cells than the table's {width} columns; put "
                f"quotes round text that holds the delimiter, or set {flag('delimiter')}"
            )
        cells = row.cells + [""] * (width - len(row.cells))
        if any(cells[i] for i in columns):
            yield Row(row.line, cells)
        elif _has_prose(row):
            log.warning(
                "warning: %s, line %d: skipped, as its text column is empty", name, row.line
            )


def _group_columns(
    header: Row, keys: list[str], sample: list[Row], text: int, name: str
) -> list[int]:
    """Ids that repeat name paragraphs. Those that do not only number the sentences."""
    cells = [row.cells for row in sample if row.cells[text]]
    values = {i: [str(row[i]) for row in cells] for i in range(len(keys)) if i != text}
    repeated = [i for i, found in values.items() if any(found) and len(set(found)) < len(found)]
    runs = [i for i in repeated if any(b in (a, "") for a, b in itertools.pairwise(values[i]))]
    for found in (runs, repeated):
        if ids := [i for i in found if _GROUP.fullmatch(keys[i])]:
            return ids
    for i in runs:
        if 1 < len(set(values[i])) == len(list(itertools.groupby(values[i]))):
            raise UserError(
                f"{name}, line {header.line}: each row holds one sentence, and the column "
                f"{header.cells[i]!r} may group them; if it does, call it id, and if not, remove it"
            )
    return []


def _grouped(rows: Iterable[Row], text: int, groups: list[int], name: str) -> Iterator[Passage]:
    """An empty id repeats the one above, as a merged cell does."""
    seen, current = set(), ("",) * len(groups)

    def identity(row: Row) -> tuple[str, ...]:
        nonlocal current
        current = tuple(str(row.cells[i]) or old for i, old in zip(groups, current, strict=True))
        return current

    for found, members in itertools.groupby(rows, identity):
        lines: list[Line] = []
        size = 0
        for line, cells in members:
            if found in seen:
                raise UserError(
                    f"{name}, line {line}: the rows of {'/'.join(found)!r} are not together; "
                    "sort the table by its ids"
                )
            lines += passage(cells[text], line, name).lines
            size += len(cells[text]) + 1
            check_size(size, MAX_PARAGRAPH, "the paragraph", name, lines[0].number)
        seen.add(found)
        yield Passage("sentences", lines, "/".join(found) or None)


def _peek(rows: Iterable[Row]) -> tuple[list[Row], Iterator[Row]]:
    rest = iter(rows)
    sample = list(itertools.islice(rest, _SAMPLE_ROWS))
    return sample, itertools.chain(sample, rest)


def _is_sentence(cell: Any, language: str) -> bool:
    if not isinstance(cell, str) or _PRINTED_LIST.fullmatch(cell) or "<eos>" in cell:
        return False
    return "\n" not in cell and len(split_sentences(cell[:2000], language)) == 1


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _has_prose(row: Row) -> bool:
    return any(len(str(cell)) > 5 and ends_sentence(str(cell)) for cell in row.cells)


def _wordy_columns(sample: list[Row]) -> list[int]:
    """The columns that hold more than numbers, labels and single words."""
    cells = ((i, str(cell)) for row in sample for i, cell in enumerate(row.cells))
    return sorted(
        {i for i, cell in cells if " " in cell or (len(cell) > 3 and ends_sentence(cell))}
    )
