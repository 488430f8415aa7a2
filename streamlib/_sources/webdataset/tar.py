"""The members of a tar archive: ustar, GNU or pax. `tarfile` is many times slower, and takes a cut for the end.

A member is a header of 512 bytes, then its data, padded to a multiple of 512. Headers of its own may come before it,
whose data is its long name or its pax attributes. A block of zeros ends the archive.

| name: 100 | 24 | size: 12 | 12 | checksum: 8 | type: 1 | 100 | magic: 6 | 82 | ustar's prefix of the name: 155 | 12 |
"""

import re
import struct
from zlib import adler32

BLOCK = 512

FILE, HARD_LINK, SPARSE, OTHER, SYMBOLIC_LINK, END = range(6)

_HEADER = struct.Struct("100s24x12s12x8sc100x6s82xc")
_KINDS = {b"0": FILE, b"\0": FILE, b"7": FILE, b"1": HARD_LINK, b"2": SYMBOLIC_LINK, b"S": SPARSE}
_WITHOUT_DATA = b"123456"
_EXTENDED = b"LKxXg"
_TELLING = re.compile(rb" (?:path=|size=|GNU\.sparse\.)")  # most pax headers hold only times
_ZEROS = bytes(BLOCK)


class Short(Exception):
    """The headers go on, at least up to `stop`."""

    def __init__(self, stop: int) -> None:
        self.stop = stop


class DamagedTar(Exception):
    """These bytes are no header."""


def member(data: bytes | bytearray | memoryview, at: int) -> tuple[int, bytes, int, int, int]:
    """The member whose headers begin at `at`: its kind and name, where its data starts and stops, and its end."""
    given: dict[bytes, bytes] = {}
    while True:
        start = at + BLOCK
        if len(header := data[at:start]) < BLOCK:
            raise Short(start)
        name, digits, stored, flag, magic, prefixed = _HEADER.unpack_from(header)
        try:
            # Adler-32's low half is one more than the bytes' sum. The checksum's own field counts as 8 spaces.
            if ((adler32(header) & 0xFFFF) + 255 - sum(stored) - int(stored.rstrip(b"\0 "), 8)) % 65521:
                raise ValueError
            size = int.from_bytes(digits[1:]) if digits[0] == 0x80 else int(digits.strip(b"\0 ") or b"0", 8)
            if flag in _WITHOUT_DATA:
                size = 0
            elif given and flag not in _EXTENDED:
                size = int(given.get(b"size", size))
            if size < 0:
                raise ValueError
        except ValueError:
            if header == _ZEROS and not given:
                return END, b"", start, start, start
            raise DamagedTar("the checksum of a member's header does not match") from None
        at = start + size + -size % BLOCK
        if flag not in _EXTENDED:
            break
        if len(data) < at:
            raise Short(at)
        if flag == b"L":
            given[b"path"] = bytes(data[start : start + size]).partition(b"\0")[0]
        elif flag in b"xX" and _TELLING.search(data[start:at]):
            given |= _attributes(bytes(data[start : start + size]))
        elif flag == b"g":
            return OTHER, b"", start, start + size, at
    name, kind = name.partition(b"\0")[0], _KINDS.get(flag, OTHER)
    if prefixed != b"\0" and magic == b"ustar\0":
        name = bytes(header[345:500]).partition(b"\0")[0] + b"/" + name
    if given:
        name = given.get(b"GNU.sparse.name") or given.get(b"path", name)
        if b"GNU.sparse.major" in given or b"GNU.sparse.size" in given:
            kind = SPARSE
    return kind, name, start, start + size, at


def _attributes(data: bytes) -> dict[bytes, bytes]:
    """Each is "LENGTH KEY=VALUE\\n", where LENGTH counts all of that."""
    found, at = {}, 0
    try:
        while at < len(data) and data[at]:
            space = data.index(b" ", at)
            at += int(data[at:space])
            if at <= space or data[at - 1] != 10:
                raise ValueError
            key, _, value = data[space + 1 : at - 1].partition(b"=")
            found[key] = value
    except (ValueError, IndexError):
        raise DamagedTar("a pax header cannot be read") from None
    return found
