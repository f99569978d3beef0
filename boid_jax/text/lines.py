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
        """Read the start of a file, to detect gzip and, unless it is given, the `encoding`."""
        self.name = name
        self._encoding = encoding  # `_reporting_errors` may need this before one is detected.
        sample_size = _FILE_SAMPLE if stream.seekable() else _PIPE_SAMPLE
        with self._reporting_errors():
            # A raw stream may return fewer bytes than are asked for, and a buffered one does not.
            buffered = _buffered(stream)
            sample, self._bytes = _peek(buffered, sample_size)
            if sample.startswith(_GZIP_START):
                unpacked = cast(IO[bytes], gzip.GzipFile(fileobj=self._bytes))
                sample, self._bytes = _peek(unpacked, sample_size)
            self._encoding = encoding or _detect_encoding(sample, name)
            sample_text = io.TextIOWrapper(io.BytesIO(sample), self._encoding, "replace")
            self.head = sample_text.read(HEAD_LENGTH).lstrip(BYTE_ORDER_MARK)

    def lines(self, lenient: bool = False) -> Iterator[Line]:
        """Stream the lines, without their ends. If `lenient`, undecodable bytes become U+FFFD."""
        errors = "replace" if lenient else "surrogateescape"
        stream = io.TextIOWrapper(self._bytes, self._encoding, errors)
        with self._reporting_errors():
            for number in itertools.count(1):
                if not (text := stream.readline(MAX_LINE + 1)):
                    return
                text = text.removesuffix("\n")
                check_size(len(text), MAX_LINE, "the line", self.name, number)
                yield Line(number, self._checked(text, number))

    def whole(self, megabytes: int, quote: bytes = b"") -> str:
        """Return the whole text with LF line ends. A file of over `megabytes` is refused.

        `quote` is the character that the format puts around each string, if there is one.
        """
        return self.tidy(self.verbatim(megabytes, quote))

    def verbatim(self, megabytes: int, quote: bytes = b"") -> str:
        """Return the whole text exactly as it is, even with NUL or undecodable bytes.

        Args:
            megabytes: The size past which the file is refused.
            quote: The character that the format puts around each string, if there is one. An
                overlong string is then refused before the file is decoded.
        """
        with self._reporting_errors():
            data = read_whole(self._bytes, self.name, megabytes)
            if quote:
                self._refuse_overlong_text(data, quote)
            return data.decode(self._encoding, "surrogateescape")

    def tidy(self, verbatim: str) -> str:
        """Give a file's `verbatim` text LF line ends, and refuse NUL and undecodable bytes."""
        return self._checked(verbatim.replace("\r\n", "\n").replace("\r", "\n"))

    def _refuse_overlong_text(self, data: bytes, quote: bytes) -> None:
        """Refuse a file that has a chunk of `MAX_LINE` bytes without a `quote` character.

        The format puts quotes around every string, so such a chunk lies inside an overlong string.
        """
        for end in range(MAX_LINE, len(data), MAX_LINE):
            start = end - MAX_LINE
            if data.find(quote, start, end) < 0:
                line = data.count(b"\n", 0, start) + 1
                # This always raises, since the chunk is longer than `MAX_PARAGRAPH`.
                check_size(end - start, MAX_PARAGRAPH, "a text", self.name, line)

    def _checked(self, text: str, first_line: int = 1) -> str:
        """Refuse NUL and undecodable bytes. Drop a byte-order mark and DOS's end-of-file mark."""
        is_suspect = "\x00" in text or not text.isascii()  # This is quicker than the regex.
        if is_suspect and (found := _NOT_TEXT.search(text)):
            line = first_line + text.count("\n", 0, found.start())
            cause = "a NUL byte, so this is not" if found[0] == "\x00" else "this is not"
            raise UserError(f"{self.name}, line {line}: {cause} {self._encoding_advice()}")
        return text.lstrip(BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)

    def _encoding_advice(self) -> str:
        """Return the end of a message that begins "this is not"."""
        return f"{self._encoding} text; if it is text, name its encoding with {flag('encoding')}"

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Turn errors of decoding and decompression into messages that name the file."""
        try:
            yield
        except LookupError as error:
            raise UserError(f"unknown encoding {self._encoding!r}") from error
        except UnicodeError as error:
            raise UserError(f"{self.name}: this is not {self._encoding_advice()}") from error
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
    """Return the encoding of the file `name`, which starts with `head`. Refuse a binary file."""
    # An HTML or XML page may declare any encoding, and chardet then follows the declaration.
    is_declared = _DECLARATION.search(head[:_DECLARATION_WITHIN])
    detected = chardet.detect(
        head,
        max_bytes=2 * _FILE_SAMPLE,  # enough for all of `head`
        include_encodings=None if is_declared else _COMMON_ENCODINGS,
        prefer_superset=True,
    )
    encoding = detected["encoding"]
    mime_type = detected["mime_type"]
    if not encoding:
        # Text with many control characters gets no encoding and this generic type.
        if mime_type == "application/octet-stream":
            return "utf-8"
        raise UserError(f"{name}: this is not a text file but {mime_type}; see {flag('format')}")
    if encoding.lower().startswith("utf"):
        # The codec "utf-8-sig" would drop a byte-order mark, which some callers need to keep.
        return encoding.lower().removesuffix("-sig")
    if head.isascii() or _is_damaged_utf8(head):
        return "utf-8"
    log.warning("warning: reading %s as %s; --encoding names another", name, encoding)
    return encoding


def _is_damaged_utf8(head: bytes) -> bool:
    """Whether bytes are UTF-8 with a few bad bytes, which chardet takes for another encoding."""
    text = head.decode("utf-8", "replace")
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    broken_count = text.count("\N{REPLACEMENT CHARACTER}")
    intact_count = non_ascii_count - broken_count
    return broken_count > 0 and intact_count >= _INTACT_PER_BROKEN * broken_count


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


def _buffered(stream: IO[bytes], already_read: bytes = b"") -> IO[bytes]:
    """Return a buffered stream that gives the bytes `already_read`, then the rest of `stream`."""
    return io.BufferedReader(_Replay(already_read, stream))


def _peek(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """Return a stream's first bytes, and a new stream that still gives all of its bytes.

    The first bytes are `size` bytes, and then the rest of the line in which they end.
    """
    head = stream.read(size) + stream.readline(size)
    return head, _buffered(stream, already_read=head)
