"""A text file as a stream of UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from functools import partial
from io import BufferedReader
from itertools import chain
from typing import Any

from .. import arrow
from ..columns import Bytes
from ..errors import BadRow, PipelineError

# Bytes that an encoding does not allow become a lone surrogate, and so invalid UTF-8. Whatever the encoding, the
# fault then belongs to one record, and is found when that record is parsed.
_KEEP_FAULT = "streamlib.keep_fault"
codecs.register_error(_KEEP_FAULT, lambda error: ("\udcff", error.end))  # type: ignore[attr-defined]

# How a file begins that would otherwise be read as garbage: its first bytes, the encodings that suit it, the way out.
_SIGNATURES = [
    (rb"\xff\xfe\0\0", "utf-32 utf-32-le", "is UTF-32: pass encoding='utf-32'"),
    (rb"\0\0\xfe\xff", "utf-32 utf-32-be", "is UTF-32: pass encoding='utf-32'"),
    (rb"\xff\xfe", "utf-16 utf-16-le", "is UTF-16: pass encoding='utf-16'"),
    (rb"\xfe\xff", "utf-16 utf-16-be", "is UTF-16: pass encoding='utf-16'"),
    (rb"\xef\xbb\xbf", "utf-8", "begins with the byte order mark of UTF-8: pass encoding='utf-8'"),
    (rb"(?:[^\0]\0){3}", "utf-16-le utf-16-be", "looks like UTF-16: pass encoding='utf-16-le'"),
    (rb"(?:\0[^\0]){3}", "utf-16-le utf-16-be", "looks like UTF-16: pass encoding='utf-16-be'"),
    (rb"\x1f\x8b\x08", "", "is compressed with gzip: its name must end in .gz"),
    (rb"BZh[1-9]1AY&SY", "", "is compressed with bzip2: its name must end in .bz2"),
    (rb"\x28\xb5\x2f\xfd", "", "is compressed with Zstandard: its name must end in .zst"),
    (rb"PK\x03\x04", "", "is a zip archive or an Excel workbook: unpack it, or save it as text"),
]


def fault(path: str, line: int, reason: str) -> PipelineError:
    return PipelineError(f"Failed to parse file '{path}', line {line}: {reason}")


def check_encoding(encoding: Any) -> str:
    """The codec's own name for the argument `encoding`."""
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a name such as 'utf-8' or 'cp1252', got {encoding!r}.")
    try:
        "a".encode(encoding)
    except LookupError:
        raise ValueError(f"encoding must name one of Python's text encodings, got {encoding!r}.") from None
    name = codecs.lookup(encoding).name
    return "utf-8" if name == "utf-8-sig" else name


def load_codecs(paths: list[str]) -> None:
    """Import what these files need now, so that forked workers inherit it."""
    if any(path.lower().endswith(".zst") for path in paths):
        arrow.load()


class TextStream:
    """A window that moves forward over a file's text. Offsets count bytes of UTF-8, a byte order mark included.

    A plain UTF-8 file seeks to the first offset. Any other is decoded from its start, and passed over up to there.
    """

    def __init__(self, file: BufferedReader, encoding: str, offset: int) -> None:
        self.offset = offset
        self.failure: Exception | None = None  # why the text ended early, if it did
        self._file = file
        self._seeks = encoding == "utf-8" and not file.name.lower().endswith((".gz", ".bz2", ".zst"))
        self._pieces = _text(file, encoding, offset)
        self._buffer = bytearray()
        if self._seeks and offset == 0:
            _check_signature(file.name, file.peek(), encoding)

    def peek(self, size: int) -> bytearray:
        """A copy of the next `size` bytes, or of all that are left."""
        try:
            if self._seeks:
                window = bytearray(size)
                self._file.seek(self.offset)
                del window[self._file.readinto(window) :]
                return window
            while len(self._buffer) < size and (piece := next(self._pieces, None)) is not None:
                self._buffer += piece
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            self.failure = error
        return self._buffer[:size]

    def advance(self, size: int) -> None:
        del self._buffer[:size]
        self.offset += size


def _text(file: BufferedReader, encoding: str, offset: int) -> Iterator[bytes]:
    """The file's text from `offset` on."""
    pieces = _decompressed(file)
    head = next(pieces, b"")
    _check_signature(file.name, head, encoding)
    pieces = chain([head], pieces)
    if encoding != "utf-8":
        pieces = (text.encode("utf-8", "surrogatepass") for text in codecs.iterdecode(pieces, encoding, _KEEP_FAULT))
    for piece in pieces:
        yield piece[offset:]
        offset = max(0, offset - len(piece))


def _decompressed(file: BufferedReader) -> Iterator[bytes]:
    """The file in pieces. They are small, so that damage takes no earlier row with it."""
    name = file.name.lower()
    if name.endswith((".gz", ".bz2", ".zst")) and not file.peek():
        raise EOFError("it is empty")
    if name.endswith(".gz"):
        return iter(gzip.GzipFile(fileobj=file).read1, b"")
    if name.endswith(".bz2"):
        return _bzip2_streams(file)
    if name.endswith(".zst"):
        import pyarrow as pa

        return iter(partial(pa.CompressedInputStream(file, "zstd").read, 1 << 14), b"")
    return iter(partial(file.read, 1 << 16), b"")


def _bzip2_streams(file: BufferedReader) -> Iterator[bytes]:
    """`bz2.open` takes damage near the start of a later stream for trailing garbage, and ends there in silence."""
    data = b""
    while data or file.peek():
        stream = bz2.BZ2Decompressor()
        while not stream.eof:
            if stream.needs_input and not (data := data or file.read(1 << 13)):
                raise EOFError("it ends inside a stream")
            piece, data = stream.decompress(data, 1 << 16), b""
            if piece:
                yield piece
        data = stream.unused_data


def _check_signature(path: str, head: bytes, encoding: str) -> None:
    for signature, suited, advice in _SIGNATURES:
        if re.match(signature, head):
            if encoding not in suited.split():
                raise fault(path, 1, f"the file cannot be read as {encoding}. It {advice}.")
            return


def decode(record: bytes, encoding: str) -> str:
    """A record's text, without its line end. `encoding` is the one that the file was read in."""
    try:
        return record.rstrip(b"\r\n").decode()
    except UnicodeDecodeError as error:
        raise ValueError(_invalid(record, error.start, encoding)) from None


def valid_part(records: Bytes, encoding: str) -> tuple[Bytes, BadRow | None]:
    """The records before the first that is not valid text, and the fault of that one."""
    try:
        records.values.tobytes().decode()
    except UnicodeDecodeError as error:
        row = int(records.offsets.searchsorted(error.start, "right")) - 1
        record = records[row : row + 1].values.tobytes()
        return records[:row], BadRow(row, _invalid(record, error.start - int(records.offsets[row]), encoding))
    return records, None


def _invalid(record: bytes, at: int, encoding: str) -> str:
    what = f"the byte 0x{record[at]:02X}" if encoding == "utf-8" else "a byte"
    where = f"after {record[max(0, at - 30) : at].decode(errors='ignore')!r}" if at else "at the start of the line"
    return (
        f"{what} {where} is not valid {encoding}. If the file has another encoding, name it: "
        "encoding='cp1252' (Western Windows), 'latin-1', 'gb18030' (Chinese) and so on."
    )
