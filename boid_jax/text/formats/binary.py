"""Read Word, Excel, Parquet and Arrow files. Each library is imported on first use."""

import contextlib
import io
import itertools
import logging
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any
from xml.etree import ElementTree

from boid_jax.errors import UserError
from boid_jax.text.formats import columns, pages, tables, word
from boid_jax.text.lines import read_whole
from boid_jax.text.paragraph import MAX_LINE, Passage, ReadOptions

log = logging.getLogger(__name__)
_MAX_FILE = 200  # MB
_MAX_UNPACKED = {"docx": 20, "xlsx": 200}  # MB, not counting images
_ARROW_FILE = b"ARROW1"  # how a file begins, and a stream does not
_NOT_TEXT_OR_ID = re.compile("struct|map|binary|extension|time|duration|<.*(float|double|date)")


def read_docx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read a Word document. A paragraph's number stands for its line."""
    with _damage(name, "docx"):
        page = word.to_html(zipfile.ZipFile(_zip_bytes(stream, name, "docx")), name)
    return pages.read_html(page, name, options.language)


def read_xlsx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read the visible sheets whose header names a text column or, if none does, all of them."""
    with _damage(name, "xlsx"):
        sheets = dict(_visible_sheets(_zip_bytes(stream, name, "xlsx"), name))
    named = [title for title, rows in sheets.items() if tables.named_header(rows, options.field)]
    for title, rows in sheets.items():
        if title in named or not named:
            where = f"{name}, sheet {title!r}" if len(sheets) > 1 else name
            yield from tables.report(tables.read_grid(rows, where, options), where)
        elif rows:
            log.warning("warning: %s: skipped the sheet %r, with no text column", name, title)


def _visible_sheets(data: IO[bytes], name: str) -> Iterator[tuple[str, list[tables.Row]]]:
    """Each visible sheet's title and visible rows. Hidden columns that hold words are emptied."""
    import python_calamine

    book, archive = python_calamine.load_workbook(data), zipfile.ZipFile(data)
    links = ElementTree.parse(archive.open("xl/_rels/workbook.xml.rels")).getroot()
    paths = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
    for sheet in ElementTree.parse(archive.open("xl/workbook.xml")).iterfind(".//{*}sheet"):
        title = sheet.attrib["name"]
        [path] = [paths[link] for key, link in sheet.items() if key.endswith("}id")]
        if sheet.get("state", "visible") != "visible" or "chartsheets/" in path:
            continue
        hidden = _hidden(archive.open(path))
        if hidden["row"] or hidden["col"]:
            log.warning("warning: %s: skipped the hidden rows and columns of %r", name, title)
        worksheet = book.get_sheet_by_name(title, load_merged_cells=False)
        grid = worksheet.to_python(skip_empty_area=False)
        for i in hidden["col"]:
            # A hidden column of ids still groups the rows.
            if any(columns.has_words(cell) for cells in grid for cell in cells[i - 1 : i]):
                grid = [[*cells[: i - 1], "", *cells[i:]] for cells in grid]
        rows = (tables.make_row(n, map(_excel_cell, cells)) for n, cells in enumerate(grid, 1))
        yield title, [row for row in rows if any(row.cells) and row.line not in hidden["row"]]


def _hidden(sheet: IO[bytes]) -> dict[str, set[int]]:
    """The numbers of a sheet's hidden rows and columns, which calamine does not report."""
    hidden: dict[str, set[int]] = {"row": set(), "col": set()}
    for _, element in ElementTree.iterparse(sheet):
        tag = element.tag.rpartition("}")[2]
        if tag in hidden and element.get("hidden") in ("1", "true"):
            first, last = (int(element.get(end) or element.get("r", "0")) for end in ("min", "max"))
            hidden[tag].update(range(first, min(last, first + 16_384) + 1))
        element.clear()
    return hidden


def _excel_cell(value: Any) -> Any:
    """Excel stores the id 1 as 1.0, and a line break as either of two codes."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return re.sub("\r\n?", "\n", str(value))


def read_parquet(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read the columns that may hold text or ids. A row's number stands for its line."""
    import pyarrow.parquet

    with _damage(name, "parquet"):
        source = stream if stream.seekable() else io.BytesIO(read_whole(stream, name, _MAX_FILE))
        file = pyarrow.parquet.ParquetFile(source)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        huge = {
            chunk.path_in_schema.split(".list.")[0]
            for group in groups
            for chunk in map(group.column, range(group.num_columns))
            if chunk.total_uncompressed_size > MAX_LINE * max(group.num_rows, 1)
        }
        kinds = {field.name: str(field.type) for field in file.schema_arrow}
    text = {each for each in kinds if columns.is_text_name(each, options.field)}
    usable = {each for each in kinds.keys() - huge if not _NOT_TEXT_OR_ID.search(kinds[each])}
    names = [each for each in kinds if each in text | usable or each == options.group_by]
    if text & huge:
        raise UserError(f"{name}: the row size is past the limit of {MAX_LINE:,} characters")
    with _damage(name, "parquet"):
        batches = file.iter_batches(64, columns=names, use_threads=False)
    return _read_batches(batches, names, name, "parquet", options)


def read_arrow(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read an Arrow stream, as `datasets` saves one, or an Arrow file. Rows stand for lines."""
    import pyarrow.ipc

    with _damage(name, "arrow"):
        source = stream if stream.seekable() else io.BytesIO(read_whole(stream, name, _MAX_FILE))
        is_file = source.read(len(_ARROW_FILE)) == _ARROW_FILE
        source.seek(0)
        if is_file:
            reader = pyarrow.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pyarrow.ipc.open_stream(source)
    names = [
        field.name
        for field in reader.schema
        if columns.is_text_name(field.name, options.field)
        or field.name == options.group_by
        or not _NOT_TEXT_OR_ID.search(str(field.type))
    ]
    return _read_batches(batches, names, name, "arrow", options)


def _read_batches(
    batches: Iterable[Any], names: list[str], name: str, kind: str, options: ReadOptions
) -> Iterator[Passage]:
    """Read the columns `names` of Arrow's record batches."""

    def rows() -> Iterator[tables.Row]:
        with _damage(name, kind):
            records = itertools.chain.from_iterable(_records(batch, names) for batch in batches)
            for line, record in enumerate(records, 1):
                yield tables.make_row(line, map(_decoded, record))

    return tables.report(tables.read_columns(tables.Row(1, names), rows(), name, options), name)


def _records(batch: Any, names: list[str]) -> Iterator[tuple]:
    """A batch's rows. Dates become text, as Python's have a narrower range.

    The batch may hold more than `names`: pyarrow also takes "a.b" for the field b of a column a.
    """
    named = (batch[name] for name in names)
    cast = (c.cast("string") if str(c.type).startswith(("date", "time")) else c for c in named)
    return zip(*(column.to_pylist() for column in cast), strict=True)


def _decoded(value: Any) -> Any:
    """Some programs store text as bytes. Invalid UTF-8 is refused later, if it is the text."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _zip_bytes(stream: IO[bytes], name: str, kind: str) -> IO[bytes]:
    """Read a zip archive into memory, unless it is too large packed or unpacked."""
    data, limit = io.BytesIO(read_whole(stream, name, _MAX_FILE)), _MAX_UNPACKED[kind]
    parts = (part for part in zipfile.ZipFile(data).infolist() if "/media/" not in part.filename)
    if sum(part.file_size for part in parts) > limit * 10**6:
        raise UserError(f"{name}: unpacked, it is past the limit of {limit} MB for .{kind}")
    data.seek(0)
    return data


@contextlib.contextmanager
def _damage(name: str, kind: str) -> Iterator[None]:
    """Report any error as a damaged file, for which these libraries raise nearly every type."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"{name}: this is no .{kind} file, or is damaged ({cause!r})") from error
