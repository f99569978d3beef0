"""Decode a file's bytes to text, whatever the compression, encoding and line ends."""

import contextlib
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

import chardet

from boid_jax.errors import UserError
from boid_jax.text.paragraph import MAX_LINE, MAX_PARAGRAPH, Line, check_size, flag

log = logging.getLogger(__name__)
# Given every encoding to choose from, chardet takes a short Windows-1252 text for a rare one.
_COMMON_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"),
    *("cp1250", "iso8859-2", "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_DECLARATION = re.compile(rb"""(?i)<(meta|\?xml)[^<>]*(charset|encoding)\s*=[\s"']*+(?!utf)""")
_INTACT_PER_BROKEN = 2  # characters; a legacy encoding gives far fewer by chance
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")


class Text:
    """A text file that can be read once. `head` is its start, from which to guess its layout."""

    def __init__(self, stream: IO[bytes], name: str, encoding: str = "") -> None:
        self.name, self._encoding = name, encoding
        size = 2**24 if stream.seekable() else 2**16  # A pipe may be slow to fill.
        with self._errors():
            stream = _replay(b"", stream)  # A raw stream may give less than it is asked for.
            head = stream.read(size) + stream.readline(size)
            if head.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=_replay(head, stream))  # type: ignore[assignment]
                head = stream.read(size) + stream.readline(size)
            self._encoding, self._bytes = encoding or _detect(head, name), _replay(head, stream)
            start = io.TextIOWrapper(io.BytesIO(head), self._encoding, "replace")
            self.head = start.read(2**17).lstrip("\ufeff")

    def lines(self, lenient: bool = False) -> Iterator[Line]:
        """Stream the lines, without their ends. If `lenient`, undecodable bytes become U+FFFD."""
        errors = "replace" if lenient else "surrogateescape"
        stream = io.TextIOWrapper(self._bytes, self._encoding, errors)
        with self._errors():
            for number in itertools.count(1):
                if not (text := stream.readline(MAX_LINE + 1)):
                    return
                text = text.removesuffix("\n")
                check_size(len(text), MAX_LINE, "the line", self.name, number)
                yield Line(number, self._checked(text, number))

    def whole(self, megabytes: int, mark: bytes = b"") -> str:
        """The whole text, with LF line ends, if the file is no larger than `megabytes`."""
        return self.tidy(self.verbatim(megabytes, mark))

    def verbatim(self, megabytes: int, mark: bytes = b"") -> str:
        """Every character of the file, unchecked.

        If the format puts `mark` around each text, as JSON does a quote, a text past the limit is
        refused before the file is decoded.
        """
        with self._errors():
            data = read_whole(self._bytes, self.name, megabytes)
            for end in range(MAX_LINE, len(data), MAX_LINE):
                if data.find(mark, end - MAX_LINE, end) < 0:
                    line = data.count(b"\n", 0, end - MAX_LINE) + 1
                    check_size(MAX_LINE, MAX_PARAGRAPH, "a text", self.name, line)
            return data.decode(self._encoding, "surrogateescape")

    def tidy(self, verbatim: str) -> str:
        """Check the text that `verbatim` gave, and end its lines with LF."""
        return self._checked(verbatim.replace("\r\n", "\n").replace("\r", "\n"))

    def _checked(self, text: str, number: int = 1) -> str:
        """Refuse NUL and undecodable bytes. Drop a byte-order mark and DOS's end-of-file mark."""
        if ("\x00" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
            number += text.count("\n", 0, found.start())
            cause = "a NUL byte, so this is not" if found[0] == "\x00" else "this is not"
            raise UserError(f"{self.name}, line {number}: {cause} {self._expected()}")
        return text.lstrip("\ufeff").removesuffix("\x1a")

    def _expected(self) -> str:
        return f"{self._encoding} text; if it is text, name its encoding with {flag('encoding')}"

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn errors of decoding and decompression into messages that name the file."""
        try:
            yield
        except LookupError as error:
            raise UserError(f"unknown encoding {self._encoding!r}") from error
        except UnicodeError as error:
            raise UserError(f"{self.name}: this is not {self._expected()}") from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{self.name}: damaged gzip data ({error})") from error


def read_lines(stream: IO[bytes], name: str, encoding: str = "") -> Iterator[Line]:
    """Stream a text file's lines, with their numbers."""
    return Text(stream, name, encoding).lines()


def read_whole(stream: IO[bytes], name: str, megabytes: int) -> bytes:
    """All of a file's bytes, if there are no more than `megabytes`."""
    data = stream.read(megabytes * 10**6 + 1)
    if len(data) > megabytes * 10**6:
        raise UserError(f"{name}: the file is past the limit of {megabytes} MB for its format")
    return data


def _detect(head: bytes, name: str) -> str:
    """Name the encoding of a file's start. chardet follows a page's own declaration."""
    allowed = None if _DECLARATION.search(head[:4096]) else _COMMON_ENCODINGS
    found = chardet.detect(head, max_bytes=2**25, include_encodings=allowed, prefer_superset=True)
    encoding, kind = found["encoding"], found["mime_type"]
    if not encoding and kind != "application/octet-stream":
        raise UserError(f"{name}: this is not a text file but {kind}; see {flag('format')}")
    if encoding and encoding.lower().startswith("utf"):
        return encoding.lower().removesuffix("-sig")  # which would hide the byte-order mark
    # chardet finds none in a text of many control codes.
    if not encoding or head.isascii() or _is_damaged_utf8(head):
        return "utf-8"
    log.warning("warning: reading %s as %s; --encoding names another", name, encoding)
    return encoding


def _is_damaged_utf8(head: bytes) -> bool:
    """Whether nearly all that is not ASCII is UTF-8, which chardet rules out for one bad byte."""
    text = head.decode("utf-8", "replace")
    broken = text.count("\ufffd")
    intact = len(text) - len(text.encode("ascii", "ignore")) - broken
    return broken > 0 and intact >= _INTACT_PER_BROKEN * broken


class _Replay(io.RawIOBase):
    """Gives `head`, then the rest of the stream that it was read from. A pipe cannot seek back."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._read = io.BytesIO(head), getattr(rest, "read1", rest.read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._read(min(len(buffer), 2**20))
        buffer[: len(data)] = data
        return len(data)


def _replay(head: bytes, rest: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Replay(head, rest))
