"""Word documents, Excel workbooks and Parquet files. Each library is imported on first use."""

import contextlib
import io
import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from boid_jax.errors import UserError
from boid_jax.text.formats import pages, tables
from boid_jax.text.lines import read_whole
from boid_jax.text.paragraph import MAX_LINE, Passage, ReadOptions, check_size

log = logging.getLogger(__name__)
_MAX_FILE = 200  # MB
_MAX_XML = {"docx": 20, "xlsx": 200}  # MB, unpacked
_NOT_PROSE = (
    "\n".join(f"p[style-name='{style}'] => h1:fresh" for style in ("Title", "Subtitle", "Caption"))
    + "\np[style-name^='toc'] => h1:fresh"
)


def read_docx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """A paragraph's number stands for its line."""
    import mammoth

    with _damage(name, "docx"):
        page = mammoth.convert_to_html(
            _archive(stream, name, "docx"), style_map=_NOT_PROSE, convert_image=lambda image: []
        ).value
    page = re.sub(
        r'<sup><a href="#(foot|end)note-.*?</sup>|<ol><li id="(foot|end)note-.*', "", page
    )
    page = page.replace("\n", " ").replace("<td><p>", "<td>").replace("</p></td>", "</td>")
    page = re.sub(r"</(p|li|h\d|tr)>", "\\g<0>\n", page)
    return pages.read_html(page, name, options.language)


def read_xlsx(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """The visible sheets whose header names the text; if there is none, all that are visible."""
    import openpyxl

    def rows(sheet: Any) -> Iterator[tables.Row]:
        sheet.reset_dimensions()  # Some programs state them wrongly, which would lose rows.
        with _damage(name, "xlsx"):
            for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if values:
                    yield tables.make_row(line, values, name)

    def has_header(sheet: Any) -> bool:
        start = itertools.islice((row for row in rows(sheet) if any(row.cells)), tables.TITLE_ROWS)
        return any(tables.is_header(row.cells, options.field) for row in start)

    with _damage(name, "xlsx"), warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(
            _archive(stream, name, "xlsx"), read_only=True, data_only=True
        )
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    chosen = list(filter(has_header, visible)) or visible
    for sheet in visible:
        if sheet in chosen:
            where = f"{name}, sheet {sheet.title!r}" if visible[1:] else name
            yield from tables.read_grid(rows(sheet), where, options)
        elif any(any(row.cells) for row in rows(sheet)):
            log.warning("warning: %s: skipped the sheet %r, with no text column", name, sheet.title)


def read_parquet(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Passage]:
    """A row's number stands for its line."""
    import pyarrow.parquet

    with _damage(name, "parquet"):
        source = stream if stream.seekable() else io.BytesIO(read_whole(stream, name, _MAX_FILE))
        file = pyarrow.parquet.ParquetFile(source)
        kinds = {field.name: str(field.type) for field in file.schema_arrow}
    names = [
        key for key, kind in kinds.items() if not re.search("struct|binary|<.*(float|double)", kind)
    ]

    def rows() -> Iterator[tables.Row]:
        line = 1
        with _damage(name, "parquet"):
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                check_size(
                    group.total_byte_size // max(group.num_rows, 1), MAX_LINE, "the row", name, line
                )
                for batch in file.iter_batches(64, [index], names, use_threads=False):
                    for record in batch.to_pylist():
                        yield tables.make_row(line, record.values(), name)
                        line += 1

    return tables.read_columns(tables.Row(1, names), rows(), name, options)


def _archive(stream: IO[bytes], name: str, kind: str) -> IO[bytes]:
    data = io.BytesIO(read_whole(stream, name, _MAX_FILE))
    parts = (part for part in zipfile.ZipFile(data).infolist() if "/media/" not in part.filename)
    if sum(part.file_size for part in parts) > _MAX_XML[kind] * 10**6:
        raise UserError(
            f"{name}: unpacked, it is past the limit of {_MAX_XML[kind]} MB for .{kind}"
        )
    return data


@contextlib.contextmanager
def _damage(name: str, kind: str) -> Iterator[None]:
    """On a damaged file, these libraries raise errors of nearly every type."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"{name}: this is no .{kind} file, or is damaged ({cause!r})") from error
