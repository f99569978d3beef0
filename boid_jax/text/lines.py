"""Bytes to numbered lines of text, whatever the compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from boid_jax.errors import UserError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = (b"\x89PNG", b"\xff\xd8\xff", b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"GIF8")
_UNDECODED = re.compile("[\udc80-\udcff]")
_UNDECODED_RUN = re.compile("[^\x00-\x7f]{5}")


class Line(NamedTuple):
    number: int
    text: str


def read_lines(stream: IO[bytes], name: str, encoding: str = "") -> Iterator[Line]:
    """Stream the lines of a file. With no `encoding`: UTF-8, UTF-16 or Windows-1252."""
    number = 0
    try:
        head, buffered = _peek(stream)
        if head.startswith(b"\x1f\x8b"):
            head, buffered = _peek(gzip.GzipFile(fileobj=buffered))
        if head.startswith(_BINARY):
            raise UserError(f"{name}: this is not a text file; save it as plain text, CSV or JSON")
        encoding = encoding or _wide_encoding(head)
        errors = "strict" if encoding else "surrogateescape"
        seen_utf8 = False
        for number, text in enumerate(io.TextIOWrapper(buffered, encoding or "utf-8", errors), 1):
            if "\x00" in text:
                raise UserError(f"{name}, line {number}: a NUL byte, so this is not a text file")
            if not text.isascii():
                if _UNDECODED.search(text):
                    text = _as_windows_1252(text, f"{name}, line {number}", seen_utf8)
                else:
                    seen_utf8 = True
            yield Line(number, text.removesuffix("\n").lstrip("\ufeff").removesuffix("\x1a"))
    except LookupError as error:
        raise UserError(f"unknown encoding {encoding!r}") from error
    except UnicodeError as error:
        raise UserError(f"{name}, after line {number}: this is not {encoding} text") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name}, after line {number}: damaged gzip data ({error})") from error


class _Replay(io.RawIOBase):
    """A stream with the bytes already taken from it put back; a pipe cannot seek."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head = io.BytesIO(head)
        self._read = getattr(rest, "read1", rest.read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _peek(stream: Any) -> tuple[bytes, IO[bytes]]:
    head = stream.read(256)
    return head, io.BufferedReader(_Replay(head, stream))


def _wide_encoding(head: bytes) -> str:
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    return ""


def _as_windows_1252(text: str, where: str, seen_utf8: bool) -> str:
    advice = "name the encoding with --encoding (data.encoding in a config)"
    if seen_utf8:
        raise UserError(f"{where}: not UTF-8, though earlier lines are; {advice}")
    raw = text.encode("utf-8", "surrogateescape")
    decoded = raw.decode("cp1252", "replace")
    # Western text has no long runs of accented letters; Cyrillic and East Asian text does.
    if "\ufffd" in decoded or _UNDECODED_RUN.search(decoded):
        raise UserError(f"{where}: neither UTF-8 nor Windows-1252; {advice}")
    return decoded
