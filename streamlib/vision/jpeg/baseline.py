"""From a baseline JPEG's headers to the calls that decode a box of it.

Whatever is unusual or damaged is declined and left to Pillow, which alone decides what is an error.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from streamlib._base.machine_code import load_kernels

from ..libraries import features

_SAMPLINGS = {0x11: (1, 1), 0x21: (2, 1), 0x22: (2, 2)}  # 4:4:4, 4:2:2 and 4:2:0
_TURBO = features.check_feature("libjpeg_turbo")  # another libjpeg gives other pixels


class _Headers(NamedTuple):
    height: int
    width: int
    sampling: tuple[int, int]  # the blocks of Y in an MCU, across and down
    steps: np.ndarray  # of quantisation, for Y, Cb and Cr
    tables: np.ndarray  # of Huffman codes: for DC and AC of Y, and then of the other two
    interval: int  # the MCUs between restarts, or 0
    end: int


def load_decoder() -> Any:
    """Its kernels, or None while Pillow has to do."""
    return load_kernels("streamlib.vision.jpeg.kernels") if _TURBO else None


def decode_box(data: bytes, box: tuple[int, int, int, int], scale: int) -> np.ndarray | None:
    """The RGB pixels in a box, which lies within the image once its sides are divided by `scale`. None declines."""
    if not (kernels := load_decoder()):
        return None
    try:
        height, width, (wide, high), steps, tables, interval, start = _headers(data)
    except (LookupError, ValueError):
        return None
    across, down = -(-width // (8 * wide)), -(-height // (8 * high))  # in MCUs
    interval = interval or across * down
    stuffed = np.frombuffer(data, np.uint8, offset=start)
    scan, edges = (
        np.empty(len(stuffed) + kernels.SLACK, np.uint8),
        np.empty(-(-across * down // interval) + 1, np.int64),
    )
    if not kernels.unstuff(stuffed, scan, edges):
        return None

    # As in libjpeg, the colour of 4:2:0 is reduced less, instead of being stretched afterwards.
    size, (left, top, right, bottom) = 8 // scale, box
    colour_size, stretch = (2 * size, (1, 1)) if high == 2 and scale > 1 else (size, (wide, high))
    x, y = _Span.of(left, right, width, scale, wide, stretch[0]), _Span.of(top, bottom, height, scale, high, stretch[1])
    planes = _with_slack(kernels, 3, y.pixels, x.pixels + 2)
    layout = interval, across, x.first, y.first, x.stop, y.stop, wide, high, size, colour_size
    if not kernels.fill_planes(scan, edges, *layout, tables, steps, np.empty(72, np.int16), planes):
        return None

    odd, smooth = left % stretch[0], size > 1 and width > 2 * scale * stretch[0]  # the latter by libjpeg's rule
    rgb = _with_slack(kernels, bottom - top, right - left + odd, 3)
    kernels.fill_pixels(planes, x.offset - odd, y.offset, *stretch, x.samples, y.samples, smooth, rgb)
    return rgb[:, odd:]


class _Span(NamedTuple):
    """Along one axis, the MCUs that hold a box's pixels, and the neighbours that their colour is blended with."""

    first: int
    stop: int
    pixels: int  # that they have
    offset: int  # of the box among those
    samples: int  # of colour that they have within the image

    @classmethod
    def of(cls, start: int, stop: int, length: int, scale: int, blocks: int, stretch: int) -> "_Span":
        side, margin = 8 * blocks // scale, stretch - 1
        first, last = max(start - margin, 0) // side, min((stop - 1 + margin) // side, (length - 1) // (8 * blocks))
        pixels, within = (last + 1 - first) * side, -(-length // scale) - first * side
        return cls(first, last + 1, pixels, start - first * side, -(-min(pixels, within) // stretch))


def _with_slack(kernels: Any, *shape: int) -> np.ndarray:
    return np.empty(prod(shape) + kernels.SLACK, np.uint8)[: prod(shape)].reshape(shape)


def _headers(data: bytes) -> _Headers:
    """Raises `LookupError` or `ValueError` unless they are those of one scan of 8-bit YCbCr."""
    steps, codes, frame, interval, at = {}, {}, b"", 0, 2
    while True:
        marker, stop = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        _require(data[at] == 0xFF and at + 4 <= stop <= len(data))
        body, at = data[at + 4 : stop], stop
        if marker == 0xDA:  # the scan
            break
        if marker == 0xDB:
            for start in range(0, len(body), 65):
                _require(body[start] < 4 and start + 65 <= len(body))
                steps[body[start]] = body[start + 1 : start + 65]
        elif marker == 0xC4:
            while body:
                end = 17 + sum(body[1:17])
                _require(body[0] & 0xEC == 0 and end <= min(len(body), 17 + 256))
                codes[body[0]], body = body[1:end], body[end:]
        elif marker in (0xC0, 0xC1) and not frame:
            _require(len(frame := body) == 15)
        elif marker == 0xDD and len(body) == 2:
            interval = int.from_bytes(body)
        elif marker == 0xEE and body.startswith(b"Adobe"):
            _require(body[11] == 1)  # which says YCbCr
        else:
            _require(0xE0 <= marker <= 0xEF or marker == 0xFE)  # a note
    height, width, names = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5]), frame[6::3]
    _require(frame[0] == 8 and frame[5] == 3 and frame[10] == frame[13] == 0x11 and max(height, width) <= 65500)
    _require(names != b"RGB" and len(set(names)) == 3)
    _require(body[0] == 3 and body[1:7:2] == names and body[7:] == b"\0\x3f\0")
    _require(not any(choice & 0xCC for choice in body[2:7:2]))
    luma, blue, red = ((codes[choice >> 4], codes[16 | choice & 15]) for choice in body[2:7:2])
    _require(blue == red)
    chosen = _steps(b"".join([steps[number] for number in frame[8::3]]))
    return _Headers(height, width, _SAMPLINGS[frame[7]], chosen, _tables(*luma, *blue), interval, at)


@lru_cache(16)
def _steps(definitions: bytes) -> np.ndarray:
    """As `vectors.idct` takes them."""
    steps = np.frombuffer(definitions, np.uint8).reshape(3, 64).astype(np.int16)
    return np.hstack([steps, 4095 // np.maximum(steps, 1)])


@lru_cache(4)  # a file has either the standard's, or ones that no other file has
def _tables(*definitions: bytes) -> np.ndarray:
    kernels = load_decoder()
    tables = np.zeros((len(definitions), kernels.TABLE_BYTES), np.uint8)
    for number, definition in enumerate(definitions):
        _require(kernels.fill_table(np.frombuffer(definition, np.uint8), number % 2 == 0, tables[number]))
    return tables


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
