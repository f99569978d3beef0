"""Decode a file's bytes to text, whatever the compression, encoding and line ends."""

import contextlib
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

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
# A page's statement that it has an encoding other than Unicode.
_DECLARATION = re.compile(rb"""(?i)<(meta|\?xml)[^<>]*(charset|encoding)\s*=[\s"']*+(?!utf)""")
_DECLARATION_WITHIN = 4096  # bytes
_INTACT_PER_BROKEN = 2  # characters; a legacy encoding gives far fewer by chance
_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")  # NUL, or the stand-in for an undecodable byte
_GZIP_START = b"\x1f\x8b"
_DOS_END_OF_FILE = "\x1a"
BYTE_ORDER_MARK = "\ufeff"
MEGABYTE = 10**6

# The bytes from which the encoding is detected. A pipe may be slow to fill.
_FILE_SAMPLE = 2**24
_PIPE_SAMPLE = 2**16
_LARGEST_READ = 2**20  # bytes
HEAD_LENGTH = 2**17  # characters, from which the format is guessed


class Text:
    """A text file that can be read once.

    Attributes:
        name: The file's name, for messages.
        head: The start of the text, from which to guess its layout.
    """

    def __init__(self, stream: IO[bytes], name: str, encoding: str = "") -> None:
        self.name = name
        self._encoding = encoding
        size = _FILE_SAMPLE if stream.seekable() else _PIPE_SAMPLE
        with self._errors():
            buffered = _replay(b"", stream)  # A raw stream may give less than it is asked for.
            sample, self._bytes = _peek(buffered, size)
            if sample.startswith(_GZIP_START):
                unpacked = cast(IO[bytes], gzip.GzipFile(fileobj=self._bytes))
                sample, self._bytes = _peek(unpacked, size)
            self._encoding = encoding or _detect_encoding(sample, name)
            start = io.TextIOWrapper(io.BytesIO(sample), self._encoding, "replace")
            self.head = start.read(HEAD_LENGTH).lstrip(BYTE_ORDER_MARK)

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

    def whole(self, megabytes: int, quote: bytes = b"") -> str:
        """Return the whole text, checked and with LF line ends. See `verbatim`."""
        return self.tidy(self.verbatim(megabytes, quote))

    def verbatim(self, megabytes: int, quote: bytes = b"") -> str:
        """Return every character of the file, unchecked.

        Args:
            megabytes: The size past which the file is refused.
            quote: The mark that the format puts around each text, if it has such a mark. An
                overlong text is then refused before the file is decoded.
        """
        with self._errors():
            data = read_whole(self._bytes, self.name, megabytes)
            if quote:
                self._refuse_overlong_text(data, quote)
            return data.decode(self._encoding, "surrogateescape")

    def tidy(self, verbatim: str) -> str:
        """Check the text that `verbatim` gave, and end its lines with LF."""
        return self._checked(verbatim.replace("\r\n", "\n").replace("\r", "\n"))

    def _refuse_overlong_text(self, data: bytes, quote: bytes) -> None:
        """Refuse a chunk of `MAX_LINE` bytes without a quote, which is too long for a text."""
        for end in range(MAX_LINE, len(data), MAX_LINE):
            start = end - MAX_LINE
            if data.find(quote, start, end) < 0:
                line = data.count(b"\n", 0, start) + 1
                # This always raises, since `MAX_LINE` is the larger limit.
                check_size(end - start, MAX_PARAGRAPH, "a text", self.name, line)

    def _checked(self, text: str, first_line: int = 1) -> str:
        """Refuse NUL and undecodable bytes. Drop a byte-order mark and DOS's end-of-file mark."""
        is_suspect = "\x00" in text or not text.isascii()  # Both are quicker than the search.
        if is_suspect and (found := _NOT_TEXT.search(text)):
            line = first_line + text.count("\n", 0, found.start())
            cause = "a NUL byte, so this is not" if found[0] == "\x00" else "this is not"
            raise UserError(f"{self.name}, line {line}: {cause} {self._expected()}")
        return text.lstrip(BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)

    def _expected(self) -> str:
        """Return the end of a message that begins "this is not"."""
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
    """Return all of a file's bytes, or refuse the file if it is larger than `megabytes`."""
    limit = megabytes * MEGABYTE
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise UserError(f"{name}: the file is past the limit of {megabytes} MB for its format")
    return data


def _detect_encoding(head: bytes, name: str) -> str:
    """Name the encoding of a file's start. chardet follows a page's own declaration."""
    is_declared = _DECLARATION.search(head[:_DECLARATION_WITHIN])
    found = chardet.detect(
        head,
        max_bytes=2 * _FILE_SAMPLE,  # the sample, and the rest of its last line
        include_encodings=None if is_declared else _COMMON_ENCODINGS,
        prefer_superset=True,
    )
    encoding = found["encoding"]
    kind = found["mime_type"]
    # chardet says "application/octet-stream" if it knows neither an encoding nor a type of file.
    if not encoding and kind != "application/octet-stream":
        raise UserError(f"{name}: this is not a text file but {kind}; see {flag('format')}")
    if encoding and encoding.lower().startswith("utf"):
        # The codec "utf-8-sig" would drop the byte-order mark, which `Text.verbatim` must keep.
        return encoding.lower().removesuffix("-sig")
    # chardet finds none in a text of many control codes.
    if not encoding or head.isascii() or _is_damaged_utf8(head):
        return "utf-8"
    log.warning("warning: reading %s as %s; --encoding names another", name, encoding)
    return encoding


def _is_damaged_utf8(head: bytes) -> bool:
    """Whether bytes are UTF-8 but for a few. chardet rules UTF-8 out for a single bad byte."""
    text = head.decode("utf-8", "replace")
    not_ascii = len(text) - len(text.encode("ascii", "ignore"))
    broken = text.count("\N{REPLACEMENT CHARACTER}")
    intact = not_ascii - broken
    return broken > 0 and intact >= _INTACT_PER_BROKEN * broken


class _Replay(io.RawIOBase):
    """Gives `head`, then the rest of the stream that it was read from. A pipe cannot seek back."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head = io.BytesIO(head)
        self._read_rest = getattr(rest, "read1", rest.read)  # read1 does not wait for a pipe.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._read_rest(min(len(buffer), _LARGEST_READ))
        buffer[: len(data)] = data
        return len(data)


def _replay(head: bytes, rest: IO[bytes]) -> IO[bytes]:
    """Return a buffered stream that gives `head`, and then what `rest` holds."""
    return io.BufferedReader(_Replay(head, rest))


def _peek(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """Return a stream's first `size` bytes and the rest of that line, and the whole stream."""
    head = stream.read(size) + stream.readline(size)
    return head, _replay(head, stream)
