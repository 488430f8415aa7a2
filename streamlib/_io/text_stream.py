"""A text file as a stream of UTF-8, whatever its compression and encoding."""

import codecs
import re
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from typing import Any

from streamlib._base.errors import BadRow, PipelineError
from streamlib._data.columns import Bytes

from .compression import FAILURES, content, from_offset, is_compressed
from .urls import Url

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
    (rb"\xfd7zXZ\0", "", "is compressed with xz: its name must end in .xz"),
    (rb"PAR1\x15", "", "is a Parquet file: read it with ParquetDataset"),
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


class TextStream:
    """A window that moves forward over a file's text. Offsets count bytes of UTF-8, a byte order mark included.

    A plain UTF-8 file seeks to the first offset. Any other is decoded from its start, and passed over up to there.
    """

    def __init__(self, file: BufferedReader, encoding: str, offset: int) -> None:
        self.offset = offset
        self.failure: Exception | None = None  # why the text ended early, if it did
        self._file = file
        self._seeks = is_plain(file.name, encoding) and not isinstance(file.name, Url)  # for each window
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
        except (*FAILURES, UnicodeError) as error:
            self.failure = error
        return self._buffer[:size]

    def advance(self, size: int) -> None:
        del self._buffer[:size]
        self.offset += size


def is_plain(path: str, encoding: str) -> bool:
    """Whether offsets in the text are offsets in the file."""
    return encoding == "utf-8" and not is_compressed(path)


def _text(file: BufferedReader, encoding: str, offset: int) -> Iterator[bytes]:
    """The file's text from `offset` on."""
    if offset and is_plain(file.name, encoding):
        yield from content(file, offset)
        return
    pieces = content(file)
    head = next(pieces, b"")
    _check_signature(file.name, head, encoding)
    pieces = chain([head], pieces)
    if encoding != "utf-8":
        pieces = (text.encode("utf-8", "surrogatepass") for text in codecs.iterdecode(pieces, encoding, _KEEP_FAULT))
    yield from from_offset(pieces, offset)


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
