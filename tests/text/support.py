"""Model-written sentences, and ways to read them."""

import io
import zipfile

from boid_jax.text.paragraph import ReadOptions
from boid_jax.text.reader import read_paragraphs, read_string

A = ["The kiln cooled overnight.", "By dawn, the glaze had cracked.", "Renée’s bowl survived."]
B = ["A fox crossed the yard.", "The hens were quiet."]
a, b = " ".join(A), " ".join(B)


def paragraphs(content, name="input.txt", **options):
    data = content.encode() if isinstance(content, str) else content
    return list(read_paragraphs(io.BytesIO(data), name, ReadOptions(**options)))


def read(content, name="input.txt", **options):
    return [paragraph.sentences for paragraph in paragraphs(content, name, **options)]


def read_one(text, language="en"):
    return read_string(text, language).sentences


class Endless(io.RawIOBase):
    """A pipe that gives `start`, then `piece` for ever, and counts the bytes that it gave."""

    def __init__(self, start, piece):
        self.waiting, self.pieces, self.given = start, piece * (2**15 // len(piece) + 1), 0

    def readinto(self, buffer):
        self.waiting = self.waiting or self.pieces
        data, self.waiting = self.waiting[: len(buffer)], self.waiting[len(buffer) :]
        buffer[: len(data)] = data
        self.given += len(data)
        return len(data)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def docx(*blocks):
    """Each block is a text, or a text and its style."""
    from docx import Document

    document = Document()
    for block in blocks:
        document.add_paragraph(*([block] if isinstance(block, str) else block))
    return saved(document.save)


def xlsx(**sheets):
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def parquet(**columns):
    import pyarrow.parquet

    return saved(lambda buffer: pyarrow.parquet.write_table(pyarrow.table(columns), buffer))


def rezipped(content, change):
    """A Word or Excel file with `change` applied to the text of each XML part."""

    def write(buffer):
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer, "w") as new:
            for part in old.namelist():
                if part.endswith((".xml", ".rels")):
                    new.writestr(part, change(old.read(part).decode()))

    return saved(write)
