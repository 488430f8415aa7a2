"""Compiled framing, checksums and decoding for TFRecord files. Only the compiler imports this.

The kernels explain nothing. They stop at the first record that is faulty or unusual, and leave it to the plain code in
`frames` and `example`. numba checks no bounds, so every read here is behind a comparison with the end of its
message or, if it is wide, of the data. `locate` checks and measures whole records; `copy_bytes` and `decode_ints` then
take only what it has passed.
"""

import numpy as np

from streamlib._base import simd
from streamlib._base.compiling import helper, kernel, read_only
from streamlib._data.digits import byte as _byte

from . import checksums, varints
from .example import (
    BYTES,
    FIELD_1,
    FIELD_2,
    FIELD_3,
    FIXED32,
    FIXED64,
    FLOATS,
    INTS,
    NO_KIND,
    ONE_FLOAT,
    ONE_INT,
    SIZED,
    VARINT,
)
from .frames import FOOTER, HEADER
from .varints import DOUBT

AHEAD = 2048  # how many bytes before their use the records are fetched into the cache

# What `locate` notes of each wanted feature of each record: where its list lies, and how many values and bytes the
# feature has up to and with this record.
START, STOP, COUNT, SIZE = range(4)

_DATA = read_only("uint8")
_INDICES = read_only("int64")
_SPANS = read_only("int64", 2)

# Nothing here allocates, so reference counting (`_nrt`) is off. Helpers are called only by kernels.
_helper = helper(forceinline=True)
_U = np.uint64


@kernel(f"int64({_DATA}, int64, int64[::1])")
def scan(data: np.ndarray, longest: int, edges: np.ndarray) -> int:
    at = count = edges[0] = 0
    while at + HEADER <= len(data) and checksums.follows_length(data, at):
        length = checksums.word(data, at)
        if checksums.word(data, at + 4) or length > longest or at + HEADER + length + FOOTER > len(data):
            break
        at += HEADER + length + FOOTER
        count += 1
        edges[count] = at
    return count


@_helper
def _short_varint(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """A tag or a size, and where it ends."""
    value = shift = 0
    while at < stop and shift < 28:
        byte = _byte(data, at)
        value |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return value, at
        shift += 7
    return DOUBT, stop


@_helper
def _field(data: np.ndarray, at: int, stop: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and where its content starts and stops."""
    tag, start = _short_varint(data, at, stop)
    wire, size = tag & 7, DOUBT
    if wire == SIZED:
        size, start = _short_varint(data, start, stop)
    elif wire == VARINT:
        for last in range(start, min(start + varints.LONGEST, stop)):
            if _byte(data, last) < 128:
                size = last + 1 - start
                break
    elif wire == FIXED32:
        size = 4
    elif wire == FIXED64:
        size = 8
    if tag < 8 or size == DOUBT or start + size > stop:
        return DOUBT, stop, stop
    return tag, start, start + size


@_helper
def _holds_values(tag: int, kind: int) -> bool:
    return tag == FIELD_1 or (tag == ONE_INT and kind == INTS) or (tag == ONE_FLOAT and kind == FLOATS)


@_helper
def _measure(data: np.ndarray, kind: int, at: int, stop: int) -> tuple[int, int]:
    """How many values a list holds, and how many bytes they take in the record."""
    count = size = 0
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag == DOUBT:
            return DOUBT, 0
        if _holds_values(tag, kind):
            found = 1 if kind == BYTES else (at - start) // 4 if kind == FLOATS else varints.count(data, start, at)
            if found == DOUBT or (kind == FLOATS and (at - start) % 4):
                return DOUBT, 0
            count += found
            size += at - start
    return count, size


@_helper
def _entry(data: np.ndarray, at: int, stop: int) -> tuple[int, int, int, int, int]:
    """An entry of the feature map: the kind of its list, and where its name and its list start and stop."""
    kind, name, name_stop, start, end = NO_KIND, DOUBT, DOUBT, at, at
    while at < stop:
        tag, inner, at = _field(data, at, stop)
        if tag == FIELD_1 and name == DOUBT:
            name, name_stop = inner, at
        elif tag != FIELD_2:
            return DOUBT, 0, 0, 0, 0
        while tag == FIELD_2 and inner < at:
            list_tag, list_start, inner = _field(data, inner, at)
            is_list = list_tag in (FIELD_1, FIELD_2, FIELD_3)
            if list_tag == DOUBT or (is_list and kind != NO_KIND):
                return DOUBT, 0, 0, 0, 0
            if is_list:
                kind, start, end = list_tag // 8, list_start, inner
    return DOUBT if name == DOUBT else kind, name, name_stop, start, end


@kernel(f"int64({_DATA}, int64, int64)")
def name_hash(data: np.ndarray, start: int, stop: int) -> int:
    value = 0
    for at in range(start, stop):
        value = (value * 109 + _byte(data, at)) & 0xFFFF_FFFF
    return value ^ value >> 11


@_helper
def _names_hash(data: np.ndarray, at: int, stop: int) -> int:
    """Of a map whose entries begin with their names. It is positive, unless the map is empty."""
    total = 0
    while at < stop:
        _, entry, at = _field(data, at, stop)
        tag, start, end = _field(data, entry, at)
        total += 1 + (name_hash(data, start, end) if tag == FIELD_1 else 0)
    return total


@_helper
def _is_named(column: int, data: np.ndarray, at: int, stop: int, names: np.ndarray, edges: np.ndarray) -> bool:
    """It compares eight bytes at a time, from the end. So as many must be readable before each name."""
    end = edges[_U(column + 1)]
    if end - edges[_U(column)] != stop - at:
        return False
    while stop > at:
        if (simd.eight(data, stop - 8) ^ simd.eight(names, end - 8)) >> _U(8 * max(at + 8 - stop, 0)):
            return False
        stop, end = stop - 8, end - 8
    return True


@_helper
def _column(data: np.ndarray, start: int, stop: int, names: np.ndarray, edges: np.ndarray, table: np.ndarray) -> int:
    """The column with the name that lies between `start` and `stop`, or -1."""
    slot = name_hash(data, start, stop)
    while table[slot & len(table) - 1] >= 0:
        column = table[slot & len(table) - 1]
        if _is_named(column, data, start, stop, names, edges):
            return column
        slot += 1
    return -1


@_helper
def _is_utf8(data: np.ndarray, at: int, stop: int) -> bool:
    while at < stop:
        lead = _byte(data, at)
        at += 1
        if lead < 128:
            continue
        following = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or at + following > stop:
            return False
        point = lead & 63 >> following
        for _ in range(following):
            if _byte(data, at) >> 6 != 2:
                return False
            point = point << 6 | _byte(data, at) & 63
            at += 1
        if not 1 << 5 * following + 1 <= point <= 0x10FFFF or 0xD800 <= point < 0xE000:
            return False
    return True


@kernel(
    f"int64({_DATA}, {_INDICES}, {_DATA}, {_INDICES}, {_INDICES}, int64[::1], {_DATA}, int64, "
    "int64[::1], int64[:, :, ::1], int64[::1])"
)
def locate(
    data: np.ndarray,
    edges: np.ndarray,
    names: np.ndarray,
    name_edges: np.ndarray,
    table: np.ndarray,
    followers: np.ndarray,
    optional: np.ndarray,
    most_values: int,
    kinds: np.ndarray,
    spans: np.ndarray,
    others: np.ndarray,
) -> int:
    """Fill in `kinds`, `spans` and `others`. Returns how many records passed.

    A column's kind is that of the first record that has it. An `optional` one that a record lacks starts at 0.
    `spans[column, :, row + 1]` is that of a record.
    `others` is a hash of the names of a record's other features and of its sequences, or 0 if it has none.
    `followers` has the column that last came after each, which is tried first, as most writers keep to one order.
    """
    last = 0
    for column in range(len(kinds)):
        spans[column, COUNT, 0] = spans[column, SIZE, 0] = 0
    for row in range(len(edges) - 1):
        at, stop = edges[row] + HEADER, edges[row + 1] - FOOTER
        if at < HEADER or at > stop or stop + FOOTER > len(data) or not checksums.follows_payload(data, at, stop):
            return row
        for column in range(len(kinds)):
            spans[_U(column), START, _U(row + 1)] = DOUBT
        other = sequences = 0
        while at < stop:
            tag, inner, at = _field(data, at, stop)
            if tag == DOUBT:
                return row
            if tag == FIELD_2:
                sequences += _names_hash(data, inner, at)
            while tag == FIELD_1 and inner < at:
                entry_tag, entry, inner = _field(data, inner, at)
                if entry_tag == DOUBT:
                    return row
                if entry_tag != FIELD_1:
                    continue
                kind, name, name_stop, start, end = _entry(data, entry, inner)
                count, size = _measure(data, kind, start, end)
                if kind == DOUBT or count == DOUBT or count > most_values:
                    return row
                column = followers[_U(last)]
                if not _is_named(column, data, name, name_stop, names, name_edges):
                    column = _column(data, name, name_stop, names, name_edges, table)
                if column < 0:
                    if not _is_utf8(data, name, name_stop):
                        return row
                    other += 1 + name_hash(data, name, name_stop)
                    continue
                followers[_U(last)] = last = column
                if kind == NO_KIND:
                    spans[_U(column), START, _U(row + 1)] = DOUBT
                    continue
                if kinds[column] != NO_KIND and kind != kinds[column]:
                    return row
                kinds[column] = kind
                span = spans[_U(column), :, _U(row + 1)]
                span[START], span[STOP], span[COUNT], span[SIZE] = start, end, count, size
        for column in range(len(kinds)):
            span = spans[_U(column), :, _U(row + 1)]
            if span[START] == DOUBT:
                if sequences or not optional[column]:  # it may be one of those
                    return row
                span[START] = span[STOP] = span[COUNT] = span[SIZE] = 0
            span[COUNT] += spans[_U(column), COUNT, _U(row)]
            span[SIZE] += spans[_U(column), SIZE, _U(row)]
        others[row] = other + sequences
    return len(edges) - 1


@kernel(f"void({_DATA}, {_SPANS}, int64, int64, uint8[::1], int64[::1])")
def copy_bytes(data: np.ndarray, spans: np.ndarray, rows: int, kind: int, out: np.ndarray, edges: np.ndarray) -> None:
    """Gather the bytes of floats, or of byte strings with their edges."""
    filled = strings = 0
    for row in range(1, rows + 1):
        at, stop = spans[START, row], spans[STOP, row]
        while at < stop:
            tag, start, at = _field(data, at, stop)
            if _holds_values(tag, kind):
                simd.prefetch(data, at + 4 * AHEAD)
                for step in range(at - start):
                    out[np.uint64(filled + step)] = data[np.uint64(start + step)]
                filled += at - start
                if kind == BYTES:
                    strings += 1
                    edges[strings] = filled


@kernel(f"void({_DATA}, {_SPANS}, int64, int64[::1])")
def decode_ints(data: np.ndarray, spans: np.ndarray, rows: int, out: np.ndarray) -> None:
    filled = 0
    for row in range(1, rows + 1):
        at, stop = spans[START, row], spans[STOP, row]
        while at < stop:
            tag, start, at = _field(data, at, stop)
            if _holds_values(tag, INTS):
                simd.prefetch(data, at + AHEAD)
                filled = varints.decode(data, start, at, out, filled)
