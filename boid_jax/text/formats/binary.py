"""Read Word, Excel, Parquet and Arrow files. Each library is imported on first use."""

import contextlib
import io
import itertools
import logging
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any
from xml.etree import ElementTree

from boid_jax.errors import UserError
from boid_jax.text.formats import columns, pages, tables, word
from boid_jax.text.lines import MEGABYTE, read_whole
from boid_jax.text.paragraph import MAX_LINE, Passage, ReadOptions

log = logging.getLogger(__name__)
_MAX_MEGABYTES = 200
_MAX_UNPACKED = {"docx": 20, "xlsx": 200}  # MB, not counting images
_EXCEL_COLUMNS = 16_384  # the most that a sheet can have
_ARROW_FILE_START = b"ARROW1"  # how a file begins, and a stream does not
_PARQUET_BATCH = 64  # rows
# The names of Arrow's types that hold neither text nor ids. A "<" opens a list's type.
_NOT_TEXT_OR_ID = re.compile("struct|map|binary|extension|time|duration|<.*(float|double|date)")
_LONGEST_CAUSE = 200  # characters of a library's error, in a message


def read_docx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read the paragraphs of a Word document.

    A document has no lines, so where a message gives a line's number, it counts paragraphs.
    """
    with _reporting_damage(name, "docx"):
        archive = zipfile.ZipFile(_zip_bytes(stream, name, "docx"))
        page = word.to_html(archive, name)
    return pages.read_html(page, name, options.language)


def read_xlsx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read the visible sheets whose header names a text column or, failing that, every sheet."""
    with _reporting_damage(name, "xlsx"):
        sheets = dict(_visible_sheets(_zip_bytes(stream, name, "xlsx"), name))
    titles_with_text = [
        title for title, rows in sheets.items() if tables.named_header(rows, options.field)
    ]
    for title, rows in sheets.items():
        if title in titles_with_text or not titles_with_text:
            where = f"{name}, sheet {title!r}" if len(sheets) > 1 else name
            yield from tables.report(tables.read_grid(rows, where, options), where)
        elif rows:
            log.warning("warning: %s: skipped the sheet %r, with no text column", name, title)


def _visible_sheets(data: IO[bytes], name: str) -> Iterator[tuple[str, list[tables.Row]]]:
    """Yield the title and the visible rows of each visible sheet."""
    import python_calamine

    book = python_calamine.load_workbook(data)
    archive = zipfile.ZipFile(data)
    for title, path in _visible_sheet_paths(archive):
        hidden_rows, hidden_columns = _hidden_rows_and_columns(archive.open(path))
        if hidden_rows or hidden_columns:
            log.warning("warning: %s: skipped the hidden rows and columns of %r", name, title)
        worksheet = book.get_sheet_by_name(title, load_merged_cells=False)
        grid = worksheet.to_python(skip_empty_area=False)
        for column_number in hidden_columns:
            grid = _blank_if_it_has_words(column_number - 1, grid)
        rows = (tables.make_row(n, map(_excel_cell, cells)) for n, cells in enumerate(grid, 1))
        yield title, [row for row in rows if any(row.cells) and row.line not in hidden_rows]


def _visible_sheet_paths(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """Yield each visible sheet's title, and the path of the sheet's XML in an .xlsx archive."""
    path_by_id = _paths_by_relationship_id(archive)
    for sheet in ElementTree.parse(archive.open("xl/workbook.xml")).iterfind(".//{*}sheet"):
        title = sheet.attrib["name"]
        # The sheet's relationship id is in the attribute "{namespace}id". The namespace varies.
        ids = [value for attribute, value in sheet.items() if attribute.endswith("}id")]
        [path] = [path_by_id[relationship_id] for relationship_id in ids]
        if sheet.get("state", "visible") == "visible" and "chartsheets/" not in path:
            yield title, path


def _paths_by_relationship_id(archive: zipfile.ZipFile) -> dict[str | None, str]:
    """Map the ids by which a workbook refers to its files to their paths in the .xlsx archive."""
    paths = {}
    for relationship in ElementTree.parse(archive.open("xl/_rels/workbook.xml.rels")).getroot():
        # A target is either absolute, or relative to the folder "/xl".
        absolute = posixpath.join("/xl", relationship.get("Target", ""))
        paths[relationship.get("Id")] = absolute.removeprefix("/")
    return paths


def _hidden_rows_and_columns(sheet: IO[bytes]) -> tuple[set[int], set[int]]:
    """Return the numbers, from 1, of the rows and of the columns that a sheet's XML hides."""
    hidden: dict[str, set[int]] = {"row": set(), "col": set()}
    for _, element in ElementTree.iterparse(sheet):
        tag = element.tag.rpartition("}")[2]  # without its "{namespace}"
        if tag in hidden and element.get("hidden") in ("1", "true"):
            hidden[tag].update(_numbers_covered(element))
        element.clear()
    return hidden["row"], hidden["col"]


def _numbers_covered(element: ElementTree.Element) -> range:
    """Return the numbers of the rows or columns that an element of a sheet's XML stands for.

    `<col min="2" max="4">` stands for columns 2 to 4. `<row r="7">` has no "min" or "max", and
    stands for row 7 alone.
    """
    row_number = element.get("r", "0")
    first = int(element.get("min") or row_number)
    last = int(element.get("max") or row_number)
    # A damaged file could state a range so long that it would fill the memory.
    last = min(last, first + _EXCEL_COLUMNS)
    return range(first, last + 1)


def _blank_if_it_has_words(column: int, grid: list[list[Any]]) -> list[list[Any]]:
    """Return a sheet's cells with a hidden `column` emptied, if that column holds words.

    A hidden column without words is kept, since it may hold the ids that group the rows.
    """
    cells = (cell for row in grid for cell in row[column : column + 1])  # A row may be too short.
    if not any(map(columns.has_words, cells)):
        return grid
    return [[*row[:column], "", *row[column + 1 :]] for row in grid]


def _excel_cell(value: Any) -> Any:
    """Return a cell as it was typed. Excel stores the id 1 as 1.0, and may break lines with CR."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return re.sub("\r\n?", "\n", str(value))


def read_parquet(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read a Parquet file's paragraphs, loading only the columns that may hold text or ids."""
    with _reporting_damage(name, "parquet"):
        file = _ParquetFile(_seekable(stream, name))
        oversized = file.oversized_columns()
        if any(columns.is_text_name(column, options.field) for column in oversized):
            raise UserError(f"{name}: the row size is past the limit of {MAX_LINE:,} characters")
        # Of several columns with one name, only the last is considered.
        fields = {field.name: field for field in file.schema}
        column_names = [
            column
            for column in _useful_columns(fields.values(), options)
            if column not in oversized or column == options.group_by
        ]
        batches = file.batches(column_names)
    return _read_batches(batches, column_names, name, "parquet", options)


def parquet_records(
    stream: IO[bytes], name: str, column_names: Collection[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number, from 1, of each row of a Parquet file, and the row's named columns."""
    import pyarrow

    try:
        file = _ParquetFile(stream)
        batches = file.batches([column for column in file.schema.names if column in column_names])
        records = (record for batch in batches for record in batch.to_pylist())
        yield from enumerate(records, 1)
    except pyarrow.ArrowException as error:
        raise UserError(_damage_message(name, "parquet")) from error


class _ParquetFile:
    """An open Parquet file, which is read a few rows at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(stream)
        self.schema = self._file.schema_arrow

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Stream the named columns as Arrow's record batches."""
        return self._file.iter_batches(_PARQUET_BATCH, columns=names, use_threads=False)

    def oversized_columns(self) -> set[str]:
        """Return the columns whose mean cell size, in some row group, is past `MAX_LINE`."""
        oversized = set()
        for group in map(self._file.metadata.row_group, range(self._file.num_row_groups)):
            limit = MAX_LINE * max(group.num_rows, 1)
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.total_uncompressed_size > limit:
                    # The values of a list column "a" are stored under "a.list.element".
                    oversized.add(chunk.path_in_schema.split(".list.")[0])
        return oversized.intersection(self.schema.names)


def read_arrow(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """Read the paragraphs of a table in Arrow's file format or in its streaming format."""
    import pyarrow.ipc

    with _reporting_damage(name, "arrow"):
        source = _seekable(stream, name)
        has_file_format = source.read(len(_ARROW_FILE_START)) == _ARROW_FILE_START
        source.seek(0)
        if has_file_format:
            reader = pyarrow.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pyarrow.ipc.open_stream(source)
            batches = reader
    column_names = _useful_columns(reader.schema, options)
    return _read_batches(batches, column_names, name, "arrow", options)


def _seekable(stream: IO[bytes], name: str) -> IO[bytes]:
    """Return a file as it is, or read a pipe into memory."""
    return stream if stream.seekable() else io.BytesIO(read_whole(stream, name, _MAX_MEGABYTES))


def _useful_columns(fields: Iterable[Any], options: ReadOptions) -> list[str]:
    """Return the names of the Arrow fields that may hold text or ids, by name or by type."""
    return [
        field.name
        for field in fields
        if columns.is_text_name(field.name, options.field)
        or field.name == options.group_by
        or not _NOT_TEXT_OR_ID.search(str(field.type))
    ]


def _read_batches(
    batches: Iterable[Any],
    column_names: list[str],
    file_name: str,
    file_format: str,
    options: ReadOptions,
) -> Iterator[Passage]:
    """Stream the paragraphs in the named columns of Arrow's record batches."""

    def rows() -> Iterator[tables.Row]:
        with _reporting_damage(file_name, file_format):
            records = itertools.chain.from_iterable(
                _batch_rows(batch, column_names) for batch in batches
            )
            for line, record in enumerate(records, 1):
                yield tables.make_row(line, map(_decoded, record))

    header = tables.Row(1, column_names)
    return tables.report(tables.read_columns(header, rows(), file_name, options), file_name)


def _batch_rows(batch: Any, names: list[str]) -> Iterator[tuple]:
    """Return the rows of an Arrow record batch, with only the values in the columns `names`.

    The batch may hold other columns, since pyarrow also reads the name "a.b" as part of column "a".
    """
    values = []
    for name in names:
        column = batch[name]
        if str(column.type).startswith(("date", "time")):
            column = column.cast("string")  # Python's dates have a narrower range than Arrow's.
        values.append(column.to_pylist())
    return zip(*values, strict=True)


def _decoded(value: Any) -> Any:
    """Decode a cell, or a list of cells, whose text is stored as bytes.

    Invalid UTF-8 does not raise here, since it matters only if the column is chosen as the text.
    """
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _zip_bytes(stream: IO[bytes], name: str, file_format: str) -> IO[bytes]:
    """Read a zip archive into memory, unless it is too large packed or unpacked.

    The images, which are under "/media/", do not count towards the unpacked size.
    """
    data = io.BytesIO(read_whole(stream, name, _MAX_MEGABYTES))
    limit = _MAX_UNPACKED[file_format]
    members = zipfile.ZipFile(data).infolist()
    unpacked_size = sum(member.file_size for member in members if "/media/" not in member.filename)
    if unpacked_size > limit * MEGABYTE:
        raise UserError(f"{name}: unpacked, it is past the limit of {limit} MB for .{file_format}")
    data.seek(0)
    return data


@contextlib.contextmanager
def _reporting_damage(name: str, kind: str) -> Iterator[None]:
    """Report any error as damage to the file, since parsers raise many types of error for that."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:_LONGEST_CAUSE]
        raise UserError(f"{_damage_message(name, kind)} ({cause!r})") from error


def _damage_message(name: str, kind: str) -> str:
    return f"{name}: this is no .{kind} file, or is damaged"
