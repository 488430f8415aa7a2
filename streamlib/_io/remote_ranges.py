"""A remote file for a reader that says beforehand which ranges it will read, such as Parquet's column chunks."""

import io
import os
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from streamlib._base import settings
from streamlib.workers import needs_extra

from .download_cache import BLOCK_BYTES
from .remote import RemoteFile, side_by_side
from .urls import Url

with needs_extra("remote", "Reading from a URL"):
    from fsspec.utils import merge_offset_ranges

_LARGEST_REQUEST = 8 << 20  # that merging may make
_REQUESTS_AT_ONCE = 64
_LEAST_SHARE = 256 << 10


@dataclass
class _Range:
    start: int  # of what has not been read yet
    stop: int
    share: int  # how much of it may be held
    held: memoryview


class RangeFile(io.RawIOBase):
    """Each range must be read in order. They are fetched together, and if they exceed `most_held`, a part at a time.

    Any other read fetches just its own bytes.
    """

    def __init__(self, url: Url, ranges: list[tuple[int, int]], most_held: int) -> None:
        self._url, self._size, self._position = url, url.length or 0, 0
        ranges = [(start, stop) for start, stop in ranges if 0 <= start < stop <= self._size]
        total = sum(stop - start for start, stop in ranges)
        self.holds_all = total <= most_held
        self._ranges = {
            start: _Range(start, stop, max((stop - start) * most_held // total, _LEAST_SHARE), memoryview(b""))
            for start, stop in ranges
        }

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> memoryview:  # type: ignore[override]
        start = self._position
        stop = self._position = max(self._size if size < 0 else min(start + size, self._size), start)
        if not (known := self._ranges.get(start)) or start == stop:
            return fetch(self._url, start, stop)
        known.stop = max(known.stop, stop)  # some writers understate a column's size
        if len(known.held) < stop - start:
            known.share = max(known.share, stop - start)
            self._fill(known)
        data, known.held, known.start = known.held[: stop - start], known.held[stop - start :], stop
        del self._ranges[start]
        if stop < known.stop:
            self._ranges[stop] = known
        return data

    def _fill(self, needed: _Range) -> None:
        """Also each other range that has used up half of its share."""
        low = [each for each in self._ranges.values() if each is needed or len(each.held) < each.share // 2]
        spans = [(each, each.start + len(each.held), min(each.start + each.share, each.stop)) for each in low]
        spans = [(each, start, stop) for each, start, stop in spans if start < stop]
        starts, stops = [start for _, start, _ in spans], [stop for _, _, stop in spans]
        # The gaps add a twentieth at most. The download cache fetches whole blocks anyway.
        gap = BLOCK_BYTES if settings.current.download_cache else (sum(stops) - sum(starts)) // 20 // len(spans)
        _, starts, stops = merge_offset_ranges([""] * len(spans), starts, stops, gap, _LARGEST_REQUEST)
        # Allocated here, as each thread would take fresh pages for a heap of its own.
        room = [np.empty(stop - start, np.uint8).data for start, stop in zip(starts, stops, strict=True)]
        answers = list(side_by_side(_fetch_into, [self._url] * len(starts), starts, room, most=_REQUESTS_AT_ONCE))
        for each, start, stop in spans:
            at = bisect_right(starts, start) - 1
            more = answers[at][start - starts[at] : stop - starts[at]]
            each.held = memoryview(b"".join([each.held, more])) if each.held else more


def fetch(url: Url, start: int, stop: int) -> memoryview:
    """Just these bytes."""
    return _fetch_into(url, start, np.empty(stop - start, np.uint8).data)


def _fetch_into(url: Url, start: int, data: memoryview) -> memoryview:
    """Each piece is copied as it comes, so that the next can have its memory."""
    size = 0
    with RemoteFile(url, until=start + len(data)) as file:
        file.seek(start)
        while piece := file.read1(len(data) - size):
            data[size : size + len(piece)] = piece
            size += len(piece)
    return data[:size]
