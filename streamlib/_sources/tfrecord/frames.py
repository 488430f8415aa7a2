"""A TFRecord file's framing. The file, which may be one gzip or zlib stream, is a run of these, little-endian:

| length: 8 bytes | checksum of the length: 4 | payload: `length` bytes | checksum of the payload: 4 |
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from io import BufferedReader
from typing import Any

import google_crc32c
import numpy as np

from streamlib._base.errors import PipelineError
from streamlib._data.columns import Bytes
from streamlib._io.compression import from_offset, inflate
from streamlib._io.filesystem import open_file
from streamlib._io.records import Chunk
from streamlib.workers import empty

MAX_PAYLOAD = 256 << 20
HEADER, FOOTER = 12, 4

_HEADER = struct.Struct("<QI")
_MASK = 0xA282EAD8
_SEARCHED = 16 << 10  # bytes at a time, for a header

Scan = Callable[[np.ndarray], np.ndarray]
ReadInto = Callable[[memoryview], int]


class _UnreadableRecord(Exception):
    """Nothing can be read from here on, for the reason given."""


def fault(path: str, offset: int, reason: str) -> PipelineError:
    return PipelineError(f"Failed to parse file {path!r}, offset {offset}: {reason}")


def checksum(data: bytes) -> int:
    """CRC-32C, masked as TensorFlow stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFF_FFFF


def scan(data: np.ndarray) -> np.ndarray:
    """The edges of the whole records that `data` starts with, up to the first whose length cannot be trusted."""
    return np.array([0, *_ends(data.data, 0)], np.int64)


def hop(data: Any, at: int) -> Iterator[int]:
    """Where each whole record starts, from the one at `at` on."""
    for end in _ends(data, at):
        yield at
        at = end


def header_near(data: Any, start: int, stop: int) -> int | None:
    """The first offset in this range whose bytes are a length and its checksum. They may lie in a payload."""
    for first in range(start, stop, _SEARCHED):
        if len(piece := data[first : first + _SEARCHED + HEADER - 1]) < HEADER:
            break
        words = np.ndarray(len(piece) - 3, "<u4", piece, 0, (1,))  # one at each byte
        at = np.flatnonzero(words[4:-4] == 0)
        lengths = words[at].view(np.uint8).reshape(-1, 4)
        crc = np.bitwise_xor.reduce(_length_crcs()[np.arange(4), lengths], 1) ^ np.uint32(google_crc32c.value(bytes(8)))
        if len(found := at[words[at + 8] == (crc >> 15 | crc << 17) + np.uint32(_MASK)]):
            return first + int(found[0])
    return None


@cache
def _length_crcs() -> np.ndarray:
    """What each value of each of a length's four low bytes does to its CRC, which is linear."""
    crcs = [[google_crc32c.value((byte << 8 * at).to_bytes(8, "little")) for byte in range(256)] for at in range(4)]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0][0])


def _ends(data: Any, at: int) -> Iterator[int]:
    while len(header := bytes(data[at : at + HEADER])) == HEADER:
        length = _length(header)
        if length is None or length > min(MAX_PAYLOAD, len(data) - at - HEADER - FOOTER):
            return
        yield (at := at + HEADER + length + FOOTER)


def chunks(path: str, compression: str | None, start: int, size: int, scan: Scan = scan) -> Iterator[Chunk]:
    """A file's records with their framing, from offset `start` of its uncompressed content.

    A chunk is the records that fit in `size` bytes, or one larger record.
    """
    try:
        with open_file(path) as file:
            source = _Content(_reader(file, compression, start))
            data = np.empty(0, np.uint8)
            while True:
                data = source.extend(data, size)
                edges = scan(data)
                if len(edges) == 1:
                    if len(data) == 0 and not source.damage:
                        return
                    data = source.whole_record(data)
                    edges = np.array([0, len(data)], np.int64)
                records, data = data[: edges[-1]], data[edges[-1] :]
                yield Chunk(Bytes(records, edges), start + edges[:-1], start, (), start + len(records))
                start += len(records)
    except (_UnreadableRecord, OSError) as error:
        raise fault(path, start, str(error)) from None


def _length(header: bytes) -> int | None:
    """The payload's length, if its checksum holds."""
    length, stored = _HEADER.unpack(header)
    return length if stored == checksum(header[:8]) else None


class _Content:
    """Uncompressed bytes. Damage to the compression, or a failed read, is kept until the records before it are out."""

    def __init__(self, read_into: ReadInto) -> None:
        self._read_into = read_into
        self.damage = ""

    def extend(self, head: np.ndarray, size: int) -> np.ndarray:
        """`head` and the bytes that follow it: `size` in all, or as many as there are."""
        data, filled = empty((size,), np.uint8), len(head)
        data[:filled] = head
        try:
            while filled < size and not self.damage and (count := self._read_into(data.data[filled:])):
                filled += count
        except zlib.error as error:
            self.damage = f"the compressed stream is damaged ({error})."
        except EOFError:
            self.damage = "the file ends inside its compressed stream. It is cut off."
        except OSError as error:
            self.damage = str(error)
        return data[:filled]

    def whole_record(self, head: np.ndarray) -> np.ndarray:
        """The record that starts with `head`, and that `scan` stopped at: it is large, or it is at fault."""
        if len(head) < HEADER:
            raise _UnreadableRecord(self.damage or _cut_off(len(head), HEADER, "header"))
        length = _length(head[:HEADER].tobytes())
        if length is None:
            raise _UnreadableRecord(
                "the checksum of the record's length does not match. The file is damaged or is not a TFRecord file."
            )
        if length > MAX_PAYLOAD:
            raise _UnreadableRecord(
                f"the record holds {length} bytes, and the limit is {MAX_PAYLOAD}. Write smaller records."
            )
        size = HEADER + length + FOOTER
        record = self.extend(head, size)
        if len(record) < size:
            raise _UnreadableRecord(self.damage or _cut_off(len(record), size, "record"))
        return record


def _cut_off(found: int, size: int, part: str) -> str:
    return f"the file ends {found} bytes into a {part} of {size} bytes. It is cut off, or is not a TFRecord file."


def _reader(file: BufferedReader, compression: str | None, start: int) -> ReadInto:
    head = file.read(HEADER)
    found = _compression(head)
    if head and compression not in (None, found):
        raise _UnreadableRecord(
            f"compression_type is {compression!r}, but the file is {found or 'not compressed'}. "
            "Leave compression_type out to have it recognised."
        )
    if found is None:
        file.seek(start)
        return file.readinto1
    file.seek(0)
    pieces = from_offset(inflate(file, or_zlib=True), start)
    left = memoryview(b"")

    def read_into(target: memoryview) -> int:
        nonlocal left
        left = left or memoryview(next(pieces, b""))
        count = min(len(left), len(target))
        target[:count], left = left[:count], left[count:]
        return count

    return read_into


def compressed(path: str) -> bool:
    with open_file(path) as file:
        return _compression(file.read(HEADER)) is not None


def _compression(head: bytes) -> str | None:
    """A record's length can look like either magic number, so its checksum is asked first."""
    if len(head) < 2 or (len(head) == HEADER and _length(head) is not None):
        return None
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    return "ZLIB" if head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0 else None
