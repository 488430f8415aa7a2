"""Packed arrays of integers, as version 3.0 stores them.

    | count, a big-endian u32 | a 2-bit code for each value, four to a byte | the values |

A byte's first code is in its top bits, and code c means a signed little-endian value of 2**c bytes.
"""

import numpy as np

from streamlib._data.columns import offsets_of
from streamlib.workers import empty

from .spans import RowSpans, refuse

_SLAB = 1 << 13  # bytes of codes that are unpacked at a time, so that the temporary arrays stay in the CPU's cache

# By a byte of codes: the widths of its four values, their sum, where the word that ends with each begins, and
# the bits of that word which are not its own.
_WIDTHS = 1 << (np.arange(256)[:, None] >> np.array([6, 4, 2, 0]) & 3)
_TOTALS, _WORDS, _SHIFTS = _WIDTHS.sum(1), _WIDTHS.cumsum(1) - 8, 64 - 8 * _WIDTHS

_LIMITS = np.array([-(2**31), -(2**15), -(2**7), 2**7, 2**15, 2**31])
_CODES = np.array([3, 2, 1, 0, 1, 2, 3], np.uint8)  # by how many of the limits a value reaches
_KEPT = np.arange(8) < 1 << np.arange(4)[:, None]  # by code: which bytes of an int64 are stored
_PLACES = np.array([64, 16, 4, 1], np.uint8)


def pack(array: np.ndarray) -> bytes:
    values = np.ascontiguousarray(array, "<i8").reshape(-1)
    codes = np.zeros(len(values) + -len(values) % 4, np.uint8)
    used = _CODES.take(_LIMITS.searchsorted(values, "right"), out=codes[: len(values)])
    stored = values.view(np.uint8)[_KEPT.take(used, 0).reshape(-1)]
    return len(values).to_bytes(4, "big") + (codes.reshape(-1, 4) @ _PLACES).tobytes() + stored.tobytes()


def unpack(spans: RowSpans, name: str, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of all rows, end to end, and how many each row has. `name` is for messages.

    They have this type, unless one is stored in 8 bytes: then they are int64.
    """
    data, starts, sizes = spans
    refuse(sizes < 4, lambda row: f"field {name!r} has {sizes[row]} bytes, too few for a packed array.")
    counts = spans.at_each_byte(">u4")[starts].astype(np.int64)
    fours, spare = (counts + 3) >> 2, -counts & 3
    room = sizes - 4 - fours
    refuse(counts > room, lambda row: f"field {name!r} claims {counts[row]:,} values in {sizes[row]:,} bytes.")
    codes, edges, firsts = RowSpans(data, starts + 4, fours).joined(), offsets_of(fours), starts + 4 + fours

    # A row's last byte of codes is filled up with values of one byte, which are read like the others and then dropped.
    filled = spare.nonzero()[0]
    lasts = edges[filled + 1] - 1
    codes[lasts] &= (255 << 2 * spare[filled]).astype(np.uint8)
    if not codes.any() and (counts == room).all():  # as in a mask
        values = empty((int(counts.sum()),), dtype)
        values[:] = RowSpans(data, firsts, counts).joined().view(np.int8)
        return values, counts

    places = offsets_of(_TOTALS.take(codes))
    needed = np.diff(places[edges]) - spare
    refuse(
        needed != room,
        lambda row: f"field {name!r} has {room[row]:,} bytes of values, but its codes ask for {needed[row]:,}.",
    )
    dtype = "int64" if (codes & codes >> 1 & 0b01010101).any() else dtype
    values = (np.empty if len(filled) else empty)((len(codes), 4), dtype)
    _fill(values, spans, codes, places[:-1] + np.repeat(firsts - places[edges[:-1]], fours))
    if not len(filled):
        return values.reshape(-1), counts
    real = np.ones(values.shape, bool)
    real[lasts] = np.arange(4) < 4 - spare[filled, None]
    return values[real], counts


def _fill(values: np.ndarray, spans: RowSpans, codes: np.ndarray, places: np.ndarray) -> None:
    """Each byte of codes has a row of `values`, and a place at which its four begin."""
    # Most fours are of one width, and one copy fetches such a four. So all are read as that, and the others mended.
    code = max(range(4), key=lambda code: np.count_nonzero(codes == 0b01010101 * code))
    values.reshape(-1)[:] = spans.at_each_byte(f"V{4 << code}")[places].view(f"<i{1 << code}")
    others, words = (codes != 0b01010101 * code).nonzero()[0], spans.at_each_byte("<i8")
    four = f"V{4 * values.itemsize}"
    for first in range(0, len(others), _SLAB):
        # Each value is the top of the word that ends with it, and the shift extends its sign.
        slab = others[first : first + _SLAB]
        at = _WORDS.take(own := codes[slab], 0) + places[slab].repeat(4).reshape(-1, 4)
        mended = (words[at] >> _SHIFTS.take(own, 0)).astype(values.dtype, copy=False)
        values.view(four)[slab, 0] = mended.view(four)[:, 0]
